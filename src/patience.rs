//! How long a client's transfer may stall, by either protocol, so that it cannot hold a share of the node's memory.

use std::time::Duration;

/// How long a transfer may pause, and how far it may fall behind [`MIN_BYTES_PER_SECOND`].
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(10);
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;

/// Waiting uses it up, and bytes earn it back.
pub(crate) struct Patience {
    left: Duration,
}

impl Patience {
    pub fn full() -> Self {
        Self { left: MAX_PAUSE }
    }

    /// How long the next bytes may take.
    pub fn left(&self) -> Duration {
        self.left
    }

    pub fn note(&mut self, waited: Duration, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND);
        self.left = (self.left.saturating_sub(waited) + earned).min(MAX_PAUSE);
    }
}
