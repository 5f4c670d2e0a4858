//! The metrics that have a series for each topic.
//!
//! Only the oldest `--max-metric-topics` topics have them. Choosing by age keeps a series from coming and going.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::{GaugeVec, IntCounterVec, Registry};
use waxwing_raft::{MAX_TOPICS, Metadata, Topic, TopicId};

use super::describe::KnownEnds;
use crate::control::Control;
use crate::metrics::{named, register};

#[derive(Clone, Copy, Default)]
struct Produced {
    records: u64,
    bytes: u64,
}

/// What this node has acknowledged for each topic.
#[derive(Default)]
pub(super) struct ProducedByTopic(Mutex<BTreeMap<TopicId, Produced>>);

impl ProducedByTopic {
    pub fn add(&self, control: &Control, topic: TopicId, records: u64, bytes: u64) {
        let mut topics = self.0.lock();
        let produced = topics.entry(topic).or_default();
        produced.records += records;
        produced.bytes += bytes;
        // Deleted topics are forgotten once they are many.
        if topics.len() > 2 * MAX_TOPICS {
            drop(topics);
            let metadata = control.metadata();
            self.0.lock().retain(|topic, _| metadata.topic(*topic).is_some());
        }
    }

    pub fn gauge(&self, registry: &Registry, topics: &[&Topic]) {
        let by_topic = |name, help| register(registry, IntCounterVec::new(named(name, help), &["topic"]));
        let records = by_topic("topic_produced_records_total", "A topic's records that this node has acknowledged.");
        let bytes = by_topic("topic_produced_bytes_total", "Their size.");
        let counted = self.0.lock().clone();
        for topic in topics {
            let produced = counted.get(&topic.id).copied().unwrap_or_default();
            records.with_label_values(&[&topic.name]).inc_by(produced.records);
            bytes.with_label_values(&[&topic.name]).inc_by(produced.bytes);
        }
    }
}

/// The topics that have metrics.
pub(super) fn measured(metadata: &Metadata, limit: usize) -> Vec<&Topic> {
    let mut topics: Vec<&Topic> = metadata.topics().filter(|topic| !topic.deleting).collect();
    topics.sort_unstable_by_key(|topic| topic.id);
    topics.truncate(limit);
    topics
}

/// A topic whose ends could not all be learnt is left out.
pub(super) fn gauge_sizes(registry: &Registry, metadata: &Metadata, topics: &[&Topic], ends: &KnownEnds) {
    let by_topic = |name, help| register(registry, GaugeVec::new(named(name, help), &["topic"]));
    let records = by_topic("topic_records", "The records that a topic holds.");
    let bytes = by_topic("topic_bytes", "The size of one copy of them.");
    let disk_bytes = by_topic("topic_disk_bytes", "The size of all their copies.");
    for topic in topics {
        let described = ends.describe(metadata, topic);
        if !described.complete {
            continue;
        }
        let size = ends.size_of(metadata, topic);
        let count: u64 = described.ranges.iter().map(|range| range.record_count()).sum();
        records.with_label_values(&[&topic.name]).set(count as f64);
        bytes.with_label_values(&[&topic.name]).set(size.bytes as f64);
        disk_bytes.with_label_values(&[&topic.name]).set(size.disk_bytes as f64);
    }
}

pub(super) fn gauge_compactions(registry: &Registry, metadata: &Metadata, topics: &[&Topic]) {
    let by_topic = |name, help| register(registry, GaugeVec::new(named(name, help), &["topic"]));
    let pending = by_topic("topic_compaction_pending_bytes", "Sealed segments that no compaction has come to.");
    let progress = by_topic("topic_compaction_progress_ratio", "How far the compaction that is under way has come.");
    let finished = by_topic("topic_compaction_finished_timestamp_seconds", "When the last one ended.");
    for topic in topics {
        let Some(compaction) = metadata.compaction(topic.id).filter(|found| found.settings.is_on) else { continue };
        pending.with_label_values(&[&topic.name]).set(metadata.uncompacted_bytes(topic.id) as f64);
        if let Some(running) = &compaction.running {
            progress.with_label_values(&[&topic.name]).set(f64::from(running.percent) / 100.0);
        }
        if let Some(time) = compaction.last_finished {
            finished.with_label_values(&[&topic.name]).set(time.0 as f64 / 1000.0);
        }
    }
}
