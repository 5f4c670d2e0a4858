//! Topics: their settings, creation and deletion.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Interval, Millis, RangeId};

use super::Metadata;
use super::compaction::CompactionSettings;
use super::group::Group;
use super::ids::TopicId;
use super::kafka::KafkaConfigs;
use super::partitions::{MAX_PARTITIONS, partition_keys};
use super::range::Range;
use super::rejection::{CommandResult, Rejection, require};
use super::segment::Placement;

pub const MAX_TOPICS: usize = 10_000;
pub const MAX_REPLICAS: u8 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How many ranges have no parent: those that the topic started with, or its partitions.
    pub ranges: u32,
    pub replicas: u8,
    pub segment_bytes: u64,
    pub segment_age: Duration,
    pub retention_bytes: Option<u64>,
    pub retention_age: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ranges: 1,
            replicas: 3,
            segment_bytes: 256 << 20,
            segment_age: Duration::from_secs(3600),
            retention_bytes: None,
            retention_age: None,
        }
    }
}

/// The settings that format 2 adds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicAdditions {
    pub compaction: CompactionSettings,
    pub kafka_configs: KafkaConfigs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub settings: Settings,
    /// Counts changes to the settings.
    pub revision: u64,
    pub deleting: bool,
    /// Every range there has been, by id. Parents come before their children.
    pub ranges: Vec<Range>,
    /// The open ranges, by their first key. They tile the key space, or as much of it as partitions use.
    pub(super) open: BTreeMap<u64, RangeId>,
    pub groups: BTreeMap<String, Group>,
}

impl Topic {
    /// A topic that has no ranges yet.
    fn new(id: TopicId, name: String, settings: Settings) -> Self {
        Self {
            id,
            name,
            settings,
            revision: 0,
            deleting: false,
            ranges: Vec::new(),
            open: BTreeMap::new(),
            groups: BTreeMap::new(),
        }
    }

    pub fn range(&self, id: RangeId) -> Option<&Range> {
        self.ranges.get(id.0 as usize)
    }

    /// The open ranges, in key order.
    pub fn open_ranges(&self) -> impl ExactSizeIterator<Item = &Range> {
        self.open.values().map(|id| &self[*id])
    }

    /// The open range that holds a point of the key space.
    pub fn range_at(&self, point: u64) -> &Range {
        let (_, id) = self.open.range(..=point).next_back().expect("open ranges tile the key space");
        &self[*id]
    }

    /// The open range that `range` could merge with.
    pub fn buddy_of(&self, range: &Range) -> Option<&Range> {
        let [lower, upper] = range.keys.doubled()?.halves()?;
        let other_half = if lower == range.keys { upper } else { lower };
        let buddy = self.range_at(other_half.start);
        (buddy.keys == other_half).then_some(buddy)
    }

    pub(super) fn add_range(&mut self, keys: Interval, parents: &[RangeId]) -> RangeId {
        let id = RangeId(self.ranges.len() as u32);
        for parent in parents {
            let parent = &mut self.ranges[parent.0 as usize];
            parent.children.push(id);
            if self.open.get(&parent.keys.start) == Some(&parent.id) {
                self.open.remove(&parent.keys.start);
            }
        }
        let time = parents.iter().map(|parent| self[*parent].sealed_time).max().unwrap_or_default();
        self.ranges.push(Range::new(id, keys, parents.to_vec(), time));
        self.open.insert(keys.start, id);
        id
    }
}

impl std::ops::Index<RangeId> for Topic {
    type Output = Range;

    fn index(&self, id: RangeId) -> &Range {
        &self.ranges[id.0 as usize]
    }
}

/// Halves the widest interval until there are `count`. Three are two quarters and a half, in that order.
fn tile(count: usize) -> Vec<Interval> {
    let mut intervals = VecDeque::from([Interval::ALL]);
    while intervals.len() < count {
        let widest = intervals.pop_front().and_then(Interval::halves);
        intervals.extend(widest.into_iter().flatten());
    }
    intervals.make_contiguous().sort();
    intervals.into()
}

