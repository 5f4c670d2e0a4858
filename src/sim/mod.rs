//! The simulator: whole clusters of the production code on one thread, from a seed.
//!
//! Nodes run under turmoil, over the simulated disk. Clients call a node's broker directly, so a
//! fault between nodes never cuts a client off: a deposed primary still gets requests.
//!
//! - `cluster`, `host` and `network` run the nodes, and `trace` listens to them.
//! - `seeds` runs a random `workload` under a random `nemesis`, and `model` judges what clients see.
//! - `keys` is another such workload, with a model of its own: reads by key, conditions and compaction.
//! - `kafka` is a third, whose clients speak Kafka's protocol over the simulated network.
//! - `durability` counts the disks behind every ack.
//! - `scenarios` stage particular faults, one a test. Some seeds play one of those, in a random shape.
//!
//! docs/testing.md says how to run and replay it.

mod caller;
mod cluster;
mod damage;
mod durability;
mod host;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
mod model;
mod nemesis;
mod network;
mod scenarios;
mod seeds;
mod trace;
mod verdict;
mod workload;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A shared stream of random choices.
#[derive(Clone)]
struct Dice(Rc<RefCell<Xoshiro256PlusPlus>>);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    fn seed(&self) -> u64 {
        self.0.borrow_mut().random()
    }

    fn within(&self, range: Range<usize>) -> usize {
        self.0.borrow_mut().random_range(range)
    }

    fn one_in(&self, odds: usize) -> bool {
        self.within(0..odds) == 0
    }

    fn millis(&self, range: Range<usize>) -> Duration {
        Duration::from_millis(self.within(range) as u64)
    }

    fn pick<T>(&self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices: Vec<_> = choices.into_iter().collect();
        (!choices.is_empty()).then(|| choices.swap_remove(self.within(0..choices.len())))
    }

    fn among<T, const N: usize>(&self, choices: [T; N]) -> T {
        self.pick(choices).expect("there is a choice")
    }
}
