//! Fetch: gathering batches from some partitions that this node leads, and waiting while there are too few.
//!
//! A fetch goes round a loop. It **looks** at where each partition stands, **reads** those that have more, and if the
//! answer is still too small it **parks** until a primary commits or the layout changes. A roll on this node is only
//! such a change, so the client sees nothing of it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData};
use kafka_protocol::messages::{BrokerId, FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep, timeout_at};
use waxwing_raft::Role;
use waxwing_storage::kafka::{self, BatchHeader};
use waxwing_storage::{Batch, Offset};

use super::ReadAhead;
use super::reading::kafka_batch;
use crate::broker::{Permit, SMALL_BYTES};
use crate::kafka::cluster::Endpoint;
use crate::kafka::lookup::{Caller, Named, Partition};
use crate::kafka::refused::Refused;
use crate::kafka::wire::{Hangup, Reply, ReplyTo};
use crate::kafka::{Kafka, millis};
use crate::replication::Handle;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// An answer holds no more than this, unless its first batch is larger.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// How soon to look again at a partition whose primary is about to start.
const OPENING_PAUSE: Duration = Duration::from_millis(2);
/// The same for a large batch that the budget for pages has no room for.
const BUDGET_PAUSE: Duration = Duration::from_millis(200);
/// The first versions that name topics by id, that can name another leader, and that can give its address.
const WITH_TOPIC_IDS: i16 = 13;
const WITH_LEADER_HINT: i16 = 12;
const WITH_LEADER_ADDRESS: i16 = 16;

/// One partition of the request.
struct Wanted {
    index: i32,
    reading: Result<Reading, Refused>,
}

struct Reading {
    partition: Partition,
    /// The leader's epoch, as the client knows it.
    epoch: i32,
    next: Offset,
    /// The high watermark.
    end: Offset,
    start: Offset,
    max_bytes: usize,
    batches: Vec<u8>,
}

struct Fetching<'a> {
    kafka: &'a Kafka,
    ahead: ReadAhead,
    max_bytes: usize,
    bytes: usize,
    /// Some partition has failed, or has more than there is room for, so there is no reason to wait.
    is_complete: bool,
    permits: Vec<Permit>,
    /// The primaries that have been looked at in this round.
    primaries: Vec<Handle>,
    /// When to look again, if something is missing that gives no sign when it comes.
    retry_after: Option<Duration>,
}

pub(in crate::kafka) async fn fetch(
    caller: &mut Caller<'_>,
    ahead: &mut ReadAhead,
    request: FetchRequest,
    to: ReplyTo,
) -> Result<Reply, Hangup> {
    // No session is ever made, so the client names all its partitions each time.
    if request.session_epoch > 0 {
        return to.with(&FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code()));
    }
    let kafka = caller.kafka;
    let deadline = Instant::now() + millis(request.max_wait_ms).min(MAX_WAIT);
    let mut wanted = find_all(caller, &request.topics).await;
    let mut fetching = Fetching {
        kafka,
        ahead: std::mem::take(ahead),
        max_bytes: (request.max_bytes.max(0) as usize).min(MAX_ANSWER_BYTES),
        bytes: 0,
        is_complete: wanted.is_empty(),
        permits: Vec::new(),
        primaries: Vec::new(),
        retry_after: None,
    };
    let mut layout = kafka.control.layout();
    loop {
        layout.mark_unchanged();
        fetching.read_all(&mut wanted).await;
        if fetching.is_complete || fetching.bytes >= request.min_bytes.max(0) as usize {
            break;
        }
        let change = async {
            tokio::select! {
                biased;
                Ok(()) = layout.changed() => {}
                () = fetching.park() => {}
            }
        };
        if timeout_at(deadline, change).await.is_err() {
            break;
        }
    }
    kafka.control.env.metrics.read_bytes.inc_by(fetching.bytes as u64);
    for reading in wanted.iter().flat_map(|wanted| &wanted.reading) {
        if reading.next < reading.end && reading.batches.len() > SMALL_BYTES {
            ahead.begin(kafka, reading.partition, reading.next, reading.batches.len() + SMALL_BYTES);
        }
    }
    let reply = to.with(&describe_all(request.topics, wanted, to.version))?;
    Ok(Reply { _permits: fetching.permits, ..reply })
}

