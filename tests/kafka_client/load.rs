//! Kafka's clients at work on a cluster that is being harmed. They retry as stock clients do, and check every answer.
//!
//! Each partition has two idempotent producers with up to five batches in flight, and a consumer that never resets its
//! offset and commits it in a group. A watcher asks every node for the leaders, the ends and the commits.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataResponse, ProduceRequest};
use parking_lot::{Mutex, MutexGuard};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::Connection;
use super::ledger::Ledger;
use super::requests::{self, FETCH_BY_NAME, LATEST, Member, Partition, Producer, check};

const PRODUCERS_PER_PARTITION: usize = 2;
const MAX_IN_FLIGHT: usize = 5;
const PRODUCE_TIMEOUT_MS: i32 = 1500;
/// A client that has waited this long for an answer starts again on a new connection.
const PATIENCE: Duration = Duration::from_secs(3);
/// A join may have to wait for an earlier self's session to end.
const JOIN_PATIENCE: Duration = Duration::from_secs(8);

pub type Dial = fn(String) -> BoxFuture<'static, io::Result<Connection>>;

/// An attempt has failed in a way that faults can explain.
struct Again;

impl From<io::Error> for Again {
    fn from(_: io::Error) -> Self {
        Self
    }
}

/// Any other error would stop a stock client, or make it skip records.
impl From<ResponseError> for Again {
    fn from(error: ResponseError) -> Self {
        use ResponseError::*;
        match error {
            NotLeaderOrFollower | LeaderNotAvailable | RequestTimedOut | KafkaStorageError => Self,
            NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress => Self,
            _ => panic!("unexpected {error:?}"),
        }
    }
}

pub struct Load {
    dial: Dial,
    nodes: Vec<String>,
    topic: &'static str,
    ledgers: Vec<Mutex<Ledger>>,
    rng: Mutex<Xoshiro256PlusPlus>,
    is_ending: AtomicBool,
}

/// One producer's records, by their sequences.
struct Outbox {
    id: i64,
    next: i32,
    unacknowledged: VecDeque<Range<i32>>,
}

