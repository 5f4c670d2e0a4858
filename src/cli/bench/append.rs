//! `waxwing bench append`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::time::sleep;

use super::load::{Load, Measured, Shape};
use super::payloads::BodyFormat;
use super::writer::ProducerKind;
use super::{Benchmark, Report, Site, Workload};

/// A load has kept to its rate if it ends no further behind than this, or than a hundredth of its duration.
const MAX_BEHIND: Duration = Duration::from_millis(50);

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
    /// The form of each request's body
    #[arg(long, default_value = "binary", ignore_case = true)]
    format: BodyFormat,
    /// Give each record a key, so that the cluster divides every request among the ranges
    #[arg(long)]
    keyed: bool,
    /// Whether requests name their producer
    #[arg(long, default_value = "idempotent", ignore_case = true)]
    producer: ProducerKind,
}

impl Benchmark for Append {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let Self { batch, connections, ranges, rate, format, keyed, producer, .. } = *self;
        let shape = Shape { batch, connections, ranges, rate, format, keyed, producer, ..workload.shape() };
        let topic = site.create_topic(ranges).await?;

        let mut load = Load::start(&site.client, &topic, shape)?;
        load.during(sleep(self.warmup)).await?;
        load.restart_measuring();
        load.during(sleep(self.duration)).await?;
        let Measured { throughput, latency, behind, ledger } = load.finish().await?;
        let verified = ledger.verify(&site.client, &topic).await?;

        report.figure("load", "load", shape);
        report.figure("throughput", "throughput", throughput);
        if let Some(behind) = behind {
            self.report_rate(behind, report);
        }
        report.figure("latency", "latency", &latency);
        site.count_syncs(report, "latency_in_syncs", &latency);
        report.verified(verified);
        Ok(())
    }
}

impl Append {
    fn report_rate(&self, behind: Duration, report: &mut Report) {
        let is_reached = behind <= MAX_BEHIND.max(self.duration / 100);
        report.field("rate_reached", is_reached);
        report.field("behind_ms", behind.as_secs_f64() * 1e3);
        if is_reached {
            report.row("--rate", "reached");
        } else {
            let seconds = behind.as_secs_f64();
            report.row("--rate", format_args!("NOT REACHED: the load ended {seconds:.2} s behind its schedule"));
            report.row(
                "",
                "The latency includes that wait. Lower --rate, or try more --connections or a larger --batch.",
            );
        }
    }
}
