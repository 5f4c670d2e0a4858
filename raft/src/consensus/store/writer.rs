//! The one task that writes the database: in order, and with one commit for whatever queued during the last.
//!
//! A file is never written again after a failure, since a second fsync could succeed and mean nothing.
//! If the cause was a shortage, the log in memory is written to a new file once that is possible, and
//! the queued writes wait. Any other failure stops Raft.

use std::io;
use std::sync::Arc;

use openraft::storage::IOFlushed;
use parking_lot::RwLock;
use tokio::sync::mpsc;
use waxwing_storage::Executor;
use waxwing_storage::disk::Disk;

use super::contents::{Change, Contents, Header};
use super::database::Database;
use super::files::{LOG, within};
use super::shortage::{InUse, is_shortage, outlast};
use crate::consensus::types::Types;

/// Raft waits when this many writes are queued. A leader then sends no heartbeats, and is replaced.
/// A queued write costs little, since its entries share their bytes with the log in memory.
const QUEUED_WRITES: usize = 65_536;

pub(super) struct Write {
    pub change: Change,
    /// The header once the change is made.
    pub header: Header,
    pub done: IOFlushed<Types>,
}

struct Writer {
    disk: Arc<dyn Disk>,
    executor: Executor,
    /// A change is made here and queued under one lock, so this always ends with the last write queued.
    contents: Arc<RwLock<Contents>>,
    queue: mpsc::Receiver<Write>,
    /// Taken from the queue, and not yet reported done.
    group: Vec<Write>,
    /// Last, so that it is dropped after the disk.
    in_use: InUse,
}

/// Starts the writer, which closes the database once the sender is dropped.
pub(super) fn spawn(
    database: Database,
    contents: Arc<RwLock<Contents>>,
    disk: Arc<dyn Disk>,
    executor: Executor,
    in_use: InUse,
) -> mpsc::Sender<Write> {
    let (sender, queue) = mpsc::channel(QUEUED_WRITES);
    tokio::spawn(Writer { disk, executor, contents, queue, group: Vec::new(), in_use }.run(database));
    sender
}

impl Writer {
    async fn run(mut self, mut database: Database) {
        while self.queue.recv_many(&mut self.group, QUEUED_WRITES).await > 0 {
            database = match self.store_group(database).await {
                Ok(database) => database,
                Err(error) => return self.fail_every_write(within(LOG)(error)).await,
            };
        }
        if let Err(error) = self.executor.run(move || database.close()).await {
            tracing::warn!(%error, "{LOG} did not close cleanly");
        }
    }

    /// Returns the database that takes the next group.
    async fn store_group(&mut self, database: Database) -> io::Result<Database> {
        let group = std::mem::take(&mut self.group);
        match self.executor.run(move || commit(database, group)).await {
            Commit::Done(database) => Ok(database),
            Commit::Failed { error, group } => {
                self.group = group;
                if !is_shortage(&error) {
                    return Err(error);
                }
                tracing::warn!(%error, "{LOG} is being replaced after a failed write");
                self.replace_database().await
            }
        }
    }

    async fn replace_database(&mut self) -> io::Result<Database> {
        let contents = Arc::new(self.take_all_queued());
        let attempt = || {
            let disk = self.disk.clone();
            let contents = contents.clone();
            self.executor.run(move || Database::replace(&*disk, &contents))
        };
        let database = outlast(LOG, self.in_use.clone(), attempt).await?;
        report_done(&mut self.group);
        Ok(database)
    }

    /// Adds every queued write to the group, and returns the log as it is after the last of them.
    fn take_all_queued(&mut self) -> Contents {
        let contents = self.contents.read();
        while let Ok(write) = self.queue.try_recv() {
            self.group.push(write);
        }
        contents.clone()
    }

    async fn fail_every_write(&mut self, error: io::Error) {
        let error = Arc::new(error);
        loop {
            for write in self.group.drain(..) {
                write.done.io_completed(Err(io::Error::other(error.clone())));
            }
            if self.queue.recv_many(&mut self.group, QUEUED_WRITES).await == 0 {
                return;
            }
        }
    }
}

/// How a group's commit went.
enum Commit {
    Done(Database),
    /// The database is gone, since its file must not be written again. The writes still await their result.
    Failed {
        error: io::Error,
        group: Vec<Write>,
    },
}

/// Blocks. It reports success itself, so that Raft need not wait for the writer's task to be woken.
fn commit(database: Database, mut group: Vec<Write>) -> Commit {
    let header = group.last().expect("a group has at least one write").header;
    match database.commit(&header, group.iter().map(|write| &write.change)) {
        Ok(()) => {
            report_done(&mut group);
            Commit::Done(database)
        }
        Err(error) => Commit::Failed { error, group },
    }
}

fn report_done(group: &mut Vec<Write>) {
    for write in group.drain(..) {
        write.done.io_completed(Ok(()));
    }
}
