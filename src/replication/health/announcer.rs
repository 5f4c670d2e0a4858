//! Telling the other nodes that this one serves, and whether it takes new copies.
//!
//! It declines them while it stops, while its disk is full, and for a while after a write has failed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::timeout_at;

use crate::backoff::Backoff;
use crate::control::Control;
use crate::replication::copies::Copies;

/// How often the store is looked at, if it reports no fault.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long a node declines new copies after a write has failed. It doubles while failures repeat, so
/// that a dying disk does not end a segment every moment.
const DECLINE_FOR: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(10);
const REPEAT_WITHIN: Duration = Duration::from_secs(5);

pub(crate) struct Announcer {
    control: Arc<Control>,
    copies: Arc<Copies>,
    is_stopping: AtomicBool,
    has_failed_lately: AtomicBool,
}

impl Announcer {
    pub fn new(control: Arc<Control>, copies: Arc<Copies>) -> Arc<Self> {
        let is_stopping = AtomicBool::new(false);
        let has_failed_lately = AtomicBool::new(false);
        Arc::new(Self { control, copies, is_stopping, has_failed_lately })
    }

    /// From the first announcement on, the node counts as live.
    pub fn start(self: &Arc<Self>) {
        self.control.tasks.spawn(self.clone().watch_store());
        self.announce();
    }

    pub fn announce_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.announce();
    }

    pub(super) fn announce(&self) {
        let declines_copies = self.is_stopping.load(Relaxed) || self.has_failed_lately.load(Relaxed);
        self.control.liveness.announce(self.copies.is_full(), declines_copies);
    }

    async fn watch_store(self: Arc<Self>) {
        let mut failures_seen = 0;
        let mut declining = Backoff::new(DECLINE_FOR, REPEAT_WITHIN);
        loop {
            let next_check = self.control.tasks.tick(CHECK_EVERY).deadline();
            let has_fault = timeout_at(next_check, self.copies.fault()).await.is_ok();
            let failures = self.copies.failures();
            if failures != failures_seen {
                failures_seen = failures;
                declining.strike();
            }
            self.has_failed_lately.store(declining.is_on(), Relaxed);
            self.copies.tick();
            self.announce();
            if has_fault {
                self.control.nudge();
            }
        }
    }
}
