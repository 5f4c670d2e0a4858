//! What a larger cluster costs at rest, and how long its writes pause when a primary dies. It prints its figures, and
//! checks only that nothing is lost.
//!
//! `WAXWING_SCALE_NODES` lists the sizes, and is `5,15,50` by default.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;
use waxwing::{Record, Segment};

use super::{found_open, in_zones};
use crate::fixture::{Cluster, Network, eventually, number, setting};

const SETTLE_FOR: Duration = Duration::from_secs(15);
const REST_FOR: Duration = Duration::from_secs(30);
/// In `/proc`, on every architecture that Linux has had for many years.
const TICKS_PER_SECOND: f64 = 100.0;
const ROUNDS: usize = 5;
/// How long writes go on before a fault, and again once they have resumed.
const STEADY_TIME: Duration = Duration::from_millis(500);
const TOPIC: &str = "gap";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// The primary is also the control plane's leader.
    KillLeader,
    Freeze,
}

#[tokio::test]
#[ignore = "a benchmark, which needs root"]
async fn measure_clusters_of_several_sizes() {
    let sizes: String = setting("WAXWING_SCALE_NODES").unwrap_or("5,15,50".into());
    for nodes in sizes.split(',').map(|size| size.trim().parse().unwrap()) {
        let (mut cluster, network) = in_zones(nodes);
        found_open(&mut cluster, &network).await;
        cluster.create(TOPIC, json!({"ranges": 2 * nodes})).await;
        measure_rest(&mut cluster, &network, nodes).await;

        let mut acknowledged = 0;
        for fault in [Fault::Kill, Fault::KillLeader, Fault::Freeze] {
            let mut gaps = Vec::new();
            for _ in 0..ROUNDS {
                gaps.push(measure_gap(&mut cluster, nodes, fault, &mut acknowledged).await.as_millis());
            }
            gaps.sort_unstable();
            println!("{nodes} nodes, {fault:?}: median gap {} ms, of {gaps:?}", gaps[ROUNDS / 2]);
        }
        // The last victim may still be starting.
        let leader = cluster.leader().await;
        assert_eq!(cluster.read_all(leader, TOPIC).await.len(), acknowledged);
    }
}

async fn measure_rest(cluster: &mut Cluster, network: &Network, nodes: usize) {
    let leader = cluster.leader().await;
    sleep(SETTLE_FOR).await;
    let cpu_before: Vec<_> = (0..nodes).map(|node| cpu_seconds(cluster.pid(node))).collect();
    let bytes_before = network.bytes_carried();
    sleep(REST_FOR).await;

    let seconds = REST_FOR.as_secs_f64();
    let percent = |node: usize| 100.0 * (cpu_seconds(cluster.pid(node)) - cpu_before[node]) / seconds;
    let mut others: Vec<_> = (0..nodes).filter(|node| *node != leader).map(percent).collect();
    others.sort_by(f64::total_cmp);
    let kilobytes = (network.bytes_carried() - bytes_before) as f64 / 1e3 / seconds / nodes as f64;
    println!(
        "{nodes} nodes at rest: the leader uses {:.2}% of a core, the others a median of {:.2}% and at most {:.2}%; \
         each sends {kilobytes:.1} kB/s",
        percent(leader),
        others[others.len() / 2],
        others[others.len() - 1],
    );
}

/// In user mode and in the kernel.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let ticks: f64 = after_name.split(' ').skip(11).take(2).map(|field| field.parse::<f64>().unwrap()).sum();
    ticks / TICKS_PER_SECOND
}

/// The longest time without an ack to a producer that has one record in flight, through a node that stays up.
async fn measure_gap(cluster: &mut Cluster, nodes: usize, fault: Fault, acknowledged: &mut usize) -> Duration {
    let leader = cluster.leader().await;
    let is_victim = |segment: &Segment| (number(&segment.primary) == leader) == (fault == Fault::KillLeader);
    // A node that has failed is given nothing to lead for a while.
    let target = eventually("a fit node leads a range", async || {
        let found = cluster.active_segments(leader, TOPIC).await.into_iter().find(is_victim);
        if found.is_none() {
            cluster.client().seal(TOPIC, 0).await.unwrap();
            sleep(STEADY_TIME).await;
        }
        found.ok_or("none does")
    })
    .await;
    let victim = number(&target.primary);
    let mut producer = cluster.client_of((victim + 1) % nodes).producer(TOPIC).to_range(target.range);
    let mut write_for = async |time| {
        let mut longest = Duration::ZERO;
        let mut steady_since = Instant::now();
        while steady_since.elapsed() < time {
            let sent = Instant::now();
            producer.send(&[Record::new("record")]).await.unwrap();
            *acknowledged += 1;
            if sent.elapsed() > longest {
                longest = sent.elapsed();
                steady_since = Instant::now();
            }
        }
        longest
    };

    write_for(STEADY_TIME).await;
    cluster.signal(victim, if fault == Fault::Freeze { Signal::STOP } else { Signal::KILL });
    let gap = write_for(STEADY_TIME).await;
    cluster.signal(victim, Signal::KILL);
    cluster.ended(victim).await;
    cluster.boot(victim);
    gap
}
