//! The frames of a replacement. No I/O happens here.
//!
//! Records that stay together share a frame, and its header says how many offsets were emptied before it. If offsets
//! 10 to 19 become 12, 13 and 17, the frames are: 12 and 13 after a gap of 2; 17 after a gap of 3; and no record after a
//! gap of 2. That last frame lets the segment end where its sources did, and takes a reader there.

use waxwing_raft::{Replacement, Survivors};
use waxwing_storage::{Batch, BatchBuilder, Frame, Label, Millis, Offset, ProducerTable, Run, RunBuilder, SegmentId};
use waxwing_storage::{End, RangeId};

use super::plan::Source;
use super::sieve::{Sieve, Verdict};

pub(super) struct Output {
    range: RangeId,
    run: RunBuilder,
    survivors: Survivors,
    swept_to: Offset,
}

impl Output {
    /// `producers` is the table as it stood after the last source, which is what a later segment may have to inherit.
    pub fn begin(first: &Source, producers: &ProducerTable) -> Self {
        let mut run = RunBuilder::new(End::EMPTY);
        run.push_producers(Label { range: first.range, first: first.offsets.start, ..Label::default() }, producers);
        Self { range: first.range, run, survivors: Survivors::default(), swept_to: Offset(0) }
    }

    pub fn add(&mut self, sieve: &mut Sieve, source: &Source, frame: &Frame) {
        let mut kept = BatchBuilder::default();
        for (offset, record) in frame.records() {
            let verdict = sieve.judge(source, offset, &record);
            if verdict == Verdict::Keep {
                kept.push(&record);
                self.survivors.push(offset);
                continue;
            }
            if verdict == Verdict::Swept {
                self.swept_to = offset.plus(1);
            }
            self.push_kept(frame.label, offset, std::mem::take(&mut kept));
        }
        self.push_kept(frame.label, frame.end(), kept);
    }

    /// The records stop at offset `end`.
    fn push_kept(&mut self, label: Label, end: Offset, kept: BatchBuilder) {
        if kept.count() > 0 {
            let first = Offset(end.0 - u64::from(kept.count()));
            self.run.push_kept(Label { first, ..label }, &kept.finish());
        }
    }

    /// The size of what has been added since the last [`take`](Self::take).
    pub fn untaken(&self) -> usize {
        self.run.size()
    }

    pub fn take(&mut self) -> Run {
        self.run.take()
    }

    /// Returns the last run, and what the swap must say.
    pub fn finish(mut self, id: SegmentId, end: Offset, last_append: Millis) -> (Run, Replacement) {
        if self.run.end().offset < end {
            let label = Label { range: self.range, first: end, append_time: last_append, stamp: None };
            self.run.push_kept(label, &Batch::default());
        }
        let run = self.run.take();
        let replacement = Replacement { id, seal: run.to(), survivors: self.survivors, swept_to: self.swept_to };
        (run, replacement)
    }
}
