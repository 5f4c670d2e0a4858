//! Topics, ranges and the cluster's status over HTTP.

use serde_json::{Value, json};

use crate::fixture::{Cluster, until};

fn open_ranges(topic: &Value) -> Vec<u64> {
    let open = topic["ranges"].as_array().unwrap().iter().filter(|range| range["state"] == "open");
    open.map(|range| range["id"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_topic_is_created_changed_and_deleted_through_any_node() {
    let cluster = Cluster::start(3).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    let settings = json!({"ranges": 3, "segment_bytes": "1MiB", "retention_age": "7d"});
    let created = a.put("/v1/topics/t", &settings).await.expect(201);
    let expected = json!({
        "ranges": 3, "replicas": 3, "segment_bytes": 1 << 20, "segment_age": "1h",
        "retention_bytes": null, "retention_age": "7d", "compact": false, "compact_after": "1h", "tombstone_age": "1d",
    });
    assert_eq!(created["settings"], expected);
    assert_eq!(
        created["ranges"][2],
        json!({
            "id": 2, "state": "open", "parents": [], "start_offset": 0, "end_offset": 0, "removed": 0, "complete": true,
        })
    );
    assert_eq!(b.get("/v1/topics/t").await.ok(), created);
    assert_eq!(c.put("/v1/topics/t", &settings).await.ok(), created);
    assert_eq!(c.put("/v1/topics/t", "").await.ok(), created);
    c.put("/v1/topics/t", json!({"ranges": 2})).await.problem(409, "topic_exists", "");

    let changed =
        b.send("PATCH", "/v1/topics/t", &[], r#"{"retention_age": null, "retention_bytes": 5000}"#).await.ok();
    assert_eq!(
        [&changed["settings"]["retention_age"], &changed["settings"]["retention_bytes"]],
        [&json!(null), &json!(5000)]
    );
    assert_eq!(a.get("/v1/topics").await.ok(), json!({"topics": [changed]}));

    a.post("/v1/topics/t/records?format=raw", "old").await.ok();
    let cursor = b.get("/v1/topics/t/records").await.cursor();
    c.delete("/v1/topics/t").await.expect(204);
    c.get("/v1/topics/t").await.problem(404, "topic_not_found", "t");
    b.put("/v1/topics/t", "").await.expect(201);
    assert!(a.get("/v1/topics/t/records").await.values().is_empty());
    a.get(&format!("/v1/topics/t/records?cursor={cursor}")).await.problem(400, "invalid_cursor", "");
}

#[tokio::test]
async fn whatever_is_wrong_with_a_request_is_named() {
    let cluster = Cluster::start(1).await;
    let http = cluster.http(0);
    for name in ["__internal", "a%20b", "%2E%2E", "a%2Fb", &"x".repeat(250)] {
        http.put(&format!("/v1/topics/{name}"), "").await.problem(400, "invalid_request", "name");
    }
    http.put(&format!("/v1/topics/{}", "x".repeat(249)), "").await.expect(201);
    for (body, named) in [
        (r#"{"shards": 2}"#, "shards"),
        (r#"{"ranges": 0}"#, "ranges"),
        (r#"{"ranges": 257}"#, "ranges"),
        (r#"{"replicas": 0}"#, "replicas"),
        (r#"{"segment_bytes": "1KiB"}"#, "segment_bytes"),
        (r#"{"segment_age": "soon"}"#, "segment_age"),
        ("ranges=2", "JSON"),
    ] {
        http.put("/v1/topics/t", body).await.problem(400, "invalid_request", named);
    }
    http.put("/v1/topics/t", "\u{feff}{\"ranges\": 1}\r\n").await.expect(201);
    http.get("/v1/topics/t?verbose=1").await.problem(400, "invalid_request", "verbose");
    http.post("/v1/topics/t/ranges/first/seal", "").await.problem(400, "invalid_request", "first");
    http.post("/v1/topics/t/ranges/9/seal", "").await.problem(404, "range_not_found", "9");
    http.get("/v1/topic").await.problem(404, "route_not_found", "/v1/topic");
    let refused = http.post("/v1/topics/t", "").await;
    refused.problem(405, "method_not_allowed", "POST");
    assert!(refused.headers["allow"].to_str().unwrap().contains("PUT"));
    http.delete("/v1/cluster/nodes/nobody").await.problem(404, "node_not_found", "nobody");
    http.post("/v1/cluster/segments/999/force-seal", "").await.problem(404, "segment_not_found", "999");
}

#[tokio::test]
async fn a_cursor_keeps_working_through_a_seal_a_split_and_a_merge() {
    let cluster = Cluster::start(3).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    a.put("/v1/topics/t", "").await.expect(201);
    let cursor = a.get("/v1/topics/t/records").await.cursor();
    let send = async |value| a.post("/v1/topics/t/records?format=raw&key=k", value).await.ok();

    send("first").await;
    b.post("/v1/topics/t/ranges/0/seal", "").await.ok();
    send("sealed").await;
    let page = c.get("/v1/topics/t/segments").await.ok();
    let brief = |segment: &Value| json!([segment["state"], segment["base_offset"], segment["end_offset"]]);
    assert_eq!([0, 1].map(|n| brief(&page["segments"][n])), [json!(["sealed", 0, 1]), json!(["active", 1, 2])]);
    assert_eq!((page["segments"][0]["replicas"].as_array().unwrap().len(), &page["next"]), (3, &Value::Null));

    b.post("/v1/topics/t/ranges/0/merge", "").await.problem(409, "cannot_merge", "");
    assert_eq!(open_ranges(&b.post("/v1/topics/t/ranges/0/split", "").await.ok()), [1, 2]);
    send("split").await;
    c.post("/v1/topics/t/ranges/0/split", "").await.problem(409, "range_closed", "");
    let merged = c.post("/v1/topics/t/ranges/2/merge", "").await.ok();
    assert_eq!((open_ranges(&merged), &merged["ranges"][3]["parents"]), (vec![3], &json!([1, 2])));
    send("merged").await;

    let records = b.drain("t", &format!("cursor={cursor}"), &[]).await;
    assert_eq!(
        records.iter().map(|record| &record["value"]).collect::<Vec<_>>(),
        ["first", "sealed", "split", "merged"]
    );
}

#[tokio::test]
async fn the_status_shows_the_nodes_and_one_that_is_down() {
    let mut cluster = Cluster::start(3).await;
    let http = cluster.http(0);
    let status = http.get("/v1/cluster").await.ok();
    assert!(status["id"].is_string() && status["leader"].is_string());
    assert_eq!(
        [&status["under_replicated"], &status["unsettled"], &status["blocked"]],
        [&json!(0), &json!(0), &json!([])]
    );
    let n2 =
        |status: &Value| status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "n2").unwrap().clone();
    assert_eq!(
        [&n2(&status)["http"], &n2(&status)["version"]],
        [&json!(cluster.address(2)), &json!(env!("CARGO_PKG_VERSION"))]
    );
    http.get("/healthz").await.ok();
    http.get("/readyz").await.ok();
    assert_eq!(http.post("/v1/cluster/heal", "").await.ok(), json!({"actions": [], "blocked": []}));

    cluster.kill(2);
    let look = async || http.get("/v1/cluster").await;
    until("n2 is down", look, |reply| reply.status == 200 && n2(&reply.ok())["alive"] == false).await;
}
