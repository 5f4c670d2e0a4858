//! When a rebuild resumes, and when it starts again from nothing.
//!
//! Resuming saves the work of a rebuild that was merely interrupted. But frames from a damaged copy may
//! be wrong ones, which no other copy can continue, and then resuming never succeeds. So attempts 4, 8,
//! 16 and so on start again. The doubling leaves ever more attempts to a long rebuild.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::SegmentId;

const FIRST_RESTART: u32 = 4;

#[derive(Clone, Copy)]
pub(super) enum Attempt {
    Resume,
    Restart,
}

/// How many times each unfinished rebuild has been attempted.
#[derive(Default)]
pub(super) struct RebuildAttempts(Mutex<BTreeMap<SegmentId, u32>>);

impl RebuildAttempts {
    /// Counts one more attempt, and says how it begins.
    pub fn next(&self, segment: SegmentId) -> Attempt {
        let mut attempts = self.0.lock();
        let count = attempts.entry(segment).or_default();
        *count += 1;
        if *count >= FIRST_RESTART && count.is_power_of_two() { Attempt::Restart } else { Attempt::Resume }
    }

    pub fn forget(&self, segment: SegmentId) {
        self.0.lock().remove(&segment);
    }
}
