//! The faults of a random run, and the operator who restarts, removes and adds nodes.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot::{Receiver, error::TryRecvError};
use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::disk::Fault;

use super::cluster::{Cluster, LIVENESS_BOUND};
use super::host::{STALLED, name};
use super::workload::TOPIC;
use super::{Dice, trace};

/// The points between the steps of a seal, as the product's logs name them.
const SEAL_STEPS: [&str; 6] = ["halted", "probed", "sealing", "fenced", "filled", "failover"];

/// The same for a pass of compaction.
pub(super) const COMPACTION_STEPS: [&str; 6] =
    ["compaction begun", "staged", "replacement written", "replacement copied", "swapped", "all swapped"];

/// How far a wall clock may be set ahead, in milliseconds.
const SKEWS: [i64; 6] = [-3_600_000, -700, 0, 700, 3_600_000, 30 * 86_400_000];

#[derive(Clone, Copy)]
enum Kind {
    Kill,
    PowerCut,
    Blackout,
    Stop,
    Pause,
    Isolation,
    Partition,
    OneWayPartition,
    Delay,
    Failure(Fault),
    FullDisk,
    SlowDisk,
    HungDisk,
    LaggingMetadata,
    ClockJump,
    /// Crashes the next node to take a certain step of a seal.
    Aim,
    AimAtCompaction,
    Ambush,
    HarmCopy,
    HarmDisk,
    Membership,
}

/// Each is as likely as the next. Ambushes find the most, so they are listed twice.
const KINDS: [(Kind, &str); 22] = [
    (Kind::Kill, "kill"),
    (Kind::PowerCut, "power cut"),
    (Kind::Blackout, "power cut everywhere"),
    (Kind::Stop, "graceful stop"),
    (Kind::Pause, "pause"),
    (Kind::Isolation, "isolation"),
    (Kind::Partition, "partition"),
    (Kind::OneWayPartition, "one-way partition"),
    (Kind::Delay, "delay"),
    (Kind::Failure(Fault::Write), "failed write"),
    (Kind::Failure(Fault::Sync), "failed fsync"),
    (Kind::FullDisk, "full disk"),
    (Kind::SlowDisk, "slow disk"),
    (Kind::HungDisk, "hung disk"),
    (Kind::LaggingMetadata, "lagging metadata"),
    (Kind::ClockJump, "clock jump"),
    (Kind::Aim, ""),
    (Kind::Ambush, ""),
    (Kind::Ambush, ""),
    (Kind::HarmCopy, ""),
    (Kind::HarmDisk, ""),
    (Kind::Membership, ""),
];

/// What may happen to stored bytes in a run. The two kinds together would go past the promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    Nothing,
    Victim(usize),
    /// Once: every copy of a segment, in different frames.
    EveryCopy,
}

type Later = Box<dyn FnOnce(&mut Nemesis, &mut Cluster)>;

pub(super) struct Nemesis {
    dice: Dice,
    harm: Harm,
    /// The only machine whose clock jumps. With `None`, any may.
    wrong_clock: Option<usize>,
    /// The kinds of fault that this run has. Leaving some out lets the others go deep.
    kinds: Vec<(Kind, &'static str)>,
    later: BTreeMap<(Duration, u64), Later>,
    /// The machines that should be running.
    wanted: BTreeSet<usize>,
    restarts: BTreeMap<usize, Duration>,
    /// The step at which the next node to take it is crashed.
    aim: Option<&'static str>,
    /// Members to be removed, with whether to drain them first.
    leaving: BTreeMap<DiskId, (usize, bool)>,
    request: Option<Receiver<()>>,
    is_calm: bool,
}

impl Nemesis {
    pub fn new(cluster: &Cluster, harm: Harm, wrong_clock: Option<usize>) -> Self {
        let dice = cluster.dice.clone();
        let wanted = cluster.machines.up().into_iter().collect();
        let kinds = KINDS.into_iter().filter(|(kind, _)| matches!(kind, Kind::Kill) || !dice.one_in(3)).collect();
        let (later, restarts, aim, leaving, request) = Default::default();
        Self { dice, harm, wrong_clock, kinds, later, wanted, restarts, aim, leaving, request, is_calm: false }
    }

    pub fn also_aim_at_compaction(&mut self) {
        self.kinds.extend([(Kind::AimAtCompaction, ""); 5]);
    }

