//! This release and the first one, which knows only format 1, in one cluster.
//!
//! `WAXWING_FORMAT_1_BINARY=$(.ci/build-format-1) cargo test --test cluster releases -- --ignored`

use std::ops::Range;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};
use waxwing::{RangeState, ReadOptions, Start, StoredRecord};

use self::Release::{New, Old};
use crate::fixture::{Cluster, PROGRAM, Traffic, name, until, waxwing_at};

const TOPIC: &str = "t";
/// How many nodes found each cluster.
const NODES: usize = 3;
/// A leader keeps at most one and a half times this many entries, so a node that misses more needs a snapshot.
const SNAPSHOT_EVERY: usize = 10;
/// The default filter, but it lets through the line that Raft logs when it installs a snapshot from the leader.
const LOG: &str = "info,openraft=off,openraft::engine::handler::following_handler=info";
const SNAPSHOT_INSTALLED: &str = "install full snapshot";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    Old,
    New,
}

impl Release {
    fn program(self) -> PathBuf {
        if self == New {
            return PROGRAM.into();
        }
        let advice = "set WAXWING_FORMAT_1_BINARY to the path that .ci/build-format-1 prints";
        let path = PathBuf::from(env::var_os("WAXWING_FORMAT_1_BINARY").expect(advice));
        assert!(path.is_file(), "there is no file {}: {advice}", path.display());
        path
    }

    fn latest_format(self) -> u64 {
        match self {
            Old => 1,
            New => 2,
        }
    }
}

/// A cluster, and the release that each of its nodes runs.
struct Mixed {
    cluster: Cluster,
    releases: Vec<Release>,
}

impl Mixed {
    async fn found(releases: [Release; NODES]) -> Self {
        let mut cluster = Cluster::unstarted(NODES, &["--snapshot-every", &SNAPSHOT_EVERY.to_string(), "--log", LOG]);
        for (node, release) in releases.into_iter().enumerate() {
            cluster.install(node, release.program());
        }
        cluster.found().await;
        Self { cluster, releases: releases.into() }
    }

    /// Starts one more node, which joins through `n0`.
    async fn join(&mut self, release: Release) -> usize {
        let node = self.cluster.add();
        self.releases.push(release);
        self.boot_as(node, release).await;
        node
    }

    fn nodes(&self) -> Range<usize> {
        0..self.releases.len()
    }

    fn nodes_of(&self, release: Release) -> Vec<usize> {
        self.nodes().filter(|&node| self.releases[node] == release).collect()
    }

    /// Starts a stopped node, and waits until the cluster has healed.
    async fn boot_as(&mut self, node: usize, release: Release) {
        self.releases[node] = release;
        self.cluster.install(node, release.program());
        self.cluster.boot(node);
        self.cluster.healthy().await;
    }

    /// Restarts each node that runs the other release, one at a time.
    async fn move_all_to(&mut self, release: Release, traffic: &mut Traffic) {
        for node in self.nodes() {
            if self.releases[node] != release {
                self.cluster.stop(node).await;
                self.boot_as(node, release).await;
                traffic.advance().await;
            }
        }
    }

    /// Stops a node for so long that it needs the leader's snapshot, and starts it as `release`.
    async fn return_by_snapshot(&mut self, node: usize, release: Release) {
        self.cluster.stop(node).await;
        let installs_before = self.cluster.log(node).matches(SNAPSHOT_INSTALLED).count();
        for change in 0..4 * SNAPSHOT_EVERY {
            let settings = serde_json::from_value(json!({"segment_age": format!("{}h", change + 1)})).unwrap();
            self.cluster.client().configure_topic(TOPIC, &settings).await.unwrap();
        }
        self.boot_as(node, release).await;
        let installs = self.cluster.log(node).matches(SNAPSHOT_INSTALLED).count();
        assert!(installs > installs_before, "n{node} was sent no snapshot");
    }

    /// Rolls every range, splits one and merges its halves again, all by requests to `node`.
    async fn reshape_through(&self, node: usize, traffic: &mut Traffic) {
        let client = self.cluster.client_of(node);
        self.cluster.seal_every_range(node, TOPIC).await;
        let ranges = client.topic(TOPIC).await.unwrap().ranges;
        let open = ranges.iter().find(|range| range.state == RangeState::Open).unwrap();
        let half = client.split(TOPIC, open.id).await.unwrap().ranges.last().unwrap().id;
        traffic.advance().await;
        client.merge(TOPIC, half).await.unwrap();
        traffic.advance().await;
    }

