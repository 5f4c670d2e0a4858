//! Watching the cluster's status until a drain, a rebalance or all healing is over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
use waxwing::Client;

use super::describe::bytes;
use crate::cli::output::{Output, note, size};

const POLL: Duration = Duration::from_millis(500);

pub async fn follow_drain(client: &Client, name: &str, output: Output) -> Result<()> {
    let mut reported = None;
    loop {
        let nodes = client.cluster().await?.nodes;
        let node = nodes.iter().find(|node| node.name == name).with_context(|| format!("{name} was removed"))?;
        if node.copies == 0 {
            return output.done(format_args!("{name} holds no copies, and can be removed"));
        }
        // The first view may be from before the drain began.
        ensure!(node.draining || reported.is_none(), "the drain of {name} was cancelled");
        if node.draining && reported != Some(node.copies) {
            reported = Some(node.copies);
            let caveat = if node.alive { "" } else { "; it is down, and any that only it holds wait for its return" };
            note(format_args!("copies left on {name}: {}{caveat}", node.copies));
        }
        sleep(POLL).await;
    }
}

pub async fn wait_until_well(client: &Client, members: usize, limit: Duration) -> Result<()> {
    let began = Instant::now();
    let client = client.clone().with_patience(POLL);
    loop {
        let obstacle = match client.cluster().await {
            Ok(cluster) => obstacle_to_stopping(&cluster, members),
            Err(error) if error.code.is_transient() => Some(error.detail),
            Err(error) => return Err(error.into()),
        };
        let Some(obstacle) = obstacle else { return Ok(()) };
        let limit_text = humantime::format_duration(limit);
        ensure!(began.elapsed() < limit, "the cluster is not well after a --timeout of {limit_text}: {obstacle}");
        sleep(POLL).await;
    }
}

fn obstacle_to_stopping(cluster: &waxwing::Cluster, members: usize) -> Option<String> {
    if cluster.nodes.len() < members {
        return Some(format!("it has {} of {members} members", cluster.nodes.len()));
    }
    if let Some(node) = cluster.nodes.iter().find(|node| !node.alive || !node.trouble.is_empty()) {
        return Some(format!("{}: {}", node.name, node.trouble.first().map_or("it is down", String::as_str)));
    }
    if cluster.leader.is_none() {
        return Some("it has no leader".into());
    }
    if let Some(blocked) = cluster.blocked.first() {
        return Some(format!("range {} of {} is blocked: {}", blocked.range, blocked.topic, blocked.reason));
    }
    let waxwing::Cluster { under_replicated, unsettled, .. } = cluster;
    let is_healing = under_replicated + unsettled > 0;
    is_healing.then(|| format!("{under_replicated} segments are under-replicated, and {unsettled} copies unsettled"))
}

pub async fn follow_rebalance(client: &Client, output: Output) -> Result<()> {
    let mut reported = String::new();
    loop {
        let cluster = client.cluster().await?;
        let loads: Vec<_> =
            cluster.nodes.iter().map(|node| format!("{} {}", node.name, bytes(node.used_bytes))).collect();
        let loads = loads.join(", ");
        if !cluster.rebalancing {
            ensure!(!cluster.rebalance_cancelled, "the rebalance was cancelled: {loads}");
            return output.done(format_args!("the rebalance is over: {loads}"));
        }
        let mut progress = format!("rebalancing: {loads}");
        if let Some(excess) = bytes_above_the_mean(&cluster) {
            progress += &format!("; up to {} left to move", size(excess));
        }
        if let Some(node) = cluster.nodes.iter().find(|node| !node.trouble.is_empty()) {
            progress += &format!("; it may wait for {}, since {}", node.name, node.trouble[0]);
        }
        if progress != reported {
            note(&progress);
            reported = progress;
        }
        sleep(POLL).await;
    }
}

/// `None` if some node could not be asked.
fn bytes_above_the_mean(cluster: &waxwing::Cluster) -> Option<u64> {
    let staying = cluster.nodes.iter().filter(|node| !node.draining);
    let used: Vec<u64> = staying.map(|node| node.used_bytes).collect::<Option<_>>()?;
    let mean = used.iter().sum::<u64>().checked_div(used.len() as u64)?;
    Some(used.iter().map(|bytes| bytes.saturating_sub(mean)).sum())
}
