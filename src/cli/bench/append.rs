//! `waxwing bench append`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::time::sleep;

use super::load::{Load, Measured, Shape};
use super::{Benchmark, Report, Site, Workload};

#[derive(Args)]
pub struct Append {
    /// Records in each request
    #[arg(long, default_value = "1")]
    batch: NonZeroU32,
    /// Requests in flight
    #[arg(long, default_value = "64")]
    connections: NonZeroU32,
    /// Ranges to spread the requests over
    #[arg(long, default_value = "1")]
    ranges: NonZeroU32,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How long to run before measuring
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    warmup: Duration,
    /// Offer this many records a second, and time each request from when it was due
    #[arg(long)]
    rate: Option<NonZeroU32>,
}

impl Benchmark for Append {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let Self { batch, connections, ranges, rate, .. } = *self;
        let shape = Shape { batch, connections, ranges, rate, ..workload.shape() };
        let topic = site.create_topic(ranges).await?;

        let mut load = Load::start(&site.client, &topic, shape)?;
        load.during(sleep(self.warmup)).await?;
        load.restart_measuring();
        load.during(sleep(self.duration)).await?;
        let Measured { throughput, latency, ledger } = load.finish().await?;
        let verified = ledger.verify(&site.client, &topic).await?;

        report.figure("load", "load", shape);
        report.figure("throughput", "throughput", throughput);
        report.figure("latency", "latency", &latency);
        site.count_syncs(report, "latency_in_syncs", &latency);
        report.verified(verified);
        Ok(())
    }
}
