use std::time::Duration;

use tokio::time::{Instant, sleep};
use waxwing_raft::{DiskId, Error};

use crate::cluster::{Cluster, SNAPSHOT_EVERY, address, until};

#[tokio::test(start_paused = true)]
async fn a_lone_node_leads_at_once_and_keeps_its_state() {
    let mut cluster = Cluster::found(1, 0).await;
    let id = DiskId(1);
    let index = cluster.commit(SNAPSHOT_EVERY + 5).await;
    let before = cluster.nodes[&id].metadata().clone();
    cluster.cut_power(id).await;

    let started = Instant::now();
    cluster.start(id).await;
    assert_eq!(cluster.nodes[&id].status().borrow().voters, [id].into());
    cluster.nodes[&id].found([(id, address(id))].into()).await.unwrap();
    cluster.leader().await;
    assert!(started.elapsed() < Duration::from_millis(10));
    cluster.agree(index + 1).await;
    assert_eq!(*cluster.nodes[&id].metadata(), before);
}

#[tokio::test(start_paused = true)]
async fn only_the_leader_proposes_and_reads() {
    let mut cluster = Cluster::found(3, 0).await;
    let index = cluster.commit(1).await;
    let committed = Instant::now();
    cluster.agree(index).await;
    assert!(committed.elapsed() < Duration::from_millis(10), "followers must not wait for a heartbeat");

    let leader = cluster.leader().await;
    let follower = cluster.follower().await;
    assert_eq!(cluster.nodes[&leader].read_index().await, Ok(index));
    assert_eq!(cluster.nodes[&follower].read_index().await, Err(Error::NotLeader));
    assert_eq!(cluster.propose_on(follower, 0).await, Err(Error::NotLeader));
    assert_eq!(cluster.nodes[&follower].status().borrow().leader, Some(leader));
    assert!(matches!(cluster.propose_on(leader, 8 << 20).await, Err(Error::Refused(_))));
    assert!(matches!(cluster.nodes[&leader].receive(vec![0xff].into()).await, Err(Error::Refused(_))));
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_within_two_election_timeouts() {
    for seed in 0..10 {
        let mut cluster = Cluster::found(3, seed).await;
        let index = cluster.commit(1).await;
        cluster.agree(index).await;
        cluster.cut_power(cluster.leader().await).await;
        let died = Instant::now();
        cluster.commit(1).await;
        assert!(died.elapsed() < Duration::from_millis(650), "seed {seed}: {:?}", died.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_replaced_at_once_when_a_majority_gives_up_on_it_and_not_when_one_node_does() {
    let mut cluster = Cluster::found(3, 0).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    let old = cluster.leader().await;
    let doubter = cluster.follower().await;
    let before = cluster.nodes[&old].status().borrow().clone();
    cluster.nodes[&doubter].give_up_on(old).await.unwrap();
    cluster.nodes[&doubter].campaign().await.unwrap();
    sleep(Duration::from_secs(2)).await;
    assert!(cluster.nodes.values().all(|node| *node.status().borrow() == before));

    cluster.cut_power(old).await;
    let died = Instant::now();
    for node in cluster.nodes.values() {
        node.give_up_on(old).await.unwrap();
    }
    cluster.nodes[&doubter].campaign().await.unwrap();
    cluster.commit(1).await;
    assert!(died.elapsed() < Duration::from_millis(50), "by the paused clock");
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_leader_confirms_nothing() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let old = cluster.leader().await;
    cluster.wires.lock().isolated.insert(old);
    assert_eq!(cluster.propose_on(old, 0).await, Err(Error::Unknown));
    assert!(!cluster.nodes[&old].hears_quorum());
    assert_eq!(cluster.propose_on(old, 0).await, Err(Error::NotLeader));
    assert_eq!(cluster.nodes[&old].read_index().await, Err(Error::NotLeader));

    let index = cluster.commit(1).await;
    cluster.wires.lock().isolated.clear();
    cluster.agree(index).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_returns_is_reached_at_once_and_deposes_nobody() {
    let mut cluster = Cluster::found(3, 0).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    let leader = cluster.leader().await;
    let follower = cluster.follower().await;
    let status = cluster.nodes[&leader].status();
    cluster.wires.lock().isolated.insert(follower);
    let index = cluster.commit(1).await;
    sleep(Duration::from_secs(5)).await;

    cluster.wires.lock().isolated.clear();
    let returned = Instant::now();
    cluster.agree(index).await;
    assert!(returned.elapsed() < Duration::from_millis(100));
    assert!(!status.has_changed().unwrap());
}

#[tokio::test(start_paused = true)]
async fn leadership_is_handed_over_without_a_timeout() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let old = cluster.leader().await;
    let new = cluster.follower().await;
    assert!(matches!(cluster.nodes[&old].transfer_leadership(DiskId(9)).await, Err(Error::Refused(_))));
    let began = Instant::now();
    cluster.nodes[&old].transfer_leadership(new).await.unwrap();
    until("the successor leads", || cluster.nodes[&new].hears_quorum().then_some(())).await;
    assert!(began.elapsed() < Duration::from_millis(50));
}

#[tokio::test(start_paused = true)]
async fn a_handover_to_a_dead_node_ends_in_an_election() {
    let mut cluster = Cluster::found(3, 0).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    let old = cluster.leader().await;
    let dead = cluster.follower().await;
    let mut status = cluster.nodes[&old].status();
    let term = status.borrow().term;
    cluster.cut_power(dead).await;
    cluster.nodes[&old].transfer_leadership(dead).await.unwrap();
    status.wait_for(|status| status.term > term).await.unwrap();
    cluster.commit(1).await;
}

#[test]
fn a_seed_decides_every_message_and_every_byte_on_disk() {
    let run = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // Tokio draws the order in which a watch channel wakes its receivers. Turmoil seeds that too.
        runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(b"seed"));
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut cluster = Cluster::found(3, 7).await;
            cluster.commit(3).await;
            let first = cluster.leader().await;
            cluster.cut_power(first).await;
            let index = cluster.commit(2 * SNAPSHOT_EVERY).await;
            cluster.start(first).await;
            cluster.agree(index).await;
            let files: Vec<_> = cluster.disks.values().map(|disk| disk.contents("raft/log")).collect();
            (cluster.wires.lock().transcript.clone(), files)
        })
    };
    assert!(run() == run());
}
