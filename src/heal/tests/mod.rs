//! The coordinator, tested through its seams: real metadata, pretend nodes, and paused time.
//!
//! Nodes are numbered from 1, and the first of a segment's replicas is its primary. Each record is a
//! frame, so a copy is described by how many records it holds.

mod commands;
mod failover;
mod fake;
mod fill;
mod force;
mod growth;
mod maintenance;
mod orphaned_fence;
mod quorum;
mod rebalance;
mod repair;
mod settle;
mod sickness;
mod world;

use std::time::Duration;

use waxwing_raft::{Command, DiskId, State};
use waxwing_storage::{Health, SegmentId};

use self::fake::Fake;
use self::world::{Kind, World, end};
use super::coordinator::Coordinator;
use super::pass::Pass;
use crate::Config;

/// The first segment of a new cluster.
const FIRST: SegmentId = SegmentId(0);
const NEVER: Duration = Duration::from_secs(86_400);

type Leader = Coordinator<Fake>;

/// A topic of one range, whose active segment has a copy of each of these lengths, on nodes 1, 2, ...
fn cluster(nodes: u64, lengths: &[u64]) -> Leader {
    let mut world = World::new(nodes, lengths.len() as u8, 1);
    world.write(FIRST, lengths);
    lead(Fake::new(world))
}

/// The same, after `count` segments were sealed at 10 records, with every copy settled.
fn cluster_with_sealed(nodes: u64, replicas: u8, count: u64) -> Leader {
    let mut world = World::new(nodes, replicas, 1);
    for segment in (0..count).map(SegmentId) {
        world.roll_at(segment, 10);
        for node in 1..=replicas.into() {
            *world.copy(node, segment) = world::Copy::settled(10);
        }
    }
    lead(Fake::new(world))
}

/// A coordinator that remembers nothing, with the default settings.
fn lead(fake: Fake) -> Leader {
    Coordinator::new(fake, Config::new("leader", "unused"))
}

impl Leader {
    fn world(&self) -> parking_lot::MutexGuard<'_, World> {
        self.cluster.seams.world()
    }

    /// Runs maintenance passes until one has no more to do at once.
    async fn maintain(&self) {
        for _ in 0..20 {
            if !self.maintenance_pass().await.again {
                return;
            }
        }
        panic!("maintenance does not come to rest");
    }

    /// Lets the grace period of the nodes that are dead now run out.
    async fn outwait_grace(&self) {
        self.health().await;
        tokio::time::advance(self.cluster.config.repair_grace).await;
    }
}

fn blocked(pass: &Pass) -> Vec<u64> {
    pass.blocked.iter().map(|trouble| trouble.segment).collect()
}