impl Metadata {
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.names.values().map(|id| &self.topics[id])
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name)?)
    }

    /// How many topics have ever been deleted.
    pub fn deleted_topics(&self) -> u64 {
        self.next_topic.0 - self.topics.len() as u64
    }

    /// How many copies each segment of a topic should have.
    pub fn wanted(&self, settings: &Settings) -> usize {
        self.members.len().min(settings.replicas.into())
    }

    pub(super) fn topic_mut(&mut self, id: TopicId) -> Result<&mut Topic, Rejection> {
        self.topics.get_mut(&id).ok_or(Rejection::NotFound)
    }

    pub(super) fn create_topic(
        &mut self,
        now: Millis,
        name: String,
        settings: Settings,
        has_partitions: bool,
        placements: Vec<Option<Placement>>,
        deleted_topics: u64,
    ) -> CommandResult {
        require(!self.names.contains_key(&name), Rejection::NameTaken)?;
        require(deleted_topics == self.deleted_topics(), Rejection::Superseded)?;
        require(self.topics.len() < MAX_TOPICS, Rejection::Limit)?;
        require(!placements.is_empty() && placements.len() == settings.ranges as usize, Rejection::Invalid)?;
        require(settings.ranges <= MAX_PARTITIONS, Rejection::Limit)?;
        let id = self.next_topic;
        self.next_topic.0 += 1;
        self.names.insert(name.clone(), id);
        self.topics.insert(id, Topic::new(id, name, settings));
        let intervals =
            if has_partitions { (0..settings.ranges).map(partition_keys).collect() } else { tile(placements.len()) };
        for (keys, placement) in intervals.into_iter().zip(placements) {
            let range = self.topic_mut(id)?.add_range(keys, &[]);
            self.open_if_placed(now, id, range, placement);
        }
        Ok(())
    }

    pub(super) fn configure_topic(&mut self, id: TopicId, revision: u64, settings: Settings) -> CommandResult {
        let topic = self.topic_mut(id)?;
        require(topic.revision == revision, Rejection::Superseded)?;
        require(topic.settings.ranges == settings.ranges, Rejection::Invalid)?;
        let changes_replicas = topic.settings.replicas != settings.replicas;
        topic.settings = settings;
        topic.revision += 1;
        if changes_replicas {
            self.reindex_topic(id);
        }
        self.abandon_compaction(id);
        Ok(())
    }

    pub(super) fn set_additions(&mut self, id: TopicId, additions: TopicAdditions) {
        self.set_compaction(id, additions.compaction);
        self.added.kafka.set_configs(id, additions.kafka_configs);
    }

    pub(super) fn begin_delete(&mut self, id: TopicId) -> CommandResult {
        self.topic_mut(id)?.deleting = true;
        self.abandon_compaction(id);
        Ok(())
    }

    pub(super) fn finish_delete(&mut self, id: TopicId) -> CommandResult {
        let topic = self.topic(id).ok_or(Rejection::NotFound)?;
        require(topic.deleting, Rejection::Invalid)?;
        require(topic.open_ranges().all(|range| self.head(range).is_none()), Rejection::Superseded)?;
        let topic = self.topics.remove(&id).ok_or(Rejection::NotFound)?;
        self.names.remove(&topic.name);
        self.added.rewinds.remove(&id);
        self.added.departures.remove(&id);
        self.added.checkpoints.remove(&id);
        self.added.compactions.remove(&id);
        self.added.kafka.forget_topic(id);
        for range in &topic.ranges {
            self.added.epochs.remove(&(id, range.id));
        }
        for segment in topic.ranges.iter().flat_map(|range| &range.segments) {
            self.drop_segment(*segment);
        }
        Ok(())
    }
}
