//! Judging when a primary should give up and ask to be failed over. No I/O happens here.

use std::time::Duration;

use tokio::time::Instant;
use waxwing_storage::End;

/// How long a primary may be unable to take parts: it has no quorum, stays fenced, or cannot open.
const MAX_UNABLE: Duration = Duration::from_secs(1);
/// How long its commit point may stand still, with records waiting, although every replica seems well.
pub(super) const MAX_STUCK: Duration = Duration::from_secs(5);

pub(super) struct StallWatch {
    last_able: Instant,
    /// When the commit point last moved, or had nothing to move over.
    last_progress: Instant,
    commit: End,
}

impl StallWatch {
    pub fn new() -> Self {
        Self { last_able: Instant::now(), last_progress: Instant::now(), commit: End::EMPTY }
    }

    /// Notes that the primary could take a part now.
    pub fn note_able(&mut self) {
        self.last_able = Instant::now();
    }

    /// Notes the commit point, and the `end` of all that has been written.
    pub fn note_commit(&mut self, commit: End, end: End) {
        if commit == end || commit != self.commit {
            self.last_progress = Instant::now();
            self.commit = commit;
        }
    }

    /// `max_stuck` is [`MAX_STUCK`], stretched if the disks are slow all round.
    pub fn is_stalled(&self, max_stuck: Duration) -> bool {
        self.last_able.elapsed() >= MAX_UNABLE || self.last_progress.elapsed() >= max_stuck
    }
}
