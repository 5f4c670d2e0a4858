//! Going through a topic's segments from the oldest on, for as long as each is dropped.
//!
//! A segment comes up only once all that precedes it has been gone past: the segments before it in its range, and those
//! of the ranges that it was split or merged from. Ids do not give that order, since a segment that replaces another
//! has a new one.

use std::collections::BTreeSet;

use waxwing_raft::{Metadata, Segment, Topic};
use waxwing_storage::{Millis, RangeId};

/// A place in a range's chain of segments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub range: RangeId,
    pub index: usize,
}

pub(super) struct OldEnds<'a> {
    metadata: &'a Metadata,
    topic: &'a Topic,
    /// The segments that have come up, by when they opened.
    waiting: BTreeSet<(Millis, Place)>,
    /// The closed ranges that have been gone through to their ends.
    finished: BTreeSet<RangeId>,
}

impl<'a> OldEnds<'a> {
    pub fn of(metadata: &'a Metadata, topic: &'a Topic) -> Self {
        let mut old_ends = Self { metadata, topic, waiting: BTreeSet::new(), finished: BTreeSet::new() };
        for root in topic.ranges.iter().filter(|range| range.parents.is_empty()) {
            old_ends.reach(Place { range: root.id, index: 0 });
        }
        old_ends
    }

    pub fn take_oldest(&mut self) -> Option<Place> {
        self.waiting.pop_first().map(|(_, place)| place)
    }

    pub fn segment_at(&self, place: Place) -> &'a Segment {
        let id = self.topic[place.range].segments[place.index];
        self.metadata.segment(id).expect("a range lists only segments that exist")
    }

    /// Lets what follows a segment come up.
    pub fn go_past(&mut self, place: Place) {
        self.reach(Place { index: place.index + 1, ..place });
    }

    fn reach(&mut self, first: Place) {
        let mut places = vec![first];
        while let Some(place) = places.pop() {
            let range = &self.topic[place.range];
            if place.index < range.segments.len() {
                self.waiting.insert((self.segment_at(place).opened, place));
                continue;
            }
            self.finished.insert(range.id);
            for &child in &range.children {
                if self.topic[child].parents.iter().all(|parent| self.finished.contains(parent)) {
                    places.push(Place { range: child, index: 0 });
                }
            }
        }
    }
}
