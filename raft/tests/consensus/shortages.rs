//! Disks that run out of space or descriptors for a while.

use std::time::Duration;

use tokio::time::sleep;
use waxwing_raft::{DiskId, Error};

use crate::cluster::{Cluster, SNAPSHOT_EVERY, until};
use crate::disk::Shortage;

const ONLY: DiskId = DiskId(1);
const SPELL: Duration = Duration::from_secs(3);

/// Makes every disk run short, and ends that after a spell.
fn run_short(cluster: &Cluster, shortages: &[Shortage]) -> tokio::task::JoinHandle<()> {
    let conditions: Vec<_> = cluster.conditions.values().cloned().collect();
    conditions.iter().for_each(|condition| condition.lock().shortages = shortages.to_vec());
    tokio::spawn(async move {
        sleep(SPELL).await;
        conditions.iter().for_each(|condition| condition.lock().shortages.clear());
    })
}

/// Checks that what was applied up to `index` is on the disks.
async fn survives_a_power_cut(cluster: &mut Cluster, index: u64) {
    cluster.agree(index).await;
    let ids: Vec<_> = cluster.nodes.keys().copied().collect();
    let before = cluster.nodes[&ids[0]].metadata().clone();
    for &id in &ids {
        assert_eq!(cluster.nodes[&id].status().borrow().stopped, None);
        cluster.cut_power(id).await;
    }
    for &id in &ids {
        cluster.start(id).await;
    }
    cluster.agree(index + 1).await;
    assert_eq!(*cluster.nodes[&ids[0]].metadata(), before);
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_out_a_shortage_on_every_node() {
    use Shortage::*;
    let kinds: [&[Shortage]; 5] = [&[Writes], &[Syncs], &[Allocation], &[Writes, Descriptors], &[Syncs, Allocation]];
    for (shortages, seed) in kinds.into_iter().zip(0..) {
        let mut cluster = Cluster::found(3, seed).await;
        cluster.commit(1).await;
        let leader = cluster.leader().await;
        let spell = run_short(&cluster, shortages);
        // Only an entry that outgrows the log's file needs an allocation.
        let bytes = if shortages == [Allocation] { 3 << 20 } else { 5000 };
        let applied = cluster.propose_on(leader, bytes).await.unwrap();
        assert!(spell.is_finished(), "{shortages:?}: an entry committed that no disk could store");
        survives_a_power_cut(&mut cluster, applied.index).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_election_waits_out_a_shortage_on_every_node() {
    let mut cluster = Cluster::found(3, 0).await;
    let index = cluster.commit(1).await;
    cluster.agree(index).await;
    cluster.cut_power(cluster.leader().await).await;
    let spell = run_short(&cluster, &[Shortage::Syncs]);
    let index = cluster.commit(1).await;
    assert!(spell.is_finished());
    survives_a_power_cut(&mut cluster, index).await;
}

#[tokio::test(start_paused = true)]
async fn a_rewritten_log_counts_only_once_its_name_is_durable() {
    let mut cluster = Cluster::found(1, 0).await;
    cluster.commit(1).await;
    let condition = cluster.conditions[&ONLY].clone();
    let spell = run_short(&cluster, &[Shortage::Writes]);
    tokio::spawn(async move {
        until("a write has failed", || (condition.lock().refusals > 0).then_some(())).await;
        condition.lock().shortages = vec![Shortage::DirectorySyncs];
    });
    let index = cluster.commit(1).await;
    assert!(spell.is_finished());
    survives_a_power_cut(&mut cluster, index).await;
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_waits_out_a_shortage_while_commits_go_on() {
    for shortage in [Shortage::Descriptors, Shortage::DirectorySyncs] {
        let mut cluster = Cluster::found(1, 0).await;
        let blank = cluster.disks[&ONLY].contents("raft/snapshot");
        let spell = run_short(&cluster, &[shortage]);
        let index = cluster.commit(2 * SNAPSHOT_EVERY).await;
        assert!(!spell.is_finished());
        spell.await.unwrap();
        assert!(cluster.conditions[&ONLY].lock().refusals > 0);
        until("it is stored", || (cluster.disks[&ONLY].contents("raft/snapshot") != blank).then_some(())).await;
        survives_a_power_cut(&mut cluster, index).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_node_installs_its_snapshot_after_a_shortage() {
    for shortage in [Shortage::Writes, Shortage::Syncs, Shortage::Descriptors] {
        let mut cluster = Cluster::found(3, 0).await;
        cluster.commit(1).await;
        let lagging = cluster.follower().await;
        cluster.wires.lock().isolated.insert(lagging);
        let index = cluster.commit(3 * SNAPSHOT_EVERY).await;
        let spell = run_short(&cluster, &[shortage]);
        cluster.wires.lock().isolated.clear();
        spell.await.unwrap();
        assert!(cluster.conditions[&lagging].lock().refusals > 0);
        survives_a_power_cut(&mut cluster, index).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_shuts_down_during_a_shortage_and_keeps_what_it_had() {
    let mut cluster = Cluster::found(1, 0).await;
    let index = cluster.commit(1).await;
    cluster.conditions[&ONLY].lock().shortages = vec![Shortage::Syncs];
    assert_eq!(cluster.propose_on(ONLY, 0).await, Err(Error::Unknown));
    cluster.nodes[&ONLY].shutdown().await;
    assert_eq!(cluster.disks[&ONLY].paths(), ["raft/log", "raft/snapshot"]);

    cluster.conditions[&ONLY].lock().shortages.clear();
    cluster.start(ONLY).await;
    cluster.agree(index + 1).await;
}
