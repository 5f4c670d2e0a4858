//! `produce` and `consume` among other programs: growing files, slow readers, closed pipes and signals.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use crate::fixture::{Cluster, Running, text, until};

async fn cluster_with_topic(ranges: u32) -> Cluster {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": ranges})).await;
    cluster
}

fn append(path: &Path, text: &str) {
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

async fn stored(cluster: &Cluster) -> Vec<String> {
    cluster.read_all(0, "t").await.iter().map(|record| text(&record.value).to_owned()).collect()
}

async fn await_stored(cluster: &Cluster, words: &str) {
    until("the lines are stored", async || stored(cluster).await.join(" "), |stored| stored == words).await;
}

/// Lines of JSON, which spread over the ranges.
async fn fill(cluster: &Cluster, numbers: Range<u32>) {
    let lines: String = numbers.map(|number| format!("{{\"n\":{number}}}\n")).collect();
    cluster.command("produce t --key-field n").feed(lines.as_bytes()).await.ok();
}

async fn committed(cluster: &Cluster) -> u64 {
    cluster.client().group("t", "g").await.map_or(0, |group| group.positions.iter().map(|at| at.offset).sum())
}

async fn assert_group_is_left(cluster: &Cluster) {
    assert_eq!(cluster.client().group("t", "g").await.unwrap().members, []);
}

/// Is a worker that takes about 400 lines a second, and returns them all.
async fn work_slowly(mut member: Running) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(line) = member.next_line().await {
        lines.push(line);
        if lines.len() % 10 == 0 {
            sleep(Duration::from_millis(25)).await;
        }
    }
    member.wait().await.ok();
    lines
}

#[tokio::test]
async fn a_line_that_was_unfinished_is_stored_whole_once_it_has_grown() {
    let cluster = cluster_with_topic(1).await;
    for (more, produced) in [("alpha\ngam", 2), ("ma\n", 1), ("", 0), ("delta", 1), ("\r", 0), ("\nend\n", 1)] {
        append(&cluster.dir.path().join("log"), more);
        assert_eq!(cluster.command("produce t log --producer p --json").run().await.json()["produced"], produced);
    }
    assert_eq!(stored(&cluster).await, ["alpha", "gam", "gamma", "delta", "end"]);
}

#[tokio::test]
async fn a_named_stream_is_stored_as_it_comes_and_only_once() {
    let cluster = cluster_with_topic(1).await;
    let mut first = cluster.command("produce t --producer p").spawn();
    first.write(b"a\nb").await;
    await_stored(&cluster, "a").await;
    first.write(b"c\n").await;
    await_stored(&cluster, "a bc").await;
    first.end(Signal::KILL).await;
    cluster.command("produce t --producer p").feed(b"a\nbc\nd\n").await.ok();
    assert_eq!(stored(&cluster).await, ["a", "bc", "d"]);
}

#[tokio::test]
async fn a_followed_file_is_stored_once_through_rotations_and_restarts() {
    let cluster = cluster_with_topic(1).await;
    let log = cluster.dir.path().join("log");
    let rotated = cluster.dir.path().join("log.1");
    let follow = || cluster.command("produce t log --follow --producer p").spawn();
    append(&log, "head\nhal");
    let follower = follow();
    await_stored(&cluster, "head").await;
    append(&log, "f\n");
    await_stored(&cluster, "head half").await;

    fs::rename(&log, &rotated).unwrap();
    append(&log, "");
    append(&rotated, "late\n");
    append(&log, "head\nrenamed\n");
    await_stored(&cluster, "head half late head renamed").await;
    fs::write(&log, "head\nemptied-in-place\n").unwrap();
    let so_far = "head half late head renamed head emptied-in-place";
    await_stored(&cluster, so_far).await;
    follower.end(Signal::TERM).await.ok();

    append(&log, "restarted\n");
    let follower = follow();
    await_stored(&cluster, &format!("{so_far} restarted")).await;
    follower.end(Signal::KILL).await;

    append(&log, "missed\n");
    fs::rename(&log, &rotated).unwrap();
    append(&log, "new\n");
    cluster.command("produce t log.1 --producer p").run().await.ok();
    let follower = follow();
    await_stored(&cluster, &format!("{so_far} restarted missed new")).await;
    assert!(follower.end(Signal::TERM).await.stderr.contains("on the rotated file"));
}

#[tokio::test]
async fn produce_names_the_command_or_the_flag_that_would_take_its_input() {
    let cluster = cluster_with_topic(1).await;
    fs::write(cluster.dir.path().join("app.log.gz"), b"\x1f\x8b\x08\0junk\nmore").unwrap();
    cluster.command("produce t app.log.gz").run().await.fails("`gzip -dc app.log.gz`");
    cluster.command("produce t --key-field id").feed(b"{}\n").await.fails("--missing-key keyless");
    cluster.command("produce t - --follow").run().await.fails("regular file");
    cluster.command("produce t").feed(b"1\0\n\x002\0\n\0").await.fails("UTF-16");
    assert!(stored(&cluster).await.is_empty());
    for input in ["{}\noops\n{\"id\":", "{}\noops\n{\"id\": 1}\n"] {
        cluster
            .command("produce t --key-field id --missing-key keyless --producer p")
            .feed(input.as_bytes())
            .await
            .ok();
    }
    assert_eq!(stored(&cluster).await, ["{}", "oops", "{\"id\":", "{\"id\": 1}"]);
}

