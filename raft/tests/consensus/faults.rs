use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use waxwing_raft::{DiskId, Error};
use waxwing_storage::disk::Fault;

use crate::cluster::{Cluster, SNAPSHOT_EVERY};

const ONLY: DiskId = DiskId(1);

#[tokio::test(start_paused = true)]
async fn a_failed_fsync_stops_raft_and_says_so() {
    let mut cluster = Cluster::found(1, 0).await;
    let index = cluster.commit(1).await;
    cluster.disks[&ONLY].inject(Fault::Sync, 0);
    assert!(matches!(cluster.propose_on(ONLY, 0).await, Err(Error::Stopped(_))));
    let status = cluster.nodes[&ONLY].status().wait_for(|status| status.stopped.is_some()).await.unwrap().clone();
    assert!(status.stopped.unwrap().contains("raft/log"));
    assert_eq!(status.leader, None);

    cluster.nodes[&ONLY].shutdown().await;
    cluster.start(ONLY).await;
    cluster.agree(index).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_starts_and_commits_on_a_full_disk_and_snapshots_later() {
    let mut cluster = Cluster::found(1, 0).await;
    cluster.commit(1).await;
    let blank = cluster.disks[&ONLY].contents("raft/snapshot");
    cluster.disks[&ONLY].limit_space(Some(0));
    cluster.cut_power(ONLY).await;
    cluster.start(ONLY).await;
    cluster.commit(5 * SNAPSHOT_EVERY).await;
    assert_eq!(cluster.disks[&ONLY].contents("raft/snapshot"), blank);

    cluster.disks[&ONLY].limit_space(None);
    cluster.commit(2 * SNAPSHOT_EVERY).await;
    assert_ne!(cluster.disks[&ONLY].contents("raft/snapshot"), blank);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_node_with_a_full_disk_takes_its_snapshot_once_there_is_room() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let lagging = cluster.follower().await;
    cluster.cut_power(lagging).await;
    let index = cluster.commit(3 * SNAPSHOT_EVERY).await;
    cluster.disks[&lagging].limit_space(Some(0));
    cluster.start(lagging).await;
    sleep(Duration::from_secs(1)).await;
    assert!(cluster.wires.lock().bulk_calls > 0);
    assert_eq!(cluster.nodes[&lagging].status().borrow().stopped, None);

    cluster.disks[&lagging].limit_space(None);
    cluster.agree(index).await;
}

#[tokio::test(start_paused = true)]
async fn after_shutdown_a_clone_holds_no_disk_and_does_nothing() {
    let mut cluster = Cluster::found(1, 0).await;
    cluster.nodes[&ONLY].shutdown().await;
    let disk = Arc::new(cluster.disks[&ONLY].clone());
    cluster.start_on(ONLY, disk.clone()).await;
    cluster.commit(SNAPSHOT_EVERY).await;
    cluster.nodes[&ONLY].shutdown().await;
    assert_eq!(Arc::strong_count(&disk), 1);
    assert!(matches!(cluster.propose_on(ONLY, 0).await, Err(Error::Stopped(_))));
}
