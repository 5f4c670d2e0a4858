//! How a named run finds where the last one stopped, with no state outside the cluster.
//!
//! The cluster remembers only a producer's last sequence, so the sequence itself says how many records the input had
//! held by the end of that batch, how many were in the batch, and a checksum of them all. The next run reads that far
//! and compares. If the input still begins the same, it sends that batch again, since a kill may have left it in only
//! some ranges, and goes on: a file that has grown just continues. If not, it refuses.

use anyhow::{Result, bail, ensure};
use waxwing::{Client, Code, Error, ProduceOptions, Record};

use crate::cli::topic::open_ranges;

const CHECKSUM_BITS: u32 = 21;
const COUNT_BITS: u32 = 11;
pub const MAX_BATCH_RECORDS: usize = 1 << COUNT_BITS;
/// How often to start over because a range was split or merged while it was being asked.
const MAX_SURVEYS: usize = 10;

/// The place of one batch in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The number of records up to the end of the batch.
    pub end: u64,
    pub count: usize,
    checksum: u64,
}

impl Mark {
    pub fn new(end: u64, count: usize, hash: u64) -> Self {
        Self { end, count, checksum: hash % (1 << CHECKSUM_BITS) }
    }

    /// The number of records before the batch.
    pub fn start(self) -> u64 {
        self.end - self.count as u64
    }

    /// From the highest bit down: 32 bits of `end`, 11 of `count` less one, and 21 of the checksum.
    pub fn sequence(self) -> Result<u64> {
        ensure!(self.end <= u32::MAX.into(), "one --producer name covers {} records; split the input", u32::MAX);
        Ok((self.end << COUNT_BITS | (self.count as u64 - 1)) << CHECKSUM_BITS | self.checksum)
    }

    fn of_sequence(sequence: u64) -> Option<Self> {
        let count = (sequence >> CHECKSUM_BITS) as usize % MAX_BATCH_RECORDS + 1;
        let end = sequence >> (CHECKSUM_BITS + COUNT_BITS);
        (end >= count as u64).then(|| Self::new(end, count, sequence))
    }
}

/// How far a producer has got in a topic, as its open ranges tell it.
enum Survey {
    NeverWrote,
    LastSequence(u64),
    /// A range was split or merged before it could be asked.
    RangesChanged,
}

/// The mark of the last batch that `name` got into any range of the topic.
pub async fn last(client: &Client, topic: &str, name: &str, mut probe: ProduceOptions) -> Result<Option<Mark>> {
    // The question is a produce that cannot be stored. A range that knows the producer finds sequence 0 stale, and
    // gives the last one. Any other refuses it for the expected offset, at which no range ends.
    probe.producer = Some((name.to_owned(), 0));
    probe.expect = Some(u64::MAX);
    for _ in 0..MAX_SURVEYS {
        match survey(client, topic, &mut probe).await? {
            Survey::NeverWrote => return Ok(None),
            Survey::LastSequence(sequence) => {
                let Some(mark) = Mark::of_sequence(sequence) else {
                    bail!("another program writes to {topic} as the producer {name}; choose another name");
                };
                return Ok(Some(mark));
            }
            Survey::RangesChanged => continue,
        }
    }
    bail!("the ranges of {topic} keep changing; try again")
}

async fn survey(client: &Client, topic: &str, probe: &mut ProduceOptions) -> Result<Survey> {
    let mut sequences = Vec::new();
    for range in open_ranges(&client.topic(topic).await?) {
        probe.range = Some(range);
        match client.produce(topic, &[Record::default()], probe).await {
            Err(Error { last_seq: Some(sequence), .. }) => sequences.push(sequence),
            Err(error) if error.code == Code::UnexpectedOffset => {}
            Err(error) if error.code == Code::RangeClosed => return Ok(Survey::RangesChanged),
            Err(error) => return Err(error.into()),
            // It passed for a duplicate, so the last sequence there is 0.
            Ok(_) => sequences.push(0),
        }
    }
    Ok(sequences.into_iter().max().map_or(Survey::NeverWrote, Survey::LastSequence))
}

#[test]
fn sequences_rise_with_the_input_and_hold_the_whole_mark() {
    let marks = [
        Mark::new(1, 1, u64::MAX),
        Mark::new(2048, 2048, u64::MAX),
        Mark::new(2049, 1, 0),
        Mark::new(u32::MAX.into(), 7, 9),
    ];
    let sequences = marks.map(|mark| mark.sequence().unwrap());
    assert!(sequences.is_sorted());
    assert_eq!(sequences.map(Mark::of_sequence), marks.map(Some));
    assert_eq!(Mark::of_sequence(5), None);
}
