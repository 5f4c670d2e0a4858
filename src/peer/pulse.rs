//! What a heartbeat carries from format 2 on: a node's clock, and how it judges its own condition.
//!
//! These figures change all the time, so they are kept apart from the [`Live`](super::Live) set,
//! whose every change wakes the heal coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waxwing_raft::DiskId;
use waxwing_storage::Millis;

use crate::clock::Anchor;

const RECENT: Duration = Duration::from_secs(1);

/// Why a node should lead nothing and take no new copies, although it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Sickness {
    #[error("its disk has left a sync unfinished for {}s", .waited.as_secs())]
    HungDisk { waited: Duration },
    #[error("its disk takes {}ms for a sync, and the other nodes' take {}ms", .takes.as_millis(), .usual.as_millis())]
    SlowDisk { takes: Duration, usual: Duration },
    #[error("its metadata is {}s behind the other nodes'", .behind.as_secs())]
    LaggingMetadata { behind: Duration },
    #[error("its disk or its metadata has only just recovered")]
    Recovering,
}

impl Sickness {
    /// Whether the node has stopped altogether, and is not merely slow. Its metadata then stands still.
    pub fn is_standstill(self) -> bool {
        matches!(self, Self::HungDisk { .. } | Self::LaggingMetadata { .. })
    }
}

/// What the upper layers of a node know about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Condition {
    /// How much of the control plane's log it has applied.
    pub applied: u64,
    /// The longest of its last few syncs.
    pub sync_time: Duration,
    pub sickness: Option<Sickness>,
    /// It has many sealed copies left to settle, so the segments that it holds should not roll for their size.
    pub is_behind_with_settling: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub wall: Millis,
    pub agreed: Option<Millis>,
    pub condition: Condition,
    /// The nodes that it has lately seen cause a failover.
    pub blames: BTreeSet<DiskId>,
    /// The nodes that answer it, serving or not.
    pub hears: BTreeSet<DiskId>,
    /// For each node that it cannot reach directly, the one that relays.
    pub relays: BTreeMap<DiskId, DiskId>,
}

/// The part of a pulse that seldom changes, and that every node should hear of when it does.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Warnings {
    pub blames: BTreeSet<DiskId>,
    pub is_behind_with_settling: bool,
}

impl Pulse {
    pub(super) fn warnings(&self) -> Warnings {
        Warnings { blames: self.blames.clone(), is_behind_with_settling: self.condition.is_behind_with_settling }
    }

    pub fn hears_directly(&self, disk: DiskId) -> bool {
        self.hears.contains(&disk) && !self.relays.contains_key(&disk)
    }
}

/// The last pulse of a node that answers.
#[derive(Clone, Debug)]
pub(crate) struct Heard {
    pub pulse: Pulse,
    /// Its two times, as they go on from its arrival.
    pub wall: Anchor,
    pub agreed: Option<Anchor>,
    arrived: Instant,
}

impl Heard {
    pub fn new(pulse: Pulse) -> Self {
        Self { wall: Anchor::new(pulse.wall), agreed: pulse.agreed.map(Anchor::new), pulse, arrived: Instant::now() }
    }

    /// In a large cluster, most pulses are too old to say who answers now.
    pub(super) fn is_recent(&self) -> bool {
        self.arrived.elapsed() < RECENT
    }
}
