//! Reading a partition on its leader, and making sure of where it ends.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use waxwing_raft::NO_EPOCH;
use waxwing_storage::kafka::{KafkaRecord, Packer};
use waxwing_storage::{Batch, Budget, Form, Frame, Offset};

use crate::kafka::Kafka;
use crate::kafka::lookup::Partition;
use crate::kafka::refused::Refused;
use crate::range_log::{Fetch, Fetched, ReadError, Stop, pause};
use crate::replication::QuorumCheck;

/// How long a read is retried through a roll or a failover, before its client is told to look for the leader.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Page {
    /// The first may start before the read did.
    pub frames: Vec<Frame>,
    /// Where to go on from. It lies past the last frame if compaction has left a gap there.
    pub next: Offset,
}

impl Page {
    pub fn bytes(&self) -> usize {
        self.frames.iter().map(|frame| frame.batch.bytes().len()).sum()
    }
}

impl Kafka {
    /// How many the partition's topic has had.
    pub(super) fn forced_seals(&self, partition: Partition) -> usize {
        self.control.metadata().rewinds(partition.topic).len()
    }

    /// About `bytes` of what is committed from `offset` on. One batch always fits.
    pub(super) async fn read(&self, partition: Partition, offset: Offset, bytes: usize) -> Result<Page, Refused> {
        let Partition { topic, range } = partition;
        let now = Instant::now();
        let fetch = Fetch {
            topic,
            offsets: BTreeMap::from([(range, offset)]),
            // Kafka's clients find out about a forced seal by its epoch.
            forced_seals: self.forced_seals(partition),
            key: None,
            form: Form::AsStored,
            budget: Budget { records: u32::MAX, bytes },
            wait_until: now,
            retry_until: now + PATIENCE,
            cut_off: None,
            check: QuorumCheck::Skipped,
        };
        let Fetched { frames, ranges, stop } = self.broker.log.fetch(fetch).await;
        let next = ranges[&range].next;
        match stop {
            // The next read meets whatever stopped this one.
            _ if next > offset => Ok(Page { frames, next }),
            Stop::Done => Ok(Page { frames, next }),
            Stop::Expired => Err(ResponseError::OffsetOutOfRange.into()),
            // A consumer that was told that its offset is out of range would skip the loss in silence.
            Stop::Lost { .. } => Err(ResponseError::CorruptMessage.into()),
            Stop::Failed(_) | Stop::Rewound | Stop::RangeEnded | Stop::Unfinished => Err(self.go_elsewhere(partition)),
        }
    }

    /// The end of a partition. Nothing that was acknowledged before this call lies past it, even if this node is cut off.
    pub(super) async fn confirmed_end(&self, partition: Partition) -> Result<Offset, Refused> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let layout = self.control.metadata().layout();
            self.check_leads(&self.control.metadata(), partition, NO_EPOCH)?;
            let ends = self.broker.log.ends().latest_of(partition.topic, |range| range == partition.range).await;
            match ends.map(|ends| ends.get(&partition.range).copied()) {
                Ok(Some(end)) => return Ok(end),
                Err(ReadError::Unavailable { .. }) if Instant::now() < deadline => pause(&self.control, layout).await,
                _ => return Err(self.go_elsewhere(partition)),
            }
        }
    }

    /// Where the segment that has `offset` ends, if that segment has been given up.
    pub(super) fn end_of_loss_at(&self, partition: Partition, offset: Offset) -> Option<Offset> {
        let metadata = self.control.metadata();
        let range = &metadata.topic(partition.topic)?[partition.range];
        let segment = metadata.chain(range).find(|segment| segment.end_offset() > Some(offset))?;
        segment.end_offset().filter(|_| segment.lost)
    }

    /// The first offset that retention has left.
    pub(super) fn log_start(&self, partition: Partition) -> Result<Offset, Refused> {
        let start = self.control.metadata().topic(partition.topic).map(|topic| topic[partition.range].start);
        Ok(start.ok_or(ResponseError::UnknownTopicOrPartition)?)
    }
}

/// A frame's records as a Kafka batch. They are converted if they came in by another door.
pub(super) fn kafka_batch(frame: &Frame) -> Batch {
    if frame.batch.is_kafka() {
        return frame.batch.clone();
    }
    let mut packer = Packer::default();
    for record in frame.batch.records() {
        packer.push(&KafkaRecord::from_native(record, frame.label.append_time));
    }
    packer.finish()
}
