//! Sealing, splitting and merging a range on request.
//!
//! A split or a merge halts its parents' primaries, and then commits one command that names their
//! last segments. Suppose that range 0 is to split, and its segment 4 has been halted. If the heal
//! coordinator finds that fence first, it seals segment 4 and opens segment 5. The command is then
//! rejected, and the split starts again from segment 5.

use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::{Closing, Command, Happening, MAX_OPEN_RANGES, Metadata, Range, Topic, TopicId};
use waxwing_storage::{RangeId, SegmentId};

use super::catalog::{Catalog, Freshness, PATIENCE, range_in, topic_in};
use super::describe::Describer;
use super::errors::{range_closed, unavailable};
use crate::api::{self, Code, Error};
use crate::control::Control;
use crate::range_log::pause;
use crate::replication::{Refusal, roll};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    /// Of the segment that was the range's last when the request came, if it had one.
    Seal(Option<SegmentId>),
    Split,
    Merge,
}

/// What is left to do for a change, as the metadata stands.
#[derive(Clone, Copy)]
enum Step {
    Done,
    /// A range that is to close has no segment yet, and a command must name one.
    AwaitSegment,
    Roll(SegmentId),
    Split(SegmentId),
    Merge([SegmentId; 2]),
}

#[derive(Clone)]
pub(crate) struct Ranges {
    catalog: Catalog,
    describer: Describer,
}

impl Ranges {
    pub(super) fn new(catalog: Catalog, describer: Describer) -> Self {
        Self { catalog, describer }
    }

    pub async fn seal(&self, topic: &str, range: u32) -> Result<api::Topic, Error> {
        let described = self.change(topic, RangeId(range), |range| Change::Seal(last_segment(range))).await?;
        // Its command is that of any roll, and does not show that someone asked for it.
        self.catalog.control.note(Happening::Sealed { range: RangeId(range) }.of_topic(topic));
        Ok(described)
    }

    pub async fn split(&self, topic: &str, range: u32) -> Result<api::Topic, Error> {
        self.change(topic, RangeId(range), |_| Change::Split).await
    }

    pub async fn merge(&self, topic: &str, range: u32) -> Result<api::Topic, Error> {
        self.change(topic, RangeId(range), |_| Change::Merge).await
    }

    async fn change(&self, name: &str, id: RangeId, change_of: fn(&Range) -> Change) -> Result<api::Topic, Error> {
        let control = self.catalog.control.clone();
        let topic = self.catalog.find_topic(name).await?;
        // This also shows that the control plane works, before anything is fenced.
        control.catch_up().await?;
        let change = {
            let metadata = control.metadata();
            let range = range_in(topic_in(&metadata, topic)?, id)?;
            if !range.is_open() {
                return Err(range_closed(range));
            }
            change_of(range)
        };
        // It runs on a task of its own, so that a caller who hangs up leaves no fence without a seal.
        let (done, changed) = oneshot::channel();
        self.catalog.control.tasks.spawn(async move {
            let changed = carry_out(&control, topic, id, change).await;
            if changed.is_err() {
                control.nudge();
            }
            _ = done.send(changed);
        });
        changed.await.unwrap_or_else(|_| Err(Error::new(Code::NotReady, "this node is stopping")))?;
        self.describer.topic(topic, Freshness::Current).await
    }
}

async fn carry_out(control: &Control, topic: TopicId, range: RangeId, change: Change) -> Result<(), Error> {
    let deadline = Instant::now() + 2 * PATIENCE;
    loop {
        let (layout, step) = {
            let metadata = control.metadata();
            let topic = topic_in(&metadata, topic)?;
            (metadata.layout(), next_step(&metadata, topic, &topic[range], change)?)
        };
        let attempt = match step {
            Step::Done => return Ok(()),
            Step::AwaitSegment => Err(Refusal::Moved),
            Step::Roll(segment) => roll::roll(control, segment).await,
            Step::Split(parent) => split(control, parent).await,
            Step::Merge(parents) => merge(control, parents).await,
        };
        match attempt {
            Ok(()) => {}
            Err(refusal) if Instant::now() >= deadline => return Err(unavailable(control, topic, range, &refusal)),
            Err(_) => pause(control, layout).await,
        }
    }
}

fn next_step(metadata: &Metadata, topic: &Topic, range: &Range, change: Change) -> Result<Step, Error> {
    match change {
        Change::Seal(segment) => match metadata.head(range) {
            Some(head) if Some(head.id) == segment => Ok(Step::Roll(head.id)),
            _ => Ok(Step::Done),
        },
        Change::Split | Change::Merge if topic.partitions().is_some() => {
            let code = if change == Change::Split { Code::CannotSplit } else { Code::CannotMerge };
            Err(Error::new(code, format!("topic {} has fixed partitions; raise `partitions` to have more", topic.name)))
        }
        Change::Split if range.children.len() == 2 => Ok(Step::Done),
        Change::Merge if range.children.len() == 1 => Ok(Step::Done),
        _ if !range.is_open() => Err(range_closed(range)),
        Change::Split => {
            if topic.open_ranges().len() >= MAX_OPEN_RANGES || range.keys.halves().is_none() {
                let detail =
                    format!("a topic has at most {MAX_OPEN_RANGES} open ranges, and a range halves 64 times at most");
                return Err(Error::new(Code::CannotSplit, detail));
            }
            Ok(last_segment(range).map_or(Step::AwaitSegment, Step::Split))
        }
        Change::Merge => {
            let Some(buddy) = topic.buddy_of(range) else {
                let detail = format!("range {} has no open buddy: only the two halves of one interval merge", range.id);
                return Err(Error::new(Code::CannotMerge, detail));
            };
            match (last_segment(range), last_segment(buddy)) {
                (Some(one), Some(other)) => Ok(Step::Merge([one, other])),
                _ => Ok(Step::AwaitSegment),
            }
        }
    }
}

fn last_segment(range: &Range) -> Option<SegmentId> {
    range.segments.back().copied()
}

async fn split(control: &Control, segment: SegmentId) -> Result<(), Refusal> {
    let parent = roll::halt(control, segment).await?;
    let children = {
        let metadata = control.metadata();
        let segment = metadata.segment(segment).ok_or(Refusal::Moved)?;
        let (topic, _) = metadata.home_of(segment);
        let mut placer = control.placer(&metadata);
        [placer.succeed(&metadata, segment), placer.place(metadata.wanted(&topic.settings))]
    };
    commit(control, Command::Split { parent, children }, "superseded split").await
}

async fn merge(control: &Control, segments: [SegmentId; 2]) -> Result<(), Refusal> {
    let closings: Vec<Closing> = try_join_all(segments.map(|segment| roll::halt(control, segment))).await?;
    let child = roll::place_successor(control, segments[0]);
    commit(control, Command::Merge { parents: [closings[0], closings[1]], child }, "superseded merge").await
}

/// `step` names a rejection in the log.
async fn commit(control: &Control, command: Command, step: &'static str) -> Result<(), Refusal> {
    let result = control.propose(command).await.map_err(|_| Refusal::Unreachable)?;
    result.map_err(|rejection| {
        tracing::debug!(step, %rejection, "a change of ranges starts again");
        Refusal::Moved
    })
}
