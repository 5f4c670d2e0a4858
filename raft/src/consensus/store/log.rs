//! The log as openraft sees it. A change shows in memory at once and is queued for the writer, so
//! Raft replicates and heartbeats during an fsync. It counts an entry only when told that it is durable.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::contents::{Change, Contents};
use super::writer::Write;
use crate::consensus::types::{Entry, LogId, Types, Vote};

/// An append message takes no more entries once it holds this much.
const MESSAGE_BYTES: usize = 1 << 20;

/// The latest write of a vote. Raft does nothing else during one.
#[derive(Clone, Copy)]
pub(in crate::consensus) enum VoteWrite {
    Running,
    Finished { at: Instant, took: Duration },
}

pub(in crate::consensus) struct Log {
    contents: Arc<RwLock<Contents>>,
    vote_write: Arc<Mutex<Option<VoteWrite>>>,
    writer: mpsc::Sender<Write>,
}

impl Log {
    pub(super) fn new(contents: Arc<RwLock<Contents>>, writer: mpsc::Sender<Write>) -> Self {
        Self { contents, vote_write: Arc::default(), writer }
    }

    pub fn reader(&self) -> Reader {
        Reader { contents: self.contents.clone(), vote_write: self.vote_write.clone() }
    }

    async fn submit(&mut self, change: Change, done: IOFlushed<Types>) -> io::Result<()> {
        let place = self.writer.reserve().await.map_err(|_| writer_ended())?;
        let mut contents = self.contents.write();
        contents.apply(&change);
        place.send(Write { change, header: contents.header, done });
        Ok(())
    }

    async fn persist(&mut self, change: Change) -> io::Result<()> {
        let (done, result) = Types::oneshot();
        self.submit(change, IOFlushed::signal(done)).await?;
        result.await.map_err(|_| writer_ended())?
    }
}

fn writer_ended() -> io::Error {
    io::Error::other("the log's writer has ended")
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.read();
        Ok(LogState { last_purged_log_id: contents.header.purged, last_log_id: contents.last() })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let began = Instant::now();
        *self.vote_write.lock() = Some(VoteWrite::Running);
        self.persist(Change::Vote(*vote)).await?;
        *self.vote_write.lock() = Some(VoteWrite::Finished { at: Instant::now(), took: began.elapsed() });
        Ok(())
    }

    /// Not worth an fsync: the next leader tells a restarted node what it had not stored.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.contents.write().header.committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.contents.read().header.committed)
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.submit(Change::Append(entries.into_iter().collect()), done).await
    }

    /// Waits, so that no snapshot reaches the disk while entries that contradict it are still there.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.persist(Change::Truncate(last.next_index())).await
    }

    /// Does not wait, since that would stop heartbeats. A stored snapshot covers the entries, so a crash
    /// that undoes the purge loses nothing. If it fails, so does the next write.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.submit(Change::Purge(last), IOFlushed::noop()).await
    }
}

/// Shows each change from the moment that it is queued, and never waits for Raft or the disk.
#[derive(Clone)]
pub(in crate::consensus) struct Reader {
    contents: Arc<RwLock<Contents>>,
    vote_write: Arc<Mutex<Option<VoteWrite>>>,
}

impl Reader {
    pub fn vote(&self) -> Option<Vote> {
        self.contents.read().header.vote
    }

    pub fn vote_write(&self) -> Option<VoteWrite> {
        *self.vote_write.lock()
    }

    pub fn last(&self) -> Option<LogId> {
        self.contents.read().last()
    }

    pub fn committed(&self) -> Option<LogId> {
        self.contents.read().header.committed
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.contents.read().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for (_, entry) in self.contents.read().entries.range(start..end) {
            if bytes >= MESSAGE_BYTES {
                break;
            }
            if let EntryPayload::Normal(proposal) = &entry.payload {
                bytes += proposal.size();
            }
            entries.push(entry.clone());
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}
