//! Reading ranges from an offset on, across their segments, and waiting when there is nothing to read.
//!
//! A fetch goes round a loop of three steps. It **locates** the segment at each offset in the node's own
//! metadata. It **sweeps** those segments for what they hold now. If that finds nothing, it **parks** on the
//! primaries until a record is committed, the topic changes, or its wait is over.
//!
//! Suppose that a range has segment 4, sealed at offset 60, and then active segment 7, committed up to 100.
//!
//! - A fetch at 50 reads 10 records from a replica of segment 4. It has room for more, so it locates offset
//!   60, reads 40 records from the primary of segment 7, and returns.
//! - A fetch at 100 finds nothing, and parks. If segment 7 rolls meanwhile, the fetch locates offset 100 again,
//!   and parks on the new primary. The caller sees nothing of the roll.
//!
//! A fetch may name many ranges, since one request can then read or park for all that share a primary.
//! It never waits, and never retries, while it has records to return.
//!
//! An offset may move with no record to show for it: past a gap that compaction has left, or past other keys' records
//! in a fetch for one key.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout_at};
use waxwing_raft::{DiskId, Metadata, Segment, Subject, TopicId};
use waxwing_storage::{Budget, Form, Frame, Offset, RangeId, Search, Seek};

use super::read_error::ReadError;
use super::retry::pause;
use super::sources::{ActivePosition, Source, locate};
use crate::control::Control;
use crate::replication::{QuorumCheck, ReadActive, Reads, SearchActive};

/// A search goes on to no further segment after this long, so that its caller hears how far it has come.
const SEARCH_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Fetch {
    pub topic: TopicId,
    /// Where to start in each range.
    pub offsets: BTreeMap<RangeId, Offset>,
    /// How many of the topic's forced seals the offsets allow for. A later one may change what they mean.
    pub forced_seals: usize,
    /// Only this key's records are wanted. There is then one range, the key's.
    pub key: Option<Bytes>,
    pub form: Form,
    pub budget: Budget,
    /// Until when to wait for a record, if there is none.
    pub wait_until: Instant,
    /// Until when to retry a range that does not answer, if there is no record from any other.
    pub retry_until: Instant,
    /// When to return with what has been found, even if a node has yet to reply.
    pub cut_off: Option<Instant>,
    /// If it is required, and there is no cut-off, an empty result promises that nothing acknowledged before the
    /// fetch lies past the offsets.
    pub check: QuorumCheck,
}

pub(crate) struct Fetched {
    /// As they are stored, but for one that an offset or the budget divides. Those of one range are in order.
    pub frames: Vec<Frame>,
    /// One for each range that was asked for.
    pub ranges: BTreeMap<RangeId, Bounds>,
    pub stop: Stop,
}

/// Where a range stood when a fetch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    /// The first offset that retention has kept.
    pub start: Offset,
    /// Where to go on from. No wanted record lies between the last one fetched and this.
    pub next: Offset,
}

/// Why a fetch ended. It may have frames in any case, and they are sound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The budget is spent, or there is nothing more to read now.
    Done,
    /// A search for a key has used its time, and has more segments to go through.
    Unfinished,
    /// A range is closed, and has been read to its end.
    RangeEnded,
    /// Retention has dropped the records at a range's next offset.
    Expired,
    /// The topic has had another forced seal.
    Rewound,
    /// The operator declared a range's records lost, from its next offset up to `end`.
    Lost {
        range: RangeId,
        end: Offset,
    },
    Failed(ReadError),
}

/// What a fetch does after one round of its loop.
enum Next {
    LocateAgain,
    Park,
    Stop(Stop),
}

impl From<ReadError> for Next {
    fn from(error: ReadError) -> Self {
        Self::Stop(Stop::Failed(error))
    }
}

/// A fetch in progress. Its offsets and its budget move as it finds frames.
struct Fetching<'a> {
    control: &'a Control,
    reads: &'a Reads,
    fetch: Fetch,
    frames: Vec<Frame>,
    /// The metadata has been brought up to date since the fetch began.
    is_caught_up: bool,
}

