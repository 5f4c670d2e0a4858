//! A node's metrics in Prometheus's text form, with the gauges read at that moment.

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use serde::{Deserialize, Serialize};

use super::{Broker, Freshness, PATIENCE};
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
        self.gauge_node(&gauges, leads);
        if leads {
            self.gauge_cluster(&gauges).await;
        }
        let families = [control.env.metrics.registry.gather(), gauges.0.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("every metric has a name and a value")
    }

    fn gauge_node(&self, gauges: &Gauges, leads: bool) {
        let control = &self.control;
        let store = &self.replication.store;
        let (members, alive) = (control.metadata().members().len() as u64, control.liveness.now().len() as u64);
        gauges.set("ready", "Whether this node should be sent requests.", self.readiness().is_ok().into());
        let is_sick = control.liveness.sickness().is_some();
        gauges.set("sick", "Whether this node has given up its work, for its disk or its metadata.", is_sick.into());
        if let Some(agreed) = control.clock.agreed() {
            let error = crate::clock::distance(agreed, control.clock.wall()).as_secs();
            gauges.set("clock_error_seconds", "How far this node's clock is from the cluster's time.", error);
        }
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
        if let Some(free) = self.replication.free_bytes() {
            gauges.set("disk_free_bytes", "Free space under the data directory.", free);
        }
    }

    /// Only the leader gives these, so that a sum over the nodes counts each thing once.
    async fn gauge_cluster(&self, gauges: &Gauges) {
        let survey = self.control.peers.call_within(PATIENCE, self.control.me, &Survey);
        let (health, ()) = tokio::join!(survey, self.gauge_groups(gauges));
        if let Some(health) = health {
            gauges.set("under_replicated_segments", "Segments with too few sound copies.", health.under_replicated);
            gauges.set("unsettled_copies", "Copies not yet known to match their seal.", health.unsettled);
            gauges.set(
                "blocked_ranges",
                "Ranges that wait, since going on could lose records.",
                health.blocked.len() as u64,
            );
        }
    }

    /// Asks each primary once, and does not ask again: a scrape must be quick when ranges are blocked.
    async fn gauge_groups(&self, gauges: &Gauges) {
        let asking = {
            let metadata = self.control.metadata();
            let heads = metadata.unsealed().filter(|head| !metadata.home_of(head).0.groups.is_empty());
            self.ask_for_ends(heads, Freshness::Current)
        };
        let ends = asking.await;

        let by_group = |name, help| register(&gauges.0, GaugeVec::new(named(name, help), &["topic", "group"]));
        let lag = by_group("group_lag_records", "Records past a group's committed positions, if that is known.");
        let is_known =
            by_group("group_lag_known", "Whether the end of every range of a group's topic could be learnt.");
        let metadata = self.control.metadata();
        for topic in metadata.topics().filter(|topic| !topic.deleting && !topic.groups.is_empty()) {
            let ranges = ends.describe(&metadata, topic).ranges;
            for (name, group) in &topic.groups {
                let group = super::groups::describe(name, group, &ranges, self.control.clock.now());
                is_known.with_label_values(&[&topic.name, name]).set(group.complete.into());
                if group.complete {
                    lag.with_label_values(&[&topic.name, name]).set(group.lag as f64);
                }
            }
        }
    }
}
