//! Holding background work to a number of bytes a second.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Tasks may share one. Idle time earns no burst.
pub(crate) struct Pace {
    bytes_per_second: u64,
    /// When all that has been spent so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, paid_until: Mutex::new(Instant::now()) }
    }

    pub async fn spend(&self, bytes: u64) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let due = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = Instant::now().max(*paid_until) + cost;
            *paid_until
        };
        sleep_until(due).await;
    }
}
