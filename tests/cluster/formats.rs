//! Data that a release wrote opens, whole, in this one. The scripts in tests/data say what is in it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use waxwing::StoredRecord;

use crate::fixture::{Cluster, contents};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1");
const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-2/basics");
const FORMAT_2_FEATURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-2/features");

fn saved(dir: &str, name: &str) -> String {
    fs::read_to_string(Path::new(dir).join(name)).unwrap().trim().to_owned()
}

fn saved_records(dir: &str, name: &str) -> Vec<Value> {
    saved(dir, name).lines().map(|line| line.parse().unwrap()).collect()
}

/// A node that has not been started, on a copy of the saved directory.
fn restored(dir: &str, flags: &[&str]) -> Cluster {
    let cluster = Cluster::unstarted(1, flags);
    let from = Path::new(dir).join("n0");
    for (path, (_, bytes)) in contents(&from).into_iter().filter(|(path, _)| path.is_file()) {
        let to = cluster.data_dir(0).join(path.strip_prefix(&from).unwrap());
        fs::create_dir_all(to.parent().unwrap()).and_then(|()| fs::write(to, bytes)).unwrap();
    }
    cluster
}

/// Two ranges have no order between them, and a read starts with either. The sort keeps the order within each.
async fn read_range_by_range(cluster: &Cluster) -> Vec<StoredRecord> {
    let mut records = cluster.read_all(0, "orders").await;
    records.sort_by_key(|record| record.range);
    records
}

#[tokio::test]
async fn format_1_opens_with_its_records_cursors_producer_group_and_token() {
    check_basics(FORMAT_1, "fenced").await;
}

#[tokio::test]
async fn format_2_opens_with_its_records_cursors_producer_group_and_token() {
    // In this release a roll needs no fence.
    check_basics(FORMAT_2, "open").await;
}

#[tokio::test]
async fn format_2_opens_with_its_gaps_indexes_kafka_batches_cursors_and_history() {
    let dir = FORMAT_2_FEATURES;
    let mut cluster = restored(dir, &[]);
    cluster.command("inspect n0").run().await.ok();
    cluster.found().await;
    let http = cluster.http(0);
    for (topic, count) in [("accounts", 4), ("rows", 3), ("clicks", 5)] {
        let records = saved_records(dir, &format!("{topic}.ndjson"));
        assert_eq!(records.len(), count);
        assert_eq!(http.drain(topic, "", &[]).await, records);
    }

    let accounts = saved_records(dir, "accounts.ndjson");
    let from_cursor = format!("cursor={}", saved(dir, "cursor"));
    assert_eq!(http.drain("accounts", &from_cursor, &[]).await, accounts[2..]);
    let from_key_cursor = format!("/v1/topics/accounts/records?key=ada&cursor={}", saved(dir, "key-cursor"));
    assert_eq!(http.get(&from_key_cursor).await.ok()["records"], json!(accounts[2..]));
    assert_eq!(http.get("/v1/topics/large/records?key=k37").await.ok()["records"][0]["offset"], 37);
    assert_eq!(http.get("/v1/topics/accounts/checkpoint").await.ok(), json!({"revision": 1, "state": "line 4"}));
    assert_eq!(http.get("/v1/topics/clicks/groups/kafka:counters").await.ok()["lag"], 2);

    let history = http.get("/v1/cluster/history").await.ok();
    let saved_history: Vec<Value> = serde_json::from_str(&saved(dir, "history.json")).unwrap();
    let is_kept = |event: &Value| history["events"].as_array().unwrap().iter().any(|kept| kept["id"] == event["id"]);
    assert!(!saved_history.is_empty() && saved_history.iter().all(is_kept));
}

#[tokio::test]
async fn format_2_opens_with_a_copy_that_is_fenced_only_in_the_journal() {
    let mut cluster = restored(&format!("{FORMAT_2_FEATURES}/mid-failover"), &[]);
    let report = cluster.command("inspect n0 --json").run().await.json();
    assert_eq!(report["copies"][1]["state"], "fenced");
    cluster.found().await;
    let records = cluster.http(0).drain("accounts", "", &[]).await;
    assert_eq!(records, saved_records(FORMAT_2_FEATURES, "accounts.ndjson"));
}

