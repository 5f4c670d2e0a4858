//! Evening out primaries and bytes.

use std::collections::BTreeMap;

use waxwing_raft::{BootId, Profile};

use super::*;

/// Segments of nearly one size, settled on the first three nodes. Each ends one offset after the last, so it has a record.
fn cluster_with_records(nodes: u64, segments: u64) -> Leader {
    let mut world = World::new(nodes, 3, 1);
    for id in 0..segments {
        world.roll_at(SegmentId(id), 1000 + id);
        (1..=3).for_each(|node| *world.copy(node, SegmentId(id)) = world::Copy::settled(1000 + id));
    }
    lead(Fake::new(world))
}

impl Leader {
    fn begin_rebalance(&self) {
        let changes = self.world().metadata.rebalance().changes;
        self.world().must(Command::ChangeRebalance { changes, is_on: true });
    }

    fn is_rebalancing(&self) -> bool {
        self.world().metadata.rebalance().began_at.is_some()
    }

    fn copies(&self) -> Vec<u64> {
        self.world().metadata.members().values().map(|member| member.copies).collect()
    }

    async fn finish_rebalance(&self) {
        for _ in 0..50 {
            self.maintenance_pass().await;
        }
        assert!(!self.is_rebalancing());
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leads_nothing_is_given_its_share_and_then_nothing_more_is_rolled() {
    let leader = lead(Fake::new(World::new(4, 3, 12)));
    leader.maintain().await;
    let metadata = leader.world().metadata.clone();
    let primaries: Vec<_> = (1..=4).map(|node| metadata.unsealed_load(DiskId(node)).primaries).collect();
    assert_eq!(primaries, [3, 3, 3, 3]);
    assert_eq!(leader.world().called(Kind::Halt).len(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_evens_the_nodes_out_never_with_too_few_copies_and_ends() {
    let leader = cluster_with_records(5, 20);
    leader.maintain().await;
    assert_eq!(leader.copies(), [20, 20, 20, 0, 0]);
    leader.begin_rebalance();
    while leader.is_rebalancing() {
        assert!(leader.maintenance_pass().await.changed_anything());
        let world = leader.world();
        for segment in (0..20).map(SegmentId) {
            let settled = world.nodes_where(segment, |copy| copy.settled);
            assert!(world.replicas(segment).iter().filter(|node| settled.contains(node)).count() >= 3);
        }
    }
    assert_eq!(leader.copies(), [12; 5]);
}

impl Leader {
    /// Each letter is the zone of one node.
    fn put_in_zones(&self, zones: &str) {
        for (node, zone) in (1..).map(DiskId).zip(zones.chars()) {
            let previous = self.world().metadata.members()[&node].boot;
            let profile = Profile { labels: BTreeMap::from([("zone".into(), zone.into())]), ..Profile::default() };
            self.world().must(Command::Boot { disk: node, previous, boot: previous.unwrap_or(BootId(0)), profile });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_replaced_stays_in_its_zone() {
    for is_drained in [true, false] {
        let leader = cluster_with_records(5, 4);
        leader.put_in_zones("abcac");
        if is_drained {
            leader.world().must(Command::Drain { disk: DiskId(3), draining: true });
        } else {
            leader.world().kill(3);
            leader.outwait_grace().await;
        }
        leader.maintain().await;
        (0..4).for_each(|id| assert_eq!(leader.world().replicas(SegmentId(id)), [1, 2, 5]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_active_segment_is_rolled_onto_a_zone_that_has_returned() {
    let leader = cluster_with_records(4, 0);
    leader.put_in_zones("aabc");
    leader.maintain().await;
    let head = leader.world().head();
    assert!(head.contains(&3) && head.contains(&4), "{head:?}");
    let next_segment = leader.world().metadata.next_segment();
    leader.maintain().await;
    assert_eq!(leader.world().metadata.next_segment(), next_segment);
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_spreads_every_segment_over_the_zones_even_if_that_makes_the_nodes_uneven() {
    let leader = cluster_with_records(4, 12);
    leader.put_in_zones("aabc");
    leader.begin_rebalance();
    leader.finish_rebalance().await;
    for id in (0..12).map(SegmentId) {
        let replicas = leader.world().replicas(id);
        assert!(replicas.contains(&3) && replicas.contains(&4), "{replicas:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_puts_no_two_copies_in_one_zone() {
    let leader = cluster_with_records(4, 12);
    leader.put_in_zones("abcc");
    leader.begin_rebalance();
    leader.finish_rebalance().await;
    assert_eq!(leader.copies(), [12, 12, 6, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_waits_for_a_node_that_is_down_and_a_cancelled_one_leaves_the_copies_where_they_were() {
    let leader = cluster_with_records(4, 8);
    leader.begin_rebalance();
    leader.maintenance_pass().await;
    leader.world().kill(4);
    leader.maintain().await;
    assert!(leader.is_rebalancing());

    leader.world().must(Command::ChangeRebalance { changes: 1, is_on: false });
    leader.maintain().await;
    assert_eq!(leader.copies(), [8, 8, 8, 0]);
    assert!(leader.world().metadata.irregular_ids().is_empty());
}
