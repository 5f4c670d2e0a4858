//! Clusters so large that a node sends heartbeats to only a few others at a time.

use std::time::Duration;

use super::stage::play;
use crate::sim::cluster::Cluster;
use crate::sim::trace;

const NODES: usize = 9;
/// Long enough for every connection to come to rest.
const A_REST: Duration = Duration::from_secs(5);

fn sees(cluster: &Cluster, node: usize, other: usize) -> bool {
    let disk = cluster.insides(other).unwrap().control.me;
    cluster.insides(node).unwrap().control.liveness.is_live(disk)
}

fn count_that_see(cluster: &Cluster, node: usize) -> usize {
    cluster.others(node).filter(|other| sees(cluster, *other, node)).count()
}

#[test]
fn every_node_learns_that_an_idle_one_is_cut_off_and_that_it_is_back() {
    play(NODES, |stage| {
        let (_, replicas) = stage.cast();
        let leader = stage.leader_now();
        let idle = (0..NODES).find(|node| *node != leader && !replicas.contains(node)).unwrap();
        stage.run_for(A_REST);
        stage.isolate(idle);
        stage.run_for(Duration::from_secs(4));
        assert_eq!(count_that_see(stage, idle), 0);
        (0..NODES).filter(|other| *other != idle).for_each(|other| stage.reconnect(idle, other));
        stage.until("all see it again", |cluster| count_that_see(cluster, idle) == NODES - 1);
        assert_eq!(stage.leader_now(), leader);
    });
}

#[test]
fn a_primary_and_then_the_leader_are_replaced_when_they_fall_silent_after_a_rest() {
    play(NODES, |stage| {
        let (segment, [p, f1, _]) = stage.cast();
        stage.write(f1);
        stage.run_for(A_REST);
        stage.isolate(p);
        stage.await_seal(segment);
        let leader = stage.leader_now();
        stage.isolate(leader);
        let bystander = (0..NODES).find(|node| ![p, leader].contains(node)).unwrap();
        let new_leader = |cluster: &Cluster| cluster.insides(bystander).unwrap().control.leader();
        let old = new_leader(stage);
        stage.until("another leads", |cluster| ![None, old].contains(&new_leader(cluster)));
        stage.write(bystander);
    });
}

#[test]
fn a_dead_link_is_relayed_and_a_dead_node_is_not() {
    play(NODES, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.run_for(A_REST);
        stage.kill(p);
        stage.await_seal(segment);
        stage.run_for(A_REST);
        assert_eq!(trace::times("relay"), 0);
        stage.cut(f1, f2);
        stage.until("both ends have a relay", |_| trace::times("relay") >= 2);
        stage.until("it is reached again", |cluster| sees(cluster, f1, f2));
    });
}
