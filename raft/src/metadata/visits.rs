//! Counting the segments that the metadata hands out, so that a test can show how work grows without timing it.
//!
//! Nothing is counted without the `count-visits` feature.

use super::segment::Segment;

#[cfg(feature = "count-visits")]
thread_local! {
    static VISITS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// How many times this thread has been handed a segment.
#[cfg(feature = "count-visits")]
pub fn segment_visits() -> u64 {
    VISITS.get()
}

pub(super) fn visit(segment: &Segment) -> &Segment {
    #[cfg(feature = "count-visits")]
    VISITS.set(VISITS.get() + 1);
    segment
}
