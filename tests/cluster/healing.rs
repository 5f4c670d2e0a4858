//! Files rot, disks are wiped and nodes are lost, and the cluster heals itself.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use waxwing::{Segment, SegmentState};

use crate::fixture::{Acknowledged, Cluster, Writers, eventually, name, number, until};

fn copy_of(cluster: &Cluster, node: usize, segment: &Segment) -> PathBuf {
    cluster.data_dir(node).join(format!("segments/{:020}.log", segment.id))
}

/// Waits until every sealed segment has three settled copies, on nodes other than `except`, that are the same bytes.
async fn identical_and_settled(cluster: &Cluster, except: Option<usize>) {
    eventually("the copies are identical and settled", async || {
        for segment in cluster.segments("t").await.iter().filter(|segment| segment.state == SegmentState::Sealed) {
            let holders = segment.replicas.iter().map(|name| number(name)).filter(|&node| Some(node) != except);
            let settled = holders
                .map(|node| copy_of(cluster, node, segment))
                .filter(|copy| copy.with_extension("settled").exists());
            let copies: Vec<_> = settled.filter_map(|copy| fs::read(copy).ok()).collect();
            if copies.len() < 3 || copies.iter().any(|copy| copy != &copies[0] || copy.len() as u64 != segment.bytes) {
                return Err(segment.clone());
            }
        }
        Ok(())
    })
    .await;
}

/// Fills the topic `t` with `count` sealed segments.
async fn fill(cluster: &mut Cluster, count: usize) -> Acknowledged {
    cluster.create("t", json!({})).await;
    let mut writers = Writers::start(&cluster.client(), "t");
    for _ in 0..count {
        writers.advance().await;
        cluster.client().seal("t", 0).await.unwrap();
    }
    let acknowledged = writers.finish().await;
    cluster.healthy().await;
    identical_and_settled(cluster, None).await;
    acknowledged
}

fn flip_a_bit(path: &Path) {
    let bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    File::options().write(true).open(path).unwrap().write_all_at(&[bytes[middle] ^ 4], middle as u64).unwrap();
}

fn cut(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() / 3).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[tokio::test]
async fn a_flipped_cut_or_deleted_file_reaches_no_reader_and_is_repaired() {
    let mut cluster = Cluster::start(3).await;
    let acknowledged = fill(&mut cluster, 3).await;
    let segments = cluster.segments("t").await;
    // The first round finds the files unread, and the second finds them mapped.
    for _ in 0..2 {
        for (segment, damage) in segments.iter().zip([flip_a_bit, cut, delete]) {
            damage(&copy_of(&cluster, 0, segment));
        }
        acknowledged.check(&cluster.read_all(0, "t").await);
        identical_and_settled(&cluster, None).await;
        cluster.healthy().await;
        acknowledged.check(&cluster.read_all(0, "t").await);
    }
}

#[tokio::test]
async fn damage_that_no_one_reads_is_found_while_running_and_at_a_start() {
    let mut cluster = Cluster::start(3).await;
    fill(&mut cluster, 3).await;
    let segments = cluster.segments("t").await;
    cluster.kill(2);
    for (segment, damage) in segments.iter().zip([flip_a_bit, cut, delete]) {
        damage(&copy_of(&cluster, 2, segment));
    }
    cluster.boot(2);
    identical_and_settled(&cluster, None).await;
    for (segment, damage) in segments.iter().zip([flip_a_bit, cut, delete]) {
        damage(&copy_of(&cluster, 1, segment));
    }
    identical_and_settled(&cluster, None).await;
    cluster.healthy().await;
}

#[tokio::test]
async fn a_wiped_node_is_refused_until_it_is_removed_and_is_then_refilled() {
    let mut cluster = Cluster::start(3).await;
    let acknowledged = fill(&mut cluster, 2).await;
    cluster.kill(1);
    cluster.wipe(1);
    cluster.boot(1);
    assert!(!cluster.ended(1).await.success());
    assert!(cluster.log(1).contains("cluster remove"), "the refusal does not say what to do");

    cluster.command("cluster remove n1").run().await.ok();
    cluster.boot(1);
    assert_eq!(cluster.healthy().await.nodes.len(), 3);
    identical_and_settled(&cluster, None).await;
    acknowledged.check(&cluster.read_all(1, "t").await);
}

#[tokio::test]
async fn a_cluster_of_five_heals_around_a_node_that_is_lost_for_good() {
    let mut cluster = Cluster::start(5).await;
    let acknowledged = fill(&mut cluster, 2).await;
    let lost = cluster.primary("t").await;
    cluster.kill(lost);
    cluster.wipe(lost);
    identical_and_settled(&cluster, Some(lost)).await;
    cluster.healthy().await;
    acknowledged.check(&cluster.read_all((lost + 1) % 5, "t").await);
}

#[tokio::test]
async fn a_node_is_replaced_by_a_join_a_drain_and_a_removal() {
    let mut cluster = Cluster::start(3).await;
    let acknowledged = fill(&mut cluster, 2).await;
    let new = cluster.join();
    cluster.healthy().await;
    assert!(cluster.command("cluster drain n1").run().await.ok().contains("no copies"));
    cluster.kill(1);
    cluster.command("cluster remove n1").run().await.ok();
    assert_eq!(cluster.healthy().await.nodes.len(), 3);
    identical_and_settled(&cluster, Some(1)).await;
    acknowledged.check(&cluster.read_all(new, "t").await);
}

#[tokio::test]
async fn a_blocked_range_says_why_and_is_sealed_by_force_only_when_confirmed() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"replicas": 1})).await;
    let only = cluster.primary("t").await;
    let http = cluster.http((only + 1) % 3);
    http.post("/v1/topics/t/records?format=raw", "at risk").await.ok();
    let segment = cluster.segments("t").await[0].id;
    http.post(&format!("/v1/cluster/segments/{segment}/force-seal"), r#"{"confirm": true}"#).await.problem(
        409,
        "not_blocked",
        "",
    );

    cluster.kill(only);
    let client = cluster.client();
    let view = until("it blocks", async || client.cluster().await.unwrap(), |view| !view.blocked.is_empty()).await;
    assert_eq!((view.blocked[0].topic.as_str(), view.blocked[0].segment), ("t", segment));
    let send = async || http.post("/v1/topics/t/records?format=raw&timeout=500ms", "next").await;
    assert_eq!(send().await.problem(503, "range_blocked", "")["outcome"], "none");
    cluster.command(&format!("cluster remove {}", name(only))).run().await.fails("the only copy");

    cluster.command("cluster force-seal t").run().await.fails("--yes");
    assert_eq!(cluster.command("cluster force-seal t 0 --yes --json").run().await.json()["applied"], true);
    until("writes resume", send, |reply| reply.status == 200).await;
}

#[tokio::test]
async fn a_deleted_topic_frees_the_disk_of_a_node_that_was_down() {
    let mut cluster = Cluster::start(3).await;
    fill(&mut cluster, 1).await;
    cluster.kill(2);
    cluster.client().delete_topic("t").await.unwrap();
    cluster.boot(2);
    let files = async || {
        (0..3).flat_map(|node| cluster.data_dir(node).join("segments").read_dir().unwrap()).collect::<Vec<_>>()
    };
    until("the files are gone", files, Vec::is_empty).await;
}
