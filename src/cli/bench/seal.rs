//! `waxwing bench seal`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tokio::time::sleep;

use super::latency::Samples;
use super::load::{Load, Measured, Shape};
use super::{Benchmark, ONE, Output, Site, Workload};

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
    async fn measure(&self, site: &mut Site, workload: Workload, output: Output) -> Result<()> {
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
        let Measured { throughput, latency, ledger } = load.finish().await?;
        let verified = ledger.verify(&site.client, &topic).await?;

        let seal = seals.latency();
        let pause = pauses.latency();
        let report = json!({
            "load": shape, "seal": seal, "pause": pause,
            "throughput": throughput, "latency": latency, "verified": verified,
        });
        output.show(&report, |_, text| {
            text.row(&[&"load", &shape]);
            text.row(&[&"seal and roll", &seal]);
            text.row(&[&"producer's pause", &pause]);
            text.row(&[&"append throughput", &throughput]);
            text.row(&[&"append latency", &latency]);
            text.row(&[&"verified", &format_args!("{verified} records")]);
        })
    }
}
