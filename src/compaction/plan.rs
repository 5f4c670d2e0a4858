//! When a pass is due, and which segments it covers. No I/O happens here.
//!
//! A pass may rewrite the whole topic, so it should be worth that. It is due at once when the new segments are half
//! the size of the clean ones, which keeps a topic within one and a half times its clean size. With less that is new, it
//! waits for `compact_after`, and for ten times as long as reading the topic takes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use waxwing_raft::{Compaction, Frontier, Metadata, Segment, Settings, Topic, TopicId};
use waxwing_storage::{Millis, Offset, RangeId, SegmentId};

const REST_FACTOR: f64 = 10.0;
/// The most segments that one replacement stands for, which bounds a command.
const MAX_SOURCES: usize = 1024;

/// A sealed segment, as a pass sees it.
#[derive(Clone, Debug)]
pub(super) struct Source {
    /// Its place in the plan. A later place has later records of any key.
    pub number: usize,
    pub id: SegmentId,
    pub range: RangeId,
    /// Its partition, or else 0. A key may be in several partitions, and is another key in each.
    pub partition: u32,
    pub offsets: Range<Offset>,
    pub bytes: u64,
    pub opened: Millis,
    pub last_append: Millis,
    /// It is neither read nor replaced.
    pub is_lost: bool,
}

pub(super) struct Plan {
    pub topic: TopicId,
    pub name: String,
    pub pass: u64,
    pub revision: u64,
    pub settings: Settings,
    /// The segments that are old enough, each after all that precede it in its range and that range's ancestors.
    pub sources: Vec<Source>,
    /// The parents of each range.
    parents: Vec<Vec<RangeId>>,
    pub clean: Frontier,
    pub sweep: Sweep,
}

/// What a pass does about the tombstones that earlier ones have kept.
#[derive(Clone)]
pub(super) enum Sweep {
    NoneAreAging,
    NotYet,
    Before(Frontier),
}

impl Plan {
    /// `rate` is how many bytes a second a pass reads.
    pub fn if_due(metadata: &Metadata, id: TopicId, now: Millis, rate: u64) -> Option<Self> {
        let topic = metadata.topic(id).filter(|topic| !topic.deleting)?;
        let compaction = metadata.compaction(id).filter(|compaction| compaction.settings.is_on)?;
        let sources = old_segments(metadata, topic, now, compaction.settings.after);
        let sweep = sweep(metadata, topic, compaction, &sources, now);
        let plan = Self {
            topic: id,
            name: topic.name.clone(),
            pass: compaction.passes + 1,
            revision: topic.revision,
            settings: topic.settings,
            sources,
            parents: topic.ranges.iter().map(|range| range.parents.clone()).collect(),
            clean: compaction.clean.clone(),
            sweep,
        };
        plan.is_due(compaction, now, rate).then_some(plan)
    }

    fn is_due(&self, compaction: &Compaction, now: Millis, rate: u64) -> bool {
        let all_bytes = size_of_all(&self.sources);
        let new_bytes = size_of_all(self.new_sources());
        let rested = compaction.last_finished.map_or(Duration::MAX, |finished| now.since(finished));
        let has_rested = rested.as_secs_f64() >= REST_FACTOR * all_bytes as f64 / rate as f64;
        let has_much_new = 2 * new_bytes >= all_bytes - new_bytes;
        let has_waited = has_rested && rested >= compaction.settings.after;
        let has_new = self.new_sources().next().is_some();
        (has_new && (has_much_new || has_waited)) || (matches!(self.sweep, Sweep::Before(_)) && has_rested)
    }

