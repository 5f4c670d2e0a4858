//! Filling a page, and parking until there is something to put in one.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout};
use waxwing_raft::{DiskId, Metadata, Rewind, Segment};
use waxwing_storage::{Budget, Frame, Offset, RangeId, Seek, SegmentId};

use super::cursor::{Cursor, Scope};
use super::room::{Permit, SMALL_BYTES, overloaded};
use super::start::Trouble;
use super::{Broker, PATIENCE, topic_in};
use crate::api::{Code, Error, ReadOptions};
use crate::peer::ClusterId;
use crate::replication::{Refusal, Tail};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// A page never holds more than this, whatever is asked for: these bound a reader's memory.
const MAX_PAGE: Budget = Budget { records: 100_000, bytes: 32 << 20 };
/// What a record may cost a page beyond its own bytes, in the longest form that a page is sent in.
const BYTES_PER_RECORD: usize = 256;
/// The most that a page holds without a share of the budget for pages.
const SMALL_PAGE: Budget = Budget { records: (SMALL_BYTES / BYTES_PER_RECORD) as u32, bytes: SMALL_BYTES };
/// A read that has found nothing in this time gives its share of the budget for pages back.
const IDLE_AFTER: Duration = Duration::from_millis(250);

/// A page. Its frames hold exactly its records.
pub(crate) struct Fetched {
    pub frames: Vec<Frame>,
    pub cursor: String,
    /// For a group's poll: the ranges leased to the member.
    pub ranges: Vec<u32>,
    /// Its share of the budget for pages, to be held until it has been sent.
    pub permit: Option<Permit>,
    cluster: ClusterId,
    /// The cursor as it stood before certain frames, by their index: at least before the first.
    waypoints: BTreeMap<usize, Cursor>,
}

impl Fetched {
    /// The cursor after each record, in order.
    pub fn trail(&self) -> impl Iterator<Item = String> {
        let mut cursor = self.waypoints[&0].clone();
        self.frames.iter().enumerate().flat_map(move |(index, frame)| {
            if let Some(waypoint) = self.waypoints.get(&index) {
                cursor.clone_from(waypoint);
            }
            let mut inside = cursor.clone();
            cursor.positions.insert(frame.label.range, frame.end());
            (1..=frame.batch.count()).map(move |read| {
                inside.positions.insert(frame.label.range, frame.label.first.plus(read));
                inside.encode(self.cluster)
            })
        })
    }
}

/// Where the next records of some ranges are.
#[derive(Clone, Debug, PartialEq)]
enum Source {
    Sealed(Box<Segment>, Offset),
    /// Active segments with one primary.
    Primary(DiskId, Vec<(RangeId, SegmentId, Offset)>),
    /// An open range that has been read to its end, and has no active segment.
    Headless(RangeId),
}

fn sources(metadata: &Metadata, cursor: &Cursor) -> Result<Vec<Source>, Error> {
    let (topic, mut sources, mut primaries) =
        (topic_in(metadata, cursor.topic)?, Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (&range, &offset) in &cursor.positions {
        match metadata.seek(&topic[range], |segment| segment.end_offset() <= Some(offset)) {
            Some(segment) if segment.seal().is_some() => {
                sources.push(Source::Sealed(Box::new(segment.clone()), offset))
            }
            Some(head) => primaries.entry(head.primary).or_default().push((range, head.id, offset)),
            None if topic[range].is_open() => sources.push(Source::Headless(range)),
            None => {}
        }
    }
    sources.extend(primaries.into_iter().map(|(primary, heads)| Source::Primary(primary, heads)));
    Ok(sources)
}

pub(super) fn budget(limit: u32, max_bytes: usize, wait: Duration) -> Result<Budget, Error> {
    if limit == 0 || max_bytes == 0 {
        return Err(Error::invalid("limit and max_bytes are at least 1"));
    }
    if wait > MAX_WAIT {
        return Err(Error::invalid("wait is at most 60s"));
    }
    Ok(Budget { records: limit.min(MAX_PAGE.records), bytes: max_bytes.min(MAX_PAGE.bytes) })
}

/// The share of the budget for pages that a page of this size takes.
fn weight(page: Budget) -> usize {
    page.bytes + page.records as usize * BYTES_PER_RECORD
}

/// One read in progress.
struct Reading<'a> {
    broker: &'a Broker,
    cursor: Cursor,
    budget: Budget,
    frames: Vec<Frame>,
    waypoints: BTreeMap<usize, Cursor>,
    /// When an empty page is due.
    deadline: Instant,
    /// The metadata has been brought up to date since the request began.
    is_caught_up: bool,
}