async fn find_all(caller: &mut Caller<'_>, topics: &[FetchTopic]) -> Vec<Wanted> {
    let mut wanted = Vec::new();
    for topic in topics {
        let named =
            if caller.version >= WITH_TOPIC_IDS { Named::Id(topic.topic_id) } else { Named::Name(&topic.topic) };
        for asked in &topic.partitions {
            let epoch = asked.current_leader_epoch;
            let reading = caller.led_here(Role::Read, named, asked.partition, epoch).await.and_then(|partition| {
                let next = Offset(asked.fetch_offset.try_into().map_err(|_| ResponseError::OffsetOutOfRange)?);
                let max_bytes = asked.partition_max_bytes.max(0) as usize;
                Ok(Reading { partition, epoch, next, end: Offset(0), start: Offset(0), max_bytes, batches: Vec::new() })
            });
            wanted.push(Wanted { index: asked.partition, reading });
        }
    }
    wanted
}

impl Fetching<'_> {
    async fn read_all(&mut self, wanted: &mut [Wanted]) {
        self.primaries.clear();
        self.retry_after = None;
        for Wanted { reading, .. } in wanted {
            let Ok(open) = reading else {
                self.is_complete = true;
                continue;
            };
            if let Err(refused) = self.look_and_read(open).await {
                self.is_complete = true;
                // What has been read is sound. The client's next fetch meets the error by itself.
                if open.batches.is_empty() {
                    *reading = Err(refused);
                }
            }
        }
    }

    async fn look_and_read(&mut self, reading: &mut Reading) -> Result<(), Refused> {
        self.look(reading)?;
        if reading.next > reading.end {
            // A false "out of range" makes a consumer skip records, so the end is first made sure of.
            reading.end = self.kafka.confirmed_end(reading.partition).await?;
        }
        if !(reading.start..=reading.end).contains(&reading.next) {
            return Err(ResponseError::OffsetOutOfRange.into());
        }
        if reading.next < reading.end {
            self.read(reading).await?;
        }
        Ok(())
    }

    /// Notes where a partition starts and ends, as far as this node knows.
    fn look(&mut self, reading: &mut Reading) -> Result<(), Refused> {
        let kafka = self.kafka;
        let metadata = kafka.control.metadata();
        kafka.check_leads(&metadata, reading.partition, reading.epoch)?;
        let topic = metadata.topic(reading.partition.topic).expect("this node leads one of its partitions");
        let range = &topic[reading.partition.range];
        reading.start = range.start;
        reading.end = reading.end.max(range.sealed_end);
        let Some(head) = metadata.head(range) else { return Ok(()) };
        match kafka.broker.log.local_primary(head.id) {
            // It may have been replaced without knowing.
            Some(primary) if primary.progress().is_stalled => return Err(ResponseError::NotLeaderOrFollower.into()),
            Some(mut primary) => {
                reading.end = reading.end.max(primary.observe_commit().offset);
                self.primaries.push(primary);
            }
            // An earlier run of this node led it, and only the seal will say where that ended.
            None if head.boot != kafka.control.boot => return Err(ResponseError::NotLeaderOrFollower.into()),
            None => self.retry_after = Some(OPENING_PAUSE),
        }
        Ok(())
    }

    async fn read(&mut self, reading: &mut Reading) -> Result<(), Refused> {
        let room_in_partition = reading.max_bytes.saturating_sub(reading.batches.len());
        let mut room = room_in_partition.min(self.max_bytes.saturating_sub(self.bytes));
        let pages = &self.kafka.broker.pages;
        // An answer is held twice while it is encoded. With no share of the budget for pages, it is small.
        let is_small = self.bytes + room <= SMALL_BYTES;
        let mut permit = if is_small { None } else { pages.try_reserve(2 * room) };
        if permit.is_none() {
            room = room.min(SMALL_BYTES.saturating_sub(self.bytes));
        }
        if room == 0 && self.bytes > 0 {
            self.is_complete = true;
            return Ok(());
        }

        let bytes_before = self.bytes;
        let page = match self.ahead.take(self.kafka, reading.partition, reading.next).await {
            Some(page) => page,
            None => self.kafka.read(reading.partition, reading.next, room.max(1)).await?,
        };
        reading.batches.reserve(page.bytes().min(room));
        for frame in &page.frames {
            let batch = kafka_batch(frame);
            // The answer's first batch goes in however large it is, or its consumer would be stuck.
            if self.bytes > 0 && self.bytes - bytes_before + batch.bytes().len() > room {
                break;
            }
            let is_over_budget = batch.bytes().len() > room.max(SMALL_BYTES);
            if is_over_budget {
                drop(permit);
                permit = pages.try_reserve(2 * batch.bytes().len());
                if permit.is_none() {
                    self.retry_after = Some(BUDGET_PAUSE);
                    return Ok(());
                }
            }
            self.add(reading, frame.label.first, &batch);
            reading.next = frame.end();
        }
        let has_all = page.frames.last().is_none_or(|last| last.end() == reading.next);
        if has_all && page.next > reading.next {
            // Compaction has emptied these offsets. A batch with no records takes the consumer past them.
            self.add(reading, Offset(page.next.0 - 1), &BatchHeader::EMPTY.with_records(&[]));
            reading.next = page.next;
        }
        self.is_complete |= reading.next < reading.end;
        reading.end = reading.end.max(reading.next);

        let used = 2 * (self.bytes - bytes_before);
        self.permits.extend(permit.as_mut().and_then(|permit| permit.split(used.min(permit.num_permits()))));
        Ok(())
    }

    fn add(&mut self, reading: &mut Reading, first: Offset, batch: &Batch) {
        let control = &self.kafka.control;
        let epoch = control.metadata().epochs(reading.partition.topic, reading.partition.range).at(first);
        let position = reading.batches.len();
        reading.batches.extend_from_slice(batch.bytes());
        kafka::place(&mut reading.batches[position..], first, epoch);
        self.bytes += batch.bytes().len();
        control.env.metrics.read_records.inc_by(batch.count().into());
    }

    /// Returns once a primary has news.
    async fn park(&mut self) {
        let mut changes: FuturesUnordered<_> = self.primaries.iter_mut().map(Handle::changed).collect();
        let retry_after = self.retry_after;
        tokio::select! {
            biased;
            Some(changed) = changes.next() => {
                // Its segment is over. The metadata is about to show that, if it does not yet.
                if changed.is_err() {
                    sleep(OPENING_PAUSE).await;
                }
            }
            () = sleep(retry_after.unwrap_or_default()), if retry_after.is_some() => {}
            else => std::future::pending().await,
        }
    }
}

