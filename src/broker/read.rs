//! Filling a page from a cursor.
//!
//! A [cursor](super::cursor) has an offset in each range that its reader has reached. The range log fetches
//! from those offsets, and does all the waiting and retrying. This file adds two things to that.
//!
//! **It moves the cursor from range to range.** Suppose that range 0 closed at offset 100 when it was split
//! into ranges 1 and 2, and a reader's cursor is `{0: 97}`.
//!
//! 1. The first fetch gives records 97 to 99, and stops because range 0 has ended.
//! 2. The cursor becomes `{1: 0, 2: 0}`. No record of a child comes before the last of its parent, so each
//!    key stays in order.
//! 3. A second fetch takes what those two hold now. It does not wait, since the page has records already.
//!
//! A cursor may also point at records that are gone, through retention or a forced seal. The reader is never
//! moved past those in silence. It gets an error, with the cursor to go on from.
//!
//! **It keeps pages within the node's memory.** A large page takes a share of a budget, and holds it until
//! it has been sent. If the budget is spent, the reader gets a small page. A long poll that finds nothing soon
//! gives its share back and waits for a small page, so a thousand idle readers hold none of the budget.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use waxwing_raft::{Rewind, TopicId};
use waxwing_storage::{Budget, Form, Frame, Offset, RangeId};

use super::budget::{ByteBudget, Permit, SMALL_BYTES, Shortages, overloaded};
use super::catalog::{Catalog, PATIENCE, topic_in};
use super::cursor::{Cursor, Scope};
use super::errors::unreadable;
use super::key_space::key_point;
use super::page::FramePage;
use super::start::Starts;
use crate::api::{Code, Error, ReadOptions};
use crate::range_log::{Bounds, Fetch, Fetched, RangeLog, Stop};
use crate::replication::QuorumCheck;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// A page never holds more than this, whatever is asked for: these bound a reader's memory.
const MAX_PAGE: Budget = Budget { records: 100_000, bytes: 32 << 20 };
/// What a record may cost a page beyond its own bytes, in the longest form that a page is sent in.
const BYTES_PER_RECORD: usize = 256;
/// The most that a page holds without a share of the budget for pages.
const SMALL_PAGE: Budget = Budget { records: (SMALL_BYTES / BYTES_PER_RECORD) as u32, bytes: SMALL_BYTES };
/// A read that has found nothing in this time gives its share of the budget for pages back.
const IDLE_AFTER: Duration = Duration::from_millis(250);

/// How much a reader asks for, and until when it will wait for a first record.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    size: Budget,
    deadline: Instant,
}

impl Limits {
    pub fn new(limit: u32, max_bytes: usize, wait: Duration) -> Result<Self, Error> {
        if limit == 0 || max_bytes == 0 {
            return Err(Error::invalid("limit and max_bytes are at least 1"));
        }
        if wait > MAX_WAIT {
            return Err(Error::invalid("wait is at most 60s"));
        }
        let size = smaller(Budget { records: limit, bytes: max_bytes }, MAX_PAGE);
        Ok(Self { size, deadline: Instant::now() + wait })
    }
}

pub(super) enum Searched {
    Found,
    NoneUpTo(Cursor),
}

/// Whom an answer is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Program,
    /// It asks every second, and must neither add to the load that it shows nor be counted in it.
    Console,
}

pub(crate) struct Pager {
    pub(super) catalog: Catalog,
    log: RangeLog,
    pub(super) starts: Starts,
    /// For the pages that are not small.
    budget: ByteBudget,
    shortages: Shortages,
}

impl Pager {
    pub(super) fn new(catalog: Catalog, log: RangeLog, starts: Starts) -> Self {
        let budget = ByteBudget::new(catalog.control.config.max_inflight_bytes);
        Self { catalog, log, starts, budget, shortages: Shortages::default() }
    }

    pub fn shortages(&self) -> Shortages {
        self.shortages.clone()
    }

    /// A share of the budget for pages, for a front door that fills its own. `None` if that is spent.
    #[cfg(feature = "kafka")]
    pub fn try_reserve(&self, bytes: usize) -> Option<Permit> {
        let permit = self.budget.try_take(bytes);
        if permit.is_none() {
            self.shortages.note();
        }
        permit
    }

    pub async fn read(&self, topic: &str, options: &ReadOptions) -> Result<FramePage, Error> {
        self.read_for(Audience::Program, topic, options).await
    }