impl Load {
    /// The topic must exist by the time of [`Self::run`].
    pub fn new(dial: Dial, nodes: Vec<String>, topic: &'static str, partitions: u32, seed: u64) -> Self {
        let ledgers = (0..partitions).map(|_| Mutex::default()).collect();
        let rng = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed));
        Self { dial, nodes, topic, ledgers, rng, is_ending: AtomicBool::new(false) }
    }

    /// After [`Self::end`], it returns once all that was sent has been acknowledged, read and committed.
    pub async fn run(&self) {
        let partitions = (0..self.ledgers.len() as i32).map(|index| Partition { topic: self.topic, index });
        join_all(partitions.map(|partition| self.run_on(partition))).await;
    }

    pub fn end(&self) {
        self.is_ending.store(true, Relaxed);
    }

    pub fn acknowledged(&self) -> u64 {
        self.ledgers.iter().map(|ledger| ledger.lock().acknowledged).sum()
    }

    pub fn changes_of_leader(&self) -> u64 {
        self.ledgers.iter().map(|ledger| ledger.lock().changes_of_leader()).sum()
    }

    async fn run_on(&self, partition: Partition<'_>) {
        let is_all_sent = AtomicBool::new(false);
        let producers = async {
            join_all((0..PRODUCERS_PER_PARTITION).map(|_| self.produce(partition))).await;
            is_all_sent.store(true, Relaxed);
        };
        tokio::join!(biased; producers, self.consume(partition, &is_all_sent), self.watch(partition));
        self.ledger(partition).audit();
    }

    async fn produce(&self, partition: Partition<'_>) {
        let id = loop {
            match self.take_producer_id().await {
                Ok(id) => break id,
                Err(Again) => self.pause().await,
            }
        };
        let mut outbox = Outbox { id, next: 0, unacknowledged: VecDeque::new() };
        while self.produce_to_leader(partition, &mut outbox).await.is_err() {
            self.pause().await;
        }
    }

    async fn take_producer_id(&self) -> Result<i64, Again> {
        let answer = patiently(self.connect(self.any_node()).await?.ask(&requests::init_producer())).await?;
        check(answer.error_code)?;
        Ok(answer.producer_id.0)
    }

    async fn produce_to_leader(&self, partition: Partition<'_>, outbox: &mut Outbox) -> Result<(), Again> {
        let mut leader = self.connect_to_leader(partition).await?;
        loop {
            // It keeps some for the end, which shows that writes resume.
            let is_last_round = self.is_ending.load(Relaxed);
            let wanted = self.within(1..MAX_IN_FLIGHT + 1);
            while outbox.unacknowledged.len() < wanted {
                let end = outbox.next + self.within(1..4) as i32;
                outbox.unacknowledged.push_back(outbox.next..end);
                outbox.next = end;
            }
            for sequences in &outbox.unacknowledged {
                let values = sequences.clone().map(|sequence| requests::record(&outbox.value(sequence)));
                let batch = requests::batch_of(Producer::at(outbox.id, sequences.start), values);
                patiently(leader.send(&partition.produce(batch).with_timeout_ms(PRODUCE_TIMEOUT_MS))).await?;
            }
            while let Some(sequences) = outbox.unacknowledged.front().cloned() {
                let first = requests::stored_at(&patiently(leader.receive::<ProduceRequest>()).await?)?;
                let mut ledger = self.ledger(partition);
                ledger.acknowledged += sequences.len() as u64;
                (first..)
                    .zip(sequences)
                    .for_each(|(offset, sequence)| ledger.note_record(offset, outbox.value(sequence)));
                outbox.unacknowledged.pop_front();
            }
            if is_last_round {
                return Ok(());
            }
            self.pause().await;
        }
    }

    async fn consume(&self, partition: Partition<'_>, is_all_sent: &AtomicBool) {
        let position = Mutex::new(0);
        let is_all_read = AtomicBool::new(false);
        let reader = async {
            while self.read_from_leader(partition, &position, is_all_sent).await.is_err() {
                self.pause().await;
            }
            is_all_read.store(true, Relaxed);
        };
        let committer = async {
            let mut member = Member::outside(&group_of(partition));
            while self.commit_to_coordinator(partition, &mut member, &position, &is_all_read).await.is_err() {
                self.pause().await;
            }
        };
        tokio::join!(biased; reader, committer);
    }

    async fn read_from_leader(
        &self,
        partition: Partition<'_>,
        position: &Mutex<i64>,
        is_all_sent: &AtomicBool,
    ) -> Result<(), Again> {
        let mut leader = self.connect_to_leader(partition).await?;
        while !is_all_sent.load(Relaxed) || *position.lock() < self.ledger(partition).end {
            let from = *position.lock();
            let max_bytes = [1, 500, 1 << 20][self.within(0..3)];
            let fetch = partition.fetch(from).with_min_bytes(1).with_max_wait_ms(300).with_max_bytes(max_bytes);
            let answer = patiently(leader.ask_in(FETCH_BY_NAME, &fetch)).await?;
            let fetched = &answer.responses[0].partitions[0];
            check(fetched.error_code)?;
            let mut position = position.lock();
            for record in requests::records_in(fetched).iter().filter(|record| record.offset >= from) {
                assert_eq!(record.offset, *position, "a consumer has skipped records");
                self.ledger(partition).note_record(record.offset, requests::value_of(record));
                *position += 1;
            }
            assert!(fetched.high_watermark >= *position, "a record lies past the high watermark");
        }
        Ok(())
    }

    async fn commit_to_coordinator(
        &self,
        partition: Partition<'_>,
        member: &mut Member,
        position: &Mutex<i64>,
        is_all_read: &AtomicBool,
    ) -> Result<(), Again> {
        let mut coordinator = self.connect_to_coordinator(&member.group).await?;
        loop {
            if member.generation < 0 {
                join(&mut coordinator, member).await?;
            }
            let is_last = is_all_read.load(Relaxed);
            let offset = *position.lock();
            self.ledger(partition).offered = offset;
            let answer = patiently(coordinator.ask(&partition.commit(member, offset))).await?;
            as_member(member, answer.topics[0].partitions[0].error_code)?;
            self.ledger(partition).committed = offset;
            if is_last {
                return Ok(());
            }
            sleep(Duration::from_millis(300)).await;
        }
    }

    async fn watch(&self, partition: Partition<'_>) {
        while !self.is_ending.load(Relaxed) {
            // A deposed leader or coordinator is asked as often as the true one.
            _ = self.question(partition, self.any_node()).await;
            self.pause().await;
        }
    }

    async fn question(&self, partition: Partition<'_>, node: String) -> Result<(), Again> {
        let mut connection = self.connect(node.clone()).await?;
        let known_end = self.ledger(partition).end;
        let end = requests::offset_in(&patiently(connection.ask(&partition.list_offset(LATEST))).await?);
        if let Ok(end) = end.map_err(Again::from) {
            assert!(end >= known_end, "{node} gives {end} as the end, and it was {known_end} already");
        }

        let known_commit = self.ledger(partition).committed;
        let answer = patiently(connection.ask(&partition.fetch_offset(&group_of(partition)))).await?;
        if check(answer.groups[0].error_code).map_err(Again::from).is_ok() {
            let committed = answer.groups[0].topics[0].partitions[0].committed_offset.max(0);
            let possible = known_commit..=self.ledger(partition).offered;
            assert!(
                possible.contains(&committed),
                "{node} gives {committed} as the commit, and not one in {possible:?}"
            );
        }

        let described = self.describe(&mut connection).await?;
        let described = &described.topics[0].partitions[partition.index as usize];
        self.ledger(partition).note_leader(&node, described.leader_epoch, described.leader_id.0);
        Ok(())
    }

    async fn describe(&self, connection: &mut Connection) -> Result<MetadataResponse, Again> {
        let answer = patiently(connection.ask(&requests::metadata(self.topic))).await?;
        check(answer.topics[0].error_code)?;
        Ok(answer)
    }

    async fn connect_to_leader(&self, partition: Partition<'_>) -> Result<Connection, Again> {
        let answer = self.describe(&mut self.connect(self.any_node()).await?).await?;
        self.connect(requests::leader_in(&answer, partition.index).ok_or(Again)?).await
    }

    async fn connect_to_coordinator(&self, group: &str) -> Result<Connection, Again> {
        let answer = patiently(self.connect(self.any_node()).await?.ask(&requests::find_coordinator(group))).await?;
        self.connect(requests::coordinator_in(&answer)?).await
    }

    async fn connect(&self, node: String) -> Result<Connection, Again> {
        patiently((self.dial)(node)).await
    }

    fn ledger(&self, partition: Partition<'_>) -> MutexGuard<'_, Ledger> {
        self.ledgers[partition.index as usize].lock()
    }

    fn any_node(&self) -> String {
        self.nodes[self.within(0..self.nodes.len())].clone()
    }

    fn within(&self, range: Range<usize>) -> usize {
        self.rng.lock().random_range(range)
    }

    async fn pause(&self) {
        sleep(Duration::from_millis(self.within(10..200) as u64)).await;
    }
}

