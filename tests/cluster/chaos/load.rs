//! The clients: named and anonymous producers, a reader on each node, and an operator who reshapes the ranges.
//!
//! Each request goes to one node, once, so that every answer is seen. Pauses bound the rate, and wait for nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use waxwing::{Client, Code, Error, Outcome, ProduceOptions, Produced, RangeState, ReadOptions, Record, Start};

use super::TOPIC;
use super::ledger::{Fate, Ledger, MAX_RECORDS_PER_REQUEST, Reading};
use crate::fixture::{Cluster, PATIENCE};

const NAMED_WRITERS: u8 = 3;
const ANONYMOUS_WRITERS: u8 = 3;
const MAX_OPEN_RANGES: usize = 5;
/// After this a client hangs up. It is shorter than some freezes, so that requests arrive after their retries.
const HANG_UP_AFTER: Duration = Duration::from_secs(3);

pub struct Load {
    tasks: JoinSet<()>,
    ledger: Arc<Mutex<Ledger>>,
    /// How many successes each producer and reader has had.
    progress: watch::Receiver<Vec<u64>>,
    stop: CancellationToken,
}

impl Load {
    pub fn start(cluster: &Cluster, nodes: usize, rng: &mut StdRng) -> Self {
        let clients: Arc<[_]> = (0..nodes).map(|node| cluster.client_of(node).with_patience(Duration::ZERO)).collect();
        let writers = NAMED_WRITERS + ANONYMOUS_WRITERS;
        let (report, progress) = watch::channel(vec![0; usize::from(writers) + nodes]);
        let ledger = Arc::<Mutex<Ledger>>::default();
        let stop = CancellationToken::new();
        let mut tasks = JoinSet::new();
        let mut users = (0..).map(|number| User {
            number,
            nodes: clients.clone(),
            rng: StdRng::from_rng(rng),
            ledger: ledger.clone(),
            report: report.clone(),
            stop: stop.clone(),
        });
        for (writer, user) in (0..writers).zip(&mut users) {
            tasks.spawn(user.write(writer));
        }
        for (node, user) in (0..nodes).zip(&mut users) {
            tasks.spawn(user.read(node));
        }
        tasks.spawn(users.next().unwrap().reshape());
        Self { tasks, ledger, progress, stop }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Awaits `work`, but fails as soon as any client's check does.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            done = work => done,
            Some(Err(failure)) = self.tasks.join_next() => panic!("{failure}"),
        }
    }

    /// Waits until every producer and reader has succeeded several more times.
    pub async fn advance(&mut self) {
        let mut progress = self.progress.clone();
        let before = progress.borrow().clone();
        let advanced = progress.wait_for(|now| now.iter().zip(&before).all(|(now, before)| *now >= before + 5));
        let resumed = self.during(timeout(PATIENCE, advanced)).await.is_ok();
        assert!(resumed, "some client is stuck: from {before:?} to {:?}", *self.progress.borrow());
    }

    pub async fn finish(self) -> Arc<Mutex<Ledger>> {
        self.stop.cancel();
        timeout(PATIENCE, self.tasks.join_all()).await.expect("some client did not finish");
        self.ledger
    }
}

struct User {
    number: usize,
    nodes: Arc<[Client]>,
    rng: StdRng,
    ledger: Arc<Mutex<Ledger>>,
    report: watch::Sender<Vec<u64>>,
    stop: CancellationToken,
}

impl User {
    /// Returns whether to go on.
    async fn pause(&mut self, up_to_millis: u64) -> bool {
        let pause = sleep(Duration::from_millis(self.rng.random_range(0..up_to_millis)));
        self.stop.run_until_cancelled(pause).await.is_some()
    }

    fn succeeded(&self) {
        self.report.send_modify(|progress| progress[self.number] += 1);
    }

    fn any_node(&mut self) -> Client {
        self.nodes.choose(&mut self.rng).unwrap().clone()
    }

    async fn write(mut self, writer: u8) {
        while self.pause(200).await {
            let count = self.rng.random_range(1..=MAX_RECORDS_PER_REQUEST);
            let (request, records) = self.ledger.lock().begin(writer, count);
            let name = (writer < NAMED_WRITERS).then(|| (format!("writer-{writer}"), u64::from(request) + 1));
            let answer = match name {
                Some(_) => Ok(self.insist(&records, &name).await),
                None => self.attempt(&records, &None).await,
            };
            let fate = answer.as_ref().map_or_else(Clone::clone, |first| Fate::Acknowledged(first.appended.clone()));
            self.ledger.lock().conclude(writer, fate);
            let Ok(first) = answer else { continue };
            self.succeeded();
            // As if the answer had been lost, and the retry came after whatever happens next.
            if name.is_some() && self.rng.random_ratio(1, 20) && self.pause(1000).await {
                let again = self.insist(&records, &name).await;
                let same = again.appended.len() == first.appended.len()
                    && again.appended.iter().all(|part| first.appended.contains(part));
                assert!(again.duplicate && same, "{name:?} was answered {first:?}, and then {again:?}");
            }
        }
    }

