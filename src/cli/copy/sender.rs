//! Producing the source's records to the destination, so that none is stored twice.
//!
//! A request holds records of one of the source's ranges, and is sent as that range's producer. Its sequence says which
//! offsets it covers. A request may be stored in only some of the destination's ranges, so after a kill the last one is
//! made again, record for record, and sent again.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use waxwing::{
    Client, Code, Error, ProduceOptions, ReadOptions, Record, Segment, Start, StoredRecord, Topic, TopicSettings,
};

use crate::cli::topic::all_segments;

/// With their framing, a request's records stay under 1 MiB, the limit of a stock nginx. A larger record goes alone.
const MAX_REQUEST_BYTES: usize = 1000 << 10;
/// What the flags, the timestamp and the lengths add to a record, and what a header's lengths add.
const RECORD_FRAMING: usize = 21;
const HEADER_FRAMING: usize = 8;
/// A sequence is a request's end offset, followed by this many bits for how many offsets it spans.
const SPAN_BITS: u32 = 16;
const MAX_SPAN: u64 = (1 << SPAN_BITS) - 1;

fn sequence_of(offsets: &Range<u64>) -> u64 {
    offsets.end << SPAN_BITS | (offsets.end - offsets.start)
}

fn offsets_of(sequence: u64) -> Range<u64> {
    let end = sequence >> SPAN_BITS;
    end.saturating_sub(sequence & MAX_SPAN)..end
}

pub struct Sender<'a> {
    from: &'a Client,
    source: &'a str,
    to: &'a Client,
    destination: &'a str,
    /// For each of the source's ranges that this run has met, the first offset that has yet to be copied.
    places: BTreeMap<u32, u64>,
    keeps_partitions: bool,
    /// How many records this run has stored.
    pub stored: u64,
}

impl<'a> Sender<'a> {
    pub fn new(
        from: &'a Client,
        source: &'a str,
        to: &'a Client,
        destination: &'a str,
        keeps_partitions: bool,
    ) -> Self {
        Self { from, source, to, destination, keeps_partitions, places: BTreeMap::new(), stored: 0 }
    }

    /// After a gap the source may give offsets out again, so what is known of its ranges must be checked anew.
    pub fn forget_places(&mut self) {
        self.places.clear();
    }

    pub async fn send_page(&mut self, records: Vec<StoredRecord>) -> Result<()> {
        let mut request = Request::default();
        for record in records {
            if !request.has_room_for(&record) {
                self.send_new(std::mem::take(&mut request)).await?;
            }
            if record.offset >= self.place_in(&record).await? {
                request.push(record);
            }
        }
        self.send_new(request).await
    }

    /// How far the range of `next` has been copied. It asks the destination the first time.
    async fn place_in(&mut self, next: &StoredRecord) -> Result<u64> {
        if let Some(place) = self.places.get(&next.range) {
            return Ok(*place);
        }
        let last = self.last_copied(next.range).await?;
        if next.offset < last.end {
            self.send_again(next.range, last.clone()).await?;
        }
        self.places.insert(next.range, last.end);
        Ok(last.end)
    }

    /// The offsets of the last request that any run has stored for a range.
    async fn last_copied(&self, range: u32) -> Result<Range<u64>> {
        match self.to.last_sequence(self.destination, &producer(range)).await {
            Ok(sequence) => Ok(offsets_of(sequence)),
            Err(error) if error.code == Code::ProducerNotFound => Ok(0..0),
            Err(error) => Err(error).context("the destination"),
        }
    }

