//! A node's background tasks, which all end when it stops.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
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
