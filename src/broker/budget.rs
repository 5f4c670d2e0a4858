//! Budgets for the bytes that a node holds on behalf of its clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::api::{Code, Error};

/// Up to this size, a request or a page is **small**. Small ones never wait behind large ones.
pub(crate) const SMALL_BYTES: usize = 64 << 10;

/// A share of a budget, which is given back when this is dropped.
pub(crate) type Permit = OwnedSemaphorePermit;

/// A number of bytes. A share larger than all of them takes them all.
pub(super) struct ByteBudget {
    size: usize,
    free: Arc<Semaphore>,
}

impl ByteBudget {
    pub fn new(size: u64) -> Self {
        Self { size: size as usize, free: Arc::new(Semaphore::new(size as usize)) }
    }

    pub fn share(&self, bytes: usize) -> usize {
        bytes.min(self.size)
    }

    pub fn try_take(&self, bytes: usize) -> Option<Permit> {
        self.free.clone().try_acquire_many_owned(self.share(bytes) as u32).ok()
    }

    async fn take(&self, bytes: usize, patience: Duration) -> Option<Permit> {
        if let Some(permit) = self.try_take(bytes) {
            return Some(permit);
        }
        let acquiring = self.free.clone().acquire_many_owned(self.share(bytes) as u32);
        let acquired = timeout(patience, acquiring).await.ok()?;
        acquired.ok()
    }

    fn used(&self) -> usize {
        self.size - self.free.available_permits()
    }
}

/// Counts the times that a reader found the budget for pages spent.
#[derive(Clone, Default)]
pub(crate) struct Shortages(Arc<AtomicU64>);

impl Shortages {
    pub fn note(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The budget for produce requests. An eighth of it is kept for small ones.
pub(crate) struct RequestBudget {
    small: ByteBudget,
    large: ByteBudget,
}

impl RequestBudget {
    pub(super) fn new(bytes: u64) -> Self {
        Self { small: ByteBudget::new(bytes / 8), large: ByteBudget::new(bytes - bytes / 8) }
    }

    /// Waits for room for `bytes` more of a request that has `total` with them.
    pub async fn admit(&self, bytes: usize, total: usize, patience: Duration) -> Result<Permit, Error> {
        let budget = if total <= SMALL_BYTES { &self.small } else { &self.large };
        budget.take(bytes, patience).await.ok_or_else(overloaded)
    }

    pub(super) fn used(&self) -> u64 {
        (self.small.used() + self.large.used()) as u64
    }
}

pub(super) fn overloaded() -> Error {
    Error::new(Code::Overloaded, "the node holds as many bytes as --max-inflight-bytes allows; try again")
}
