//! Reading over HTTP: pages, long polls and event streams.

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Cluster, Http, Reply, until};

const RECORDS: &str = "/v1/topics/t/records";

async fn get(http: &Http, query: &str) -> Reply {
    http.get(&format!("{RECORDS}?{query}")).await
}

async fn send(http: &Http, lines: &str) {
    http.post(&format!("{RECORDS}?format=lines"), lines).await.ok();
}

#[tokio::test]
async fn pages_of_any_size_follow_each_other_on_any_node() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({"segment_bytes": "4KiB"})).await;
    let lines: Vec<_> = (0..60).map(|n| format!("{n:0300}")).collect();
    for request in lines.chunks(7) {
        send(&cluster.http(0), &request.join("\n")).await;
    }
    let mut read = Vec::new();
    let mut place = "from=earliest".to_owned();
    let bounds = [("limit=1", 1), ("max_bytes=1", 1), ("limit=9", 9), ("max_bytes=1KiB", 3)];
    for (step, (bound, most)) in bounds.into_iter().cycle().enumerate() {
        let page = get(&cluster.http(step % 3), &format!("{place}&{bound}")).await;
        if page.values().is_empty() {
            break;
        }
        assert!(page.values().len() <= most, "{bound}");
        read.extend(page.values());
        place = format!("cursor={}", page.cursor());
    }
    assert_eq!(read, lines);
}

#[tokio::test]
async fn a_read_starts_at_an_end_a_time_or_an_offset() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    send(&http, "a\nb").await;
    let latest = get(&http, "from=Latest").await;
    assert!(latest.values().is_empty());
    let first_time = cluster.read_all(0, "t").await[0].append_time;
    until("the clock moves on", async || first_time.elapsed().unwrap().as_millis(), |&millis| millis > 1).await;
    send(&http, "c").await;

    assert_eq!(get(&http, &format!("cursor={}", latest.cursor())).await.values(), ["c"]);
    let time = http.get(RECORDS).await.ok()["records"][2]["append_time"].as_str().unwrap().replace('Z', "+00:00");
    assert_eq!(get(&http, &format!("from={time}")).await.values(), ["c"]);
    assert_eq!(get(&http, "from=24h").await.values(), ["a", "b", "c"]);
    assert_eq!(get(&http, "range=0&offset=1").await.values(), ["b", "c"]);
    assert_eq!(get(&http, "values=Base64").await.ok()["records"][0]["value_base64"], "YQ==");

    for (query, words) in [
        ("from=yesterday", "from"),
        ("from=latest&cursor=x", "only one"),
        ("offset=1", "range"),
        ("limit=0", "limit"),
        ("wait=61s", "wait"),
        ("max_bytes=lots", "max_bytes"),
        ("form=latest", "form"),
    ] {
        get(&http, query).await.problem(400, "invalid_request", words);
    }
    get(&http, "cursor=nonsense").await.problem(400, "invalid_cursor", "");
    get(&http, "range=3&offset=0").await.problem(404, "range_not_found", "3");
}

#[tokio::test]
async fn a_long_poll_wakes_for_the_next_record_across_a_split() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    let timed_out = get(&a, "wait=50ms").await;
    assert!(timed_out.values().is_empty());

    let query = format!("cursor={}&wait=50s", timed_out.cursor());
    let (on_b, on_c, ()) = tokio::join!(get(&b, &query), get(&c, &query), async {
        a.post("/v1/topics/t/ranges/0/split", "").await.ok();
        send(&a, "next").await;
    });
    assert_eq!([on_b.values(), on_c.values()], [["next"], ["next"]]);
}

#[tokio::test]
async fn a_cursor_behind_retention_is_told_where_to_go_on() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let old = http.get(RECORDS).await.cursor();
    for value in ["dropped", "kept"] {
        send(&http, value).await;
        http.post("/v1/topics/t/ranges/0/seal", "").await.ok();
    }
    // By size, the last sealed segment stays however long the test takes. By age it would go too.
    http.send("PATCH", "/v1/topics/t", &[], r#"{"retention_bytes": 1}"#).await.ok();

    let look = async || get(&http, &format!("cursor={old}")).await;
    let problem =
        until("the segment is dropped", look, |reply| reply.status != 200).await.problem(410, "cursor_expired", "");
    assert_eq!(get(&http, &format!("cursor={}", problem["cursor"].as_str().unwrap())).await.values(), ["kept"]);

    let mut events = http.events(RECORDS, Some(&old)).await;
    let problem = until("a problem comes", async || events.next().await.unwrap(), |event| event.kind.is_some()).await;
    assert_eq!((problem.kind.unwrap(), &problem.data.unwrap()["code"]), ("problem".into(), &json!("cursor_expired")));
}

#[tokio::test]
async fn an_event_stream_resumes_after_any_event_on_another_node() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    send(&a, "before").await;
    let tail = format!("{RECORDS}?from=latest");
    let mut events = b.events(&tail, None).await;
    let opening = events.next().await.unwrap();
    assert_eq!(opening.data, None);

    let values = ["one", "two\n\nevent: problem\rdata: 1", "three"];
    a.post(RECORDS, json!({"records": values.map(|value| json!({"value": value}))})).await.ok();
    let mut last_id = opening.id.unwrap();
    for value in values {
        let event = events.next().await.unwrap();
        assert_eq!((&event.kind, &event.data.as_ref().unwrap()["value"]), (&None, &json!(value)));

        let mut resumed = c.events(&tail, Some(&last_id)).await;
        resumed.next().await.unwrap();
        assert_eq!(resumed.next().await.unwrap().data, event.data);
        last_id = event.id.unwrap();
    }

    a.delete("/v1/topics/t").await.expect(204);
    let problem = events.next().await.unwrap();
    assert_eq!((problem.kind.unwrap(), &problem.data.unwrap()["code"]), ("problem".into(), &json!("topic_not_found")));
    assert_eq!(events.next().await, None);
    a.send("GET", RECORDS, &[("accept", "text/event-stream")], "").await.problem(404, "topic_not_found", "t");
}

#[tokio::test]
async fn a_node_that_is_told_to_stop_ends_its_streams_without_a_problem() {
    let mut cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let mut events = cluster.http(0).events(RECORDS, None).await;
    events.next().await.unwrap();
    cluster.signal(0, Signal::TERM);
    assert_eq!(events.next().await, None);
    assert!(cluster.ended(0).await.success());
}
