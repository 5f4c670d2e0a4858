//! Finding where the next records of some ranges lie. No I/O happens here.

use std::collections::BTreeMap;

use waxwing_raft::{DiskId, Metadata, Segment, Topic};
use waxwing_storage::{Offset, RangeId, SegmentId};

/// A place in an active segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ActivePosition {
    pub range: RangeId,
    pub segment: SegmentId,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    /// Any replica has the records from this offset on.
    Sealed { segment: Box<Segment>, offset: Offset },
    /// One request reads all the active segments that this node leads.
    Primary { node: DiskId, positions: Vec<ActivePosition> },
    /// An open range that has been read to its end, and that has no active segment.
    Headless(RangeId),
}

/// A closed range that has been read to its end has no source.
pub(super) fn locate(metadata: &Metadata, topic: &Topic, offsets: &BTreeMap<RangeId, Offset>) -> Vec<Source> {
    let mut sources = Vec::new();
    let mut by_primary = BTreeMap::<DiskId, Vec<ActivePosition>>::new();
    for (&range, &offset) in offsets {
        let is_behind_offset = |segment: &Segment| segment.end_offset().is_some_and(|end| end <= offset);
        match metadata.seek(&topic[range], is_behind_offset) {
            Some(segment) if segment.seal().is_some() => {
                sources.push(Source::Sealed { segment: Box::new(segment.clone()), offset });
            }
            Some(head) => {
                by_primary.entry(head.primary).or_default().push(ActivePosition { range, segment: head.id, offset });
            }
            None if topic[range].is_open() => sources.push(Source::Headless(range)),
            None => {}
        }
    }
    sources.extend(by_primary.into_iter().map(|(node, positions)| Source::Primary { node, positions }));
    sources
}
