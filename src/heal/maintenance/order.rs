//! The three orders that the coordinator gives a node about its copy of a sealed segment.
//!
//! Each ends with the copy settled if it succeeds.

use std::time::Duration;

use tokio::time::timeout;
use waxwing_raft::DiskId;

use crate::heal::cluster::{Cluster, within};
use crate::heal::seams::{Call, Seams};
use crate::replication::repair::Order;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum OrderResult {
    Settled,
    /// The node tried, and says why it could not.
    Failed(String),
    Unanswered,
    /// A rebuild has outlasted the wait for it. The node carries on, and a later pass asks again.
    UnderWay,
}

impl OrderResult {
    fn of(result: Result<(), String>) -> Self {
        match result {
            Ok(()) => Self::Settled,
            Err(why) => Self::Failed(why),
        }
    }

    /// Reads like "on n2: the copy is settled".
    pub fn describe(&self, cluster: &Cluster<impl Seams>, disk: DiskId) -> String {
        let text = match self {
            Self::Settled => "the copy is settled",
            Self::Failed(why) => why,
            Self::Unanswered => "no answer in time",
            Self::UnderWay => "it is still being made",
        };
        format!("on {}: {text}", cluster.seams.metadata().name_of(disk))
    }
}

/// Has a node give its copy the length of the seal.
pub(super) async fn cut(cluster: &Cluster<impl Seams>, disk: DiskId, order: Order) -> OrderResult {
    await_result(cluster.config.cut_timeout, cluster.seams.cut(disk, order)).await
}

/// Has a node read its copy back, and compare it with the seal.
pub(super) async fn confirm(cluster: &Cluster<impl Seams>, disk: DiskId, order: Order) -> OrderResult {
    await_result(cluster.config.confirm_timeout, cluster.seams.confirm(disk, order)).await
}

async fn await_result(limit: Duration, call: impl Call<Result<(), String>>) -> OrderResult {
    match within(limit, call).await {
        Some(result) => OrderResult::of(result),
        None => OrderResult::Unanswered,
    }
}

/// Has a node make a whole copy from the frames of `sources`. At the repair rate that may rightly take a long time.
pub(super) async fn rebuild(
    cluster: &Cluster<impl Seams>,
    disk: DiskId,
    order: Order,
    sources: Vec<DiskId>,
) -> OrderResult {
    let call = cluster.seams.rebuild(disk, order, sources);
    let Ok(reply) = timeout(cluster.config.cut_timeout, call).await else { return OrderResult::UnderWay };
    match reply {
        Some(result) => OrderResult::of(result),
        None => OrderResult::Unanswered,
    }
}
