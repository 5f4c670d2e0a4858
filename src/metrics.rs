//! What a node counts and times as it runs. Gauges are read when they are scraped, in `broker::gauges`.

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, exponential_buckets};

pub(crate) struct Metrics {
    pub registry: Registry,
    pub append: Histogram,
    pub fsync: Histogram,
    pub seal: Histogram,
    pub failover: Histogram,
    pub produced_records: IntCounter,
    pub produced_bytes: IntCounter,
    pub read_records: IntCounter,
    pub read_bytes: IntCounter,
    pub forgotten_producers: IntCounter,
    pub failed_produces: IntCounterVec,
    pub heal_actions: IntCounterVec,
}

pub(crate) fn named(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("waxwing")
}

pub(crate) fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("a metric is well named")
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        // From 50 µs to 13 s.
        let buckets = exponential_buckets(50e-6, 2.0, 19).expect("the buckets rise");
        let time = |name, help| {
            register(&registry, Histogram::with_opts(HistogramOpts::from(named(name, help)).buckets(buckets.clone())))
        };
        let count = |name, help| register(&registry, IntCounter::with_opts(named(name, help)));
        let count_by = |label, name, help| register(&registry, IntCounterVec::new(named(name, help), &[label]));
        Self {
            append: time("append_seconds", "From a parsed produce to its acknowledgement, on the node that took it."),
            fsync: time("fsync_seconds", "Each fsync of a file."),
            seal: time("seal_seconds", "From halting a primary to its recorded seal, for rolls."),
            failover: time("failover_seconds", "Each heal pass that failed segments over, on the leader."),
            produced_records: count("produced_records_total", "Records that this node has acknowledged."),
            produced_bytes: count("produced_bytes_total", "Their size."),
            read_records: count("read_records_total", "Records that this node has given to readers."),
            read_bytes: count("read_bytes_total", "Their size."),
            forgotten_producers: count(
                "forgotten_producers_total",
                "Producers that a range led here forgot before their time, since it knew too many.",
            ),
            failed_produces: count_by("code", "failed_produces_total", "Produces that were refused or failed."),
            heal_actions: count_by("action", "heal_actions_total", "Steps applied by this node's heal coordinator."),
            registry,
        }
    }
}
