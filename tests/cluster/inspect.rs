//! The directories that real nodes leave behind, as `waxwing inspect` and the next start judge them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tokio::time::timeout;
use waxwing::Segment;

use crate::fixture::{Cluster, PATIENCE, PROGRAM, contents};

/// A killed node with two records in a settled segment, and one in the open segment after it.
async fn stopped_node() -> (Cluster, [Segment; 2]) {
    let mut cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    cluster.command("produce t").feed(b"first\nsecond\n").await.ok();
    cluster.client().seal("t", 0).await.unwrap();
    cluster.healthy().await;
    cluster.command("produce t").feed(b"third\n").await.ok();
    let segments = cluster.segments("t").await.try_into().unwrap();
    cluster.kill(0);
    (cluster, segments)
}

/// The JSON report, having checked that the exit status agrees with it and that nothing changed.
fn report(cluster: &Cluster) -> Value {
    let dir = cluster.data_dir(0);
    let before = contents(&cluster.data_dir(0));
    let output = Command::new(PROGRAM).args(["inspect", "--json"]).arg(&dir).output().unwrap();
    assert!(contents(&dir) == before, "the directory has changed");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), report["damage"] == json!([]), "{report}");
    report
}

fn states(report: &Value) -> Vec<&str> {
    report["copies"].as_array().unwrap().iter().map(|copy| copy["state"].as_str().unwrap()).collect()
}

/// Flips a bit where the file holds `text`.
fn rot(path: &Path, text: &str) {
    let mut bytes = fs::read(path).unwrap();
    let position = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[position] ^= 4;
    fs::write(path, bytes).unwrap();
}

/// Runs the binary as a user to whom file modes apply. It must fail, and its last words are returned.
async fn failure_of(cluster: &Cluster, words: &str) -> String {
    let mut command = tokio::process::Command::new(PROGRAM);
    if rustix::process::geteuid().is_root() {
        command = tokio::process::Command::new("setpriv");
        command.args(["--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search", PROGRAM]);
    }
    command.args(words.split(' ')).current_dir(cluster.dir.path()).kill_on_drop(true);
    let output = timeout(PATIENCE, command.output()).await.expect("it keeps running").unwrap();
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
}

#[tokio::test]
async fn a_file_that_may_not_be_read_is_named_and_all_is_as_it_was_once_it_may() {
    let (mut cluster, [sealed, active]) = stopped_node().await;
    let before = report(&cluster);
    let serve =
        format!("serve --name n0 --data-dir n0 --http {} --peer {}", cluster.address(0), cluster.peer_address(0));
    let logs = [active, sealed].map(|segment| format!("segments/{:020}.log", segment.id));
    let others = ["segments", "journal/log", "journal/checkpoint", "identity", "raft/log", "raft/snapshot"];
    for name in logs.iter().map(String::as_str).chain(others) {
        let path = cluster.data_dir(0).join(name);
        let permissions = path.metadata().unwrap().permissions();
        fs::set_permissions(&path, Permissions::from_mode(0o000)).unwrap();
        for words in [&serve, "inspect n0"] {
            let failure = failure_of(&cluster, words).await;
            assert!(failure.contains(name) && failure.contains("Permission denied"), "{words}, {name}: {failure}");
        }
        fs::set_permissions(&path, permissions).unwrap();
        assert_eq!(report(&cluster), before, "{name}");
    }

    cluster.boot(0);
    cluster.healthy().await;
    cluster.command("produce t").feed(b"fourth\n").await.ok();
    assert_eq!(cluster.read_all(0, "t").await.len(), 4);
}

#[tokio::test]
async fn a_sound_directory_is_described_and_left_as_it_was() {
    let (mut cluster, [sealed, active]) = stopped_node().await;
    let report = report(&cluster);
    assert_eq!([&report["name"], &report["journal"], &report["damage"]], [&json!("n0"), &json!("whole"), &json!([])]);
    assert_eq!(states(&report), ["settled", "open"]);
    for (index, (segment, end)) in [(&sealed, 2), (&active, 3)].into_iter().enumerate() {
        assert_eq!(report["copies"][index]["segment"], segment.id);
        assert_eq!(report["copies"][index]["end_offset"], end);
    }
    assert_eq!(report["copies"][0]["bytes"], sealed.bytes);

    let ran = cluster.command("inspect n0").run().await;
    let checksum = report["copies"][0]["checksum"].as_str().unwrap();
    assert!(ran.ok().lines().any(|line| line.contains("settled") && line.contains(checksum)), "{ran:?}");
    assert!(ran.ok().contains("no damage"), "{ran:?}");

    cluster.boot(0);
    assert_eq!(report["cluster"], cluster.healthy().await.id);
    assert_eq!(cluster.read_all(0, "t").await.len(), 3);
}

#[tokio::test]
async fn a_flipped_bit_or_a_missing_file_is_named_and_left_as_it_was() {
    let (cluster, [sealed, _]) = stopped_node().await;
    let copy = cluster.data_dir(0).join(format!("segments/{:020}.log", sealed.id));
    rot(&copy, "second");
    let found = report(&cluster);
    assert_eq!(states(&found), ["damaged", "open"]);
    assert!(found["copies"][0]["damage"].as_str().unwrap().contains("fails its checksum"), "{found}");
    cluster.command("inspect n0").run().await.fails(&format!("segment {}: at byte", sealed.id));

    fs::remove_file(copy).unwrap();
    assert_eq!(report(&cluster)["damage"], json!([format!("segment {}: its file is missing", sealed.id)]));
}

#[tokio::test]
async fn damage_to_the_journal_or_to_rafts_files_is_found() {
    let (cluster, _) = stopped_node().await;
    let path = |name: &str| cluster.data_dir(0).join(name);
    rot(&path("journal/log"), "third");
    let found = report(&cluster);
    assert_eq!([&found["journal"], &found["copies"][1]["uncertain"]], [&json!("bad_tail"), &json!(true)]);
    cluster.command("inspect n0").run().await.fails("torn or has rotted");

    fs::remove_file(path("journal/checkpoint")).unwrap();
    fs::write(path("raft/log"), "").unwrap();
    rot(&path("raft/snapshot"), "\x01");
    let found = report(&cluster);
    assert_eq!(states(&found), ["settled", "damaged"]);
    assert_eq!(
        found["damage"].as_array().unwrap()[..3],
        ["the journal is missing or corrupt", "raft/log: it is empty", "raft/snapshot: it fails its checksum"]
    );
}

#[tokio::test]
async fn what_is_not_a_stopped_nodes_directory_is_refused_in_one_line() {
    let mut cluster = Cluster::start(1).await;
    cluster.command("inspect n0").run().await.fails("another process is using it");
    cluster.healthy().await;
    cluster.kill(0);

    let empty = cluster.dir.path().join("empty");
    fs::create_dir(&empty).unwrap();
    cluster.command("inspect empty").run().await.fails("not a node's data directory");
    assert!(contents(&empty).is_empty());
    cluster.command("inspect n0/identity").run().await.fails("not a data directory");
    cluster.command("inspect absent").run().await.fails("cannot inspect absent");
    assert!(!cluster.dir.path().join("absent").exists());

    let identity = cluster.data_dir(0).join("identity");
    rot(&identity, "n0");
    cluster.command("inspect n0").run().await.fails("identity file is corrupt");
    let newer = r#"{"format":3}"#;
    fs::write(identity, format!("{newer}\n{:08x}\n", crc32fast::hash(newer.as_bytes()))).unwrap();
    cluster.command("inspect n0").run().await.fails("it has format 3");
}
