//! The table of a node's copies. It does no I/O: it is told of each change, and applies the transition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;

use super::copy::{Contents, Copy, Fencing, LastWrite, Provenance};
use super::space::Space;
use crate::index::Index;
use crate::journal::Checkpoint;
use crate::journal::entry::{self, Witness};
use crate::recovery::Survey;
use crate::{Run, SegmentId};

pub(super) struct Table {
    unsettled: BTreeMap<SegmentId, Copy>,
    /// No copy is both here and in `unsettled`.
    settled: BTreeSet<SegmentId>,
    /// A journal was lost, and copies may have vanished with it. [`account_for`](super::Store::account_for) ends this.
    amnesia: bool,
    /// The cluster has format 2 or a later one.
    has_format_2: bool,
    space: Space,
    /// How many times a write has failed.
    failures: u64,
    faults: Arc<Notify>,
}

/// What a node holds of a segment.
pub(super) enum Held<'a> {
    Nothing,
    Unsettled(&'a Copy),
    Settled,
}

/// A change to a copy that the writer no longer appends to. It is journaled, and then applied.
pub(super) enum Change {
    /// `witness` describes the copy as it is with this fence.
    Fenced {
        witness: Witness,
        fencing: Fencing,
    },
    Damaged(Witness),
    Settled,
    Deleted,
}

impl Change {
    /// What the journal is to say of the copy. `None` makes it forget the copy.
    pub fn witness(&self) -> Option<Witness> {
        match self {
            Self::Fenced { witness, .. } | Self::Damaged(witness) => Some(*witness),
            Self::Settled | Self::Deleted => None,
        }
    }
}

impl Table {
    /// The copies that recovery found. `faults` is notified whenever one fails or is found damaged from now on.
    pub fn recovered(survey: Survey, faults: Arc<Notify>) -> Self {
        let mut unsettled = BTreeMap::new();
        for (segment, found) in survey.unsettled {
            let index = found.index.unwrap_or_else(|damage| {
                tracing::error!(%segment, "a copy is damaged: {damage}");
                Index::default()
            });
            unsettled.insert(segment, Copy::recovered(found.witness, found.tail, index));
        }
        Self {
            unsettled,
            settled: survey.settled,
            amnesia: survey.amnesia,
            has_format_2: false,
            space: Space::Enough,
            failures: 0,
            faults,
        }
    }

    pub fn get(&self, segment: SegmentId) -> Held<'_> {
        match self.unsettled.get(&segment) {
            Some(copy) => Held::Unsettled(copy),
            None if self.settled.contains(&segment) => Held::Settled,
            None => Held::Nothing,
        }
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (SegmentId, &Copy)> {
        self.unsettled.iter().map(|(segment, copy)| (*segment, copy))
    }

    /// The first settled copy from `segment` on.
    pub fn next_settled(&self, segment: SegmentId) -> Option<SegmentId> {
        self.settled.range(segment..).next().copied()
    }

    pub fn failures(&self) -> u64 {
        self.failures
    }

    pub fn is_full(&self) -> bool {
        self.space == Space::Full
    }

    pub fn set_space(&mut self, space: Space) {
        self.space = space;
    }

    pub fn has_format_2(&self) -> bool {
        self.has_format_2
    }

    pub fn raise_format(&mut self) {
        self.has_format_2 = true;
    }

    pub fn has_amnesia(&self) -> bool {
        self.amnesia
    }

    pub fn clear_amnesia(&mut self) {
        self.amnesia = false;
    }

    /// A checkpoint that describes every stored copy in full.
    pub fn checkpoint(&self) -> Checkpoint {
        let mut entries = Vec::new();
        for (segment, copy) in self.unsettled() {
            if let Some(witness) = copy.witness() {
                entry::encode(&mut entries, segment, Some(witness), &[copy.view().tail]);
            }
        }
        Checkpoint { amnesia: self.amnesia, entries }
    }

    /// Publishes a committed group's appends to one copy, which begin it if it is new.
    pub fn append(&mut self, segment: SegmentId, runs: &[Run], filed: u64) {
        let copy = self.unsettled.entry(segment).or_insert_with(|| {
            assert!(!self.settled.contains(&segment), "a settled copy is never begun again");
            Copy::Open(Contents::default())
        });
        match copy {
            Copy::Open(contents) => contents.append(runs, filed),
            other => panic!("the writer appends only to an open copy, and this one is {}", other.name()),
        }
    }

    /// Records that an append could not be written. The copy takes no more.
    pub fn fail_append(&mut self, segment: SegmentId) {
        let failed = match self.unsettled.remove(&segment) {
            Some(copy) => copy.fail(),
            None => Copy::Failed(None),
        };
        self.insert(segment, failed);
        self.count_failure();
    }

    /// Closes a copy to appends. It need not exist, and a settled one is closed already.
    pub fn close(&mut self, segment: SegmentId) {
        match self.get(segment) {
            Held::Nothing => self.insert(segment, Copy::closed_empty()),
            Held::Unsettled(_) => self.transition(segment, Copy::close),
            Held::Settled => {}
        }
    }

    /// Records that a fence, a fill or a cut stopped partway.
    pub fn interrupt(&mut self, segment: SegmentId, how: LastWrite) {
        self.transition(segment, |copy| copy.interrupt(how));
        if how == LastWrite::Failed {
            self.count_failure();
        }
    }

    /// Marks a closed or settled copy as damaged. Returns the change for the journal.
    pub fn condemn(&mut self, segment: SegmentId) -> Change {
        if self.settled.remove(&segment) {
            // Only its marker told where it ended, and that is no longer trusted.
            self.insert(segment, Copy::closed_empty());
        }
        self.transition(segment, Copy::condemn);
        self.faults.notify_one();
        let witness = self.unsettled[&segment].witness();
        Change::Damaged(witness.expect("a damaged copy is always witnessed"))
    }

    /// Remembers whose frames a damaged copy's file holds.
    pub fn set_provenance(&mut self, segment: SegmentId, found: Provenance) {
        if let Some(Copy::Damaged { provenance, .. }) = self.unsettled.get_mut(&segment) {
            *provenance = found;
        }
    }

    /// Publishes a change that the journal has committed.
    pub fn apply(&mut self, segment: SegmentId, change: Change) {
        match change {
            Change::Fenced { witness, fencing } => {
                self.transition(segment, |copy| copy.fence(&fencing));
                assert_eq!(self.unsettled[&segment].witness(), Some(witness), "the journal has the same fence");
            }
            // Damage was published when it was found.
            Change::Damaged(_) => {}
            Change::Settled => {
                self.unsettled.remove(&segment);
                self.settled.insert(segment);
            }
            Change::Deleted => {
                self.unsettled.remove(&segment);
                self.settled.remove(&segment);
            }
        }
    }

    fn transition(&mut self, segment: SegmentId, next: impl FnOnce(Copy) -> Copy) {
        let copy = self.unsettled.remove(&segment).expect("a closed copy stays until its lock's holder removes it");
        self.insert(segment, next(copy));
    }

    fn insert(&mut self, segment: SegmentId, copy: Copy) {
        assert!(!self.settled.contains(&segment), "a copy is either settled or unsettled");
        self.unsettled.insert(segment, copy);
    }

    fn count_failure(&mut self) {
        self.failures += 1;
        self.faults.notify_one();
    }
}