/// `wanted` has the partitions of `topics`, in their order.
fn describe_all(topics: Vec<FetchTopic>, wanted: Vec<Wanted>, version: i16) -> FetchResponse {
    let mut leaders = BTreeMap::new();
    let mut wanted = wanted.into_iter();
    let mut responses = Vec::new();
    for topic in topics {
        let partitions = wanted.by_ref().take(topic.partitions.len());
        let partitions = partitions.map(|partition| describe(partition, version, &mut leaders)).collect();
        let described = FetchableTopicResponse::default().with_topic(topic.topic).with_topic_id(topic.topic_id);
        responses.push(described.with_partitions(partitions));
    }
    let describe_node = |Endpoint { id, host, port, rack }| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    let leaders = leaders.into_values().filter(|_| version >= WITH_LEADER_ADDRESS).map(describe_node).collect();
    FetchResponse::default().with_responses(responses).with_node_endpoints(leaders)
}

fn describe(wanted: Wanted, version: i16, leaders: &mut BTreeMap<BrokerId, Endpoint>) -> PartitionData {
    let described = PartitionData::default().with_partition_index(wanted.index);
    let refused = match wanted.reading {
        Ok(Reading { start, end, batches, .. }) => {
            return described
                .with_high_watermark(end.0 as i64)
                .with_last_stable_offset(end.0 as i64)
                .with_log_start_offset(start.0 as i64)
                .with_records(Some(batches.into()));
        }
        Err(refused) => refused,
    };
    let described = described.with_high_watermark(-1).with_error_code(refused.error.code());
    let Some(leader) = refused.leader.filter(|_| version >= WITH_LEADER_HINT) else { return described };
    let hint = LeaderIdAndEpoch::default().with_leader_id(leader.endpoint.id).with_leader_epoch(leader.epoch);
    leaders.insert(leader.endpoint.id, leader.endpoint);
    described.with_current_leader(hint)
}