    pub async fn read_for(&self, audience: Audience, topic: &str, options: &ReadOptions) -> Result<FramePage, Error> {
        let limits = Limits::new(options.limit, options.max_bytes, options.wait)?;
        let topic = self.catalog.find_topic(topic).await?;
        let mut cursor = self.starts.cursor_at(topic, &options.start).await?;
        let point = options.key.as_deref().map(key_point);
        cursor.check_is_for(point)?;
        if let Some(point) = point {
            self.catalog.require_format_2("a read by key").await?;
            cursor.narrow_to_key(topic_in(&self.catalog.control.metadata(), topic)?, point)?;
        }
        let after_a_record = matches!(cursor.scope, Scope::Key { has_met_key: true, .. }).then(|| cursor.clone());
        let mut draft = Draft { key: options.key.clone(), audience, ..Draft::new(self, cursor, limits.size) };
        if let Some(until) = &options.until {
            draft.until = self.until(topic, until, point).await?;
        }
        let page = self.fill_page(draft, limits).await?;
        if let (Some(cursor), Some(key), []) = (after_a_record, &options.key, &page.frames[..]) {
            Box::pin(self.check_no_deletion_missed(&cursor, key, Instant::now() + PATIENCE)).await?;
        }
        Ok(page)
    }

    /// Looks for a key's first record past a cursor that has been narrowed to it. It waits for no new one.
    pub(super) async fn search(&self, cursor: Cursor, key: &Bytes, retry_until: Instant) -> Result<Searched, Error> {
        let mut draft = Draft { key: Some(key.clone()), ..Draft::new(self, cursor, Budget { records: 1, bytes: 1 }) };
        loop {
            draft.fill_or_fail(Wait { retry_until, ..Wait::none() }).await?;
            if !draft.frames.is_empty() {
                return Ok(Searched::Found);
            }
            if !draft.is_cut_short {
                return Ok(Searched::NoneUpTo(draft.cursor));
            }
        }
    }

    pub(super) async fn page_at(&self, cursor: Cursor, limits: Limits) -> Result<FramePage, Error> {
        self.fill_page(Draft::new(self, cursor, limits.size), limits).await
    }

    async fn until(&self, topic: TopicId, cursor: &str, point: Option<u64>) -> Result<Until, Error> {
        let cursor = self.starts.decode(topic, cursor).await?;
        if !cursor.is_for_group() {
            cursor.check_is_for(point)?;
        }
        let metadata = self.catalog.control.metadata();
        Ok(Until::Offsets(cursor.every_position(topic_in(&metadata, topic)?)))
    }

    async fn fill_page(&self, mut draft: Draft<'_>, limits: Limits) -> Result<FramePage, Error> {
        let full_wait = Wait::in_full(&draft.cursor, limits.deadline);
        let is_long_poll = limits.deadline > Instant::now() + IDLE_AFTER;
        match self.budget.try_take(weight(limits.size)) {
            Some(permit) if !is_long_poll => {
                draft.fill_or_fail(full_wait).await?;
                return self.finish(draft, Some(permit));
            }
            Some(permit) => {
                // A failure here is not final. If it lasts, the full wait below meets it too.
                let glance = draft.fill_or_fail(Wait::at_most(IDLE_AFTER)).await;
                if glance.is_ok() && (draft.is_cut_short || !draft.frames.is_empty()) {
                    return self.finish(draft, Some(permit));
                }
            }
            None => self.shortages.note(),
        }
        // With no share of the budget, the page is small.
        draft.room = smaller(draft.room, SMALL_PAGE);
        draft.fill_or_fail(full_wait).await?;
        self.finish(draft, None)
    }

    /// Gives back the part of `permit` that the page does not need.
    fn finish(&self, draft: Draft<'_>, permit: Option<Permit>) -> Result<FramePage, Error> {
        let Draft { mut cursor, frames, mut waypoints, is_cut_short, audience, .. } = draft;
        if !frames.is_empty() {
            waypoints.values_mut().chain([&mut cursor]).for_each(Cursor::note_key_met);
        }
        let more = is_cut_short && frames.is_empty();
        let bytes = frames.iter().map(|frame| frame.batch.bytes().len()).sum();
        let records = frames.iter().map(|frame| frame.batch.count()).sum();
        let share = self.budget.share(weight(Budget { records, bytes }));
        let mut permit = permit.and_then(|mut permit| permit.split(share));
        if permit.is_none() && bytes > SMALL_BYTES {
            // One record always fits a page, but not always the budget.
            permit = Some(self.budget.try_take(share).ok_or_else(overloaded)?);
        }
        if audience == Audience::Program {
            let metrics = &self.catalog.control.env.metrics;
            metrics.read_records.inc_by(records.into());
            metrics.read_bytes.inc_by(bytes as u64);
        }

        let ranges = cursor.is_for_group().then(|| cursor.positions.keys().map(|range| range.0).collect());
        let cluster = self.catalog.cluster_id();
        Ok(FramePage { frames, cursor: cursor.encode(cluster), more, ranges, permit, cluster, waypoints })
    }
}

