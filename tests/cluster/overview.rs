//! The routes that the console is built on: short lists, previews, the load and the history.

use serde_json::{Value, json};

use crate::fixture::{Cluster, name, until};

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[tokio::test]
async fn topics_groups_and_segments_are_filtered_ordered_and_paged() {
    let cluster = Cluster::start(1).await;
    let http = cluster.http(0);
    for (topic, lines) in [("Logs.a", "1"), ("logs.b", "1\n2\n3"), ("orders", "1\n2")] {
        cluster.create(topic, json!({})).await;
        http.post(&format!("/v1/topics/{topic}/records?format=lines"), lines).await.ok();
        http.put(&format!("/v1/topics/{topic}/groups/g/position"), json!({"from": "earliest"})).await.ok();
    }
    http.post("/v1/topics/logs.b/ranges/0/split", "").await.ok();
    http.post("/v1/topics/logs.b/ranges/1/seal", "").await.ok();

    let topics = async |query: &str| http.get(&format!("/v1/topic-summaries?{query}")).await.ok();
    let largest = topics("sort=Records&limit=2").await;
    assert_eq!([column(&largest["topics"], "records"), largest["total"].clone()], [json!([3, 2]), json!(3)]);
    assert_eq!([&largest["topics"][0]["ranges"], &largest["topics"][0]["groups"]], [2, 1]);
    assert_eq!(column(&topics("contains=LOGS&skip=1").await["topics"], "name"), json!(["logs.b"]));
    assert_eq!(column(&topics("topics=orders,none,Logs.a").await["topics"], "name"), json!(["Logs.a", "orders"]));
    http.get("/v1/topic-summaries?limit=0").await.problem(400, "invalid_request", "limit");

    let groups = async |query: &str| http.get(&format!("/v1/groups?{query}")).await.ok()["groups"].clone();
    assert_eq!(column(&groups("").await, "lag"), json!([3, 2, 1]));
    assert_eq!(column(&groups("contains=logs&skip=1").await, "topic"), json!(["Logs.a"]));

    let segments = async |query: &str| http.get(&format!("/v1/topics/logs.b/segments?{query}")).await.ok();
    let newest = segments("order=newest&limit=3").await;
    assert_eq!([column(&newest["segments"], "range"), newest["total"].clone()], [json!([1, 2, 1]), json!(4)]);
    let rest = segments(&format!("order=newest&after={}", newest["next"])).await;
    assert_eq!([column(&rest["segments"], "range"), rest["next"].clone()], [json!([0]), Value::Null]);
    assert_eq!(segments("range=1").await["total"], 2);
}

#[tokio::test]
async fn a_dry_run_shows_what_a_reset_then_does_and_the_consoles_reads_are_no_load() {
    let cluster = Cluster::start(1).await;
    let http = cluster.http(0);
    cluster.create("t", json!({})).await;
    http.post("/v1/topics/t/records?format=lines", "1\n2").await.ok();
    http.post("/v1/topics/t/ranges/0/split", "").await.ok();
    http.post("/v1/topics/t/records?format=lines", "3").await.ok();

    let position = "/v1/topics/t/groups/g/position";
    for mut reset in [json!({"from": "latest"}), json!({"range": 0, "offset": 1}), json!({"from": "earliest"})] {
        let before = http.get("/v1/topics/t/groups").await.ok();
        reset["dry_run"] = true.into();
        let preview = http.put(position, &reset).await.ok();
        assert_eq!(http.get("/v1/topics/t/groups").await.ok(), before);
        reset["dry_run"] = false.into();
        assert_eq!(http.put(position, &reset).await.ok(), preview);
    }

    http.send("GET", "/v1/topics/t/records", &[("waxwing-console", "true")], "").await.ok();
    http.get("/v1/topics/t/records?limit=1").await.ok();
    let traffic = cluster.client().cluster().await.unwrap().nodes.remove(0).traffic.unwrap();
    let appends = traffic.append_latency.last().unwrap().count;
    assert_eq!([traffic.written_records, traffic.read_records, appends], [3, 1, 2]);
}

#[tokio::test]
async fn the_history_tells_afterwards_of_a_time_without_a_leader() {
    let mut cluster = Cluster::start(3).await;
    let http = cluster.http(0);
    (1..3).for_each(|node| cluster.kill(node));
    // This looks for a leader for five seconds.
    http.post("/v1/cluster/heal", "").await.expect(503);
    (1..3).for_each(|node| cluster.boot(node));
    cluster.healthy().await;
    let history = async || column(&http.get("/v1/cluster/history").await.ok()["events"], "detail").to_string();
    until("the outage is noted", history, |told| told.contains("n0 had been without a leader for about")).await;
}

#[tokio::test]
async fn the_history_tells_of_a_failover_and_its_repair_after_every_node_has_restarted() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let dead = cluster.primary("t").await;
    let http = cluster.http((dead + 1) % 3);
    let history = async || column(&http.get("/v1/cluster/history").await.ok()["events"], "detail").to_string();
    cluster.kill(dead);
    until("the failover is noted", history, |told| told.contains("failed over, since its primary")).await;
    assert!(!history().await.contains("well again"), "a node that was starting was taken for one that had failed");
    http.post("/v1/topics/t/records?format=raw", "on two nodes").await.ok();
    cluster.boot(dead);
    until("the repair is noted", history, |told| told.contains("made a copy of a segment of t")).await;

    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.boot(node));
    cluster.healthy().await;
    let ran = cluster.command("cluster history").run().await;
    let mut told = ran.ok();
    for event in ["t was created", &format!("{} stopped answering", name(dead)), "failed over", "again", "made a copy"]
    {
        told = told.split_once(event).unwrap_or_else(|| panic!("{event} is out of place in {}", ran.ok())).1;
    }
    let first = http.get("/v1/cluster/history?limit=1").await.ok();
    let second = http.get(&format!("/v1/cluster/history?limit=1&before={}", first["next"])).await.ok();
    assert_eq!(second["events"][0]["id"], first["next"].as_u64().unwrap() - 1);
}