pub(super) async fn run(control: &Control, reads: &Reads, fetch: Fetch) -> Fetched {
    let mut fetching = Fetching { control, reads, fetch, frames: Vec::new(), is_caught_up: false };
    let stop = match fetching.fetch.cut_off {
        Some(cut_off) => timeout_at(cut_off, fetching.run()).await.unwrap_or(Stop::Done),
        None => fetching.run().await,
    };
    Fetched { ranges: fetching.bounds(), frames: fetching.frames, stop }
}

impl Fetching<'_> {
    async fn run(&mut self) -> Stop {
        let search_until = Instant::now() + SEARCH_TIME;
        loop {
            let (layout, located) = {
                let metadata = self.control.metadata();
                (metadata.layout(), self.locate(&metadata))
            };
            let sources = match located {
                Ok(sources) => sources,
                Err(stop) => return stop,
            };
            let mut next = self.sweep(&sources).await;
            if let Next::Park = next {
                next = self.park(&sources).await;
            }
            let has_searched_sealed = self.fetch.key.is_some() && matches!(sources[..], [Source::Sealed { .. }]);
            match next {
                Next::LocateAgain if has_searched_sealed && Instant::now() >= search_until => return Stop::Unfinished,
                Next::LocateAgain | Next::Park => {}
                Next::Stop(Stop::Failed(ReadError::Unavailable { .. })) if self.may_retry() => {
                    pause(self.control, layout).await;
                }
                Next::Stop(stop) => return stop,
            }
        }
    }

    fn may_retry(&self) -> bool {
        self.frames.is_empty() && Instant::now() < self.fetch.retry_until
    }

    /// Fails if the metadata shows something that the caller must deal with.
    fn locate(&self, metadata: &Metadata) -> Result<Vec<Source>, Stop> {
        let Fetch { topic, offsets, forced_seals, .. } = &self.fetch;
        let topic = metadata.topic(*topic).filter(|topic| !topic.deleting);
        let topic = topic.ok_or(Stop::Failed(ReadError::TopicDeleted))?;
        if metadata.rewinds(topic.id).len() > *forced_seals {
            return Err(Stop::Rewound);
        }
        for (&id, &offset) in offsets {
            let range = &topic[id];
            if offset < range.start {
                return Err(Stop::Expired);
            }
            if !range.is_open() && offset >= range.sealed_end {
                return Err(Stop::RangeEnded);
            }
        }
        Ok(locate(metadata, topic, offsets))
    }

    /// Takes what each source holds now. It starts with one at random, so that a busy range cannot starve another.
    async fn sweep(&mut self, sources: &[Source]) -> Next {
        // A lone primary can be asked to answer or park in a single request.
        if matches!(sources, [Source::Primary { .. }]) && self.frames.is_empty() {
            return Next::Park;
        }
        let first = self.control.env.random() as usize % sources.len().max(1);
        let mut has_read_sealed = false;
        let mut failure = None;
        for source in sources[first..].iter().chain(&sources[..first]) {
            let read = match source {
                Source::Sealed { segment, offset } => self.read_sealed(segment, *offset).await,
                Source::Primary { node, positions } => {
                    self.read_active(*node, positions, Duration::ZERO, QuorumCheck::Skipped).await.map_err(Stop::Failed)
                }
                Source::Headless(_) => continue,
            };
            match read {
                Ok(frames) => {
                    let has_room = self.take(frames);
                    if !has_room {
                        return Next::Stop(Stop::Done);
                    }
                    has_read_sealed |= matches!(source, Source::Sealed { .. });
                }
                Err(lost @ Stop::Lost { .. }) => return Next::Stop(lost),
                // One range's trouble does not hide the others' records.
                Err(stop) => failure = Some(stop),
            }
        }
        match failure {
            Some(stop) => Next::Stop(stop),
            None if has_read_sealed => Next::LocateAgain,
            None if self.frames.is_empty() => Next::Park,
            None => Next::Stop(Stop::Done),
        }
    }

    /// Waits on every primary at once.
    async fn park(&mut self, sources: &[Source]) -> Next {
        // A primary can vouch for its range. Only the leader can for one that seems to have none.
        let has_headless = sources.iter().any(|source| matches!(source, Source::Headless(_)));
        if has_headless && self.fetch.check == QuorumCheck::Required && !self.is_caught_up {
            if let Err(error) = self.control.catch_up().await {
                return ReadError::from(error).into();
            }
            self.is_caught_up = true;
            return Next::LocateAgain;
        }
        let read = tokio::select! {
            biased;
            () = self.sources_change(sources) => return Next::LocateAgain,
            read = self.first_records(sources) => read,
        };
        match read {
            Ok(frames) => {
                self.take(frames);
                Next::Stop(Stop::Done)
            }
            Err(error) => error.into(),
        }
    }

    async fn sources_change(&self, sources: &[Source]) {
        let mut topic = self.control.watch(Subject::Topic(self.fetch.topic));
        let are_the_same = || self.locate(&self.control.metadata()).is_ok_and(|now| now == sources);
        while are_the_same() {
            topic.changed().await;
        }
    }

    /// The records of the first primary to have any. It is empty only if every primary has said that it has none.
    async fn first_records(&self, sources: &[Source]) -> Result<Vec<Frame>, ReadError> {
        let Fetch { wait_until, check, .. } = self.fetch;
        let wait = wait_until.saturating_duration_since(Instant::now());
        let mut reads = FuturesUnordered::new();
        for source in sources {
            if let Source::Primary { node, positions } = source {
                reads.push(self.read_active(*node, positions, wait, check));
            }
        }
        while let Some(read) = reads.next().await {
            let frames = read?;
            if !frames.is_empty() {
                return Ok(frames);
            }
        }
        // With no primary to wait on, a new segment may still open before the wait is over.
        if Instant::now() < wait_until {
            sleep_until(wait_until).await;
        }
        Ok(Vec::new())
    }

    /// A segment that has been declared lost is still read, as far as any copy of it goes.
    async fn read_sealed(&self, segment: &Segment, offset: Offset) -> Result<Vec<Frame>, Stop> {
        let range = segment.range;
        let read = match self.search(range, offset) {
            Some(search) => self.reads.search_sealed(segment, search).await,
            None => self.reads.sealed(self.fetch.form, segment, Seek::Offset(offset), self.fetch.budget).await,
        };
        match read {
            Ok(frames) => Ok(frames),
            Err(_) if segment.lost => Err(Stop::Lost { range, end: segment.end_offset().unwrap_or(offset) }),
            Err(refusal) => Err(Stop::Failed(ReadError::Unavailable { range, refusal })),
        }
    }

    async fn read_active(
        &self,
        primary: DiskId,
        positions: &[ActivePosition],
        wait: Duration,
        check: QuorumCheck,
    ) -> Result<Vec<Frame>, ReadError> {
        let ActivePosition { range, segment, offset } = positions[0];
        let unavailable = |refusal| ReadError::Unavailable { range, refusal };
        if let Some(search) = self.search(range, offset) {
            let request = SearchActive { segment, search, wait, check };
            return self.reads.search_active(primary, request).await.map_err(unavailable);
        }
        let mut positions: Vec<_> = positions.iter().map(|at| (at.segment, Seek::Offset(at.offset))).collect();
        let first = self.control.env.random() as usize % positions.len();
        positions.rotate_left(first);
        let read = ReadActive { positions, budget: self.fetch.budget, wait, check };
        self.reads.active(self.fetch.form, primary, &read).await.map_err(unavailable)
    }

    /// `None` unless the fetch is for one key.
    fn search(&self, range: RangeId, from: Offset) -> Option<Search> {
        Some(Search { range, key: self.fetch.key.clone()?, from, budget: self.fetch.budget })
    }

    /// Keeps the frames that fit the budget. Returns whether there is room for more.
    fn take(&mut self, frames: Vec<Frame>) -> bool {
        let before = self.frames.len();
        let has_room = self.fetch.budget.take(&mut self.frames, frames);
        for frame in &self.frames[before..] {
            self.fetch.offsets.insert(frame.label.range, frame.end());
        }
        self.frames.extract_if(before.., |frame| !frame.has_records()).for_each(drop);
        has_room
    }

    fn bounds(&self) -> BTreeMap<RangeId, Bounds> {
        let metadata = self.control.metadata();
        let bounds_of = |(&id, &next): (&RangeId, &Offset)| {
            // If the topic has just been deleted, nothing is kept.
            let start = metadata.topic(self.fetch.topic).map_or(next, |topic| topic[id].start);
            (id, Bounds { start, next })
        };
        self.fetch.offsets.iter().map(bounds_of).collect()
    }
}
