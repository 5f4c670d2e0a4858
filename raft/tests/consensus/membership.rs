use std::collections::BTreeSet;

use waxwing_raft::{DiskId, Error};

use crate::cluster::{Cluster, SNAPSHOT_EVERY, address, until};

#[tokio::test(start_paused = true)]
async fn a_new_node_learns_from_a_snapshot_and_then_votes() {
    let mut cluster = Cluster::found(1, 0).await;
    let first = DiskId(1);
    let new = DiskId(2);
    // Large enough for the snapshot to travel in several parts.
    cluster.propose_on(cluster.leader().await, 600 << 10).await.unwrap();
    let index = cluster.commit(2 * SNAPSHOT_EVERY).await;
    let leader = cluster.nodes[&first].clone();
    leader.add_learner(new, address(new)).await.unwrap();
    assert_eq!(leader.caught_up(), [first].into());

    cluster.add_blank(new).await;
    cluster.agree(index).await;
    assert_eq!(cluster.wires.lock().bulk_calls, 4);
    until("it has caught up", || leader.caught_up().contains(&new).then_some(())).await;
    leader.set_voters([first, new].into()).await.unwrap();

    cluster.cut_power(new).await;
    cluster.start(new).await;
    assert_eq!(cluster.nodes[&new].status().borrow().voters, [first, new].into());
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
}

#[tokio::test(start_paused = true)]
async fn a_demoted_leader_hands_over_and_can_be_removed() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let old = cluster.leader().await;
    let rest: BTreeSet<_> = cluster.nodes.keys().copied().filter(|&id| id != old).collect();
    assert!(matches!(cluster.nodes[&old].remove_learner(old).await, Err(Error::Refused(_))));

    cluster.nodes[&old].set_voters(rest.clone()).await.unwrap();
    let new = until("a voter leads", || rest.iter().find(|id| cluster.nodes[id].hears_quorum())).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;

    cluster.nodes[new].remove_learner(old).await.unwrap();
    let mut status = cluster.nodes[new].status();
    status.wait_for(|status| status.members.keys().eq(&rest) && status.voters == rest).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_next_leader_finishes_a_change_of_voters() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let old = cluster.leader().await;
    let late = DiskId(4);
    let mut voters: BTreeSet<_> = cluster.nodes.keys().copied().filter(|&id| id != old).collect();
    // The new voters have no quorum without the late one, so the change sticks half way.
    voters.pop_first();
    voters.insert(late);
    cluster.nodes[&old].add_learner(late, address(late)).await.unwrap();
    assert_eq!(cluster.nodes[&old].set_voters(voters.clone()).await, Err(Error::Unknown));
    cluster.cut_power(old).await;
    cluster.add_blank(late).await;

    cluster.commit(1).await;
    let leader = cluster.nodes[&cluster.leader().await].clone();
    assert!(leader.status().borrow().joint);
    leader.set_voters(voters.clone()).await.unwrap();
    leader.status().wait_for(|status| !status.joint && status.voters == voters).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_member_is_followed_to_a_new_address() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let leader = cluster.leader().await;
    let moved = cluster.follower().await;
    let node = cluster.wires.lock().listening.remove(&address(moved)).unwrap();
    cluster.wires.lock().listening.insert("elsewhere".to_owned(), node);
    cluster.nodes[&leader].add_learner(moved, "elsewhere".to_owned()).await.unwrap();
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    assert!(cluster.nodes[&moved].status().borrow().voters.contains(&moved));
}
