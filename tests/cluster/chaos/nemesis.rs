//! Picks the faults. Its pauses are how long a fault lasts, and wait for nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::fixture::{Cluster, MONTH_IN_SECONDS, Proxy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillAll,
    Freeze,
    /// No bytes pass between one node and the rest.
    Isolate,
    /// No bytes pass between two nodes, which both still reach the rest.
    CutLink,
    /// One node's bytes reach no one.
    Mute,
    /// No one's bytes reach one node.
    Deafen,
    /// One node can be dialled, and cannot dial.
    RejectDials,
    /// One node's syncs do not return, while all else in it runs.
    HangSyncs,
    SlowSyncs,
    /// One node's wall clock jumps. It stays wrong through the next rounds' faults and restarts.
    SkewClock,
}

/// How many rounds a clock stays wrong, counting the one in which it jumps.
const WRONG_CLOCK_ROUNDS: u32 = 3;
/// The most that a clock jumps, in seconds. One is picked for each jump, so that small jumps are as common as large.
const CLOCK_JUMP_LIMITS: [i64; 3] = [10, 3600, MONTH_IN_SECONDS];

struct WrongClock {
    node: usize,
    rounds_left: u32,
}

/// Faults are dealt from a shuffled deck, so that even a short run meets every kind.
const DECK: [Fault; 16] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        KillAll,
        Freeze,
        Freeze,
        Isolate,
        CutLink,
        Mute,
        Deafen,
        RejectDials,
        HangSyncs,
        HangSyncs,
        SlowSyncs,
        SkewClock,
        SkewClock,
    ]
};

pub struct Nemesis {
    nodes: usize,
    rng: StdRng,
    deck: Vec<Fault>,
    injected: BTreeMap<Fault, u64>,
    /// The promise allows for one at a time.
    wrong_clock: Option<WrongClock>,
}

impl Nemesis {
    pub fn new(nodes: usize, rng: StdRng) -> Self {
        Self { nodes, rng, deck: Vec::new(), injected: BTreeMap::new(), wrong_clock: None }
    }

    /// Injects a fault, sometimes a second in the middle of healing the first, and then lifts them.
    pub async fn round(&mut self, cluster: &mut Cluster, proxy: &Proxy, began: Instant) {
        let mut dead = BTreeSet::new();
        let mut frozen = BTreeSet::new();
        let overlapping = self.rng.random_ratio(1, 3);
        // From too short to be noticed, to past the time at which silent connections close and repair starts.
        for longest in overlapping.then_some(1500).into_iter().chain([4000]) {
            let fault = self.deal();
            let node = self.rng.random_range(0..self.nodes);
            let node = match &self.wrong_clock {
                Some(wrong) if fault == Fault::SkewClock => wrong.node,
                _ => node,
            };
            let mut detail = format!(" n{node}");
            let other = (node + self.rng.random_range(1..self.nodes)) % self.nodes;
            let outward = (0..self.nodes).filter(|&peer| peer != node).map(|peer| (node, peer));
            let inward = outward.clone().map(|(from, to)| (to, from));
            match fault {
                Fault::Kill | Fault::Freeze if dead.contains(&node) => continue,
                Fault::Kill => {
                    cluster.kill(node);
                    dead.insert(node);
                }
                Fault::KillAll => {
                    (0..self.nodes).filter(|&node| dead.insert(node)).for_each(|node| cluster.kill(node));
                    detail.clear();
                }
                Fault::Freeze => {
                    cluster.signal(node, Signal::STOP);
                    frozen.insert(node);
                }
                Fault::Isolate => proxy.stall(outward.chain(inward)),
                Fault::CutLink => {
                    proxy.stall([(node, other), (other, node)]);
                    detail += &format!(" n{other}");
                }
                Fault::Mute => proxy.stall(outward),
                Fault::Deafen => proxy.stall(inward),
                Fault::RejectDials => proxy.reject(outward),
                Fault::HangSyncs => cluster.machine(node).hang_syncs(),
                Fault::SlowSyncs => {
                    let delay = Duration::from_millis(self.rng.random_range(20..500));
                    cluster.machine(node).slow_syncs(delay);
                    detail += &format!(" by {delay:?}");
                }
                Fault::SkewClock => {
                    let limit = *CLOCK_JUMP_LIMITS.choose(&mut self.rng).unwrap();
                    let seconds = self.rng.random_range(-limit..=limit);
                    cluster.machine(node).shift_clock(seconds);
                    self.wrong_clock = Some(WrongClock { node, rounds_left: WRONG_CLOCK_ROUNDS });
                    detail += &format!(" by {seconds}s");
                }
            }
            *self.injected.entry(fault).or_default() += 1;
            // A hung sync takes longer to notice than a silent node, and some must outlast the cluster's response.
            let longest = if fault == Fault::HangSyncs { 2 * longest } else { longest };
            let lasts = Duration::from_millis(self.rng.random_range(50..longest));
            println!("{:7.1}s {fault:?}{detail}, then {lasts:?}", began.elapsed().as_secs_f64());
            sleep(lasts).await;
        }
        proxy.restore();
        (0..self.nodes).for_each(|node| cluster.machine(node).mend_disk());
        if let Some(wrong) = &mut self.wrong_clock {
            wrong.rounds_left -= 1;
            if wrong.rounds_left == 0 {
                println!("{:7.1}s n{}'s clock is put right", began.elapsed().as_secs_f64(), wrong.node);
                self.mend_clock(cluster);
            }
        }
        frozen.difference(&dead).for_each(|&node| cluster.signal(node, Signal::CONT));
        dead.into_iter().for_each(|node| cluster.boot(node));
        sleep(Duration::from_millis(self.rng.random_range(200..3000))).await;
        cluster.assert_none_ended();
    }

    pub fn mend_clock(&mut self, cluster: &mut Cluster) {
        if let Some(wrong) = self.wrong_clock.take() {
            cluster.machine(wrong.node).mend_clock();
        }
    }

    fn deal(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck.extend(DECK);
            self.deck.shuffle(&mut self.rng);
        }
        self.deck.pop().unwrap()
    }
}

impl fmt::Display for Nemesis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.injected.values().sum::<u64>(), self.injected)
    }
}
