//! Sparing the cluster a survey of every active segment each second, for each console that is open.
//!
//! A survey that found nothing wrong stands for a few seconds, unless a node, a segment or the leader changes. Only a
//! copy that has just been found damaged can go unreported so long. Other callers always get a new survey, since an
//! operator may stop a node on its word.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::DiskId;

use crate::control::Control;
use crate::peer::Live;

const STANDS_FOR: Duration = Duration::from_secs(3);

/// What a survey rests on.
#[derive(PartialEq)]
pub(super) struct Basis {
    leader: Option<DiskId>,
    layout: u64,
    live: Live,
}

impl Basis {
    pub fn of(control: &Control, leader: Option<DiskId>) -> Self {
        let layout = control.metadata().layout();
        Self { leader, layout, live: control.liveness.now().clone() }
    }
}

#[derive(Default)]
pub(super) struct LastSurvey(Mutex<Option<(Basis, Instant)>>);

impl LastSurvey {
    pub fn found_all_well(&self, now: &Basis) -> bool {
        self.0.lock().as_ref().is_some_and(|(then, at)| then == now && at.elapsed() < STANDS_FOR)
    }

    pub fn record(&self, basis: Basis, is_all_well: bool) {
        *self.0.lock() = is_all_well.then(|| (basis, Instant::now()));
    }
}