    /// Kills a node while it is a primary, and starts it again once the others have taken over.
    async fn fail_over(&mut self, node: usize, traffic: &mut Traffic) {
        self.cluster.make_primary(node, TOPIC).await;
        traffic.advance().await;
        self.cluster.kill(node);
        traffic.advance().await;
        self.boot_as(node, self.releases[node]).await;
    }

    /// Every node of the new release reports this format, and the latest that each member knows.
    async fn until_format_is(&self, format: u64) {
        let latest: Vec<_> = self.releases.iter().map(|release| release.latest_format()).collect();
        let expected = json!({"format": format, "latest": latest});
        for node in self.nodes_of(New) {
            let formats = async || formats_in(&self.cluster.http(node).get("/v1/cluster").await.ok());
            until(&format!("n{node} reports {expected}"), formats, |formats| *formats == expected).await;
        }
    }

    /// Asks through `node`, by HTTP and by the command line. The refusal must name just the members in `unready`.
    async fn assert_upgrade_is_refused(&self, node: usize, unready: &[usize]) {
        let reply = self.cluster.http(node).post("/v1/cluster/upgrade", "").await;
        let problem = reply.problem(409, "upgrade_required", "");
        let detail = problem["detail"].as_str().unwrap();
        let named: Vec<_> = self.nodes().filter(|&member| detail.contains(&name(member))).collect();
        assert_eq!(named, unready, "{detail}");
        let command = self.cluster.command("cluster upgrade").env("WAXWING_URL", &self.cluster.address(node));
        command.run().await.fails(&name(unready[0]));
    }

    /// The old binary will not start on this node's directory. The node is left stopped.
    async fn assert_old_release_refuses_the_directory(&mut self, node: usize) {
        self.cluster.stop(node).await;
        self.cluster.install(node, Old.program());
        self.cluster.boot(node);
        assert!(!self.cluster.ended(node).await.success());
        let log = self.cluster.log(node);
        assert!(log.lines().last().unwrap().contains("format 2"), "{log}");
    }

    fn assert_no_error_was_logged(&self) {
        for node in self.nodes() {
            let log = self.cluster.log(node);
            let errors: Vec<_> =
                log.lines().filter(|line| line.contains("ERROR") || line.contains("panicked")).collect();
            assert!(errors.is_empty(), "n{node} logged {errors:#?}");
        }
    }
}

/// From a view of the cluster: its format, and its members' latest formats in the order of their names.
fn formats_in(view: &Value) -> Value {
    let mut nodes = view["nodes"].as_array().unwrap().clone();
    nodes.sort_by_key(|node| node["name"].to_string());
    let latest: Vec<_> = nodes.iter().map(|node| &node["latest_format"]).collect();
    json!({"format": view["format"], "latest": latest})
}

/// A reader that stopped after its first page, and may go on at any later time.
struct Bookmark {
    read: Vec<StoredRecord>,
    cursor: String,
}

impl Bookmark {
    async fn from_node(cluster: &Cluster, node: usize) -> Self {
        let page = cluster.client_of(node).read(TOPIC, &ReadOptions::default()).await.unwrap();
        assert!(!page.records.is_empty());
        Self { read: page.records, cursor: page.cursor }
    }

    async fn assert_works_on(&self, cluster: &Cluster, node: usize) {
        cluster.client_of(node).read(TOPIC, &Start::Cursor(self.cursor.clone()).into()).await.unwrap();
    }

    /// Once writes have stopped: the cursor gives just the records that the first page did not.
    async fn assert_gives_the_rest(&self, cluster: &Cluster, node: usize) {
        let mut resumed = self.read.clone();
        resumed.extend(cluster.read_from(node, TOPIC, Start::Cursor(self.cursor.clone())).await);
        let mut whole = cluster.read_all(node, TOPIC).await;
        resumed.sort_by_key(|record| (record.range, record.offset));
        whole.sort_by_key(|record| (record.range, record.offset));
        assert!(resumed == whole, "the cursor leads to {} records of {}", resumed.len(), whole.len());
    }
}

