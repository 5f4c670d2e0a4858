//! Keeping a segment's copies equal.
//!
//! The primary gives each batch its offsets, then writes it locally and streams it to the followers
//! at once. The **commit point** is the highest end that an ack quorum, the primary among them, holds
//! durably; only what lies below it is acknowledged or read. No follower is ever promoted. Any fault
//! ends the segment: its copies are **fenced**, the control plane records a **seal**, and a successor
//! takes the writes.
//!
//! A produce goes `primary` → `sequencer` → `follower` and the store → `quorum` → back to `primary`.

mod checkup;
pub(crate) mod copies;
mod fetch;
mod follower;
mod inherit;
mod lead;
mod leave;
mod primary;
mod quorum;
pub(crate) mod relinquish;
pub(crate) mod repair;
mod roll;
mod sequencer;
mod sickness;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use waxwing_storage::{self as storage, End, Run, SegmentId, Store};

pub(crate) use self::fetch::Tail;
pub(crate) use self::sequencer::{Ack, Part, Rejected};
use crate::control::Control;

/// Why a node did not serve a request about a segment. The caller should look again, and retry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("its segment is being replaced")]
    Moved,
    #[error("its primary cannot reach enough replicas")]
    NoQuorum,
    #[error("its primary is waiting for a copy of the segment before")]
    Opening,
    #[error("its primary has too many unacknowledged bytes")]
    Busy,
    #[error("a node that it needs does not answer")]
    Unreachable,
    #[error(transparent)]
    Storage(#[from] storage::Error),

    // Format 2 adds the rest.
    #[error("{}", crate::clock::DISPUTED)]
    NoTime,
}

pub(crate) struct Replication {
    pub control: Arc<Control>,
    pub store: Store,
    /// The segments that this boot leads. One stays here until it is sealed, so it is never led twice.
    primaries: Mutex<BTreeMap<SegmentId, primary::Handle>>,
    ledger: Mutex<upkeep::Ledger>,
    /// Copies whose checksum differs from their primary's, and which are yet to be condemned.
    diverged: Arc<Mutex<BTreeSet<SegmentId>>>,
    mending: repair::Jobs,
    /// Reasons to take no new copies.
    stopping: AtomicBool,
    shunned: AtomicBool,
    /// All that this boot has given its store to write, which tells a busy disk from a slow one.
    written_bytes: AtomicU64,
    free_bytes: Mutex<Option<u64>>,
}

impl Replication {
    pub fn new(control: Arc<Control>, store: Store) -> Arc<Self> {
        let node = Arc::new(Self {
            control,
            store,
            primaries: Mutex::default(),
            ledger: Mutex::default(),
            diverged: Arc::default(),
            mending: repair::Jobs::default(),
            stopping: AtomicBool::new(false),
            shunned: AtomicBool::new(false),
            written_bytes: AtomicU64::new(0),
            free_bytes: Mutex::default(),
        });
        node.start_checkups();
        node
    }

    /// Starts answering for this node's copies. The node must have applied its own boot, so that its
    /// metadata is no older than anything on its disk.
    pub async fn serve(self: &Arc<Self>) -> Result<(), storage::Error> {
        let control = &self.control;
        let mine = |segment: &&waxwing_raft::Segment| segment.involves(control.me);
        let expected = control.metadata().unsealed().filter(mine).map(|segment| segment.id).collect();
        self.store.account_for(expected).await?;

        follower::register(self);
        lead::register(self);
        roll::register(self);
        relinquish::register(self);
        leave::register(self);
        inherit::register(self);
        fetch::register(self);
        copies::register(self);
        repair::register(self);
        control.tasks.spawn(self.clone().follow_layout());
        self.start_upkeep();
        self.announce();
        Ok(())
    }

    /// The most committed bytes that a follower of any segment led here lacks.
    pub fn lag(&self) -> u64 {
        self.primaries.lock().values().map(|primary| primary.progress.borrow().lag).max().unwrap_or(0)
    }

    fn append(&self, segment: SegmentId, run: Run, done: impl FnOnce(Result<End, storage::Error>) + Send + 'static) {
        self.count_written(&run);
        self.store.append(segment, run, done);
    }

    fn count_written(&self, run: &Run) {
        self.written_bytes.fetch_add(run.bytes().len() as u64, Relaxed);
    }

    fn announce(&self) {
        self.control.liveness.announce(self.store.is_full(), self.stopping.load(Relaxed) || self.shunned.load(Relaxed));
    }

    /// Waits a moment for the metadata to mention a segment that another node has already heard of.
    async fn hear_of(&self, segment: SegmentId) {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
        let mut layout = self.control.layout();
        let heard = layout.wait_for(|_| self.control.metadata().next_segment() > segment);
        _ = tokio::time::timeout(PATIENCE, heard).await;
    }
}
