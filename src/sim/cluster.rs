//! A simulated cluster, driven from outside one tick at a time, and the things that can be done to it.

use std::cell::RefMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use waxwing_raft::{DiskId, Metadata};
use waxwing_storage::disk::SimDisk;

use super::host::{Machine, Machines, STALLED, name};
use super::{Dice, network, trace};
use crate::Config;
use crate::broker::Broker;
use crate::peer::Method;
use crate::replication::Replication;

const TICK: Duration = Duration::from_millis(5);
/// The bound on anything that must happen once faults have stopped, in simulated time.
pub(super) const LIVENESS_BOUND: Duration = Duration::from_secs(60);

pub(super) struct Cluster {
    pub sim: turmoil::Sim<'static>,
    pub machines: Machines,
    pub dice: Dice,
    /// The least time that a message takes between two nodes.
    distance: Duration,
}

impl Cluster {
    /// Starts `founders` nodes. `spares` more machines wait, set to join.
    pub fn new(seed: u64, founders: usize, spares: usize, tune: impl Fn(&mut Config)) -> Self {
        trace::begin();
        let dice = Dice::new(seed);
        let machines = Machines::default();
        let mut builder = turmoil::Builder::new();
        builder
            .rng_seed(dice.seed())
            .tick_duration(TICK)
            .max_message_latency(TICK)
            .tcp_capacity(4096)
            .enable_random_order();
        let mut sim = builder.simulation_duration(Duration::MAX).build();
        let address = |node| format!("{}:7801", name(node));
        for node in 0..founders + spares {
            let mut config = Config::new(name(node), "simulated");
            (config.http, config.peer, config.advertise_peer) =
                ("0.0.0.0:7701".into(), "0.0.0.0:7801".into(), Some(address(node)));
            config.bootstrap = (0..founders).map(address).collect();
            (config.journal_bytes, config.scrub_interval, config.scrub_rate) =
                (128 << 10, Duration::from_secs(3), 1 << 30);
            tune(&mut config);
            machines.0.borrow_mut().push(Machine::new(config, dice.seed()));
            let machines = machines.clone();
            sim.host(name(node), move || {
                network::close_orphans();
                machines.clone().run(node)
            });
        }
        let mut cluster = Self { sim, machines, dice, distance: Duration::ZERO };
        (0..founders).for_each(|node| cluster.start(node));
        cluster
    }

    pub fn size(&self) -> usize {
        self.machines.0.borrow().len()
    }

