//! A range: an interval of a topic's keys, with offsets of its own.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Interval, Millis, Offset, RangeId, SegmentId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub id: RangeId,
    pub keys: Interval,
    pub parents: Vec<RangeId>,
    /// Empty while the range is open.
    pub children: Vec<RangeId>,
    /// Oldest first, with contiguous offsets. Only the last can be unsealed. Their ids need not rise.
    pub segments: VecDeque<SegmentId>,
    /// The first offset that retention has left.
    pub start: Offset,
    /// Where the last seal ends; for a closed range, where the range does.
    pub sealed_end: Offset,
    /// No later record of this range or its children has an earlier append time.
    pub sealed_time: Millis,
}

impl Range {
    pub(super) fn new(id: RangeId, keys: Interval, parents: Vec<RangeId>, sealed_time: Millis) -> Self {
        Self {
            id,
            keys,
            parents,
            children: Vec::new(),
            segments: VecDeque::new(),
            start: Offset(0),
            sealed_end: Offset(0),
            sealed_time,
        }
    }

    pub fn is_open(&self) -> bool {
        self.children.is_empty()
    }
}
