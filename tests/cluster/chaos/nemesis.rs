//! Picks the faults. Its pauses are how long a fault lasts, and wait for nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rustix::process::Signal;
use tokio::time::sleep;

use super::proxy::Proxy;
use crate::fixture::Cluster;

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
}

/// Faults are dealt from a shuffled deck, so that even a short run meets every kind.
const DECK: [Fault; 11] = {
    use Fault::*;
    [Kill, Kill, Kill, KillAll, Freeze, Freeze, Isolate, CutLink, Mute, Deafen, RejectDials]
};

pub struct Nemesis {
    nodes: usize,
    rng: StdRng,
    deck: Vec<Fault>,
    injected: BTreeMap<Fault, u64>,
}

impl Nemesis {
    pub fn new(nodes: usize, rng: StdRng) -> Self {
        Self { nodes, rng, deck: Vec::new(), injected: BTreeMap::new() }
    }

    /// Injects a fault, sometimes a second in the middle of healing the first, and then lifts them.
    pub async fn round(&mut self, cluster: &mut Cluster, proxy: &Proxy, began: Instant) {
        let (mut dead, mut frozen) = (BTreeSet::new(), BTreeSet::new());
        let overlapping = self.rng.random_ratio(1, 3);
        // From too short to be noticed, to past the time at which silent connections close and repair starts.
        for longest in overlapping.then_some(1500).into_iter().chain([4000]) {
            let (fault, node) = (self.deal(), self.rng.random_range(0..self.nodes));
            let other = (node + self.rng.random_range(1..self.nodes)) % self.nodes;
            let outward = (0..self.nodes).filter(|&peer| peer != node).map(|peer| (node, peer));
            let inward = outward.clone().map(|(from, to)| (to, from));
            match fault {
                Fault::Kill | Fault::Freeze if dead.contains(&node) => continue,
                Fault::Kill => {
                    cluster.kill(node);
                    dead.insert(node);
                }
                Fault::KillAll => (0..self.nodes).filter(|&node| dead.insert(node)).for_each(|node| cluster.kill(node)),
                Fault::Freeze => {
                    cluster.signal(node, Signal::STOP);
                    frozen.insert(node);
                }
                Fault::Isolate => proxy.stall(outward.chain(inward)),
                Fault::CutLink => proxy.stall([(node, other), (other, node)]),
                Fault::Mute => proxy.stall(outward),
                Fault::Deafen => proxy.stall(inward),
                Fault::RejectDials => proxy.reject(outward),
            }
            *self.injected.entry(fault).or_default() += 1;
            let victims = match fault {
                Fault::KillAll => String::new(),
                Fault::CutLink => format!(" n{node} n{other}"),
                _ => format!(" n{node}"),
            };
            let lasts = Duration::from_millis(self.rng.random_range(50..longest));
            println!("{:7.1}s {fault:?}{victims}, then {lasts:?}", began.elapsed().as_secs_f64());
            sleep(lasts).await;
        }
        proxy.mend();
        frozen.difference(&dead).for_each(|&node| cluster.signal(node, Signal::CONT));
        dead.into_iter().for_each(|node| cluster.boot(node));
        sleep(Duration::from_millis(self.rng.random_range(200..3000))).await;
        cluster.assert_none_ended();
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
