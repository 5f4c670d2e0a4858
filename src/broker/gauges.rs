//! A node's metrics in Prometheus's text form, with the gauges read at that moment.

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use serde::{Deserialize, Serialize};

use super::{Broker, PATIENCE};
use crate::api::{Code, Error};
use crate::control::operator::Survey;
use crate::metrics::{named, register};
use crate::peer::request;

#[derive(Serialize, Deserialize)]
struct Scrape;
request!(Scrape on Read => String);

#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    fn set(&self, name: &str, help: &str, value: u64) {
        register(&self.0, Gauge::with_opts(named(name, help))).set(value as f64);
    }
}

impl Broker {
    pub(super) fn answer_scrapes(&self) {
        self.control.peers.handle(self, |broker, Scrape| async move { broker.scrape().await });
    }

    /// The metrics of the node with this name, or of this one.
    pub async fn metrics(&self, node: Option<&str>) -> Result<String, Error> {
        let Some(name) = node else { return Ok(self.scrape().await) };
        let disk = self.control.metadata().member_named(name).ok_or_else(|| super::cluster::no_node(name))?;
        let scraped = self.control.peers.call_within(PATIENCE, disk, &Scrape).await;
        scraped.ok_or_else(|| Error::new(Code::Unavailable, format!("node {name} does not answer")))
    }

    async fn scrape(&self) -> String {
        let (gauges, control) = (Gauges::default(), &self.control);
        let leads = self.is_ready() && control.has_quorum() && control.leader() == Some(control.me);
        self.gauge_node(&gauges, leads).await;
        if leads {
            self.gauge_cluster(&gauges).await;
        }
        let families = [control.env.metrics.registry.gather(), gauges.0.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("every metric has a name and a value")
    }

    async fn gauge_node(&self, gauges: &Gauges, leads: bool) {
        let (control, store, disk) = (&self.control, &self.replication.store, self.control.env.disk.clone());
        let (members, alive) = (control.metadata().members().len() as u64, control.liveness.now().len() as u64);
        gauges.set("ready", "Whether this node serves.", self.is_ready().into());
        gauges.set("leader", "Whether this node leads the control plane.", leads.into());
        gauges.set("control_quorum", "Whether this node sees a leader and a majority.", control.has_quorum().into());
        gauges.set("nodes", "The cluster's members.", members);
        gauges.set("nodes_alive", "The members that answer this node, itself included.", alive);
        gauges.set(
            "replication_lag_bytes",
            "How far the slowest follower of a segment led here is behind.",
            self.replication.lag(),
        );
        gauges.set("inflight_bytes", "Produce requests held in memory.", self.incoming.used());
        gauges.set("disk_full", "Whether this node refuses records for lack of space.", store.is_full().into());
        match control.env.executor.run(move || disk.free_bytes()).await {
            Ok(free) => gauges.set("disk_free_bytes", "Free space under the data directory.", free),
            Err(error) => tracing::warn!(%error, "the free space cannot be read"),
        }
    }

    /// Only the leader gives these, so that a sum over the nodes counts each thing once.
    async fn gauge_cluster(&self, gauges: &Gauges) {
        if let Some(health) = self.control.peers.call_within(PATIENCE, self.control.me, &Survey).await {
            gauges.set("under_replicated_segments", "Segments with too few sound copies.", health.under_replicated);
            gauges.set("unsettled_copies", "Copies not yet known to match their seal.", health.unsettled);
            gauges.set(
                "blocked_ranges",
                "Ranges that wait, since going on could lose records.",
                health.blocked.len() as u64,
            );
        }
        let help = "Records past a group's committed positions.";
        let lag = register(&gauges.0, GaugeVec::new(named("group_lag_records", help), &["topic", "group"]));
        let topics: Vec<_> = self
            .control
            .metadata()
            .topics()
            .filter(|topic| !topic.groups.is_empty())
            .map(|topic| topic.name.clone())
            .collect();
        for topic in topics {
            // A topic that has just been deleted has no lag to show.
            for group in self.groups(&topic).await.into_iter().flatten() {
                lag.with_label_values(&[&topic, &group.name]).set(group.lag as f64);
            }
        }
    }
}
