//! Raft's durable state, in two files.
//!
//! `raft/log` is a redb database of the vote and the entries. `raft/snapshot` is the metadata as of
//! some entry, kept apart so that writing tens of megabytes never holds up a commit. [`format`] makes
//! both and [`open`] makes neither, so an absent file is a loss and never a fresh start.
//!
//! Everything is verified as it is opened, and the log is then served from memory. A change passes
//! through these modules, each of which knows only those after it:
//!
//! ```text
//! log ──▶ writer ──▶ database ──▶ backend ──▶ the disk
//! ```
//!
//! # How the two files fit together
//!
//! A snapshot is stored first, and the entries that it covers are purged afterwards. So the files may
//! overlap, but never leave a gap. With a snapshot as of entry 500:
//!
//! | The log holds | At the next start |
//! |---|---|
//! | 401 to 620 | All is well. The node applies the entries after 500 as it learns that they are committed. |
//! | 1 to 80 | The leader sent the snapshot, and a crash came before the purge. The purge is done now. |
//! | 551 to 620 | Entries 501 to 550 are lost, and the store does not open. |

mod backend;
mod contents;
mod database;
mod files;
mod log;
pub mod offline;
mod scratch;
mod shortage;
mod snapshots;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use waxwing_storage::Executor;
use waxwing_storage::disk::Disk;

use self::contents::{Change, Contents};
use self::database::Database;
use self::files::{DIR, LOG, LOG_DRAFT, SNAPSHOT, corrupt, within};
pub(super) use self::log::{Log, Reader, VoteWrite};
use self::shortage::InUse;
pub(super) use self::snapshots::{Snapshots, decode_image, encode_image};
use super::types::LogId;
use crate::Metadata;

/// A store that is open.
pub(super) struct Opened {
    pub log: Log,
    pub snapshots: Snapshots,
    /// What the current snapshot holds.
    pub metadata: Metadata,
}

/// The two files, read and found to fit together.
struct Recovered {
    database: Database,
    contents: Contents,
    snapshots: Snapshots,
    metadata: Metadata,
}

/// Makes an empty store, in place of any that is there. Blocks.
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

pub(super) async fn open(disk: Arc<dyn Disk>, executor: &Executor, in_use: InUse) -> io::Result<Opened> {
    let recovering = executor.run({
        let disk = disk.clone();
        let in_use = in_use.clone();
        move || recover(disk, in_use)
    });
    let Recovered { database, contents, snapshots, metadata } = recovering.await?;
    let contents = Arc::new(RwLock::new(contents));
    let writer = writer::spawn(database, contents.clone(), disk, executor.clone(), in_use);
    Ok(Opened { log: Log::new(contents, writer), snapshots, metadata })
}

fn recover(disk: Arc<dyn Disk>, in_use: InUse) -> io::Result<Recovered> {
    // The last process may have died between renaming a file and syncing the name.
    disk.sync_dir(DIR).map_err(within(DIR))?;
    disk.remove(LOG_DRAFT).map_err(within(LOG_DRAFT))?;
    let (snapshots, metadata) = Snapshots::open(disk.clone(), in_use).map_err(within(SNAPSHOT))?;
    let (database, mut contents) = Database::open(&*disk).map_err(within(LOG))?;

    let covered = snapshots.current().meta.last_log_id;
    if covered < contents.header.purged {
        return Err(corrupt(format!("{SNAPSHOT} ends before {LOG} begins")));
    }
    if let Some(covered) = covered {
        finish_install(&database, &mut contents, covered)?;
    }
    Ok(Recovered { database, contents, snapshots, metadata })
}

/// Purges a log that ends before its snapshot does. A crash came between installing that and the purge.
fn finish_install(database: &Database, contents: &mut Contents, covered: LogId) -> io::Result<()> {
    if contents.last().is_some_and(|last| last.index >= covered.index) {
        return Ok(());
    }
    let purge = Change::Purge(covered);
    contents.apply(&purge);
    database.commit(&contents.header, [&purge])
}
