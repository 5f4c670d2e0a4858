//! Nodes on simulated disks, joined by a network in memory. The tests pause tokio's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use waxwing_raft::{Applied, Command, Consensus, DiskId, Error, Options, Transport};
use waxwing_storage::disk::{Disk, SimDisk};
use waxwing_storage::{Executor, Millis};

use crate::disk::{AilingDisk, Condition, pausing_executor};

pub const SNAPSHOT_EVERY: u64 = 20;
const LATENCY: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Wires {
    /// By address.
    pub listening: BTreeMap<String, Consensus>,
    pub isolated: BTreeSet<DiskId>,
    /// What distance adds to each call, half on the way out and half on the way back.
    round_trip: Duration,
    pub bulk_calls: usize,
    /// Every request, in order.
    pub transcript: Vec<(DiskId, DiskId, Bytes)>,
}

struct Port {
    from: DiskId,
    wires: Arc<Mutex<Wires>>,
}

impl Transport for Port {
    fn call(&self, to: DiskId, address: &str, request: Bytes, bulk: bool) -> BoxFuture<'static, io::Result<Bytes>> {
        let mut wires = self.wires.lock();
        wires.transcript.push((self.from, to, request.clone()));
        let linked = !wires.isolated.contains(&self.from) && !wires.isolated.contains(&to);
        let node = wires.listening.get(address).filter(|_| linked).cloned();
        wires.bulk_calls += usize::from(bulk && node.is_some());
        let one_way = wires.round_trip / 2;
        // A request that is on its way arrives even if the caller has stopped waiting.
        let exchange = tokio::spawn(async move {
            sleep(LATENCY + one_way).await;
            let reply = node.ok_or(io::ErrorKind::ConnectionRefused)?.receive(request).await;
            if !one_way.is_zero() {
                sleep(one_way).await;
            }
            reply.map_err(io::Error::other)
        });
        Box::pin(async move { exchange.await? })
    }
}

pub struct Cluster {
    seed: u64,
    pub wires: Arc<Mutex<Wires>>,
    pub disks: BTreeMap<DiskId, SimDisk>,
    pub conditions: BTreeMap<DiskId, Arc<Mutex<Condition>>>,
    executor: Executor,
    /// Those that are running.
    pub nodes: BTreeMap<DiskId, Consensus>,
    joined: u64,
}

pub fn address(id: DiskId) -> String {
    format!("node-{}", id.0)
}

/// Waits for `look` to find something.
pub async fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        sleep(LATENCY).await;
    }
}

impl Cluster {
    /// Founds a group of nodes 1 to `size`.
    pub async fn found(size: u64, seed: u64) -> Self {
        Self::found_apart(size, seed, Duration::ZERO).await
    }

    pub async fn found_apart(size: u64, seed: u64, round_trip: Duration) -> Self {
        Self::found_on(size, seed, Wires { round_trip, ..Wires::default() }, Executor::tasks()).await
    }

    /// Founds a group whose syncs can be made slow.
    pub async fn found_with_pauses(size: u64, seed: u64) -> Self {
        Self::found_on(size, seed, Wires::default(), pausing_executor()).await
    }

    async fn found_on(size: u64, seed: u64, wires: Wires, executor: Executor) -> Self {
        let mut cluster = Self {
            seed,
            wires: Arc::new(Mutex::new(wires)),
            disks: BTreeMap::new(),
            conditions: BTreeMap::new(),
            executor,
            nodes: BTreeMap::new(),
            joined: 0,
        };
        let founders: BTreeMap<_, _> = (1..=size).map(DiskId).map(|id| (id, address(id))).collect();
        for &id in founders.keys() {
            cluster.add_blank(id).await;
            cluster.nodes[&id].found(founders.clone()).await.unwrap();
        }
        cluster
    }

    pub async fn add_blank(&mut self, id: DiskId) {
        let disk = SimDisk::new(self.seed ^ id.0);
        Consensus::format(Arc::new(disk.clone()), &Executor::tasks()).await.unwrap();
        self.disks.insert(id, disk);
        self.start(id).await;
    }

    pub async fn start(&mut self, id: DiskId) {
        let condition = self.conditions.entry(id).or_default().clone();
        self.start_on(id, Arc::new(AilingDisk { disk: self.disks[&id].clone(), condition })).await;
    }

    pub async fn start_on(&mut self, id: DiskId, disk: Arc<dyn Disk>) {
        let options = Options {
            id,
            seed: self.seed << 8 | id.0,
            heartbeat: Duration::from_millis(50),
            election_timeout: Duration::from_millis(300),
            snapshot_every: SNAPSHOT_EVERY,
        };
        let port = Arc::new(Port { from: id, wires: self.wires.clone() });
        let node = Consensus::open(disk, self.executor.clone(), port, options).await.unwrap();
        self.wires.lock().listening.insert(address(id), node.clone());
        self.nodes.insert(id, node);
    }

    pub async fn cut_power(&mut self, id: DiskId) {
        self.disks.insert(id, self.disks[&id].power_cut());
        self.wires.lock().listening.remove(&address(id));
        self.nodes.remove(&id).unwrap().shutdown().await;
    }

    /// Waits for a leader that a quorum acknowledges.
    pub async fn leader(&self) -> DiskId {
        until("a node leads", || self.nodes.iter().find(|(_, node)| node.hears_quorum()).map(|(id, _)| *id)).await
    }

    pub async fn follower(&self) -> DiskId {
        let leader = self.leader().await;
        *self.nodes.keys().find(|&&id| id != leader).unwrap()
    }

    /// Proposes, on `id`, a command that leaves a mark of `bytes` bytes in the metadata.
    pub async fn propose_on(&mut self, id: DiskId, bytes: usize) -> Result<Applied, Error> {
        self.joined += 1;
        let name = format!("member-{}", self.joined);
        let peer = format!("{name}{}", "x".repeat(bytes));
        let disk = DiskId(1000 + self.joined);
        let command = match self.joined {
            1 => Command::Found { founders: [(disk, (name, peer))].into() },
            _ => Command::Join { disk, name, peer },
        };
        self.nodes[&id].propose(Millis(self.joined as i64), vec![command]).await
    }

    /// Commits `count` entries, and returns the index of the last.
    pub async fn commit(&mut self, count: u64) -> u64 {
        let mut index = 0;
        for _ in 0..count {
            let applied = self.propose_on(self.leader().await, 0).await.unwrap();
            assert_eq!(applied.outcomes, [Ok(())]);
            index = applied.index;
        }
        index
    }

    /// Waits until every running node has applied `index`, and checks that they hold the same.
    pub async fn agree(&self, index: u64) {
        until("all have applied", || self.nodes.values().all(|node| *node.applied().borrow() >= index).then_some(()))
            .await;
        let first = self.nodes.values().next().unwrap().metadata().clone();
        assert!(self.nodes.values().all(|node| *node.metadata() == first));
    }
}
