//! The frames of a replacement. No I/O happens here.
//!
//! Records that stay together share a frame, and its header says how many offsets were emptied before it. If offsets
//! 10 to 19 become 12, 13 and 17, the frames are: 12 and 13 after a gap of 2; 17 after a gap of 3; and no record after a
//! gap of 2. That last frame lets the segment end where its sources did, and takes a reader there.

use std::mem::take;

use waxwing_raft::{Replacement, Survivors};
use waxwing_storage::kafka::{self, Packer, Unpacked};
use waxwing_storage::{Batch, BatchBuilder, Frame, Label, Millis, Offset, ProducerTable, Run, RunBuilder, SegmentId};
use waxwing_storage::{Corrupt, End, RangeId, Record};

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

    pub fn add(&mut self, sieve: &mut Sieve, source: &Source, frame: &Frame) -> Result<(), Corrupt> {
        if frame.batch.is_kafka() {
            return self.add_kafka(sieve, source, frame);
        }
        let mut kept = BatchBuilder::default();
        for (offset, record) in frame.records() {
            if self.keeps(sieve, source, offset, &record) {
                kept.push(&record);
            } else if kept.count() > 0 {
                self.push_kept(frame.label, offset, &take(&mut kept).finish());
            }
        }
        self.push_kept(frame.label, frame.end(), &kept.finish());
        Ok(())
    }

    /// What is left of a Kafka batch stays in Kafka's encoding, which alone has null headers. Only a whole one stays compressed.
    fn add_kafka(&mut self, sieve: &mut Sieve, source: &Source, frame: &Frame) -> Result<(), Corrupt> {
        let unpacked = Unpacked::of(frame.batch.bytes())?;
        let mut kept = Packer::default();
        for (offset, record) in (frame.label.first.0..).map(Offset).zip(unpacked.records()) {
            let record = record?;
            if self.keeps(sieve, source, offset, &record.to_native()) {
                kept.push(&record);
            } else if kept.count() > 0 {
                self.push_kept(frame.label, offset, &take(&mut kept).finish());
            }
        }
        let is_whole = kept.count() == frame.batch.count();
        let batch = if is_whole { kafka::without_producer(&frame.batch)? } else { kept.finish() };
        self.push_kept(frame.label, frame.end(), &batch);
        Ok(())
    }

    fn keeps(&mut self, sieve: &mut Sieve, source: &Source, offset: Offset, record: &Record<'_>) -> bool {
        let verdict = sieve.judge(source, offset, record);
        match verdict {
            Verdict::Keep => self.survivors.push(offset),
            Verdict::Swept => self.swept_to = offset.plus(1),
            Verdict::Superseded => {}
        }
        verdict == Verdict::Keep
    }

    /// The records stop at offset `end`.
    fn push_kept(&mut self, label: Label, end: Offset, kept: &Batch) {
        if kept.count() > 0 {
            let first = Offset(end.0 - u64::from(kept.count()));
            self.run.push_kept(Label { first, ..label }, kept);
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
