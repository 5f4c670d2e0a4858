//! `waxwing bench seal`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use tokio::time::sleep;

use super::latency::Samples;
use super::ledger::Ledger;
use super::load::{Load, Measured, Shape};
use super::payloads::Payloads;
use super::writer::Writer;
use super::{Benchmark, ONE, Report, Site, Workload};

#[derive(Args)]
pub struct Seal {
    /// How many times to seal
    #[arg(long, visible_alias = "count", default_value = "200")]
    seals: NonZeroU32,
    /// How long each segment takes appends first
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Produces in flight meanwhile
    #[arg(long, default_value = "1")]
    connections: NonZeroU32,
}

impl Benchmark for Seal {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let shape = Shape { connections: self.connections, ..workload.shape() };
        let topic = site.create_topic(ONE).await?;
        let mut seals = Samples::default();
        let mut pauses = Samples::default();

        let mut load = Load::start(&site.client, &topic, shape)?;
        for _ in 0..self.seals.get() {
            load.during(sleep(self.interval)).await?;
            load.gap().await?;
            let asked = Instant::now();
            let sealed = load.during(site.client.seal(&topic, 0)).await?;
            sealed?;
            seals.record(asked.elapsed());
            pauses.record(load.gap().await?);
        }
        let Measured { throughput, latency, ledger, .. } = load.finish().await?;
        let verified = ledger.verify(&site.client, &topic).await?;

        let alone = self.seal_then_append(site, shape).await?;

        report.figure("load", "load", shape);
        for (key, label, samples) in [
            ("seal", "seal and roll", seals),
            ("pause", "producer's pause", pauses),
            ("seal_and_append", "a seal and the next append", alone.times),
        ] {
            let figure = samples.latency();
            report.figure(key, label, &figure);
            let appends = figure.p50_ms / latency.p50_ms;
            report.field(&format!("{key}_in_appends"), appends);
            report.row("  p50 in appends", format_args!("{appends:.1}"));
            site.count_syncs(report, &format!("{key}_in_syncs"), &figure);
        }
        report.figure("throughput", "append throughput", throughput);
        report.figure("latency", "append latency", &latency);
        site.count_syncs(report, "latency_in_syncs", &latency);
        report.verified(verified + alone.verified);
        Ok(())
    }
}

struct SealsAlone {
    /// From asking for each seal to the acknowledgement of an append that was sent once the seal had returned.
    times: Samples,
    verified: u64,
}

impl Seal {
    /// Seals a topic that has no other load, so that each time is one chain of steps with nothing queued ahead of it.
    async fn seal_then_append(&self, site: &mut Site, shape: Shape) -> Result<SealsAlone> {
        let topic = site.create_topic(ONE).await?;
        let payloads = Payloads::new(shape)?;
        let mut ledger = Ledger::new(payloads.clone());
        let mut writer = Writer::new(&site.client, &topic, payloads);
        let mut times = Samples::default();
        writer.append(&mut ledger).await?;
        for _ in 0..self.seals.get() {
            sleep(self.interval).await;
            let asked = Instant::now();
            site.client.seal(&topic, 0).await?;
            writer.append(&mut ledger).await?;
            times.record(asked.elapsed());
        }
        let verified = ledger.verify(&site.client, &topic).await?;
        Ok(SealsAlone { times, verified })
    }
}
