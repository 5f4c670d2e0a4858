//! A node's metrics in Prometheus's text form, with the gauges read at that moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Freshness, PATIENCE};
use super::describe::Describer;
use super::errors::no_node;
use super::produce::Writes;
use super::{groups, readiness};
use crate::api::{Code, Error};
use crate::control::operator::Survey;
use crate::metrics::{named, register};
use crate::peer::request;
use crate::replication::Replication;

#[derive(Serialize, Deserialize)]
struct Scrape;
request!(Scrape on Read => String);

#[derive(Default)]
struct Readings(Registry);

impl Readings {
    fn set(&self, name: &str, help: &str, value: u64) {
        register(&self.0, Gauge::with_opts(named(name, help))).set(value as f64);
    }
}

#[derive(Clone)]
pub(crate) struct Gauges {
    catalog: Catalog,
    replication: Arc<Replication>,
    writes: Arc<Writes>,
    describer: Describer,
}

impl Gauges {
    /// It also answers the other nodes' scrapes.
    pub(super) fn serve(
        catalog: Catalog,
        replication: Arc<Replication>,
        writes: Arc<Writes>,
        describer: Describer,
    ) -> Self {
        let gauges = Self { catalog, replication, writes, describer };
        gauges.catalog.control.peers.handle(&gauges, |gauges, Scrape| async move { gauges.scrape().await });
        gauges
    }

    /// The metrics of the node with this name, or of this one.
    pub async fn metrics(&self, node: Option<&str>) -> Result<String, Error> {
        let Some(name) = node else { return Ok(self.scrape().await) };
        let disk = self.catalog.control.metadata().member_named(name).ok_or_else(|| no_node(name))?;
        let scraped = self.catalog.control.peers.call_within(PATIENCE, disk, &Scrape).await;
        scraped.ok_or_else(|| Error::new(Code::Unavailable, format!("node {name} does not answer")))
    }

    async fn scrape(&self) -> String {
        let control = &self.catalog.control;
        let readings = Readings::default();
        let leads = self.catalog.is_serving() && control.has_quorum() && control.leader() == Some(control.me);
        self.gauge_node(&readings, leads);
        if leads {
            self.gauge_cluster(&readings).await;
        }
        let families = [control.env.metrics.registry.gather(), readings.0.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("every metric has a name and a value")
    }

    fn gauge_node(&self, readings: &Readings, leads: bool) {
        let control = &self.catalog.control;
        let Replication { copies, primaries, checkup, .. } = &*self.replication;
        let members = control.metadata().members().len() as u64;
        let alive = control.liveness.now().len() as u64;
        let is_ready = readiness::check(&self.catalog).is_ok();
        readings.set("ready", "Whether this node should be sent requests.", is_ready.into());
        let is_sick = control.liveness.sickness().is_some();
        readings.set("sick", "Whether this node has given up its work, for its disk or its metadata.", is_sick.into());
        if let Some(error) = control.clock.error() {
            readings.set(
                "clock_error_seconds",
                "How far this node's clock is from the cluster's time.",
                error.as_secs(),
            );
        }
        readings.set("leader", "Whether this node leads the control plane.", leads.into());
        readings.set("control_quorum", "Whether this node sees a leader and a majority.", control.has_quorum().into());
        readings.set("nodes", "The cluster's members.", members);
        readings.set("nodes_alive", "The members that answer this node, itself included.", alive);
        readings.set(
            "replication_lag_bytes",
            "How far the slowest follower of a segment led here is behind.",
            primaries.lag(),
        );
        readings.set("inflight_bytes", "Produce requests held in memory.", self.writes.budget.used());
        readings.set("disk_full", "Whether this node refuses records for lack of space.", copies.is_full().into());
        if let Some(free) = checkup.free_bytes() {
            readings.set("disk_free_bytes", "Free space under the data directory.", free);
        }
    }

    /// Only the leader gives these, so that a sum over the nodes counts each thing once.
    async fn gauge_cluster(&self, readings: &Readings) {
        let survey = self.catalog.control.peers.call_within(PATIENCE, self.catalog.control.me, &Survey);
        let (health, ()) = tokio::join!(survey, self.gauge_groups(readings));
        if let Some(health) = health {
            readings.set("under_replicated_segments", "Segments with too few sound copies.", health.under_replicated);
            readings.set("unsettled_copies", "Copies not yet known to match their seal.", health.unsettled);
            readings.set(
                "blocked_ranges",
                "Ranges that wait, since going on could lose records.",
                health.blocked.len() as u64,
            );
        }
    }

    /// Asks each primary once, and does not ask again: a scrape must be quick when ranges are blocked.
    async fn gauge_groups(&self, readings: &Readings) {
        let with_groups: BTreeSet<_> = {
            let metadata = self.catalog.control.metadata();
            metadata.topics().filter(|topic| !topic.groups.is_empty()).map(|topic| topic.id).collect()
        };
        let ends = self.describer.ask_for_ends(|head| with_groups.contains(&head.topic), Freshness::Current).await;

        let by_group = |name, help| register(&readings.0, GaugeVec::new(named(name, help), &["topic", "group"]));
        let lag = by_group("group_lag_records", "Records past a group's committed positions, if that is known.");
        let is_known =
            by_group("group_lag_known", "Whether the end of every range of a group's topic could be learnt.");
        let metadata = self.catalog.control.metadata();
        for topic in metadata.topics().filter(|topic| !topic.deleting && with_groups.contains(&topic.id)) {
            let ranges = ends.describe(&metadata, topic).ranges;
            for (name, group) in &topic.groups {
                let group = groups::describe(name, group, &ranges, self.catalog.control.clock.now());
                is_known.with_label_values(&[&topic.name, name]).set(group.complete.into());
                if group.complete {
                    lag.with_label_values(&[&topic.name, name]).set(group.lag as f64);
                }
            }
        }
    }
}