    /// Lets clients run through a storm of faults, and then until they are done, and the cluster has healed.
    pub fn storm(
        &mut self,
        cluster: &mut Cluster,
        length: Duration,
        clients: impl Future<Output = ()> + 'static,
        is_ending: &Cell<bool>,
    ) {
        let is_done = Rc::new(Cell::new(false));
        let done = is_done.clone();
        cluster.sim.client("clients", async move {
            clients.await;
            done.set(true);
            Ok(())
        });
        // Most runs leave the first moments alone; the rest disturb the founding too.
        cluster.run_for(Duration::from_millis(self.dice.among([0, 900, 900, 900])));
        self.rage(cluster, length, self.dice.among([200, 500, 1000]));

        self.calm(cluster);
        is_ending.set(true);
        let deadline = cluster.now() + LIVENESS_BOUND;
        while !is_done.get() {
            assert!(
                cluster.now() < deadline,
                "the clients are stuck: {:?}",
                cluster.call(0, async |broker| broker.cluster.status().await)
            );
            self.step(cluster);
        }
        cluster.await_healed(|cluster| {
            self.step(cluster);
            self.is_idle(cluster)
        });
    }

    /// Runs the cluster for a while, striking every `pause` milliseconds on average.
    pub fn rage(&mut self, cluster: &mut Cluster, time: Duration, pause: usize) {
        let end = cluster.now() + time;
        let mut next = cluster.now();
        while cluster.now() < end {
            if cluster.now() >= next {
                self.strike(cluster).inspect(|fault| note(fault));
                next = cluster.now() + self.dice.millis(0..2 * pause);
            }
            self.step(cluster);
        }
    }

    pub fn calm(&mut self, cluster: &mut Cluster) {
        (self.is_calm, self.aim) = (true, None);
        self.later.clear();
        self.restarts.clear();
        cluster.end_faults();
        // One wrong clock among three may stay so. Any more could keep a restarted cluster from agreeing on a time.
        if self.wrong_clock.is_none() {
            (0..cluster.size()).for_each(|node| cluster.machine(node).skew.store(0, Relaxed));
        }
    }

    /// Whether every removal, stop and restart is over.
    pub fn is_idle(&self, cluster: &Cluster) -> bool {
        let is_running = |node: &usize| {
            let machine = cluster.machine(*node);
            machine.is_up && !machine.is_stopping
        };
        self.leaving.is_empty() && self.wanted.iter().all(is_running)
    }

    pub fn step(&mut self, cluster: &mut Cluster) {
        cluster.step();
        if let Some(node) =
            trace::with(|trace| trace.steps.iter().find(|(step, _)| self.aim == Some(step)).map(|(_, node)| *node))
        {
            match self.aim.take().filter(|step| COMPACTION_STEPS.contains(step)) {
                Some(step) => note(&format!("power cut at {step}")),
                None => note("crash inside a seal"),
            }
            cluster.power_cut(node);
        }
        while let Some(due) = self.later.first_entry().filter(|entry| entry.key().0 <= cluster.now()) {
            due.remove()(self, cluster);
        }
        for node in 0..cluster.size() {
            if cluster.disk(node).is_halted() {
                cluster.power_cut(node);
            }
            if self.wanted.contains(&node) && !cluster.machine(node).is_up {
                let delay = if self.is_calm { 100 } else { self.dice.among([20, 500, 2500]) };
                // A removal goes by name, so a repeated one can hit the node that has just taken that name.
                if self.leaving.is_empty()
                    && cluster.machine(node).exit.take_if(|exit| exit.contains("was removed")).is_some()
                {
                    cluster.wipe(node);
                }
                if *self.restarts.entry(node).or_insert_with(|| cluster.now() + self.dice.millis(0..delay))
                    <= cluster.now()
                {
                    self.restarts.remove(&node);
                    cluster.start(node);
                }
            }
        }
        self.operate(cluster);
        self.unblock(cluster);
    }

    fn after(
        &mut self,
        cluster: &Cluster,
        millis: std::ops::Range<usize>,
        action: impl FnOnce(&mut Self, &mut Cluster) + 'static,
    ) {
        self.later.insert((cluster.now() + self.dice.millis(millis), self.dice.seed()), Box::new(action));
    }

