//! What only a node itself knows of its disk, its load and its certificate. It is asked for when the cluster's status is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prometheus::core::Metric;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waxwing_raft::DiskId;
use waxwing_storage::Millis;

use super::catalog::BRIEF_PATIENCE;
use crate::api::{LatencyBucket, Traffic};
use crate::control::Control;
use crate::metrics::Metrics;
use crate::peer::request;
use crate::replication::Replication;

#[derive(Serialize, Deserialize)]
struct Measure;
request!(Measure on Control => Usage);

#[derive(Serialize, Deserialize)]
pub(super) struct Usage {
    pub free_bytes: Option<u64>,
    /// The size of its copies of unsealed segments. The metadata has that of the others.
    pub unsealed_bytes: u64,
    pub certificate_expiry: Option<Millis>,
    counters: Counters,
}

/// [`Traffic`] as it travels between nodes. That may gain fields in any release, and this may not.
#[derive(Serialize, Deserialize)]
struct Counters {
    uptime: Duration,
    written_records: u64,
    written_bytes: u64,
    read_records: u64,
    read_bytes: u64,
    appends: u64,
    /// How many of those took at most each number of microseconds.
    appends_within: BTreeMap<u64, u64>,
}

impl Usage {
    pub fn traffic(&self) -> Traffic {
        let Counters { uptime, written_records, written_bytes, read_records, read_bytes, appends, .. } = self.counters;
        let bucket = |(&micros, &count)| LatencyBucket { up_to_micros: Some(micros), count };
        let mut append_latency: Vec<_> = self.counters.appends_within.iter().map(bucket).collect();
        append_latency.push(LatencyBucket { up_to_micros: None, count: appends });
        let uptime_millis = uptime.as_millis() as u64;
        Traffic { uptime_millis, written_records, written_bytes, read_records, read_bytes, append_latency }
    }
}

pub(super) fn serve(replication: &Arc<Replication>) {
    let started = Instant::now();
    replication.control.peers.handle(replication, move |node, Measure| async move {
        Usage {
            free_bytes: node.checkup.free_bytes(),
            unsealed_bytes: node.copies.unsealed_bytes(),
            certificate_expiry: node.control.env.secrets.certificate_expiry(),
            counters: read_counters(&node.control.env.metrics, started),
        }
    });
}

fn read_counters(metrics: &Metrics, started: Instant) -> Counters {
    let reading = metrics.append.metric();
    let latency = reading.get_histogram();
    let mut appends_within = BTreeMap::new();
    for bucket in latency.get_bucket() {
        appends_within.insert((bucket.upper_bound() * 1e6).round() as u64, bucket.cumulative_count());
    }
    Counters {
        uptime: started.elapsed(),
        written_records: metrics.produced_records.get(),
        written_bytes: metrics.produced_bytes.get(),
        read_records: metrics.read_records.get(),
        read_bytes: metrics.read_bytes.get(),
        appends: latency.get_sample_count(),
        appends_within,
    }
}

/// A node that does not answer is left out. So is every other node, in a cluster of format 1.
pub(super) async fn ask_live_nodes(control: &Control) -> BTreeMap<DiskId, Usage> {
    let live: Vec<DiskId> = control.liveness.now().keys().copied().collect();
    let ask = async |disk| Some((disk, control.peers.call_within(BRIEF_PATIENCE, disk, &Measure).await?));
    join_all(live.into_iter().map(ask)).await.into_iter().flatten().collect()
}
