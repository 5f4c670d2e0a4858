//! `waxwing bench failover`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use rustix::process::Signal;
use serde::Serialize;
use tokio::time::sleep;

use super::latency::{Latency, Samples};
use super::load::{Load, Shape};
use super::{Benchmark, ONE, Report, Site, Workload};
use crate::cli::local::LocalNode;

/// How long the load runs before the fault, and again once writes have resumed.
const STEADY_TIME: Duration = Duration::from_millis(300);
/// New topics go to the least loaded node, so every node has been a primary long before this.
const MAX_TOPICS: usize = 32;

#[derive(Args)]
pub struct Failover {
    /// The faults to measure, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "primary,leader,freeze")]
    mode: Vec<Mode>,
    /// How many times to cause each
    #[arg(long, visible_alias = "rounds", default_value = "5")]
    kills: NonZeroU32,
    /// Produces in flight meanwhile
    #[arg(long, default_value = "4")]
    connections: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    /// kill -9 a primary that is not the Raft leader
    Primary,
    /// kill -9 a primary that is the Raft leader
    Leader,
    /// SIGSTOP a primary that is not the Raft leader, so that its sockets stay open
    Freeze,
    /// SIGSTOP a primary that is the Raft leader
    FreezeLeader,
}

#[derive(Serialize)]
struct Series {
    mode: Mode,
    /// For each fault, the longest time in which no write was acknowledged.
    gaps_ms: Vec<f64>,
    gap: Latency,
}

impl Benchmark for Failover {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let nodes = site.nodes().context("this kills only nodes of its own; give no --url or WAXWING_URL")?;
        ensure!(nodes.len() >= 3 && workload.replicas >= 3, "writes outlive a node only with 3 --nodes and --replicas");
        let shape = Shape { connections: self.connections, ..workload.shape() };
        let mut all = Vec::new();
        let mut verified = 0;
        for &mode in &self.mode {
            let mut gaps_ms = Vec::new();
            let mut samples = Samples::default();
            for _ in 0..self.kills.get() {
                let Round { gap, verified_records } = round(site, shape, mode).await?;
                gaps_ms.push(gap.as_micros() as f64 / 1e3);
                samples.record(gap);
                verified += verified_records;
            }
            all.push(Series { mode, gaps_ms, gap: samples.latency() });
        }
        report.figure("load", "load", shape);
        report.field("faults", &all);
        for Series { mode, gaps_ms, gap } in &all {
            let fault = match mode {
                Mode::Primary => "gap, primary killed",
                Mode::Leader => "gap, primary and leader killed",
                Mode::Freeze => "gap, primary frozen",
                Mode::FreezeLeader => "gap, primary and leader frozen",
            };
            report.row(fault, gap);
            report.row("  each", format_args!("{gaps_ms:.0?} ms"));
        }
        report.verified(verified);
        Ok(())
    }
}

struct Round {
    /// The longest time in which no write was acknowledged.
    gap: Duration,
    verified_records: u64,
}

/// Causes one fault under load, and undoes it.
async fn round(site: &mut Site, shape: Shape, mode: Mode) -> Result<Round> {
    let Victim { topic, primary } = choose_victim(site, mode).await?;
    let mut load = Load::start(&site.client, &topic, shape)?;
    load.during(sleep(STEADY_TIME)).await?;
    load.gap().await?;

    let node = process(site, &primary)?;
    match mode {
        Mode::Primary | Mode::Leader => node.kill().await?,
        Mode::Freeze | Mode::FreezeLeader => node.signal(Signal::STOP)?,
    }
    // A signal takes a moment to arrive, so the first write after it proves nothing.
    load.during(sleep(STEADY_TIME)).await?;
    let gap = load.gap().await?;
    match mode {
        Mode::Primary | Mode::Leader => node.start()?,
        Mode::Freeze | Mode::FreezeLeader => node.signal(Signal::CONT)?,
    }
    load.during(sleep(STEADY_TIME)).await?;
    let ledger = load.finish().await?.ledger;

    site.wait_until_healthy().await?;
    let verified_records = ledger.verify(&site.client, &topic).await?;
    site.delete_topics().await?;
    restart_all(site).await?;
    Ok(Round { gap, verified_records })
}

/// A node that has caused a failover is made no primary for a while. A restart ends that, for the next round's sake.
async fn restart_all(site: &mut Site) -> Result<()> {
    for node in site.nodes().unwrap_or_default() {
        node.kill().await?;
    }
    for node in site.nodes().unwrap_or_default() {
        node.start()?;
    }
    site.wait_until_healthy().await
}

/// A new topic, and the name of the node that leads its segment.
struct Victim {
    topic: String,
    primary: String,
}

/// Creates topics until one has its primary on the Raft leader, or off it, as `mode` needs.
async fn choose_victim(site: &mut Site, mode: Mode) -> Result<Victim> {
    let wants_the_leader = matches!(mode, Mode::Leader | Mode::FreezeLeader);
    for _ in 0..MAX_TOPICS {
        let topic = site.create_topic(ONE).await?;
        let Some(segment) = site.client.segments(&topic, None).await?.segments.pop() else { continue };
        let Some(leader) = site.client.cluster().await?.leader else { continue };
        let is_the_leader = segment.primary == leader;
        if is_the_leader == wants_the_leader {
            return Ok(Victim { topic, primary: segment.primary });
        }
    }
    bail!("none of {MAX_TOPICS} new topics had its primary on the right node")
}

fn process<'a>(site: &'a mut Site, name: &str) -> Result<&'a mut LocalNode> {
    let nodes = site.nodes().unwrap_or_default();
    nodes.iter_mut().find(|node| node.name == name).with_context(|| format!("no process is {name}"))
}
