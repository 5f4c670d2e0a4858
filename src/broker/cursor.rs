//! Cursors: how far a reader has come in each range that it is reading.
//!
//! A cursor holds a frontier. A range gives way to its children only once it, and any range that it
//! merged with, has been read to its end, so each key stays in order. It names only ranges and
//! offsets, so it is valid on any node and for ever.
//!
//! For example, after ranges 1 and 2 have merged into 3, the cursor `{1: 40, 2: 75}` stays as it is while
//! range 2 has more, even if range 1 ends at 40. When both are at their ends, it becomes `{3: 0}`.
//!
//! A read of one key has a cursor with one position, in the range that has that key.
//!
//! Only a forced seal or a recovery changes what an offset means. So a cursor also counts the topic's forced seals
//! that it has taken into account, and one from before such a seal can be told from one after it.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use waxwing_raft::{Range, RecoveredTopic, Rewind, Topic, TopicId, codec};
use waxwing_storage::{Offset, RangeId};

use crate::api::{Code, Error};
use crate::peer::ClusterId;

const PLAIN: u8 = 1;
/// The same, and then the count of forced seals. It is used only if there has been one.
const WITH_FORCED_SEALS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Scope {
    Topic,
    /// It does not go on to the range's children.
    Range,
    /// The ranges leased to one member, in this epoch of its group.
    Group(u64),
    /// One range at a time: the one that has this point of the key space.
    Key {
        point: u64,
        /// Its reader has been given a record of the key, or has written one, and so must hear of a deletion.
        has_met_key: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub topic: TopicId,
    pub scope: Scope,
    pub positions: BTreeMap<RangeId, Offset>,
    /// How many of the topic's forced seals its positions allow for.
    #[serde(skip)]
    pub forced_seals: usize,
}

/// Topic ids repeat from one cluster to the next, so the checksum covers the cluster's too.
pub(super) fn checksum(cluster: ClusterId, bytes: &[u8]) -> [u8; 4] {
    (xxhash_rust::xxh3::xxh3_64_with_seed(bytes, cluster.0) as u32).to_le_bytes()
}

impl Cursor {
    pub fn is_for_group(&self) -> bool {
        matches!(self.scope, Scope::Group(_))
    }

    /// Narrows a cursor to the range that has a key's point. Afterwards it has exactly one position.
    pub fn narrow_to_key(&mut self, topic: &Topic, point: u64) -> Result<(), Error> {
        self.check_is_for(Some(point))?;
        if topic.partitions() > Some(1) && self.scope != Scope::Range {
            return Err(Error::invalid("any partition may have the key, so name one as the range"));
        }
        let may_have_key = |range: &Range| topic.partitions().is_some() || range.keys.contains(point);
        let position = self.positions.iter().find(|(range, _)| may_have_key(&topic[**range]));
        let Some((&range, &offset)) = position else {
            let detail = "the key does not belong to the range that is being read; start from earliest, or from a time";
            return Err(Error::new(Code::WrongRange, detail));
        };
        self.positions = [(range, offset)].into();
        if self.scope == Scope::Topic {
            self.scope = Scope::Key { point, has_met_key: false };
        }
        Ok(())
    }

    /// For a cursor that has been narrowed to a key.
    pub fn only_position(&self) -> (RangeId, Offset) {
        let (range, offset) = self.positions.first_key_value().expect("a key's cursor has one position");
        (*range, *offset)
    }

    pub fn note_key_met(&mut self) {
        if let Scope::Key { has_met_key, .. } = &mut self.scope {
            *has_met_key = true;
        }
    }

    /// Fails unless a read can use this cursor. `point` is that of the read's key, if it has one.
    pub fn check_is_for(&self, point: Option<u64>) -> Result<(), Error> {
        let detail = match (self.scope, point) {
            (Scope::Group(_), _) => "the cursor belongs to a group; pass it to that group's poll",
            (Scope::Key { .. }, None) => "the cursor belongs to one key; give that key with it",
            (Scope::Key { point: own, .. }, Some(point)) if own != point => {
                "the cursor belongs to another key; read this one first"
            }
            _ => return Ok(()),
        };
        Err(Error::new(Code::InvalidCursor, detail))
    }

    pub fn encode(&self, cluster: ClusterId) -> String {
        let mut bytes = match self.forced_seals {
            0 => codec::encode(&(PLAIN, self)),
            forced_seals => codec::encode(&(WITH_FORCED_SEALS, self, forced_seals)),
        };
        bytes.extend(checksum(cluster, &bytes));
        BASE64.encode(bytes)
    }

    pub fn decode(cluster: ClusterId, text: &str) -> Result<Self, Error> {
        let damaged = || {
            Error::new(
                Code::InvalidCursor,
                "the cursor is damaged or from another cluster; pass it exactly as it was given",
            )
        };
        let bytes = BASE64.decode(text.trim()).map_err(|_| damaged())?;
        let (checked, sum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        if *sum != checksum(cluster, checked) {
            return Err(damaged());
        }
        match checked {
            [PLAIN, body @ ..] => codec::decode(body).map_err(|_| damaged()),
            [WITH_FORCED_SEALS, body @ ..] => {
                let (cursor, forced_seals) = codec::decode(body).map_err(|_| damaged())?;
                Ok(Self { forced_seals, ..cursor })
            }
            _ => Err(Error::new(Code::InvalidCursor, "the cursor is from a later release")),
        }
    }

    /// Takes the topic's forced seals into account. Returns one that this cursor had read past, if there is any.
    pub fn rewind(&mut self, all: &[Rewind]) -> Option<Rewind> {
        let mut passed = None;
        for rewind in all.iter().skip(self.forced_seals) {
            if let Some(position) = self.positions.get_mut(&rewind.range).filter(|position| **position > rewind.to) {
                *position = rewind.to;
                passed = Some(*rewind);
            }
        }
        self.forced_seals = self.forced_seals.max(all.len());
        passed
    }

    /// Fits a cursor from before a recovery to what the survivor knew of its topic. Returns whether it had got past
    /// that: into a range that the survivor never heard of, or beyond such a forced seal.
    ///
    /// Suppose that the survivor ends open range 0 at 133, and the old cluster later split it. The cursor `{1: 5, 2: 9}`
    /// becomes `{0: 133}`, since ranges 1 and 2 of the new cluster, if it ever has them, hold other records.
    pub fn fit_to_recovery(&mut self, topic: &Topic, known: &RecoveredTopic) -> bool {
        let has_unknown_range = !self.positions.split_off(&RangeId(known.ranges)).is_empty();
        let has_unknown_seal = self.forced_seals > known.forced_seals;
        self.forced_seals = self.forced_seals.min(known.forced_seals);
        if has_unknown_range && self.scope == Scope::Topic {
            let mut ahead: BTreeSet<RangeId> = self.positions.keys().copied().collect();
            for range in &topic.ranges {
                if range.parents.iter().any(|parent| ahead.contains(parent)) {
                    ahead.insert(range.id);
                }
            }
            self.positions.extend(known.ends.iter().filter(|(range, _)| !ahead.contains(range)));
        }
        if has_unknown_range && let Scope::Key { point, .. } = self.scope {
            self.positions.extend(known.ends.iter().filter(|(range, _)| topic[**range].keys.contains(point)));
        }
        has_unknown_range || has_unknown_seal
    }

    /// Replaces drained ranges with their children, at offset 0.
    pub fn advance(&mut self, topic: &Topic) {
        match self.scope {
            Scope::Topic => self.advance_frontier(topic),
            Scope::Key { point, .. } => self.advance_along(topic, point),
            Scope::Range | Scope::Group(_) => {}
        }
    }

    /// A key was in only one of two ranges that merged, so the other is not waited for.
    fn advance_along(&mut self, topic: &Topic, point: u64) {
        while let Some(range) = self.positions.keys().next().map(|id| &topic[*id])
            && self.has_drained(range)
            && let Some(child) = range.children.iter().find(|child| topic[**child].keys.contains(point))
        {
            self.positions = [(*child, Offset(0))].into();
        }
    }

    fn advance_frontier(&mut self, topic: &Topic) {
        // A partition that has been added since is read from its start.
        for partition in 0..topic.partitions().unwrap_or(0) {
            self.positions.entry(RangeId(partition)).or_default();
        }
        // A child has a higher id than its parents, so one pass in the order of ids goes as far as can be gone.
        let mut next = RangeId(0);
        while let Some((&id, _)) = self.positions.range(next..).next() {
            next = RangeId(id.0 + 1);
            let children = &topic[id].children;
            let Some(&child) = children.first() else { continue };
            let parents = &topic[child].parents;
            if parents.iter().all(|parent| self.has_drained(&topic[*parent])) {
                self.positions.retain(|range, _| !parents.contains(range));
                self.positions.extend(children.iter().map(|child| (*child, Offset(0))));
            }
        }
    }

    /// A position in each range that this frontier has reached: its ancestors are at their ends.
    pub fn every_position(&self, topic: &Topic) -> BTreeMap<RangeId, Offset> {
        let mut positions = self.positions.clone();
        for range in topic.ranges.iter().rev() {
            if range.children.iter().any(|child| positions.contains_key(child)) {
                positions.insert(range.id, range.sealed_end);
            }
        }
        positions
    }

    fn has_drained(&self, closed: &Range) -> bool {
        self.positions.get(&closed.id).is_some_and(|position| *position >= closed.sealed_end)
    }

    /// Advances, and moves past whatever retention has dropped. Returns whether it had dropped anything.
    pub fn skip_expired(&mut self, topic: &Topic) -> bool {
        let mut has_skipped = false;
        loop {
            self.advance(topic);
            let mut has_moved = false;
            for (range, position) in &mut self.positions {
                let start = topic[*range].start;
                if *position < start {
                    *position = start;
                    has_moved = true;
                }
            }
            if !has_moved {
                return has_skipped;
            }
            has_skipped = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_encoding_is_pinned_and_tied_to_its_cluster() {
        let cursor = Cursor {
            topic: TopicId(3),
            scope: Scope::Topic,
            positions: [(RangeId(1), Offset(300))].into(),
            forced_seals: 0,
        };
        assert_eq!(cursor.encode(ClusterId(7)), "AQMAAQH7LAFCEQi3");
        assert_eq!(Cursor::decode(ClusterId(7), "AQMAAQH7LAFCEQi3\r\n"), Ok(cursor));
        assert_eq!(Cursor::decode(ClusterId(8), "AQMAAQH7LAFCEQi3").unwrap_err().code, Code::InvalidCursor);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cursor_survives_its_encoding_and_no_edit_of_it_passes(
            positions: BTreeMap<u32, u64>,
            epoch: Option<u64>,
            forced_seals in 0..3usize,
            edit: (prop::sample::Index, char),
        ) {
            let positions = positions.into_iter().map(|(range, offset)| (RangeId(range), Offset(offset))).collect();
            let cursor = Cursor { topic: TopicId(1), scope: epoch.map_or(Scope::Topic, Scope::Group), positions, forced_seals };
            let mut text = cursor.encode(ClusterId(7));
            prop_assert_eq!(&Cursor::decode(ClusterId(7), &text).unwrap(), &cursor);
            let at = edit.0.index(text.len());
            text.replace_range(at..=at, &edit.1.to_string());
            prop_assert!(Cursor::decode(ClusterId(7), &text).ok().is_none_or(|decoded| decoded == cursor));
        }
    }
}
