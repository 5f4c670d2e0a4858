//! The second day: a lost majority, a move to new addresses, and a node that joins.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use waxwing::{ReadOptions, Role, Start};

use crate::fixture::{Cluster, Writers, contents, until};

#[tokio::test]
async fn a_survivor_of_two_lost_disks_reports_first_and_then_serves_all_that_it_held() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("orders", json!({"ranges": 2, "segment_bytes": "16KiB"})).await;
    let mut writers = Writers::start(&cluster.client(), "orders");
    writers.advance().await;
    let acknowledged = writers.finish().await;
    cluster.seal_every_range(0, "orders").await;
    let old_id = cluster.healthy().await.id;
    let cursor = cluster.client().read("orders", &ReadOptions::from(Start::Latest)).await.unwrap().cursor;
    cluster.command("recover n0").run().await.fails("another process is using it");
    (0..3).for_each(|node| cluster.kill(node));

    let before = contents(&cluster.data_dir(0));
    let report = cluster.command("recover n0 --json").run().await.json();
    assert_eq!(report["topics"][0]["records"], acknowledged.values().len());
    assert!(cluster.command("recover n0").run().await.ok().contains("`waxwing recover n0 --yes`"));
    assert_eq!(cluster.command("inspect n0 --json").run().await.json()["copies"][0]["topic"], "orders");
    assert!(contents(&cluster.data_dir(0)) == before, "the directory has changed");

    cluster.command("recover n0 --yes").run().await.ok();
    cluster.boot(0);
    assert_ne!(cluster.healthy().await.id, old_id);
    acknowledged.check(&cluster.read_all(0, "orders").await);
    cluster.command("produce orders").feed(b"new\n").await.ok();
    assert_eq!(cluster.read_from(0, "orders", Start::Cursor(cursor)).await.len(), 1);

    cluster.boot(1);
    assert!(!cluster.ended(1).await.success());
    assert!(cluster.log(1).contains("if that node was recovered"), "{}", cluster.log(1));
    for node in [1, 2] {
        cluster.wipe(node);
        cluster.boot(node);
    }
    assert_eq!(cluster.healthy().await.nodes.len(), 3);
}

#[tokio::test]
async fn a_report_names_the_tokens_and_the_ranges_that_the_survivor_had_no_copy_of() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 3, "replicas": 1})).await;
    cluster.client().create_token("shop", Role::Read, "").await.unwrap();
    cluster.healthy().await;
    (0..3).for_each(|node| cluster.kill(node));
    let ran = cluster.command("recover n0").run().await;
    assert!(ran.ok().contains("shop") && ran.ok().contains("the whole unsealed segment of 2 ranges"), "{ran:?}");
}

#[tokio::test]
async fn a_rebalance_that_is_cancelled_does_not_pass_for_one_that_is_over() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"segment_bytes": "256KiB"})).await;
    cluster.command("produce t").feed(format!("{:01000}\n", 0).repeat(8000).as_bytes()).await.ok();
    // Only the joiner is slow, since a follower that lagged at a roll must be repaired first.
    cluster.add_flags(&["--repair-rate", "1KiB"]);
    cluster.join();
    cluster.command("cluster wait --nodes 4 --timeout 1m").run().await.ok();
    let cancel = async {
        until("it has begun", async || cluster.client().cluster().await.unwrap().rebalancing, |is_on| *is_on).await;
        cluster.command("cluster rebalance --cancel").run().await.ok();
    };
    let (ran, ()) = tokio::join!(cluster.command("cluster rebalance").run(), cancel);
    assert!(!ran.success && ran.stderr.contains("error: the rebalance was cancelled"), "{ran:?}");
}

#[tokio::test]
async fn a_node_that_starts_without_a_majority_gives_its_metrics_to_a_token_that_it_knew() {
    let keys = TempDir::new().unwrap();
    let admin = keys.path().join("admin");
    fs::write(&admin, "the-admin-token-0123456789").unwrap();
    let mut cluster = Cluster::unstarted(3, &["--admin-token-file", admin.to_str().unwrap()]);
    cluster.token = Some("the-admin-token-0123456789".into());
    cluster.found().await;
    let token = cluster.client().create_token("prometheus", Role::Read, "").await.unwrap();
    cluster.create("t", json!({})).await;
    cluster.create("u", json!({})).await;
    cluster.healthy().await;
    (0..3).for_each(|node| cluster.kill(node));

    cluster.boot(0);
    until("it listens", async || cluster.log(0), |log| log.matches("listening on").count() == 2).await;
    let scraped = cluster.http(0).get(&format!("/metrics?access_token={token}")).await;
    let text = str::from_utf8(&scraped.body).unwrap();
    assert!(text.contains("waxwing_control_quorum 0") && text.contains("waxwing_nodes_alive"), "{text}");
}

