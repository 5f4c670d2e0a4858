//! Applies committed entries to the metadata, which lives in memory and is stored only as snapshots.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::RwLock;
use tokio::sync::watch;
use waxwing_storage::{Executor, Millis};

use super::image::Image;
use super::store::{Snapshots, decode_image, encode_image};
use super::types::{Entry, LogId, Snapshot, SnapshotMeta, Types};
use super::watchers::Watchers;
use crate::{Command, CommandResult, Metadata};

/// openraft, applying entries to a [`Machine`].
pub(super) type Raft = openraft::Raft<Types, Machine>;

pub(super) struct Machine {
    /// Only this value's methods write it, so it holds still while one of them waits.
    pub metadata: Arc<RwLock<Metadata>>,
    /// Published after `metadata` has changed.
    pub applied: watch::Sender<u64>,
    /// Woken after `metadata` has changed.
    pub watchers: Watchers,
    pub snapshots: Arc<Snapshots>,
    /// The last entry applied, and the membership as of it.
    position: SnapshotMeta,
    executor: Executor,
}

impl Machine {
    /// Starts from the current snapshot, whose contents are `metadata`.
    pub fn new(snapshots: Snapshots, metadata: Metadata, executor: Executor) -> Self {
        let position = snapshots.current().meta;
        Self {
            metadata: Arc::new(RwLock::new(metadata)),
            applied: watch::Sender::new(applied_index(&position)),
            watchers: Watchers::default(),
            snapshots: Arc::new(snapshots),
            position,
            executor,
        }
    }

    fn apply_entry(&mut self, entry: Entry) -> io::Result<Vec<CommandResult>> {
        let results = match entry.payload {
            EntryPayload::Blank => Vec::new(),
            EntryPayload::Normal(proposal) => {
                let (now, commands) = proposal.decode()?;
                self.apply_commands(now, commands)
            }
            EntryPayload::Membership(membership) => {
                self.position.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
                Vec::new()
            }
        };
        self.position.last_log_id = Some(entry.log_id);
        self.applied.send_replace(entry.log_id.index);
        Ok(results)
    }

    fn apply_commands(&self, now: Millis, commands: Vec<Command>) -> Vec<CommandResult> {
        let mut results = Vec::new();
        let mut subjects = Vec::new();
        let mut metadata = self.metadata.write();
        for command in commands {
            // Whatever its result, since a group's commit can be rejected and still take effect in part.
            subjects.extend(metadata.subjects_of(&command));
            results.push(metadata.apply(now, command));
        }
        drop(metadata);
        self.watchers.wake(&subjects);
        results
    }
}

fn applied_index(position: &SnapshotMeta) -> u64 {
    position.last_log_id.map_or(0, |id| id.index)
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Draft;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.position.last_log_id, self.position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let results = self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(results);
            }
        }
        Ok(())
    }

    /// On a full disk the snapshot is put off until the next is due, so that its image does not wait in memory.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Draft> {
        let draft = self.get_snapshot_builder().await;
        let snapshots = self.snapshots.clone();
        let size = draft.image.len();
        match self.executor.run(move || snapshots.check_room(size)).await {
            Err(error) if !force => {
                tracing::warn!(%error, "putting off a snapshot of the metadata");
                None
            }
            _ => Some(draft),
        }
    }

    /// Entries wait for the encoding, which costs about what a clone would. Readers do not.
    async fn get_snapshot_builder(&mut self) -> Draft {
        let meta = self.position.clone();
        let metadata = self.metadata.clone();
        let image = self.executor.run(move || encode_image(&meta, &metadata.read())).await;
        Draft { meta: self.position.clone(), image, snapshots: self.snapshots.clone(), executor: self.executor.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let decoding = self.executor.run(move || {
            let bytes = image.read_all()?;
            let (_, metadata) = decode_image(&bytes)?;
            io::Result::Ok((bytes, metadata))
        });
        let (bytes, mut installed) = decoding.await?;
        self.snapshots.save(&self.executor, meta, &bytes).await?;
        let metadata = self.metadata.clone();
        let swapping = self.executor.run(move || {
            // A swap, so that the old state is freed outside the lock.
            std::mem::swap(&mut *metadata.write(), &mut installed);
        });
        swapping.await;
        self.watchers.wake_all();
        self.position = meta.clone();
        self.applied.send_replace(applied_index(meta));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self.snapshots.current();
        // A new store has a snapshot of nothing, which to openraft is no snapshot.
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

/// A snapshot that is encoded and not yet stored.
pub(super) struct Draft {
    meta: SnapshotMeta,
    image: bytes::Bytes,
    snapshots: Arc<Snapshots>,
    executor: Executor,
}

impl RaftSnapshotBuilder<Types> for Draft {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.snapshots.save(&self.executor, &self.meta, &self.image).await?;
        Ok(Snapshot { meta: self.meta.clone(), snapshot: Image::Memory(self.image.clone()) })
    }
}
