//! Making sure, at start, that the node may read and write all of its store.
//!
//! After a restore by another user it may not. Recovery does not open settled copies, so without
//! this check the node would start, and fail one request after another.

use std::io;

use crate::disk::{DRAFT, Disk, Open, is_about_bytes, is_out_of_space, naming};
use crate::files::{self, FileKind};
use crate::journal;

/// Fails with the first file or directory that cannot be used, and the cause. It changes no stored data.
pub(crate) fn check(disk: &dyn Disk) -> io::Result<()> {
    for dir in [files::DIR, journal::DIR] {
        for name in disk.list(dir).map_err(naming(dir))? {
            let path = format!("{dir}/{name}");
            if is_part_of_store(&path) {
                excuse_damage(disk.open(&path, Open::Write).map(drop)).map_err(naming(&path))?;
            }
        }
        excuse_damage(try_new_file(disk, dir)).map_err(naming(dir))?;
    }
    Ok(())
}

/// Other files, such as a mount point's `lost+found`, are none of the node's business.
fn is_part_of_store(path: &str) -> bool {
    let path = path.strip_suffix(DRAFT).unwrap_or(path);
    match path.split_once('/') {
        Some((files::DIR, name)) => FileKind::parse(name).is_some(),
        _ => [journal::CHECKPOINT, journal::LOG].contains(&path),
    }
}

fn try_new_file(disk: &dyn Disk, dir: &str) -> io::Result<()> {
    let path = format!("{dir}/access{DRAFT}");
    disk.open(&path, Open::Create)?;
    disk.remove(&path)
}

/// Damage is for recovery to judge, and a node starts on a full disk.
fn excuse_damage(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if is_about_bytes(&error) || is_out_of_space(&error) => Ok(()),
        result => result,
    }
}