impl Outbox {
    /// It is padded, so that segments fill.
    fn value(&self, sequence: i32) -> String {
        format!("{}:{sequence:60}", self.id)
    }
}

fn group_of(partition: Partition<'_>) -> String {
    format!("readers of {}", partition.index)
}

async fn join(coordinator: &mut Connection, member: &mut Member) -> Result<(), Again> {
    let joined = timeout(JOIN_PATIENCE, coordinator.ask(&member.join())).await.map_err(|_| Again)??;
    let mut joiner = member.clone();
    _ = joiner.note(&joined);
    member.id.clone_from(&joiner.id);
    as_member(member, joined.error_code)?;
    let synced = patiently(coordinator.ask(&joiner.sync(&joined))).await?;
    as_member(member, synced.error_code)?;
    assert_eq!(synced.assignment, joiner.id.as_bytes(), "a member has been given another's assignment");
    *member = joiner;
    Ok(())
}

/// Checks an answer to a member, which may tell it to join again.
fn as_member(member: &mut Member, code: i16) -> Result<(), Again> {
    match check(code) {
        Err(ResponseError::UnknownMemberId) => *member = Member::outside(&member.group),
        Err(
            ResponseError::MemberIdRequired | ResponseError::IllegalGeneration | ResponseError::RebalanceInProgress,
        ) => {
            member.generation = -1;
        }
        other => return Ok(other?),
    }
    Err(Again)
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> Result<T, Again> {
    Ok(timeout(PATIENCE, step).await.map_err(|_| Again)??)
}