    /// Whether the source has removed a tombstone past what has been copied.
    pub async fn has_missed_a_tombstone(&self, source: &Topic) -> Result<bool> {
        for range in &source.ranges {
            if let Some(swept) = range.swept_offset
                && self.last_copied(range.id).await?.end < swept
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn send_new(&mut self, request: Request) -> Result<()> {
        if request.records.is_empty() {
            return Ok(());
        }
        ensure!(request.offsets.end < 1 << (u64::BITS - SPAN_BITS), "range {} is too long to copy", request.range);
        let Request { range, offsets, .. } = &request;
        let place = || format!("offsets {} to {} of range {range} were not copied", offsets.start, offsets.end);
        let has_keyless = request.records.iter().any(|record| record.key.is_none());
        match self.send(&request).await {
            Err(error) if error.code == Code::InvalidRequest && has_keyless => {
                let advice =
                    format!("run `waxwing topic set {} --compact=false` there, and copy again", self.destination);
                bail!("{}: the destination is compacted, and some have no key; {advice}", place());
            }
            sent => sent.with_context(place)?,
        };
        self.stored += request.records.len() as u64;
        self.places.insert(request.range, request.offsets.end);
        Ok(())
    }

    /// Repeats an earlier run's last request for a range. That also shows that the source still has the same records.
    async fn send_again(&mut self, range: u32, offsets: Range<u64>) -> Result<()> {
        let records = match self.read(range, offsets.clone()).await {
            // Some of them are gone, and the read of the whole topic has warned of that.
            Err(error) if error.cursor.is_some() => return Ok(()),
            read => read.context("the source")?,
        };
        let request = Request { range, offsets, records, bytes: 0 };
        let is_changed = match self.send(&request).await {
            Err(error) if error.code == Code::SequenceReused => true,
            sent => sent.context("the destination")?.count == 0,
        };
        if !is_changed {
            return Ok(());
        }
        ensure!(
            self.is_compacted_at(range, &request.offsets).await.context("the source")?,
            "the destination has records of range {range} that the source has since given up, by a forced seal or a \
             recovery, and their offsets now stand for others. Keep {} for those records, and copy to a new topic",
            self.destination
        );
        // What is left of them may be stored twice. Each is the last copied of its key, so no key's value changes.
        if self.keeps_partitions {
            let mut options = ProduceOptions::default();
            options.range = Some(range);
            self.to.produce(self.destination, &request.records, &options).await.context("the destination")?;
        } else {
            self.to.producer(self.destination).send(&request.records).await.context("the destination")?;
        }
        Ok(())
    }

    async fn is_compacted_at(&self, range: u32, offsets: &Range<u64>) -> Result<bool, Error> {
        let has_thinned_them = |segment: &Segment| {
            let overlaps = segment.base_offset < offsets.end && offsets.start < segment.end_offset;
            segment.range == range && overlaps && segment.removed > 0 && !segment.lost
        };
        Ok(all_segments(self.from, self.source).await?.iter().any(has_thinned_them))
    }

    async fn read(&self, range: u32, offsets: Range<u64>) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        let mut next = offsets.start;
        while next < offsets.end {
            let mut options = ReadOptions::from(Start::Offset { range, offset: next });
            options.limit = (offsets.end - next) as u32;
            let page = self.from.read(self.source, &options).await?.records;
            next = page.last().map_or(offsets.end, |last| last.offset + 1);
            records.extend(page.into_iter().filter(|record| record.offset < offsets.end).map(Record::from));
        }
        Ok(records)
    }

    async fn send(&self, request: &Request) -> Result<waxwing::Produced, Error> {
        let mut options = ProduceOptions::default();
        options.producer = Some((producer(request.range), sequence_of(&request.offsets)));
        options.range = self.keeps_partitions.then_some(request.range);
        match self.to.produce(self.destination, &request.records, &options).await {
            Err(error) if error.code == Code::RangeNotFound => {
                self.add_partitions().await?;
                self.to.produce(self.destination, &request.records, &options).await
            }
            produced => produced,
        }
    }

    async fn add_partitions(&self) -> Result<(), Error> {
        let mut settings = TopicSettings::default();
        settings.partitions = self.from.topic(self.source).await?.settings.partitions;
        self.to.configure_topic(self.destination, &settings).await.map(drop)
    }
}

fn producer(range: u32) -> String {
    format!("waxwing topic copy, range {range}")
}

/// Neighbouring records of one range.
#[derive(Default)]
struct Request {
    range: u32,
    offsets: Range<u64>,
    records: Vec<Record>,
    bytes: usize,
}

impl Request {
    fn has_room_for(&self, record: &StoredRecord) -> bool {
        let is_near =
            record.range == self.range && (self.offsets.end..self.offsets.start + MAX_SPAN).contains(&record.offset);
        self.records.is_empty() || (is_near && self.bytes + framed_size(record) <= MAX_REQUEST_BYTES)
    }

    fn push(&mut self, record: StoredRecord) {
        if self.records.is_empty() {
            self.range = record.range;
            self.offsets.start = record.offset;
        }
        self.offsets.end = record.offset + 1;
        self.bytes += framed_size(&record);
        self.records.push(record.into());
    }
}

fn framed_size(record: &StoredRecord) -> usize {
    let fields: usize = [&record.key, &record.value].into_iter().flatten().map(|field| field.len()).sum();
    let headers: usize = record.headers.iter().map(|(name, value)| HEADER_FRAMING + name.len() + value.len()).sum();
    RECORD_FRAMING + fields + headers
}

#[test]
fn sequences_rise_with_the_offsets_and_give_them_back() {
    let requests = [0..1, 1..MAX_SPAN + 1, MAX_SPAN + 1..MAX_SPAN + 2, 1 << 40..(1 << 40) + 7];
    let sequences = requests.each_ref().map(sequence_of);
    assert!(sequences.is_sorted());
    assert_eq!(sequences.map(offsets_of), requests);
}
