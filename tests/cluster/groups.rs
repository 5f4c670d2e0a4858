//! Consumer groups over HTTP.

use serde_json::{Value, json};

use crate::fixture::{Cluster, Http, Reply, until};

const GROUP: &str = "/v1/topics/t/groups/g";

async fn poll(http: &Http, body: Value) -> Reply {
    http.post(&format!("{GROUP}/poll"), body).await
}

async fn commit(http: &Http, member: &str, cursor: &str) -> Reply {
    http.post(&format!("{GROUP}/commit"), json!({"member": member, "cursor": cursor})).await
}

#[tokio::test]
async fn a_group_goes_on_from_its_commit_on_any_node_until_it_is_reset() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    a.post("/v1/topics/t/records?format=lines", "1\n2\n3\n4").await.ok();

    let first = poll(&a, json!({"member": "m", "limit": 1})).await;
    assert_eq!((first.values(), &first.ok()["ranges"]), (vec!["1".into()], &json!([0])));
    let second = poll(&b, json!({"member": "m", "limit": 1, "cursor": first.cursor(), "commit": true})).await;
    assert_eq!(second.values(), ["2"]);
    assert_eq!(c.get(GROUP).await.ok()["lag"], 3);

    commit(&c, "m", &second.cursor()).await.ok();
    commit(&a, "m", &first.cursor()).await.ok();
    let expected = json!({
        "name": "g", "members": [{"name": "m", "ranges": [0]}],
        "positions": [{"range": 0, "offset": 2, "end_offset": 4, "lag": 2, "complete": true}],
        "lag": 2, "complete": true,
    });
    assert_eq!(b.get("/v1/topics/t/groups").await.ok(), json!({"groups": [expected]}));
    let rest = poll(&c, json!({"member": "m"})).await;
    assert_eq!(rest.values(), ["3", "4"]);

    assert_eq!(a.put(&format!("{GROUP}/position"), json!({"from": "earliest"})).await.ok()["lag"], 4);
    let replayed = poll(&b, json!({"member": "m", "cursor": rest.cursor(), "commit": true})).await;
    assert_eq!(replayed.values(), ["1", "2", "3", "4"]);

    c.delete(&format!("{GROUP}/members/m")).await.expect(204);
    assert_eq!(a.get(GROUP).await.ok()["members"], json!([]));
    b.delete(GROUP).await.expect(204);
    a.get(GROUP).await.problem(404, "group_not_found", "g");
}

#[tokio::test]
async fn members_share_the_ranges_and_a_silent_one_loses_its_own() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": 2})).await;
    let http = cluster.http(0);
    for range in 0..2 {
        http.post(&format!("/v1/topics/t/records?format=raw&range={range}"), range).await.ok();
    }
    let held = |reply: &Reply| reply.ok()["ranges"].as_array().unwrap().len();
    let both = async || {
        [poll(&http, json!({"member": "silent", "lease": "2s"})).await, poll(&http, json!({"member": "busy"})).await]
    };
    let [silent, busy] =
        until("each holds a range", both, |replies| replies.iter().all(|reply| held(reply) == 1)).await;
    assert_ne!(silent.values(), busy.values());

    let look = async || poll(&http, json!({"member": "busy"})).await;
    assert_eq!(until("the lease ends", look, |reply| held(reply) == 2).await.values().len(), 2);
    commit(&http, "silent", &silent.cursor()).await.problem(409, "lease_lost", "");
    assert_eq!(http.get(GROUP).await.ok()["lag"], 2);

    poll(&http, json!({})).await.problem(400, "invalid_request", "member");
    poll(&http, json!({"member": "m", "timeout": "1s"})).await.problem(400, "invalid_request", "timeout");
    http.put(&format!("{GROUP}/position"), "").await.problem(400, "invalid_request", "from");
}

#[tokio::test]
async fn a_group_is_started_committed_and_reset_by_position() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": 2})).await;
    let http = cluster.http(0);
    let produce = async |range: u32, lines| {
        http.post(&format!("/v1/topics/t/records?format=lines&range={range}"), lines).await.ok()
    };
    let post = async |route, body| http.post(&format!("{GROUP}/{route}"), body).await;
    let at = |offset: u64| json!([{"range": 0, "offset": offset}]);
    produce(0, "old").await;
    produce(1, "old").await;
    assert!(poll(&http, json!({"member": "m", "from": "latest"})).await.values().is_empty());
    produce(0, "a\nb\nc").await;
    let page = poll(&http, json!({"member": "m", "from": "latest"})).await;
    assert_eq!(page.values(), ["a", "b", "c"]);

    post("commit", json!({"member": "m", "positions": at(2)})).await.ok();
    assert_eq!(poll(&http, json!({"member": "m"})).await.values(), ["b", "c"]);
    post("commit", json!({"member": "m", "positions": at(5)})).await.problem(
        400,
        "invalid_request",
        "ends at offset 4",
    );
    post("commit", json!({"member": "other", "positions": at(3)})).await.problem(409, "lease_lost", "");
    post("commit", json!({"member": "m"})).await.problem(400, "invalid_request", "cursor or positions");

    http.put(&format!("{GROUP}/position"), json!({"positions": at(0)})).await.ok();
    let late = json!({"member": "m", "positions": at(3), "cursor": page.cursor()});
    post("commit", late).await.problem(409, "lease_lost", "reset");
    assert_eq!(poll(&http, json!({"member": "m"})).await.values(), ["old", "a", "b", "c"]);
}

#[tokio::test]
async fn a_poll_undoes_neither_a_leave_nor_a_deletion() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let leave = async {
        until("the member has joined", async || http.get(GROUP).await.status, |status| *status == 200).await;
        http.delete(&format!("{GROUP}/members/m")).await.expect(204);
    };
    let (parked, ()) = tokio::join!(poll(&http, json!({"member": "m", "wait": "50s"})), leave);
    assert_eq!([&parked.ok()["ranges"], &http.get(GROUP).await.ok()["members"]], [&json!([]); 2]);

    http.delete(GROUP).await.expect(204);
    poll(&http, json!({"member": "m", "cursor": parked.cursor()})).await.problem(404, "group_not_found", "deleted");
    http.get(GROUP).await.problem(404, "group_not_found", "g");
}
