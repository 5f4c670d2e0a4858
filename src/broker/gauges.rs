//! A node's metrics in Prometheus's text form, with the gauges read at that moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use serde::{Deserialize, Serialize};
use waxwing_storage::Millis;

use super::catalog::{Catalog, Freshness, PATIENCE};
use super::describe::Describer;
use super::errors::no_node;
use super::produce::Writes;
use super::{groups, readiness, topic_gauges};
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
        self.gauge_produces(&readings);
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
        let secrets = &control.env.secrets;
        let help = "Whether the last reload was refused, so that the secrets from before it are in use.";
        readings.set("reload_failed", help, secrets.has_failed_to_reload().into());
        if let Some(expiry) = secrets.certificate_expiry() {
            let help = "When this node's certificate ends, in seconds since 1970.";
            readings.set("certificate_expiry_timestamp_seconds", help, expiry.since(Millis(0)).as_secs());
        }
    }

    fn gauge_produces(&self, readings: &Readings) {
        let control = &self.catalog.control;
        let metadata = control.metadata();
        let measured = topic_gauges::measured(&metadata, control.config.max_metric_topics);
        self.writes.by_topic.gauge(&readings.0, &measured);
        let left_out = metadata.topics().filter(|topic| !topic.deleting).count() - measured.len();
        readings.set("topics_without_metrics", "Topics past --max-metric-topics.", left_out as u64);
    }

    /// Only the leader gives these, so that a sum over the nodes counts each thing once.
    async fn gauge_cluster(&self, readings: &Readings) {
        let survey = self.catalog.control.peers.call_within(PATIENCE, self.catalog.control.me, &Survey);
        let (health, ()) = tokio::join!(survey, self.gauge_topics_and_groups(readings));
        if let Some(health) = health {
            readings.set("under_replicated_segments", "Segments with too few sound copies.", health.under_replicated);
            readings.set("unsettled_copies", "Copies not yet known to match their seal.", health.unsettled);
            let blocked: BTreeSet<_> = health.blocked.iter().map(|trouble| (&trouble.topic, trouble.range)).collect();
            readings.set(
                "blocked_ranges",
                "Ranges that wait, since going on could lose records.",
                blocked.len() as u64,
            );
        }
    }

    /// Asks each primary once, and does not ask again: a scrape must be quick when ranges are blocked.
    async fn gauge_topics_and_groups(&self, readings: &Readings) {
        let control = &self.catalog.control;
        let limit = control.config.max_metric_topics;
        let wanted: BTreeSet<_> = {
            let metadata = control.metadata();
            let with_groups = metadata.topics().filter(|topic| !topic.groups.is_empty());
            let with_kafka_groups =
                metadata.kafka_groups().values().flat_map(|group| group.offsets.keys().map(|(topic, _)| *topic));
            with_groups
                .chain(topic_gauges::measured(&metadata, limit))
                .map(|topic| topic.id)
                .chain(with_kafka_groups)
                .collect()
        };
        let ends = self.describer.ask_for_ends(&Vec::from_iter(wanted.clone()), Freshness::Current).await;

        let metadata = control.metadata();
        let mut measured = topic_gauges::measured(&metadata, limit);
        measured.retain(|topic| wanted.contains(&topic.id));
        topic_gauges::gauge_sizes(&readings.0, &metadata, &measured, &ends);
        topic_gauges::gauge_compactions(&readings.0, &metadata, &measured);

        let by_group = |name, help| register(&readings.0, GaugeVec::new(named(name, help), &["topic", "group"]));
        let lag = by_group("group_lag_records", "Records past a group's committed positions, if that is known.");
        let is_known =
            by_group("group_lag_known", "Whether the end of every range of a group's topic could be learnt.");
        let members = by_group("group_members", "A group's members whose leases have not run out.");
        let kafka_groups = groups::KafkaGroupsByTopic::new(&metadata);
        for topic in metadata.topics().filter(|topic| !topic.deleting && wanted.contains(&topic.id)) {
            let ranges = ends.describe(&metadata, topic).ranges;
            for group in kafka_groups.describe_with_own(topic, &ranges, control.clock.now()) {
                let name = if group.kafka { format!("{}{}", groups::KAFKA_PREFIX, group.name) } else { group.name };
                let labels = [&topic.name, &name];
                members.with_label_values(&labels).set(group.members.len() as f64);
                is_known.with_label_values(&labels).set(group.complete.into());
                if group.complete {
                    lag.with_label_values(&labels).set(group.lag as f64);
                }
            }
        }
    }
}
