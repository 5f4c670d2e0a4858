//! Giving a deleted file's space back a little at a time.
//!
//! A file system frees a file's blocks when it is last closed. If it is mounted with `discard`, 256 MiB then hold up every
//! sync on the disk for tens of milliseconds, and a compaction deletes many such files together. So a thread keeps each
//! large file open after its name has gone, and punches holes in it with pauses between. A crash frees the rest at once.

// This is a part of the seam that the ban on threads and ambient time points to.
#![allow(clippy::disallowed_methods)]

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;
use std::{fs, io, thread};

const STEP_BYTES: u64 = 4 << 20;
/// Each step is followed by a pause this many times as long as it took.
const PAUSE_FACTOR: u32 = 9;
/// Each holds a descriptor. Past this many, a file is freed at once.
const MAX_WAITING_FILES: usize = 32;

pub(super) struct Reclaimer(SyncSender<fs::File>);

impl Reclaimer {
    /// Its thread ends once this is dropped.
    pub fn start() -> io::Result<Self> {
        let (sender, files) = sync_channel(MAX_WAITING_FILES);
        // If a step fails, as where there are no holes, closing the file frees the rest.
        let work = move || files.iter().for_each(|file| _ = empty(&file));
        thread::Builder::new().name("reclaim".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// `file` is open for writing, and has been unlinked.
    pub fn take(&self, file: fs::File) {
        // A backup may have a hard link to it.
        if file.metadata().is_ok_and(|file| file.nlink() == 0 && file.len() > STEP_BYTES) {
            _ = self.0.try_send(file);
        }
    }
}

/// It keeps its size, since a read that is still under way may have it mapped.
fn empty(file: &fs::File) -> io::Result<()> {
    for start in (0..file.metadata()?.len()).step_by(STEP_BYTES as usize) {
        let began = Instant::now();
        punch_hole(file, start)?;
        thread::sleep(began.elapsed() * PAUSE_FACTOR);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &fs::File, start: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, STEP_BYTES)?)
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &fs::File, _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
#[test]
fn a_removed_log_is_emptied_unless_it_has_another_name() {
    use super::{Disk, LocalDisk};

    let dir = tempfile::tempdir().unwrap();
    let contents = vec![7; 2 * STEP_BYTES as usize];
    for name in ["linked", "alone"] {
        fs::write(dir.path().join(name), &contents).unwrap();
    }
    fs::hard_link(dir.path().join("linked"), dir.path().join("backup")).unwrap();
    let still_open = fs::File::open(dir.path().join("alone")).unwrap();
    let disk = LocalDisk::open(dir.path()).unwrap();
    for name in ["linked", "alone", "missing"] {
        disk.remove_large(name).unwrap();
        assert!(!dir.path().join(name).exists());
    }
    let began = Instant::now();
    while still_open.metadata().unwrap().blocks() * 512 >= STEP_BYTES {
        assert!(began.elapsed().as_secs() < 60, "its space is never given back");
        thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(fs::read(dir.path().join("backup")).unwrap() == contents);
}
