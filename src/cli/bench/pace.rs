//! Offering a load at a steady rate.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// A fixed schedule of requests. Each is timed from when it was due, so that a stall counts against every request
/// that it held up. A thread keeps the time, since tokio's timer would add up to a millisecond to each.
pub struct Pace {
    began: Instant,
    seconds_apart: f64,
    due: Semaphore,
    taken: AtomicU64,
}

impl Pace {
    pub fn start(seconds_apart: f64) -> Arc<Self> {
        let pace = Arc::new(Self { began: Instant::now(), seconds_apart, due: Semaphore::new(0), taken: 0.into() });
        let weak = Arc::downgrade(&pace);
        thread::spawn(move || Self::keep_time(&weak));
        pace
    }

    fn keep_time(pace: &Weak<Self>) {
        for request in 0.. {
            let Some(pace) = pace.upgrade() else { return };
            thread::sleep(pace.time_of(request).saturating_duration_since(Instant::now()));
            pace.due.add_permits(1);
        }
    }

    fn time_of(&self, request: u64) -> Instant {
        self.began + Duration::from_secs_f64(request as f64 * self.seconds_apart)
    }

    /// Waits until a request is due, and returns when that was. `None` once the schedule has been stopped.
    pub async fn next(&self) -> Option<Instant> {
        self.due.acquire().await.ok()?.forget();
        Some(self.time_of(self.taken.fetch_add(1, Ordering::Relaxed)))
    }

    /// Ends the schedule. Returns how overdue the oldest request is that no connection has been free to send.
    pub fn stop(&self) -> Duration {
        self.due.close();
        let oldest_unsent = self.time_of(self.taken.load(Ordering::Relaxed));
        Instant::now().saturating_duration_since(oldest_unsent)
    }
}