/// `rolled` is the state of the copy that was rolled, just before the node was killed.
async fn check_basics(dir: &str, rolled: &str) {
    let admin = tempfile::NamedTempFile::new().unwrap();
    fs::write(&admin, "the-admin-token-of-this-test").unwrap();
    let mut cluster =
        restored(dir, &["--producer-expiry", "36500d", "--admin-token-file", admin.path().to_str().unwrap()]);
    cluster.token = fs::read_to_string(&admin).ok();
    let report = cluster.command("inspect n0 --json").run().await.json();
    let states: Vec<_> = report["copies"].as_array().unwrap().iter().map(|copy| &copy["state"]).collect();
    assert_eq!(states, ["settled", "settled", rolled, "open", "open"]);
    cluster.found().await;

    let http = cluster.http(0);
    let bearer = format!("Bearer {}", saved(dir, "token"));
    let ask = async |method, path: &str, body: String| {
        http.send(method, &format!("/v1/topics/{path}"), &[("authorization", &bearer)], body).await
    };
    let get = async |path: &str| ask("GET", path, String::new()).await.ok();
    let read = async |query: &str| {
        let mut records = http.drain("orders", query, &[("authorization", &bearer)]).await;
        records.sort_by_key(|record| (record["range"].as_u64(), record["offset"].as_u64()));
        records
    };
    let records = saved_records(dir, "records.ndjson");
    assert_eq!((read("from=earliest").await, records.len()), (records.clone(), 14));
    assert_eq!(read(&format!("cursor={}", saved(dir, "cursor"))).await, records[4..]);

    let topic = get("orders").await;
    assert_eq!(
        (&topic["settings"]["segment_age"], &topic["settings"]["retention_bytes"]),
        (&json!("30d"), &json!(1 << 30))
    );
    assert_eq!((&topic["ranges"][0]["state"], &topic["ranges"][2]["parents"]), (&json!("closed"), &json!([0])));
    assert_eq!(get("orders/groups/billing").await["lag"], 11);

    // The same request is recognised, and new ones send each key where it went before.
    let keyed: Vec<_> = (0..6).map(|key| json!({"key": format!("k{key}"), "value": "after the split"})).collect();
    for (seq, is_duplicate, [low, high]) in [(7, true, [0, 0]), (8, false, [1, 5])] {
        let path = format!("orders/records?producer=till&seq={seq}");
        let appended =
            json!([{"range": 1, "first_offset": low, "count": 1}, {"range": 2, "first_offset": high, "count": 5}]);
        let produced = ask("POST", &path, json!({"records": keyed}).to_string()).await.ok();
        assert_eq!(produced, json!({"count": 6, "duplicate": is_duplicate, "appended": appended}));
    }
    ask("GET", "payroll", String::new()).await.expect(403);
    ask("DELETE", "orders", String::new()).await.expect(403);
}

#[tokio::test]
async fn format_1_stays_until_it_is_raised_and_keeps_its_records_afterwards() {
    let mut cluster = restored(FORMAT_1, &[]);
    cluster.found().await;
    let http = cluster.http(0);
    let view = http.get("/v1/cluster").await.ok();
    assert_eq!(view["format"], 1);
    assert_eq!(view["nodes"][0]["latest_format"], 2);
    let before = read_range_by_range(&cluster).await;
    for words in ["consume orders --key k1", "topic set orders --compact", "topic create new --compact"] {
        cluster.command(words).run().await.fails("`waxwing cluster upgrade`");
    }

    cluster.command("cluster upgrade").run().await.ok();
    cluster.kill(0);
    cluster.boot(0);
    cluster.healthy().await;
    assert_eq!(http.get("/v1/cluster").await.ok()["format"], 2);
    assert_eq!(read_range_by_range(&cluster).await, before);
    let all = http.drain("orders", "", &[]).await;
    let of_key: Vec<_> = all.into_iter().filter(|record| record["key"] == "k1").collect();
    assert!(!of_key.is_empty() && http.get("/v1/topics/orders/records?key=k1").await.ok()["records"] == json!(of_key));
    assert_eq!(http.drain("orders", &format!("cursor={}", saved(FORMAT_1, "cursor")), &[]).await.len(), 10);
}

#[tokio::test]
async fn a_new_cluster_starts_at_the_latest_format_and_an_upgrade_changes_nothing() {
    let cluster = Cluster::start(3).await;
    let http = cluster.http(0);
    let view = http.get("/v1/cluster").await.ok();
    assert_eq!(view["format"], 2);
    for node in view["nodes"].as_array().unwrap() {
        assert_eq!(node["latest_format"], 2);
        assert_eq!(node["trouble"], json!([]));
    }
    http.post("/v1/cluster/upgrade", "").await.ok();
    assert_eq!(http.get("/v1/cluster").await.ok()["format"], 2);
}

#[tokio::test]
async fn a_directory_from_a_newer_format_is_refused_and_left_untouched() {
    let mut cluster = restored(FORMAT_1, &[]);
    let line =
        saved(FORMAT_1, "n0/identity").lines().next().unwrap().replace(r#""format":1"#, r#""format":3,"new":true"#);
    let identity = format!("{line}\n{:08x}\n", crc32fast::hash(line.as_bytes()));
    fs::write(cluster.data_dir(0).join("identity"), identity).unwrap();
    let before = contents(&cluster.data_dir(0));
    cluster.boot(0);
    assert!(!cluster.ended(0).await.success());
    assert!(cluster.log(0).contains("it has format 3, and this release reads"), "{}", cluster.log(0));
    assert!(contents(&cluster.data_dir(0)) == before);
}