#[tokio::test]
async fn a_backup_comes_up_on_new_addresses_and_leaves_the_running_original_alone() {
    let mut original = Cluster::start(3).await;
    original.create("t", json!({})).await;
    original.command("produce t").feed(b"before\n").await.ok();
    (0..3).for_each(|node| original.kill(node));
    let mut restored = Cluster::unstarted(3, &[]);
    for node in 0..3 {
        let copied = Command::new("cp").arg("-R").arg(original.data_dir(node)).arg(restored.dir.path()).status();
        assert!(copied.unwrap().success());
        original.boot(node);
    }
    let addresses = |cluster: waxwing::Cluster| cluster.nodes.into_iter().map(|node| node.peer).collect::<Vec<_>>();
    let old_addresses = addresses(original.healthy().await);

    // The first waits alone, which is when it would turn to the old addresses.
    restored.move_every_node();
    restored.boot(0);
    until("it waits", async || restored.log(0), |log| log.contains("not serving yet")).await;
    (1..3).for_each(|node| restored.boot(node));
    restored.healthy().await;
    restored.command("produce t").feed(b"after\n").await.ok();
    assert_eq!(restored.read_all(2, "t").await.len(), 2);
    assert_eq!(addresses(original.healthy().await), old_addresses);
    assert_eq!(original.read_all(2, "t").await.len(), 1);
}

#[tokio::test]
async fn a_node_that_joins_leads_its_share_and_a_rebalance_gives_it_its_share_of_the_bytes() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 8, "segment_bytes": "32KiB"})).await;
    let lines: String = (0..20_000).map(|n| format!("{{\"id\": {n}, \"pad\": \"{:060}\"}}\n", 0)).collect();
    cluster.command("produce t --key-field id").feed(lines.as_bytes()).await.ok();
    cluster.join();
    cluster.command("cluster wait --nodes 4 --timeout 1m").run().await.ok();
    let client = cluster.client();
    let primaries =
        async || client.cluster().await.unwrap().nodes.iter().map(|node| node.primaries).collect::<Vec<_>>();
    until("the primaries are even", primaries, |counts| *counts == [Some(2); 4]).await;

    let ran = cluster.command("cluster rebalance").run().await;
    assert!(ran.ok().contains("the rebalance is over") && ran.stderr.contains("left to move"), "{ran:?}");
    let nodes = cluster.healthy().await.nodes;
    let used: Vec<u64> = nodes.iter().map(|node| node.used_bytes.unwrap()).collect();
    assert!(used.iter().max().unwrap() - used.iter().min().unwrap() <= 64 << 10, "{used:?}");
    assert!(nodes.iter().all(|node| node.free_bytes > Some(0)));
    assert_eq!(cluster.read_all(3, "t").await.len(), 20_000);

    cluster.kill(3);
    let status = async || cluster.command("cluster status").run().await.ok().to_owned();
    until("its disk is unknown", status, |status| status.matches("unknown").count() == 2).await;
    cluster.command("cluster wait --timeout 1s").run().await.fails("n3: it");
}

#[tokio::test]
async fn the_oldest_topics_have_metrics_and_the_rest_are_counted() {
    let cluster = Cluster::start_with(1, &["--max-metric-topics", "1"]).await;
    for topic in ["t", "a"] {
        cluster.create(topic, json!({})).await;
        cluster.command(&format!("produce {topic}")).feed(b"one\ntwo\n").await.ok();
    }
    let bytes = cluster.segments("t").await[0].bytes;
    let scraped = cluster.http(0).get("/metrics").await;
    let text = str::from_utf8(&scraped.body).unwrap();
    for series in [
        "topic_records{topic=\"t\"} 2".to_owned(),
        "topic_produced_records_total{topic=\"t\"} 2".to_owned(),
        format!("topic_bytes{{topic=\"t\"}} {bytes}"),
        format!("topic_disk_bytes{{topic=\"t\"}} {bytes}"),
        "topics_without_metrics 1".to_owned(),
    ] {
        assert!(text.contains(&format!("waxwing_{series}\n")), "{series}: {text}");
    }
    assert!(!text.contains("topic=\"a\""), "{text}");
}
