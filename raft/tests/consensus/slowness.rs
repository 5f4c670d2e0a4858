//! Distant nodes, and slow or hung disks, with the default timeouts.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use waxwing_raft::{DiskId, Error};
use waxwing_storage::Millis;

use crate::cluster::{Cluster, SNAPSHOT_EVERY, until};
use crate::disk::FOR_GOOD;

const ROUND_TRIPS: [Duration; 2] = [Duration::from_millis(60), Duration::from_millis(200)];
const SYNC_TIMES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// Commits and reads on `leader`, with idle spells between, and checks that no node sees another term.
async fn keeps_leading(cluster: &mut Cluster, leader: DiskId, commits: u64) {
    let term = cluster.nodes[&leader].status().borrow().term;
    let mut index = 0;
    for round in 0..commits {
        index = cluster.propose_on(leader, 0).await.unwrap().index;
        assert_eq!(cluster.nodes[&leader].read_index().await, Ok(index));
        sleep(Duration::from_millis(round % 8 * 130)).await;
    }
    cluster.agree(index).await;
    assert!(cluster.nodes.values().all(|node| node.status().borrow().term == term));
}

async fn hand_over(cluster: &Cluster, old: DiskId, new: DiskId) {
    cluster.nodes[&old].transfer_leadership(new).await.unwrap();
    until("the successor leads", || cluster.nodes[&new].hears_quorum().then_some(())).await;
    until("the old leader knows", || (cluster.nodes[&old].status().borrow().leader == Some(new)).then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn distant_nodes_elect_commit_read_and_hand_over() {
    for round_trip in ROUND_TRIPS {
        let mut cluster = Cluster::found_apart(3, 0, round_trip).await;
        let old = cluster.leader().await;
        let new = cluster.follower().await;
        keeps_leading(&mut cluster, old, SNAPSHOT_EVERY + 5).await;
        hand_over(&cluster, old, new).await;
        keeps_leading(&mut cluster, new, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn distant_nodes_replace_a_dead_leader_whether_or_not_they_are_told() {
    for round_trip in ROUND_TRIPS {
        for (size, seed) in [(3, 0), (3, 1), (3, 2), (3, 3), (5, 4), (5, 5)] {
            let mut cluster = Cluster::found_apart(size, seed, round_trip).await;
            cluster.commit(1).await;
            let old = cluster.leader().await;
            cluster.cut_power(old).await;
            if seed % 2 == 0 {
                for node in cluster.nodes.values() {
                    node.give_up_on(old).await.unwrap();
                    node.campaign().await.unwrap();
                }
            }
            let new = cluster.leader().await;
            keeps_leading(&mut cluster, new, 3).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_leading_when_every_disk_is_slow() {
    for sync_time in SYNC_TIMES {
        let mut cluster = Cluster::found_with_pauses(3, 0).await;
        cluster.commit(1).await;
        let leader = cluster.leader().await;
        cluster.conditions.values().for_each(|condition| condition.lock().sync_time = sync_time);
        keeps_leading(&mut cluster, leader, SNAPSHOT_EVERY + 5).await;

        // Many proposals arrive, one by one, during a single sync.
        let node = &cluster.nodes[&leader];
        let proposals = (0..400).map(|turn| async move {
            sleep(Duration::from_millis(turn)).await;
            node.propose(Millis(0), Vec::new()).await
        });
        let refused = join_all(proposals).await.into_iter().any(|result| result == Err(Error::NotLeader));
        assert!(!refused);
        assert_eq!(cluster.leader().await, leader);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_when_every_disk_is_slow() {
    for sync_time in SYNC_TIMES {
        for (size, seed) in [(3, 0), (5, 1)] {
            let mut cluster = Cluster::found_with_pauses(size, seed).await;
            let index = cluster.commit(1).await;
            cluster.agree(index).await;
            cluster.cut_power(cluster.leader().await).await;
            cluster.conditions.values().for_each(|condition| condition.lock().sync_time = sync_time);
            cluster.agree(index + 1).await;
            let leader = cluster.leader().await;
            keeps_leading(&mut cluster, leader, 2).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_syncs_hang_holds_nobody_up_and_falls_behind() {
    let mut cluster = Cluster::found_with_pauses(3, 0).await;
    let before = cluster.commit(1).await;
    cluster.agree(before).await;
    let leader = cluster.leader().await;
    let hung = cluster.follower().await;
    cluster.conditions[&hung].lock().sync_time = FOR_GOOD;
    let node = cluster.nodes.remove(&hung).unwrap();
    keeps_leading(&mut cluster, leader, 2 * SNAPSHOT_EVERY).await;
    // It has applied the entry that it is syncing, and taken no other.
    assert_eq!(*node.applied().borrow(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_syncs_hang_commits_through_the_others_and_hands_over() {
    let mut cluster = Cluster::found_with_pauses(3, 0).await;
    cluster.commit(1).await;
    let hung = cluster.leader().await;
    let new = cluster.follower().await;
    cluster.conditions[&hung].lock().sync_time = FOR_GOOD;
    for _ in 0..300 {
        cluster.propose_on(hung, 0).await.unwrap();
    }
    keeps_leading(&mut cluster, hung, 3).await;

    hand_over(&cluster, hung, new).await;
    assert_eq!(cluster.propose_on(hung, 0).await, Err(Error::NotLeader));
    assert_eq!(cluster.nodes[&hung].read_index().await, Err(Error::NotLeader));
    cluster.nodes.remove(&hung);
    keeps_leading(&mut cluster, new, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_catches_up_when_its_hung_sync_returns_and_deposes_nobody() {
    let mut cluster = Cluster::found_with_pauses(3, 0).await;
    cluster.commit(1).await;
    let hung = cluster.leader().await;
    let new = cluster.follower().await;
    // This is long enough for more requests to arrive than may wait for the disk.
    cluster.conditions[&hung].lock().sync_time = Duration::from_secs(30);
    cluster.propose_on(hung, 0).await.unwrap();
    hand_over(&cluster, hung, new).await;
    cluster.conditions[&hung].lock().sync_time = Duration::ZERO;

    let term = cluster.nodes[&new].status().borrow().term;
    let index = cluster.commit(1).await;
    assert!(*cluster.nodes[&hung].applied().borrow() < index);
    cluster.agree(index).await;
    keeps_leading(&mut cluster, new, 2).await;
    assert_eq!(cluster.nodes[&new].status().borrow().term, term);
}

#[tokio::test(start_paused = true)]
async fn nothing_commits_while_only_one_disk_can_sync() {
    let mut cluster = Cluster::found_with_pauses(3, 0).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    let leader = cluster.leader().await;
    for (_, condition) in cluster.conditions.iter().filter(|(id, _)| **id != leader) {
        condition.lock().sync_time = FOR_GOOD;
    }
    assert_eq!(cluster.propose_on(leader, 0).await, Err(Error::Unknown));
    assert!(cluster.nodes.values().all(|node| *node.applied().borrow() == index));
}