    /// The segments with records that no pass has come to.
    pub fn new_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.offsets.end > self.clean.get(source.range).max(source.offsets.start))
    }

    /// The segments that may lose records, once the pass has read the new ones as far as `read`.
    fn affected(&self, read: &Frontier) -> impl Iterator<Item = &Source> {
        let mut ranges: BTreeSet<RangeId> = read.ranges().collect();
        for (range, parents) in self.parents.iter().enumerate().rev() {
            if ranges.contains(&RangeId(range as u32)) {
                ranges.extend(parents);
            }
        }
        self.sources.iter().filter(move |source| {
            let reached = read.get(source.range).max(self.clean.get(source.range));
            let is_reached = source.offsets.start < reached || source.offsets.end == reached;
            is_reached && (ranges.contains(&source.range) || matches!(self.sweep, Sweep::Before(_)))
        })
    }

    /// Divides the affected segments into groups of neighbours, each of which is to become one segment.
    ///
    /// `left_of` says how many bytes of a segment may be left.
    pub fn groups(&self, read: &Frontier, left_of: impl Fn(&Source) -> u64) -> Vec<Vec<Source>> {
        let mut groups: Vec<Vec<Source>> = Vec::new();
        let mut group_bytes = 0;
        for source in self.affected(read).filter(|source| !source.is_lost) {
            let bytes = left_of(source);
            match groups.last_mut() {
                Some(group) if self.may_join(group, source) && group_bytes + bytes <= self.settings.segment_bytes => {
                    group.push(source.clone());
                    group_bytes += bytes;
                }
                _ => {
                    groups.push(vec![source.clone()]);
                    group_bytes = bytes;
                }
            }
        }
        groups
    }

    fn may_join(&self, group: &[Source], next: &Source) -> bool {
        let last = &group[group.len() - 1];
        let is_neighbour = last.range == next.range && last.number + 1 == next.number;
        // Retention goes by a segment's last record, so old records must not keep being joined to new ones.
        let span = next.last_append.since(group[0].opened);
        let is_near_in_time = self.settings.retention_age.is_none_or(|limit| span <= limit);
        is_neighbour && is_near_in_time && group.len() < MAX_SOURCES
    }
}

pub(super) fn size_of_all<'a>(sources: impl IntoIterator<Item = &'a Source>) -> u64 {
    sources.into_iter().map(|source| source.bytes).sum()
}

/// A thin segment may still be given up, so its records are no reason to remove others.
fn old_segments(metadata: &Metadata, topic: &Topic, now: Millis, age: Duration) -> Vec<Source> {
    let mut sources = Vec::new();
    let mut whole_ranges = BTreeSet::new();
    'ranges: for range in &topic.ranges {
        if !range.parents.iter().all(|parent| whole_ranges.contains(parent)) {
            continue;
        }
        for segment in metadata.chain(range) {
            let Some(seal) = segment.seal() else { continue 'ranges };
            if now.since(seal.time) < age || (metadata.is_thin(segment.id) && !segment.lost) {
                continue 'ranges;
            }
            sources.push(Source {
                number: sources.len(),
                id: segment.id,
                range: range.id,
                partition: topic.partitions().map_or(0, |_| range.id.0),
                offsets: segment.base..seal.offset.max(segment.base),
                bytes: seal.bytes,
                opened: segment.opened,
                last_append: seal.time,
                is_lost: segment.lost,
            });
        }
        whole_ranges.insert(range.id);
    }
    sources
}

fn sweep(metadata: &Metadata, topic: &Topic, compaction: &Compaction, sources: &[Source], now: Millis) -> Sweep {
    let Some(aging) = &compaction.tombstones else { return Sweep::NoneAreAging };
    // A lost segment is not compacted, and is read again if a copy turns up. Its deleted records would then be back.
    let may_turn_up = |segment: &Segment| segment.lost && !segment.replicas.is_empty();
    let is_old = now.since(aging.since) >= compaction.settings.tombstone_age;
    // After `compact_after` has been raised, some tombstones lie in segments that a pass leaves alone.
    let ends: BTreeMap<_, _> = sources.iter().map(|source| (source.range, source.offsets.end)).collect();
    let is_covered = |range| ends.get(&range).copied().unwrap_or(topic[range].start) >= compaction.clean.get(range);
    let covers_all = compaction.clean.ranges().all(is_covered);
    if is_old && covers_all && !topic.ranges.iter().flat_map(|range| metadata.chain(range)).any(may_turn_up) {
        Sweep::Before(aging.before.clone())
    } else {
        Sweep::NotYet
    }
}