    /// Returns what it did, if it could do anything.
    fn strike(&mut self, cluster: &mut Cluster) -> Option<&'static str> {
        let dice = self.dice.clone();
        let node = cluster.leader().filter(|_| dice.one_in(4)).or_else(|| dice.pick(cluster.machines.up()))?;
        let other = dice.pick(self.wanted.iter().copied().filter(|other| *other != node));
        let victim = if let Harm::Victim(victim) = self.harm { Some(victim) } else { None };
        let (kind, label) = dice.pick(self.kinds.clone())?;
        match kind {
            Kind::Kill => cluster.kill(node),
            Kind::PowerCut => self.cut_power(cluster, node),
            Kind::Blackout => cluster.machines.up().into_iter().for_each(|node| self.cut_power(cluster, node)),
            Kind::Stop => cluster.machine(node).stop(),
            Kind::Pause => cluster.pause(node),
            Kind::Isolation => other.map(|_| cluster.isolate(node))?,
            Kind::Partition => cluster.cut(node, other?),
            Kind::OneWayPartition => cluster.sim.partition_oneway(name(node), name(other?)),
            Kind::Delay => cluster.delay(node, other?, dice.millis(20..400)),
            Kind::Failure(fault) => cluster.disk(node).inject(fault, dice.within(0..10) as u64),
            Kind::FullDisk => cluster.disk(node).limit_space(Some(dice.within(0..20_000) as u64)),
            Kind::SlowDisk => cluster.machine(node).disk_delay.store(dice.among([10, 60]), Relaxed),
            Kind::HungDisk => cluster.machine(node).disk_delay.store(STALLED, Relaxed),
            Kind::LaggingMetadata => cluster.starve_of_metadata(node),
            Kind::ClockJump => cluster.machine(self.wrong_clock.unwrap_or(node)).skew.store(dice.among(SKEWS), Relaxed),
            // These count, by a name of their own, only when they have found something to do.
            Kind::Aim => return self.aim.replace(dice.among(SEAL_STEPS)).and(None),
            Kind::AimAtCompaction => return self.aim.replace(dice.among(COMPACTION_STEPS)).and(None),
            Kind::Ambush => return self.ambush(cluster, victim),
            Kind::HarmCopy if self.harm == Harm::EveryCopy => {
                return cluster.harm_every_copy().inspect(|_| self.harm = Harm::Nothing);
            }
            Kind::HarmCopy => return cluster.harm_copy(victim?, None),
            Kind::HarmDisk => return self.harm_disk(cluster, victim?),
            Kind::Membership => return self.change_membership(cluster, node),
        }
        self.after(cluster, 100..4000, move |_, cluster| match (kind, other) {
            (Kind::Pause | Kind::Isolation | Kind::SlowDisk | Kind::HungDisk | Kind::LaggingMetadata, _) => {
                cluster.resume(node)
            }
            (Kind::Partition | Kind::OneWayPartition | Kind::Delay, Some(other)) => cluster.reconnect(node, other),
            (Kind::FullDisk, _) => cluster.disk(node).limit_space(None),
            _ => {}
        });
        Some(label)
    }

    /// The cut comes between two operations of the disk, or soon anyway.
    fn cut_power(&mut self, cluster: &mut Cluster, node: usize) {
        let disk = cluster.disk(node);
        disk.inject(Fault::Halt, self.dice.within(0..8) as u64);
        self.after(cluster, 0..40, move |_, cluster| cluster.power_cut(node));
    }