/// What a fetch does if it finds no record. [`Fetch`] describes the fields.
#[derive(Clone, Copy)]
struct Wait {
    until: Instant,
    retry_until: Instant,
    cut_off: Option<Instant>,
    check: QuorumCheck,
}

impl Wait {
    /// An empty page after this means that the reader is caught up. A group's member is promised no such thing.
    fn in_full(cursor: &Cursor, deadline: Instant) -> Self {
        let check = if cursor.is_for_group() { QuorumCheck::Skipped } else { QuorumCheck::Required };
        Self { until: deadline, retry_until: deadline.max(Instant::now() + PATIENCE), cut_off: None, check }
    }

    /// It is over in `length`, whatever the other nodes do. Finding nothing then proves nothing.
    fn at_most(length: Duration) -> Self {
        let until = Instant::now() + length;
        Self { until, retry_until: until, cut_off: Some(until), check: QuorumCheck::Skipped }
    }

    /// Each range is asked once for what it has now.
    fn none() -> Self {
        let now = Instant::now();
        Self { until: now, retry_until: now, cut_off: None, check: QuorumCheck::Skipped }
    }
}

/// Where a read stops.
enum Until {
    NoEnd,
    /// A range that is not listed is younger than the end, and is not read at all.
    Offsets(BTreeMap<RangeId, Offset>),
}

impl Until {
    fn end_in(&self, range: RangeId) -> Offset {
        match self {
            Self::NoEnd => Offset(u64::MAX),
            Self::Offsets(ends) => ends.get(&range).copied().unwrap_or_default(),
        }
    }

    /// The part of a frame that lies before the end.
    fn cut(&self, frame: Frame) -> Option<Frame> {
        let room = self.end_in(frame.label.range).0.saturating_sub(frame.label.first.0);
        if room >= frame.batch.count().into() {
            return Some(frame);
        }
        (room > 0).then(|| frame.trim(0, room as u32, usize::MAX))
    }
}

/// A page that is being filled. Its cursor is always just past its frames.
struct Draft<'a> {
    pager: &'a Pager,
    cursor: Cursor,
    key: Option<Bytes>,
    until: Until,
    /// It has stopped before it had caught up, and not for a lack of room.
    is_cut_short: bool,
    audience: Audience,
    frames: Vec<Frame>,
    room: Budget,
    waypoints: BTreeMap<usize, Cursor>,
}

impl<'a> Draft<'a> {
    fn new(pager: &'a Pager, cursor: Cursor, room: Budget) -> Self {
        let waypoints = BTreeMap::from([(0, cursor.clone())]);
        Self {
            pager,
            cursor,
            key: None,
            until: Until::NoEnd,
            is_cut_short: false,
            audience: Audience::Program,
            frames: Vec::new(),
            room,
            waypoints,
        }
    }