impl Broker {
    pub async fn read(&self, name: &str, options: &ReadOptions) -> Result<Fetched, Error> {
        let (budget, deadline) =
            (budget(options.limit, options.max_bytes, options.wait)?, Instant::now() + options.wait);
        let cursor = self.cursor_at(self.find_topic(name).await?, &options.start).await?;
        if matches!(cursor.scope, Scope::Group(_)) {
            return Err(Error::new(Code::InvalidCursor, "the cursor belongs to a group; pass it to that group's poll"));
        }
        self.fetch(cursor, budget, deadline).await
    }

    pub(super) async fn fetch(&self, cursor: Cursor, budget: Budget, deadline: Instant) -> Result<Fetched, Error> {
        let waypoints = [(0, cursor.clone())].into();
        let mut reading =
            Reading { broker: self, cursor, budget, frames: Vec::new(), waypoints, deadline, is_caught_up: false };
        let permit = reading.run_within_budget().await?;
        let (Reading { cursor, frames, waypoints, .. }, cluster) = (reading, self.cluster_id());
        let ranges =
            cursor.positions.keys().filter(|_| matches!(cursor.scope, Scope::Group(_))).map(|range| range.0).collect();
        Ok(Fetched { frames, cursor: cursor.encode(cluster), ranges, permit, cluster, waypoints })
    }
}