/// Makes the cluster one of `most`, but for one node of `odd`, and puts each release through each role.
/// Returns a bookmark that the odd node gave.
async fn work_together(mixed: &mut Mixed, traffic: &mut Traffic, most: Release, odd: Release) -> Bookmark {
    mixed.move_all_to(most, traffic).await;
    // The leader changes release, so a node of `most` takes over, and sends it the snapshot.
    let odd_node = mixed.cluster.leader().await;
    mixed.return_by_snapshot(odd_node, odd).await;
    mixed.until_format_is(1).await;
    mixed.assert_upgrade_is_refused(mixed.nodes_of(New)[0], &mixed.nodes_of(Old)).await;

    for release in [most, odd] {
        mixed.reshape_through(mixed.nodes_of(release)[0], traffic).await;
    }
    // A leader of `most` fails over a primary of `odd`. Then a leader dies, and both releases elect the next.
    mixed.fail_over(odd_node, traffic).await;
    let leader = mixed.cluster.leader().await;
    mixed.fail_over(leader, traffic).await;

    let bookmark = Bookmark::from_node(&mixed.cluster, odd_node).await;
    bookmark.assert_works_on(&mixed.cluster, mixed.nodes_of(most)[0]).await;
    bookmark
}

#[tokio::test]
#[ignore = "needs WAXWING_FORMAT_1_BINARY"]
async fn two_releases_share_a_cluster_and_lose_nothing_through_a_rollback_and_an_upgrade() {
    let mut mixed = Mixed::found([Old; NODES]).await;
    mixed.cluster.create(TOPIC, json!({"ranges": 3, "segment_bytes": "64KiB"})).await;
    let mut traffic = Traffic::start(&mixed.cluster, TOPIC).await;
    let bookmarks = [
        Bookmark::from_node(&mixed.cluster, 0).await,
        work_together(&mut mixed, &mut traffic, Old, New).await,
        // Here every node has run the new release before one is put back.
        work_together(&mut mixed, &mut traffic, New, Old).await,
    ];

    mixed.move_all_to(New, &mut traffic).await;
    mixed.until_format_is(1).await;
    // A member that is down may come back with the old binary.
    mixed.cluster.stop(2).await;
    let alive = async || mixed.cluster.client_of(0).cluster().await.unwrap().nodes.iter().filter(|it| it.alive).count();
    until("n2 is missed", alive, |alive| *alive == 2).await;
    mixed.assert_upgrade_is_refused(0, &[2]).await;
    mixed.boot_as(2, New).await;

    mixed.cluster.command("cluster upgrade").run().await.ok();
    mixed.cluster.http(1).post("/v1/cluster/upgrade", "").await.ok();
    mixed.until_format_is(2).await;
    mixed.reshape_through(0, &mut traffic).await;
    mixed.assert_old_release_refuses_the_directory(1).await;
    mixed.boot_as(1, New).await;
    mixed.return_by_snapshot(2, New).await;

    mixed.nodes().for_each(|node| mixed.cluster.kill(node));
    mixed.nodes().for_each(|node| mixed.cluster.boot(node));
    traffic.advance().await;
    traffic.finish_and_check(&mut mixed.cluster).await;
    mixed.until_format_is(2).await;
    for (node, bookmark) in bookmarks.iter().enumerate() {
        bookmark.assert_gives_the_rest(&mixed.cluster, node).await;
    }
    mixed.assert_no_error_was_logged();
}