    /// What has been read before an error is kept. The reader's next request meets the error by itself.
    async fn fill_or_fail(&mut self, wait: Wait) -> Result<(), Error> {
        match self.fill(wait).await {
            Err(error) if self.frames.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    async fn fill(&mut self, first_wait: Wait) -> Result<(), Error> {
        self.is_cut_short = false;
        loop {
            let offsets = self.update_cursor()?;
            if offsets.is_empty() && matches!(self.until, Until::Offsets(_)) {
                return Ok(());
            }
            let wait = if self.frames.is_empty() { first_wait } else { Wait::none() };
            let asked = offsets.clone();
            let fetch = Fetch {
                topic: self.cursor.topic,
                offsets,
                forced_seals: self.cursor.forced_seals,
                key: self.key.clone(),
                form: Form::Native,
                budget: self.room,
                wait_until: wait.until,
                retry_until: wait.retry_until,
                cut_off: wait.cut_off,
                check: wait.check,
            };
            let Fetched { frames, ranges, stop } = self.pager.log.fetch(fetch).await;
            let has_moved = ranges.iter().any(|(range, bounds)| bounds.next > asked[range]);
            let has_found = !frames.is_empty();
            let has_room = self.add(frames, &ranges);
            match stop {
                _ if !has_room => return Ok(()),
                // After a gap, all that was found may lie past `until`, while another range has more.
                Stop::Done if has_found && self.frames.is_empty() => {}
                Stop::Done => return Ok(()),
                Stop::Unfinished => return self.cut_short(),
                // The member gets the range's children only once it has committed the end, even if a gap led there.
                Stop::RangeEnded if self.cursor.is_for_group() && self.frames.is_empty() && has_moved => {
                    return self.cut_short();
                }
                Stop::RangeEnded | Stop::Expired | Stop::Rewound => {}
                Stop::Lost { range, end } => return Err(self.lost(range, end)),
                Stop::Failed(error) => return Err(unreadable(&self.pager.catalog.control, self.cursor.topic, error)),
            }
        }
    }

    fn cut_short(&mut self) -> Result<(), Error> {
        self.is_cut_short = true;
        Ok(())
    }

    /// Brings the cursor into line with the metadata, and returns its offsets in the ranges that may have more.
    fn update_cursor(&mut self) -> Result<BTreeMap<RangeId, Offset>, Error> {
        let metadata = self.pager.catalog.control.metadata();
        let mut updated = self.cursor.clone();
        if let Some(Rewind { range, to }) = updated.rewind(metadata.rewinds(updated.topic)) {
            let detail = format!(
                "a forced seal or a recovery gave up the records of range {range} from offset {to} on, some of which \
                 this cursor had passed, and new records take their offsets"
            );
            return Err(self.go_on_from(&updated, Code::RecordsLost, &detail));
        }
        let topic = topic_in(&metadata, updated.topic)?;
        // This also goes on from the ranges that have ended.
        if updated.skip_expired(topic) {
            let detail = match topic.partitions() {
                Some(_) => "retention has dropped the records at this cursor, or a Kafka client has deleted them",
                None => "retention has dropped the records at this cursor",
            };
            return Err(self.go_on_from(&updated, Code::CursorExpired, detail));
        }
        if updated != self.cursor {
            self.waypoints.insert(self.frames.len(), updated.clone());
            self.cursor = updated;
        }
        let mut offsets = self.cursor.positions.clone();
        offsets.retain(|range, offset| topic[*range].is_open() || *offset < topic[*range].sealed_end);
        if let Until::Offsets(_) = self.until {
            offsets.retain(|range, offset| *offset < self.until.end_in(*range));
        }
        Ok(offsets)
    }

    /// Adds what a fetch found. Returns whether the page has room for more.
    fn add(&mut self, frames: Vec<Frame>, ranges: &BTreeMap<RangeId, Bounds>) -> bool {
        // A fetch returns its first record however large that is, but only a page's first may exceed the limit.
        let is_too_large = frames.first().is_some_and(|first| first.batch.bytes().len() > self.room.bytes);
        if is_too_large && !self.frames.is_empty() {
            return false;
        }
        for (range, bounds) in ranges {
            self.cursor.positions.insert(*range, bounds.next.min(self.until.end_in(*range)));
        }
        let frames = frames.into_iter().filter_map(|frame| self.until.cut(frame));
        self.room.take(&mut self.frames, frames)
    }

    fn lost(&self, range: RangeId, end: Offset) -> Error {
        let from = self.cursor.positions[&range];
        let mut past = self.cursor.clone();
        past.positions.insert(range, end);
        self.go_on_from(
            &past,
            Code::RecordsLost,
            &format!("offsets {from} to {end} of range {range} were declared lost"),
        )
    }

    fn go_on_from(&self, cursor: &Cursor, code: Code, what_happened: &str) -> Error {
        let error = Error::new(code, format!("{what_happened}; go on from the cursor in this answer"));
        Error { cursor: Some(cursor.encode(self.pager.catalog.cluster_id())), ..error }
    }
}

fn smaller(a: Budget, b: Budget) -> Budget {
    Budget { records: a.records.min(b.records), bytes: a.bytes.min(b.bytes) }
}

/// The share of the budget for pages that a page of this size takes.
fn weight(page: Budget) -> usize {
    page.bytes + page.records as usize * BYTES_PER_RECORD
}