#[tokio::test]
async fn two_slow_members_get_each_record_about_once() {
    let cluster = cluster_with_topic(4).await;
    fill(&cluster, 0..4000).await;
    let member = || cluster.command("consume t --group g").spawn();
    let joins_late = async {
        until("the first is at work", async || committed(&cluster).await, |count| *count >= 300).await;
        work_slowly(member()).await
    };
    let (first, second) = tokio::join!(work_slowly(member()), joins_late);
    assert_eq!(first.iter().chain(&second).collect::<BTreeSet<_>>().len(), 4000);
    assert!(!second.is_empty() && first.len() + second.len() < 5000, "{} and {}", first.len(), second.len());
    assert_eq!(committed(&cluster).await, 4000);
}

#[tokio::test]
async fn a_member_keeps_its_lease_while_its_reader_takes_nothing() {
    let cluster = cluster_with_topic(1).await;
    fill(&cluster, 0..1000).await;
    let mut member = cluster.command("consume t --group g --member m").spawn();
    member.next_line().await;
    sleep(waxwing::Poll::new("m").lease + Duration::from_secs(1)).await;
    assert_eq!(cluster.client().group("t", "g").await.unwrap().members[0].ranges, [0]);
    assert_eq!(work_slowly(member).await.len(), 999);
}

#[tokio::test]
async fn without_follow_a_consumer_ends_at_what_was_there_when_it_began() {
    for words in ["consume t --group g", "consume t --show-cursor"] {
        let cluster = cluster_with_topic(2).await;
        fill(&cluster, 0..500).await;
        let mut consumer = cluster.command(words).spawn();
        consumer.next_line().await;
        cluster.client().split("t", 0).await.unwrap();
        fill(&cluster, 500..900).await;
        let mut printed = 1;
        while consumer.next_line().await.is_some() {
            printed += 1;
        }
        assert_eq!(printed, 500);

        let ran = consumer.wait().await;
        ran.ok();
        let cursor = ran.stderr.trim();
        let go_on = if cursor.is_empty() { words.to_owned() } else { format!("consume t --cursor {cursor}") };
        assert_eq!(cluster.command(&go_on).run().await.ok().lines().count(), 400);
    }
}

#[tokio::test]
async fn a_signal_ends_a_member_whose_pipe_is_full_and_commits_what_the_reader_can_still_take() {
    let cluster = cluster_with_topic(2).await;
    fill(&cluster, 0..30_000).await;
    let mut member = cluster.command("consume t --group g --follow").spawn();
    until("the pipe is nearly full", async || committed(&cluster).await, |count| *count >= 4000).await;
    member.signal(Signal::TERM);
    let members = async || cluster.client().group("t", "g").await.unwrap().members;
    until("it has left", members, Vec::is_empty).await;
    member.exited().await;
    let mut printed = 0;
    while member.next_line().await.is_some() {
        printed += 1;
    }
    member.wait().await.ok();
    assert_eq!(committed(&cluster).await, printed);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_consumer_and_what_was_left_in_it_is_not_committed() {
    let cluster = cluster_with_topic(1).await;
    fill(&cluster, 0..1).await;
    let mut idle = cluster.command("consume t --follow").spawn();
    idle.next_line().await;
    idle.close_output().await.ok();

    let mut member = cluster.command("consume t --group g --follow").spawn();
    member.next_line().await;
    until("the first is committed", async || committed(&cluster).await, |count| *count == 1).await;
    fill(&cluster, 1..1000).await;
    member.close_output().await.ok();
    assert_eq!(committed(&cluster).await, 1);
    assert_group_is_left(&cluster).await;
}

#[tokio::test]
async fn a_follower_prints_its_cursor_when_a_signal_ends_it() {
    let cluster = cluster_with_topic(1).await;
    cluster.command("produce t").feed(b"a\n").await.ok();
    let mut follower = cluster.command("consume t --follow --show-cursor").spawn();
    follower.line_with("a").await;
    let ran = follower.end(Signal::INT).await;
    ran.ok();
    cluster.command("produce t").feed(b"b\n").await.ok();
    assert_eq!(cluster.command(&format!("consume t --cursor {}", ran.stderr.trim())).run().await.ok(), "b\n");
}

#[tokio::test]
async fn a_member_ends_with_an_error_when_its_group_is_deleted() {
    let cluster = cluster_with_topic(1).await;
    fill(&cluster, 0..1).await;
    let mut member = cluster.command("consume t --group g --follow").spawn();
    member.next_line().await;
    cluster.client().delete_group("t", "g").await.unwrap();
    assert_eq!(member.next_line().await, None);
    member.wait().await.fails("has been deleted");
    assert_eq!(cluster.client().groups("t").await.unwrap(), []);
}

#[tokio::test]
async fn a_group_starts_where_it_is_told_and_a_bare_number_is_no_place() {
    let cluster = cluster_with_topic(1).await;
    let run = |words| cluster.command(words).run();
    cluster.command("produce t").feed(b"a\nb\n").await.ok();
    assert_eq!(run("consume t --group g --from latest").await.ok(), "");
    cluster.command("produce t").feed(b"c\n").await.ok();
    assert_eq!(run("consume t --group g --from latest").await.ok(), "c\n");

    run("group reset t g --to 0").await.fails("--range 0 --offset 0");
    run("consume t --from 2").await.fails("bare number");
    // As in the first release, this is a duration.
    assert_eq!(run("consume t --from 0").await.ok(), "");
    run("group reset t g --range 0 --offset 9").await.fails("ends at offset 3");
    run("group reset t g --range 0 --offset 1").await.ok();
    assert_eq!(run("consume t --group g").await.ok(), "b\nc\n");
}