#[tokio::test]
#[ignore = "needs WAXWING_FORMAT_1_BINARY"]
async fn the_old_command_line_goes_on_with_its_token_group_and_producer_after_an_upgrade_under_load() {
    const ADMIN: &str = "the-admin-token-of-this-test";
    let mut cluster = Cluster::unstarted(NODES, &[]);
    let admin_file = cluster.dir.path().join("admin");
    fs::write(&admin_file, ADMIN).unwrap();
    cluster.add_flags(&["--admin-token-file", admin_file.to_str().unwrap()]);
    cluster.token = Some(ADMIN.into());
    (0..NODES).for_each(|node| cluster.install(node, Old.program()));
    cluster.found().await;
    let urls = cluster.urls();
    let old = |token: &str, words: &str| {
        waxwing_at(&Old.program(), words).env("WAXWING_URL", &urls).env("WAXWING_TOKEN", token)
    };

    old(ADMIN, "topic create t --ranges 3").run().await.ok();
    old(ADMIN, "topic create shop").run().await.ok();
    let token = old(ADMIN, "token create till --role write --prefix shop").run().await.ok().trim().to_owned();
    old(&token, "produce shop --producer till").feed(b"1\n2\n").await.ok();
    assert_eq!(old(&token, "consume shop --group g").run().await.ok(), "1\n2\n");

    let mut traffic = Traffic::start(&cluster, TOPIC).await;
    let bookmark = Bookmark::from_node(&cluster, 0).await;
    let mut mixed = Mixed { cluster, releases: vec![Old; NODES] };
    mixed.move_all_to(New, &mut traffic).await;
    mixed.cluster.client().upgrade().await.unwrap();
    traffic.advance().await;
    traffic.finish_and_check(&mut mixed.cluster).await;
    bookmark.assert_gives_the_rest(&mixed.cluster, 1).await;

    old(&token, "produce shop --producer till").feed(b"1\n2\n").await.ok();
    old(&token, "produce shop").feed(b"3\n").await.ok();
    assert_eq!(old(&token, "consume shop --group g").run().await.ok(), "3\n");
    old(&token, "consume t").run().await.fails("needs a token");
    for words in [
        "cluster status",
        "cluster heal",
        "topic list",
        "topic set shop --retention-age 7d",
        "topic split shop",
        "topic merge shop 1",
        "topic segments shop",
        "group reset shop g --to earliest",
        "group list shop",
        "token revoke till",
        "topic delete shop",
    ] {
        old(ADMIN, words).run().await.ok();
    }
    mixed.assert_no_error_was_logged();
}

#[tokio::test]
#[ignore = "needs WAXWING_FORMAT_1_BINARY"]
async fn a_cluster_with_one_old_founder_starts_at_format_1() {
    let mut mixed = Mixed::found([New, Old, New]).await;
    mixed.until_format_is(1).await;
    mixed.cluster.create(TOPIC, json!({"ranges": 3})).await;
    let mut traffic = Traffic::start(&mixed.cluster, TOPIC).await;
    // The new founders wrote nothing that the old release cannot read.
    mixed.move_all_to(Old, &mut traffic).await;
    traffic.finish_and_check(&mut mixed.cluster).await;
    mixed.assert_no_error_was_logged();
}

#[tokio::test]
#[ignore = "needs WAXWING_FORMAT_1_BINARY"]
async fn each_release_joins_a_format_1_cluster_of_the_other() {
    let mut mixed = Mixed::found([Old; NODES]).await;
    mixed.cluster.create(TOPIC, json!({"ranges": 3})).await;
    let mut traffic = Traffic::start(&mixed.cluster, TOPIC).await;
    mixed.join(New).await;
    mixed.until_format_is(1).await;

    mixed.move_all_to(New, &mut traffic).await;
    let old_node = mixed.join(Old).await;
    mixed.until_format_is(1).await;
    mixed.assert_upgrade_is_refused(0, &[old_node]).await;
    mixed.reshape_through(old_node, &mut traffic).await;
    traffic.finish_and_check(&mut mixed.cluster).await;
    mixed.assert_no_error_was_logged();
}

#[tokio::test]
#[ignore = "needs WAXWING_FORMAT_1_BINARY"]
async fn the_old_release_can_neither_open_nor_join_a_cluster_that_the_new_one_founded() {
    let mut mixed = Mixed::found([New; NODES]).await;
    let founder = 1;
    let joiner = mixed.join(New).await;
    mixed.until_format_is(2).await;
    for node in [founder, joiner] {
        mixed.assert_old_release_refuses_the_directory(node).await;
        mixed.boot_as(node, New).await;
    }

    let cluster = &mut mixed.cluster;
    let outsider = cluster.add();
    cluster.install(outsider, Old.program());
    cluster.boot(outsider);
    let is_kept_out = |log: &String| log.contains("refuses this node") || log.contains("not serving yet");
    until("the old node says that it is kept out", async || cluster.log(outsider), is_kept_out).await;
    assert_eq!(cluster.client_of(0).cluster().await.unwrap().nodes.len(), mixed.releases.len());
}
