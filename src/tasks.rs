//! A node's background tasks, which all end when it stops.

use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    began: Instant,
}

impl Tasks {
    pub fn new() -> Self {
        Self { tracker: TaskTracker::new(), stop: CancellationToken::new(), began: Instant::now() }
    }

    /// Sleeps until the node's age is next a multiple of `period`.
    ///
    /// Waking the process is most of what a small chore costs. Chores that wait like this share their wakings.
    pub fn tick(&self, period: Duration) -> Sleep {
        let now = Instant::now();
        let past_last_tick = (now - self.began).as_nanos() % period.as_nanos();
        sleep_until(now + period - Duration::from_nanos(past_last_tick as u64))
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Drops every task where it stands.
    pub fn cancel(&self) {
        self.stop.cancel();
        self.tracker.close();
    }

    /// Resolves once the tasks have been cancelled and are gone.
    pub async fn ended(&self) {
        self.tracker.wait().await;
    }
}