    /// Lets records commit on a bare quorum, and then goes after the nodes that have them.
    fn ambush(&mut self, cluster: &mut Cluster, victim: Option<usize>) -> Option<&'static str> {
        let segment = self.dice.pick(cluster.metadata(|metadata| metadata.unsealed().cloned().collect::<Vec<_>>()))?;
        let mut nodes: Vec<_> = segment.holders().map(|disk| cluster.node_of(disk)).collect::<Option<_>>()?;
        nodes[1..].sort_by_key(|node| Some(*node) != victim);
        let primary = nodes[0];
        let behind = nodes.split_off(segment.ack_quorum - usize::from(segment.ack_quorum > 1 && self.dice.one_in(4)));
        behind.iter().for_each(|node| cluster.cut(primary, *node));
        self.after(cluster, 60..400, move |nemesis, cluster| {
            let down = if nemesis.dice.one_in(3) { nodes.len() } else { 1 };
            nodes[..down].iter().for_each(|node| cluster.kill(*node));
            behind.iter().for_each(|node| cluster.reconnect(primary, *node));
            if let Some(victim) = victim.filter(|victim| nodes.contains(victim) && nemesis.dice.one_in(2)) {
                let current = cluster.metadata(|metadata| metadata.segment(segment.id).cloned());
                cluster.harm_copy(victim, current).inspect(|fault| note(fault));
            }
        });
        Some("ambush")
    }

    fn harm_disk(&mut self, cluster: &mut Cluster, victim: usize) -> Option<&'static str> {
        let disk = cluster.metadata(|metadata| metadata.member_named(&name(victim)));
        let disk =
            disk.filter(|_| self.leaving.is_empty() && self.wanted.contains(&victim) && cluster.can_lose_disk(victim))?;
        cluster.kill(victim);
        if self.dice.one_in(2) {
            return cluster.harm_journal(victim);
        }
        cluster.wipe(victim);
        self.leaving.insert(disk, (victim, false));
        Some("wiped disk")
    }

    fn change_membership(&mut self, cluster: &mut Cluster, node: usize) -> Option<&'static str> {
        if let Some(spare) = (0..cluster.size()).find(|spare| !self.wanted.contains(spare)) {
            self.wanted.insert(spare);
            return Some("join");
        }
        let disk = cluster.metadata(|metadata| {
            // A drain is refused if a topic has a copy on every node. The other topic has as many as this one.
            let has_room = usize::from(metadata.topic_named(TOPIC)?.settings.replicas) < metadata.members().len();
            metadata
                .member_named(&name(node))
                .filter(|_| has_room && metadata.members().len() > 3 && self.leaving.is_empty())
        })?;
        self.leaving.insert(disk, (node, true));
        Some("drain and removal")
    }

    /// Forces a seal that waits only for a node which was removed, as an operator would have to.
    ///
    /// Only the victim's disk is ever lost, so the copies that are left hold all that was acknowledged.
    fn unblock(&mut self, cluster: &mut Cluster) {
        let is_busy = self.request.as_mut().is_some_and(|request| request.try_recv() == Err(TryRecvError::Empty));
        let names_a_removed_node =
            |metadata: &Metadata| metadata.unsealed().flat_map(Segment::holders).any(|disk| metadata.is_retired(disk));
        if is_busy || !self.is_calm || !cluster.metadata(names_a_removed_node) {
            return;
        }
        let Some(leader) = cluster.leader() else { return };
        self.request = Some(cluster.machines.call(leader, async |broker| {
            let blocked = broker.cluster.status().await.map(|status| status.blocked).unwrap_or_default();
            for trouble in blocked {
                if trouble.reason.contains("was removed")
                    && trouble.reason.contains("No other copy is left to wait for")
                {
                    _ = broker.cluster.force_seal(trouble.segment, true).await;
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }));
    }

    /// Takes the next step toward removing a member, as an operator would.
    fn operate(&mut self, cluster: &mut Cluster) {
        let is_busy = self.request.as_mut().is_some_and(|request| request.try_recv() == Err(TryRecvError::Empty));
        let Some((&disk, &(node, drains))) = self.leaving.first_key_value().filter(|_| !is_busy) else { return };
        let (is_retired, is_empty) = cluster.metadata(|metadata| {
            let is_empty = metadata.segments_from(Default::default()).all(|segment| !segment.involves(disk));
            (metadata.is_retired(disk), is_empty && metadata.members().get(&disk).is_some_and(|member| member.draining))
        });
        if is_retired {
            // A drained node stays up until it is expelled, since Raft may need its vote to let it go.
            if !drains || cluster.machine(node).exit.as_ref().is_some_and(|exit| exit.contains("removed")) {
                self.leaving.remove(&disk);
                if drains {
                    cluster.wipe(node);
                }
            }
        } else if let Some(through) = self.dice.pick(cluster.machines.up().into_iter().filter(|up| *up != node)) {
            self.request = Some(cluster.machines.call(through, async move |broker| {
                let control = &broker.replication.control;
                if control.catch_up().await.is_ok() && control.metadata().members().contains_key(&disk) {
                    _ = if drains && !is_empty {
                        broker.cluster.drain(&name(node), true).await
                    } else {
                        broker.cluster.remove_node(&name(node), true).await
                    };
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }));
        }
    }
}

fn note(fault: &str) {
    tracing::debug!("fault: {fault}");
    trace::count(&format!("fault: {fault}"), 1);
}