    async fn insist(&mut self, records: &[Record], name: &Option<(String, u64)>) -> Produced {
        loop {
            if let Ok(produced) = self.attempt(records, name).await {
                self.ledger.lock().count("retries found duplicate", produced.duplicate.into());
                return produced;
            }
            sleep(Duration::from_millis(self.rng.random_range(0..200))).await;
        }
    }

    async fn attempt(&mut self, records: &[Record], name: &Option<(String, u64)>) -> Result<Produced, Fate> {
        let mut options = ProduceOptions::default();
        options.producer = name.clone();
        options.timeout = Duration::from_millis(self.rng.random_range(100..2500));
        match timeout(HANG_UP_AFTER, self.any_node().produce(TOPIC, records, &options)).await {
            Ok(Ok(produced)) => Ok(produced),
            Ok(Err(error)) if !error.code.is_transient() => panic!("a produce by {name:?} failed: {error:?}"),
            Ok(Err(Error { outcome: Some(Outcome::None), .. })) => Err(Fate::Refused),
            Ok(Err(_)) | Err(_) => Err(Fate::Unknown),
        }
    }

    /// Follows the tail through one node, and now and then looks back.
    async fn read(mut self, node: usize) {
        let mut reading = Reading::default();
        let mut options = ReadOptions::default();
        while self.pause(200).await {
            options.limit = *[1, 20, 1000, 1000].choose(&mut self.rng).unwrap();
            options.wait = Duration::from_millis(*[0, 300].choose(&mut self.rng).unwrap());
            let acknowledged = self.ledger.lock().acknowledged();
            let Some(page) = tolerate(self.nodes[node].read(TOPIC, &options), &[]).await else { continue };
            if page.records.is_empty() {
                reading.assert_past(node, &acknowledged);
                self.ledger.lock().count("empty pages", 1);
            }
            page.records.iter().for_each(|record| reading.observe(&mut self.ledger.lock(), node, record));
            options.start = Start::Cursor(page.cursor);
            self.succeeded();
            if self.rng.random_ratio(1, 8) {
                self.look_back(node).await;
            }
        }
    }

    async fn look_back(&mut self, node: usize) {
        let Some((range, end)) = self.ledger.lock().seen().into_iter().choose(&mut self.rng) else { return };
        let offset = self.rng.random_range(0..end);
        let mut options = ReadOptions::from(Start::Offset { range, offset });
        options.limit = 20;
        let Some(page) = tolerate(self.nodes[node].read(TOPIC, &options), &[]).await else { return };
        assert!(!page.records.is_empty(), "n{node} has nothing at offset {offset} of range {range}, which was read");
        for (record, offset) in page.records.iter().zip(offset..) {
            assert_eq!((record.range, record.offset), (range, offset), "through n{node}");
            self.ledger.lock().observe(node, record);
        }
    }

    async fn reshape(mut self) {
        while self.pause(3000).await {
            let node = self.any_node();
            let Some(topic) = tolerate(node.topic(TOPIC), &[]).await else { continue };
            let open: Vec<_> = topic.ranges.iter().filter(|range| range.state == RangeState::Open).collect();
            let range = open.choose(&mut self.rng).unwrap().id;
            let outrun = [Code::RangeClosed, Code::CannotMerge];
            let (change, done) = match self.rng.random_range(0..5) {
                0 => ("seals", tolerate(node.seal(TOPIC, range), &outrun).await),
                1 | 2 if open.len() < MAX_OPEN_RANGES => ("splits", tolerate(node.split(TOPIC, range), &outrun).await),
                _ => ("merges", tolerate(node.merge(TOPIC, range), &outrun).await),
            };
            self.ledger.lock().count(change, done.is_some().into());
        }
    }
}

/// The answer, or `None` for silence, a passing fault or one of `expected`. Any other error fails the test.
async fn tolerate<T>(request: impl Future<Output = Result<T, Error>>, expected: &[Code]) -> Option<T> {
    let answer = timeout(HANG_UP_AFTER, request).await.ok()?;
    answer.inspect_err(|error| assert!(error.code.is_transient() || expected.contains(&error.code), "{error:?}")).ok()
}

/// Reads the topic from its start. The node must show all that was acknowledged, and all that any reader has seen.
pub async fn read_everything(client: &Client, node: usize, ledger: &Mutex<Ledger>) {
    let mut reading = Reading::default();
    let mut options = ReadOptions::default();
    loop {
        let page = client.read(TOPIC, &options).await.unwrap();
        let mut ledger = ledger.lock();
        if page.records.is_empty() {
            reading.assert_past(node, &ledger.acknowledged());
            return reading.assert_past(node, &ledger.seen());
        }
        page.records.iter().for_each(|record| reading.observe(&mut ledger, node, record));
        options.start = Start::Cursor(page.cursor);
    }
}
