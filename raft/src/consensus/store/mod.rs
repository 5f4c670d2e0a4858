//! Raft's durable state, in two files.
//!
//! `raft/log` is a redb database of the vote and the entries. `raft/snapshot` is the metadata as of
//! some entry, kept apart so that writing tens of megabytes never holds up a commit. [`format`] makes
//! both and [`open`] makes neither, so an absent file is a loss and never a fresh start.
//!
//! Everything is verified as it is opened, and the log is then served from memory.

mod backend;
mod database;
mod log;
mod shortage;
mod snapshots;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use waxwing_storage::Executor;
use waxwing_storage::disk::Disk;

use self::database::{Change, Database};
pub(super) use self::log::{Log, Reader, VoteWrite};
pub(super) use self::snapshots::{Image, Snapshots, decode_image, encode_image};
use super::machine::Machine;

const DIR: &str = "raft";
const LOG: &str = "raft/log";
const LOG_DRAFT: &str = "raft/log.draft";
const SNAPSHOT: &str = "raft/snapshot";
const SNAPSHOT_DRAFT: &str = "raft/snapshot.draft";

/// Held by whatever may still touch the disk, so that its sender can wait for the last to let go.
/// The sender marks it changed at shutdown, which ends any wait for a shortage to pass.
pub(super) type InUse = watch::Receiver<()>;

pub(super) fn format(disk: &(dyn Disk + 'static)) -> io::Result<()> {
    disk.create_dir(DIR)?;
    disk.sync_dir("")?;
    // The snapshot goes first and comes back last, so a store that is half made never opens.
    disk.remove(SNAPSHOT)?;
    disk.remove(LOG)?;
    disk.sync_dir(DIR)?;
    Database::format(disk)?;
    disk.sync_dir(DIR)?;
    Snapshots::format(disk)
}

pub(super) async fn open(disk: Arc<dyn Disk>, executor: &Executor, in_use: InUse) -> io::Result<(Log, Machine)> {
    let held = in_use.clone();
    let writers_disk = disk.clone();
    let opened = executor.run(move || {
        // The last process may have died between renaming a file and syncing the name.
        disk.sync_dir(DIR).map_err(within(DIR))?;
        disk.remove(LOG_DRAFT).map_err(within(LOG_DRAFT))?;
        let (snapshots, metadata) = Snapshots::open(disk.clone(), held).map_err(within(SNAPSHOT))?;
        let (database, mut contents) = Database::open(&*disk).map_err(within(LOG))?;

        let covered = snapshots.current().meta.last_log_id;
        if covered < contents.header.purged {
            return Err(corrupt(format!("{SNAPSHOT} ends before {LOG} begins")));
        }
        // A crash came between installing a snapshot and purging the entries that it replaces.
        if let Some(covered) = covered.filter(|id| contents.last().is_none_or(|last| last.index < id.index)) {
            let purge = Change::Purge(covered);
            contents.apply(&purge);
            database.commit(&contents.header, [&purge])?;
        }
        Ok((database, contents, snapshots, metadata))
    });
    let (database, contents, snapshots, metadata) = opened.await?;
    let contents = Arc::new(RwLock::new(contents));
    let writer = writer::spawn(database, contents.clone(), writers_disk, executor.clone(), in_use);
    Ok((Log::new(contents, writer), Machine::new(snapshots, metadata, executor.clone())))
}

fn corrupt(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

fn within(path: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path}: {error}"))
}
