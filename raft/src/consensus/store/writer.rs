//! The one task that writes the database: in order, and with one commit for whatever queued during the last.

use std::io;
use std::sync::Arc;

use openraft::storage::IOFlushed;
use tokio::sync::mpsc;
use waxwing_storage::Executor;

use super::database::{Change, Database, Header};
use super::{InUse, LOG, within};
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

/// Starts the writer, which closes the database once the sender is dropped.
pub(super) fn spawn(database: Database, executor: Executor, in_use: InUse) -> mpsc::Sender<Write> {
    let (sender, queue) = mpsc::channel(QUEUED_WRITES);
    tokio::spawn(async move {
        run(database, queue, executor).await;
        drop(in_use);
    });
    sender
}

async fn run(mut database: Database, mut queue: mpsc::Receiver<Write>, executor: Executor) {
    // Nothing is written after a failure, since a second fsync could succeed and mean nothing.
    let mut health: Result<(), Arc<io::Error>> = Ok(());
    let mut group = Vec::new();
    while queue.recv_many(&mut group, QUEUED_WRITES).await > 0 {
        let committed = executor.run(move || {
            let header = group[group.len() - 1].header;
            let health = health.and_then(|()| {
                database.commit(&header, group.iter().map(|write| &write.change)).map_err(within(LOG)).map_err(Arc::new)
            });
            for write in group.drain(..) {
                write.done.io_completed(health.clone().map_err(io::Error::other));
            }
            (database, health, group)
        });
        (database, health, group) = committed.await;
    }
    if let (Err(error), Ok(())) = (executor.run(move || database.close()).await, health) {
        tracing::warn!(%error, "{LOG} did not close cleanly");
    }
}
