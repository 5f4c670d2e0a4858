//! What an operator leans on: restarts, the config file, logs and metrics.

use std::cell::Cell;
use std::fs;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, name, number, until, waxwing};

#[tokio::test]
async fn restarting_each_node_in_turn_with_sigterm_gives_producers_on_the_others_no_error() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 6})).await;
    let acknowledged = Cell::new(0);
    for node in 0..3 {
        // They have no name and never retry, so nothing hides a failover from them.
        let others = [1, 2, 1, 2].map(|step| cluster.http((node + step) % 3));
        let is_done = Cell::new(false);
        let producers = join_all(others.iter().map(async |http| {
            while !is_done.get() {
                http.post("/v1/topics/t/records?format=raw", "x").await.ok();
                acknowledged.update(|count| count + 1);
            }
        }));
        let advance = async || {
            let before = acknowledged.get();
            until("writes go on", async || acknowledged.get(), |now| *now > before + 50).await
        };
        let restart = async {
            advance().await;
            cluster.signal(node, Signal::TERM);
            assert!(cluster.ended(node).await.success());
            advance().await;
            cluster.boot(node);
            cluster.healthy().await;
            is_done.set(true);
        };
        tokio::join!(producers, restart);
    }
    assert_eq!(cluster.read_all(0, "t").await.len(), acknowledged.get());
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("waxwing.toml");
    let settings = "name = 'file'\nMax_Request_Records = 2\njournal-bytes = 'nonsense'\nlog-format = 'json'\n\
        insecure = false\n\n[label]\nzone = 'a'\nsite = 'Paris, row=2'\n";
    fs::write(&file, format!("\u{feff}{}", settings.replace('\n', "\r\n"))).unwrap();
    // The fixture gives the name as a flag, and the journal's size as a variable.
    let mut cluster = Cluster::start_with(1, &["--config", file.to_str().unwrap()]).await;
    let node = cluster.healthy().await.nodes.remove(0);
    assert_eq!((node.name, node.labels["zone"].as_str()), (name(0), "a"));
    assert_eq!(node.labels["site"], "Paris, row=2");
    cluster.http(0).post("/v1/topics/t/records?format=lines", "a\nb\nc").await.problem(
        413,
        "request_too_large",
        "is 2",
    );

    let log: Vec<Value> = cluster.log(0).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["message"] == "serving") && log.iter().all(|line| line["level"] == "INFO"));

    for (settings, words) in [
        ("name = 'a'\nheal-intervall = '1s'", "\"heal-intervall\" is not a setting"),
        ("name = 'a'\ndata-dir = 'd'\ncut-timeout = 'soon'", "--cut-timeout"),
        ("name = 'a'\nname 'b'", "line 2"),
        ("name = 'a'\rlabel = ['note=a,b']\rjoin = ['a:1', 'b:1']", "it takes one value"),
    ] {
        fs::write(&file, settings).unwrap();
        waxwing("serve --config waxwing.toml").within(dir.path()).run().await.fails(words);
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(waxwing(&format!("completions {shell}")).run().await.ok().contains("force-seal"));
    }
}

#[tokio::test]
async fn metrics_count_produces_seals_failovers_and_lag() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let primary = cluster.primary("t").await;
    let survivor = (primary + 1) % 3;
    let http = cluster.http((primary + 1) % 3);
    http.post("/v1/topics/t/records?format=lines", "a\nb\nc").await.ok();
    http.post("/v1/topics/absent/records?format=lines", "a").await.expect(404);
    http.post("/v1/topics/t/groups/g/poll", json!({"member": "m", "limit": 2})).await.ok();
    http.post("/v1/topics/t/ranges/0/seal", "").await.ok();
    let primary = Some(cluster.primary("t").await).filter(|primary| *primary != survivor).unwrap_or(primary);
    cluster.kill(primary);
    http.post("/v1/topics/t/records?format=lines&producer=p&seq=1", "d").await.ok();

    let value = async |node: usize, series: &str| {
        let text = http.get(&format!("/metrics?node={}", name(node))).await.body;
        let sample =
            str::from_utf8(&text).unwrap().lines().find_map(|line| line.strip_prefix(&format!("waxwing_{series} ")));
        sample.map(|value| value.parse::<f64>().unwrap())
    };
    for (series, expected) in [
        ("produced_records_total", 4.0),
        ("append_seconds_count", 2.0),
        ("read_records_total", 2.0),
        ("seal_seconds_count", 1.0),
        ("failed_produces_total{code=\"topic_not_found\"}", 1.0),
        ("nodes_alive", 2.0),
    ] {
        assert_eq!(value(survivor, series).await, Some(expected), "{series}");
    }
    assert!(value(survivor, "fsync_seconds_count").await > Some(3.0));
    let leader = number(&cluster.client().cluster().await.unwrap().leader.unwrap());
    assert_eq!(value(leader, "group_lag_records{group=\"g\",topic=\"t\"}").await, Some(4.0));
    assert_eq!(value(leader, "failover_seconds_count").await, Some(1.0));
    assert_eq!(value(leader, "under_replicated_segments").await, Some(3.0));
}