impl Reading<'_> {
    /// A page is small unless the node has room for it. So readers that are idle or stalled hold little.
    async fn run_within_budget(&mut self) -> Result<Option<Permit>, Error> {
        let (room, metrics) = (&self.broker.outgoing, &self.broker.control.env.metrics);
        let mut permit = room.try_take(weight(self.budget));
        let outcome = match permit {
            Some(_) if self.deadline > Instant::now() + IDLE_AFTER => timeout(IDLE_AFTER, self.run()).await.ok(),
            Some(_) => Some(self.run().await),
            None => None,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None if !self.frames.is_empty() => Ok(()),
            None => {
                permit = None;
                self.budget.records = self.budget.records.min(SMALL_PAGE.records);
                self.budget.bytes = self.budget.bytes.min(SMALL_PAGE.bytes);
                self.run().await
            }
        };
        // What has been read is returned; the next request meets the error by itself.
        outcome.or_else(|error| if self.frames.is_empty() { Err(error) } else { Ok(()) })?;

        let bytes = self.frames.iter().map(|frame| frame.batch.bytes().len()).sum();
        let records = self.frames.iter().map(|frame| frame.batch.count()).sum();
        let weight = room.share(weight(Budget { records, bytes }));
        let mut permit = permit.and_then(|mut permit| permit.split(weight));
        if permit.is_none() && bytes > SMALL_BYTES {
            // One record always fits a page, but not always the budget.
            permit = Some(room.try_take(weight).ok_or_else(overloaded)?);
        }
        metrics.read_records.inc_by(records.into());
        metrics.read_bytes.inc_by(bytes as u64);
        Ok(permit)
    }

    async fn run(&mut self) -> Result<(), Error> {
        let give_up = self.deadline.max(Instant::now() + PATIENCE);
        loop {
            let (layout, sources) = self.plan()?;
            let outcome = match &sources[..] {
                // One primary can be asked to answer or park in a single request.
                [Source::Primary(..)] if self.frames.is_empty() => Ok(false),
                _ => self.sweep(&sources).await?,
            };
            let outcome = match outcome {
                Ok(true) => continue,
                _ if !self.frames.is_empty() => return Ok(()),
                Ok(false) => self.park(&sources).await?,
                Err(trouble) => Err(trouble),
            };
            match outcome {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err((range, refusal)) if Instant::now() >= give_up => {
                    return Err(self.broker.unavailable(self.cursor.topic, range, &refusal));
                }
                Err(_) => self.broker.pause(layout).await,
            }
        }
    }

    fn plan(&mut self) -> Result<(u64, Vec<Source>), Error> {
        let metadata = self.broker.control.metadata();
        let mut next = self.cursor.clone();
        if let Some(Rewind { range, to }) = next.rewind(metadata.rewinds(next.topic)) {
            let detail = format!(
                "a forced seal gave up the records of range {range} from offset {to} on, some of which this cursor had \
                 passed, and new records take their offsets; go on from the cursor in this answer"
            );
            let cursor = Some(next.encode(self.broker.cluster_id()));
            return Err(Error { cursor, ..Error::new(Code::RecordsLost, detail) });
        }
        if next.skip_expired(topic_in(&metadata, next.topic)?) {
            let detail = "retention has dropped the records at this cursor; go on from the cursor in this answer";
            return Err(Error {
                cursor: Some(next.encode(self.broker.cluster_id())),
                ..Error::new(Code::CursorExpired, detail)
            });
        }
        if next != self.cursor {
            self.waypoints.insert(self.frames.len(), next.clone());
            self.cursor = next;
        }
        Ok((metadata.layout(), sources(&metadata, &self.cursor)?))
    }

    /// Takes what each source has now, starting with a different one each time so that none starves.
    /// Returns whether to plan again: the page has room, and more may follow a sealed segment.
    async fn sweep(&mut self, sources: &[Source]) -> Result<Result<bool, Trouble>, Error> {
        let (first, mut outcome) = (self.broker.control.env.random() as usize % sources.len().max(1), Ok(false));
        for source in sources[first..].iter().chain(&sources[..first]) {
            let read = match source {
                Source::Sealed(segment, offset) => {
                    match self.broker.replication.read_sealed(segment, Seek::Offset(*offset), self.budget).await {
                        Err(_) if segment.lost => return Err(self.gap(segment, *offset)),
                        read => read.map_err(|refusal| (segment.range, refusal)),
                    }
                }
                Source::Primary(primary, heads) => self.tail(*primary, heads, None).await,
                Source::Headless(_) => continue,
            };
            match read.map(|frames| self.take(frames)) {
                Ok(false) => return Ok(Ok(false)),
                Ok(true) => outcome = outcome.map(|again| again || matches!(source, Source::Sealed(..))),
                Err(trouble) => outcome = Err(trouble),
            }
        }
        Ok(outcome)
    }

    /// Waits on every primary at once, until the deadline. Returns whether to plan again.
    async fn park(&mut self, planned: &[Source]) -> Result<Result<bool, Trouble>, Error> {
        let (control, is_for_group) = (&self.broker.control, matches!(self.cursor.scope, Scope::Group(_)));
        // A primary can vouch for its range. Only the leader can for one that seems to have none.
        if !(self.is_caught_up || is_for_group) && planned.iter().any(|source| matches!(source, Source::Headless(_))) {
            control.catch_up().await?;
            self.is_caught_up = true;
            return Ok(Ok(true));
        }
        let has_moved = |_: &u64| sources(&control.metadata(), &self.cursor).ok().is_none_or(|now| now != planned);
        let mut layout = control.layout();
        let answered = async {
            let wait = self.deadline.saturating_duration_since(Instant::now());
            let ask = |source: &'_ Source| match source {
                Source::Primary(primary, heads) => Some(self.tail(*primary, heads, Some(wait))),
                Source::Sealed(..) | Source::Headless(_) => None,
            };
            let mut answers: FuturesUnordered<_> = planned.iter().filter_map(ask).collect();
            while let Some(frames) = answers.next().await.transpose()? {
                if !frames.is_empty() {
                    return Ok(frames);
                }
            }
            if Instant::now() < self.deadline {
                sleep_until(self.deadline).await;
            }
            Ok(Vec::new())
        };
        let frames = tokio::select! {
            biased;
            _ = async { layout.wait_for(has_moved).await.map(drop) } => return Ok(Ok(true)),
            frames = answered => frames,
        };
        Ok(frames.map(|frames| self.take(frames)).map(|_| false))
    }

    /// With a `wait`, this is the request's last word on these ranges, so an empty answer is confirmed.
    fn tail(
        &self,
        primary: DiskId,
        heads: &[(RangeId, SegmentId, Offset)],
        wait: Option<Duration>,
    ) -> impl Future<Output = Result<Vec<Frame>, Trouble>> + use<> {
        let mut positions: Vec<_> = heads.iter().map(|&(_, segment, offset)| (segment, Seek::Offset(offset))).collect();
        positions.rotate_left(self.broker.control.env.random() as usize % heads.len());
        let confirm = wait.is_some() && !matches!(self.cursor.scope, Scope::Group(_));
        let tail = Tail { positions, budget: self.budget, wait: wait.unwrap_or_default(), confirm };
        let (replication, range) = (self.broker.replication.clone(), heads[0].0);
        async move { replication.tail(primary, &tail).await.map_err(|refusal: Refusal| (range, refusal)) }
    }

    /// Adds frames to the page. Returns whether it has room for more.
    fn take(&mut self, frames: Vec<Frame>) -> bool {
        let before = self.frames.len();
        let has_room = self.budget.take(&mut self.frames, frames);
        self.cursor.positions.extend(self.frames[before..].iter().map(|frame| (frame.label.range, frame.end())));
        has_room
    }

    fn gap(&self, segment: &Segment, from: Offset) -> Error {
        let (mut past, end) = (self.cursor.clone(), segment.end_offset().unwrap_or(from));
        past.positions.insert(segment.range, end);
        let detail = format!(
            "offsets {from} to {end} of range {} were declared lost; go on from the cursor in this answer",
            segment.range
        );
        Error { cursor: Some(past.encode(self.broker.cluster_id())), ..Error::new(Code::RecordsLost, detail) }
    }
}
