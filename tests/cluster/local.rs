//! The commands that run clusters of their own: `dev` and `bench`.

use std::net::TcpStream;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::fixture::{Cluster, Http, Port, Running, eventually, until, waxwing};

/// The three HTTP ports of `dev`, followed by its three peer ports.
async fn dev_ports() -> Vec<Port> {
    eventually("six ports are free", async || {
        let first = Port::any();
        let others = [1, 2, 100, 101, 102].map(|offset| Port::at(first.number.saturating_add(offset)));
        [Ok(first)].into_iter().chain(others).collect()
    })
    .await
}

async fn pid(dev: &mut Running, line_with: &str) -> Pid {
    let line = dev.line_with(line_with).await;
    Pid::from_raw(line.split_once("pid ").unwrap().1.split(' ').next().unwrap().parse().unwrap()).unwrap()
}

#[tokio::test]
async fn dev_serves_the_first_minute_restarts_a_node_keeps_its_data_and_leaves_no_process() {
    let dir = TempDir::new().unwrap();
    let ports = dev_ports().await;
    let dev = |flags: &str| waxwing(&format!("dev --port {}{flags}", ports[0].number)).within(dir.path());
    let [first, second] = [0, 1].map(|node| Http(ports[node].to_string()));
    let listening = async || ports.iter().filter(|port| TcpStream::connect(port.to_string()).is_ok()).count();

    let mut running = dev("").spawn();
    let n1 = pid(&mut running, "n1").await;
    running.line_with("Ctrl-C").await;
    first.put("/v1/topics/orders", "").await.expect(201);
    first.post("/v1/topics/orders/records", r#"{"records":[{"key":"a","value":"hello"}]}"#).await.ok();
    assert_eq!(second.get("/v1/topics/orders/records").await.values(), ["hello"]);
    dev("").run().await.fails("choose another --port");

    kill_process(n1, Signal::KILL).unwrap();
    assert_ne!(pid(&mut running, "n1 restarted").await, n1);
    running.end(Signal::INT).await.ok();
    assert_eq!(listening().await, 0);
    if cfg!(feature = "kafka") {
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let flag = format!(" --kafka-port {}", taken.local_addr().unwrap().port());
        dev(&flag).run().await.fails("choose another --kafka-port");
    }
    dev(" --nodes 2").run().await.fails("was made with --nodes 3");

    let mut running = dev("").spawn();
    running.line_with("Ctrl-C").await;
    assert_eq!(first.get("/v1/topics/orders/records").await.values(), ["hello"]);
    running.end(Signal::KILL).await;
    until("the nodes have gone", listening, |&count| count == 0).await;
}

#[tokio::test]
async fn benchmarks_of_a_given_cluster_verify_their_records_and_leave_no_topic() {
    let cluster = Cluster::start(3).await;
    for (words, figure) in [
        ("append --duration 300ms --warmup 50ms --connections 2 --ranges 3 --batch 4", "latency"),
        ("append --duration 300ms --warmup 0s --connections 2 --rate 50 --record-size 10", "latency"),
        ("append --duration 100ms --warmup 0s --connections 2 --batch 4 --format lines --producer unnamed", "latency"),
        ("append --duration 100ms --warmup 0s --connections 2 --batch 16 --format json --keyed --ranges 3", "latency"),
        ("append --duration 100ms --warmup 0s --connections 2 --batch 16 --keyed --ranges 2", "latency"),
        ("consume --records 100 --batch 50 --format json", "latency"),
        ("seal --seals 3", "pause"),
        ("consume --records 500 --batch 50", "latency"),
        ("consume --tail --records 5", "delivery"),
        ("key --records 2000 --keys 100", "latency"),
        ("compact --bytes 1MB --keys 100 --rate 50 --duration 100ms", "latency"),
    ] {
        let report = cluster.command(&format!("bench {words} --json")).run().await.json();
        assert!(report["verified"].as_u64() > Some(0) && report[figure]["p50_ms"].is_number(), "{words}: {report}");
        assert!(
            report["replicas"] == 3 && report["retries"].is_u64() && report["sync_ms"].is_null(),
            "{words}: {report}"
        );
    }
    let report = cluster.command("bench conditional --connections 2 --duration 200ms --json").run().await.json();
    assert!(report["verified"].as_u64() > Some(0) && report["share_of_plain"].is_number(), "{report}");
    assert_eq!(cluster.client().topics().await.unwrap(), []);
}

#[tokio::test]
async fn bench_failover_reports_a_gap_for_each_fault_and_leaves_no_files() {
    let dir = TempDir::new().unwrap();
    let report =
        waxwing("bench failover --kills 1 --connections 1 --dir . --json").within(dir.path()).run().await.json();
    let faults = report["faults"].as_array().unwrap();
    assert_eq!(faults.iter().map(|fault| &fault["mode"]).collect::<Vec<_>>(), ["primary", "leader", "freeze"]);
    assert!(faults.iter().all(|fault| fault["gaps_ms"][0].is_number()), "{report}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn bench_with_slow_syncs_delays_every_append_and_counts_the_syncs() {
    let dir = TempDir::new().unwrap();
    let words = "bench seal --slow-sync 20ms --nodes 1 --seals 2 --dir . --json";
    let report = waxwing(words).within(dir.path()).run().await.json();
    assert!(report["sync_ms"].as_f64() >= Some(20.0), "{report}");
    assert!(report["latency"]["p50_ms"].as_f64() >= Some(20.0), "{report}");
    for figure in ["latency_in_syncs", "seal_and_append_in_syncs", "seal_in_appends", "pause_in_appends"] {
        assert!(report[figure].as_f64() > Some(0.0), "{figure}: {report}");
    }
}

#[tokio::test]
async fn bench_says_when_it_got_fewer_replicas_or_a_lower_rate_than_was_asked() {
    let dir = TempDir::new().unwrap();
    // One connection cannot send 1,000 requests a second if each waits for a sync of 20 ms.
    let words =
        "bench append --nodes 1 --slow-sync 20ms --rate 1000 --connections 1 --warmup 0s --duration 300ms --dir .";
    let text = waxwing(words).within(dir.path()).run().await.ok().to_owned();
    assert!(text.contains("NOT REACHED") && text.contains("1, though --replicas asked for 3"), "{text}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cold_read_is_set_against_direct_reads() {
    // The system's temporary directory may be in memory, where there are no direct reads.
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let report =
        waxwing("bench consume --cold --nodes 1 --records 500 --dir . --json").within(dir.path()).run().await.json();
    assert!(report["verified"].as_u64() >= Some(500), "{report}");
    assert!(report["direct_read_bytes_per_second"].as_f64() > Some(0.0), "{report}");
}
