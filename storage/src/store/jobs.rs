//! Blocking work on the disk, other than the writer's. Each job takes a thread, so their number is bounded.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::Executor;
use crate::disk::Disk;

/// How many reads, fences and other short jobs are on the disk at once. The rest wait.
const MAX_SHORT_JOBS: usize = 12;
/// The same for jobs that go through a whole copy. No short job waits behind these.
const MAX_LONG_JOBS: usize = 6;

pub(super) struct Jobs {
    disk: Arc<dyn Disk>,
    executor: Executor,
    short_permits: Arc<Semaphore>,
    long_permits: Arc<Semaphore>,
}

impl Jobs {
    pub fn new(disk: Arc<dyn Disk>, executor: Executor) -> Self {
        Self {
            disk,
            executor,
            short_permits: Arc::new(Semaphore::new(MAX_SHORT_JOBS)),
            long_permits: Arc::new(Semaphore::new(MAX_LONG_JOBS)),
        }
    }

    /// Runs work whose time does not depend on the size of a copy.
    pub async fn short<T: Send + 'static>(&self, work: impl FnOnce(&dyn Disk) -> T + Send + 'static) -> T {
        self.run(&self.short_permits, work).await
    }

    /// Runs work whose time grows with the size of a copy.
    pub async fn long<T: Send + 'static>(&self, work: impl FnOnce(&dyn Disk) -> T + Send + 'static) -> T {
        self.run(&self.long_permits, work).await
    }

    async fn run<T, W>(&self, permits: &Arc<Semaphore>, work: W) -> T
    where
        T: Send + 'static,
        W: FnOnce(&dyn Disk) -> T + Send + 'static,
    {
        let permit = permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let disk = self.disk.clone();
        let job = move || {
            // The job holds the permit, since it runs on even if its caller gives up.
            let _permit = permit;
            work(&*disk)
        };
        self.executor.run(job).await
    }
}