    pub fn machine(&self, node: usize) -> RefMut<'_, Machine> {
        RefMut::map(self.machines.0.borrow_mut(), |machines| &mut machines[node])
    }

    pub fn disk(&self, node: usize) -> SimDisk {
        self.machine(node).disk.clone()
    }

    pub fn insides(&self, node: usize) -> Option<Arc<Replication>> {
        self.machine(node).insides.clone()
    }

    /// The newest metadata that any node has applied.
    pub fn metadata<T>(&self, look: impl FnOnce(&Metadata) -> T) -> T {
        match self.machines.best_informed() {
            Some(node) => look(&node.control.metadata()),
            None => look(&Metadata::default()),
        }
    }

    /// The machine that has a member's name, whether or not it still has its disk.
    pub fn node_of(&self, disk: DiskId) -> Option<usize> {
        self.metadata(|metadata| metadata.name_of(disk).strip_prefix('n')?.parse().ok())
    }

    pub fn leader(&self) -> Option<usize> {
        let leads = |node: &usize| {
            self.insides(*node)
                .is_some_and(|node| node.control.leader() == Some(node.control.me) && node.control.has_quorum())
        };
        self.machines.up().into_iter().find(leads)
    }

    pub fn now(&self) -> Duration {
        self.sim.elapsed()
    }

    pub fn step(&mut self) {
        trace::with(|trace| {
            trace.now = self.sim.elapsed();
            trace.steps.clear();
        });
        self.sim.step().expect("no host fails");
        self.machines.note_copies();
        for node in self.machines.up() {
            if self.machine(node).exit.is_some() {
                self.kill(node);
            }
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.step();
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now() + LIVENESS_BOUND;
        while !holds(self) {
            assert!(self.now() < deadline, "gave up waiting until {what}");
            self.step();
        }
    }

    /// `None` if the node died first.
    #[track_caller]
    pub fn wait<T>(&mut self, mut answer: oneshot::Receiver<T>) -> Option<T> {
        let mut received = Err(TryRecvError::Empty);
        self.until("a request is answered", |_| {
            received = answer.try_recv();
            !matches!(received, Err(TryRecvError::Empty))
        });
        received.ok()
    }

    #[track_caller]
    pub fn call<T: 'static>(&mut self, node: usize, request: impl AsyncFnOnce(Broker) -> T + 'static) -> Option<T> {
        self.wait(self.machines.call(node, request))
    }

    pub fn start(&mut self, node: usize) {
        let mut machine = self.machine(node);
        if !machine.is_up {
            (machine.is_up, machine.exit, machine.seed) = (true, None, self.dice.seed());
            drop(machine);
            tracing::debug!("{} starts", name(node));
            self.sim.bounce(name(node));
        }
    }

    /// Ends the process. What it wrote and did not sync stays in the page cache.
    pub fn kill(&mut self, node: usize) {
        tracing::debug!("{} is killed", name(node));
        let disk = self.disk(node).restart();
        // A bounce drops the tasks, and then calls back on the host.
        network::collect_orphans();
        self.sim.bounce(name(node));
        self.sim.crash(name(node));
        let mut machine = self.machine(node);
        (machine.is_up, machine.is_stopping, machine.disk) = (false, false, disk);
    }

    pub fn power_cut(&mut self, node: usize) {
        self.kill(node);
        tracing::debug!("{} loses power", name(node));
        let disk = self.disk(node).power_cut();
        self.machine(node).disk = disk;
    }

    pub fn wipe(&mut self, node: usize) {
        self.kill(node);
        tracing::debug!("{} is wiped", name(node));
        let mut machine = self.machine(node);
        (machine.disk, machine.insides) = (SimDisk::new(self.dice.seed()), None);
    }

    /// Stops a node's network and disk, with its sockets left open. Nothing is lost: it all arrives later.
    pub fn pause(&mut self, node: usize) {
        tracing::debug!("{} is paused", name(node));
        self.machine(node).disk_delay.store(STALLED, Relaxed);
        self.others(node).for_each(|other| self.hold(node, other));
    }

    pub fn resume(&mut self, node: usize) {
        tracing::debug!("{} resumes", name(node));
        self.machine(node).disk_delay.store(1, Relaxed);
        self.machine(node).least_disk_delay.store(0, Relaxed);
        self.insides(node).inspect(|node| node.control.peers.ignore(&[]));
        self.others(node).for_each(|other| self.reconnect(node, other));
    }

    /// Lets no more of Raft's messages reach a node, until it resumes or restarts. All else does.
    pub fn starve_of_metadata(&self, node: usize) {
        tracing::debug!("{} hears nothing from Raft", name(node));
        self.insides(node).inspect(|node| node.control.peers.ignore(&[Method::Raft, Method::RaftSnapshot]));
    }

    /// Moves every node this far from every other.
    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.distance = round_trip / 2;
        (0..self.size()).for_each(|node| self.others(node).for_each(|other| self.reconnect(node, other)));
    }

    /// Delays all that two nodes send each other, until they are reconnected.
    pub fn hold(&self, a: usize, b: usize) {
        self.sim.hold(name(a), name(b));
    }

    pub fn cut(&self, a: usize, b: usize) {
        tracing::debug!("{} is cut off from {}", name(a), name(b));
        self.sim.partition(name(a), name(b));
    }

    pub fn isolate(&self, node: usize) {
        self.others(node).for_each(|other| self.cut(node, other));
    }

    pub fn reconnect(&self, a: usize, b: usize) {
        self.sim.release(name(a), name(b));
        self.sim.repair(name(a), name(b));
        self.sim.set_link_latency(name(a), name(b), self.distance);
        self.delay(a, b, TICK);
    }

    /// Makes each message between two nodes take up to this much longer than their distance.
    pub fn delay(&self, a: usize, b: usize, most: Duration) {
        self.sim.set_link_max_message_latency(name(a), name(b), self.distance + most);
    }

    pub fn others(&self, node: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.size()).filter(move |other| *other != node)
    }

    /// Ends every fault of the network, and every passing fault of the disks.
    pub fn end_faults(&mut self) {
        for node in 0..self.size() {
            self.resume(node);
            self.disk(node).clear_faults();
            self.disk(node).limit_space(None);
        }
    }
}
