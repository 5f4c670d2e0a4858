//! `waxwing bench consume`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use tokio::time::sleep;
use waxwing::{ReadOptions, Start};

use super::latency::{Samples, Throughput};
use super::ledger::Verified;
use super::load::{Load, Shape, Writer};
use super::pages::{Format, Pages};
use super::{Benchmark, ONE, Report, Site, Workload};

const FILL_CONNECTIONS: NonZeroU32 = NonZeroU32::new(4).unwrap();
/// Long enough for a poll to be parked before its record is sent.
const PARKING_TIME: Duration = Duration::from_millis(2);
const TAIL_WAIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Consume {
    /// How many records to write, at least, and then read [default: 250000, or 1000 with --tail]
    #[arg(long)]
    records: Option<u64>,
    /// Records in each request that writes them
    #[arg(long, default_value = "256")]
    batch: NonZeroU32,
    /// The form in which to read them; json needs a cluster without tokens or TLS
    #[arg(long, default_value = "binary", ignore_case = true, conflicts_with = "tail")]
    format: Format,
    /// Send one record at a time to a parked reader, and time it from the send to the delivery
    #[arg(long, conflicts_with = "batch")]
    tail: bool,
}

impl Benchmark for Consume {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let topic = site.create_topic(ONE).await?;
        if self.tail {
            return tail(site, &topic, workload.shape(), self.records.unwrap_or(1_000), report).await;
        }
        let shape = Shape { batch: self.batch, connections: FILL_CONNECTIONS, ..workload.shape() };
        from_start(site, &topic, shape, self.records.unwrap_or(250_000), self.format, report).await
    }
}

/// One reader, whose time includes comparing every byte.
async fn from_start(
    site: &Site,
    topic: &str,
    shape: Shape,
    records: u64,
    format: Format,
    report: &mut Report,
) -> Result<()> {
    let mut load = Load::start(&site.client, topic, shape)?;
    load.wait_for_records(records).await?;
    let ledger = load.finish().await?.ledger;
    site.client.seal(topic, 0).await?;
    // Every replica now reads its copy back, which is part of writing it.
    site.wait_until_settled().await?;

    let pages = Pages::open(format, &site.client).await?;
    let began = Instant::now();
    let Verified { records: verified, page_times } = ledger.verify_in(pages, topic).await?;
    let throughput = Throughput::new(verified, shape.record_size, began.elapsed());
    report.figure("load", "written as", shape);
    report.figure("throughput", "read throughput", throughput);
    report.figure("latency", "page latency", page_times.latency());
    report.verified(verified);
    Ok(())
}

async fn tail(site: &Site, topic: &str, shape: Shape, records: u64, report: &mut Report) -> Result<()> {
    let mut writer = Writer::new(&site.client, topic, shape)?;
    let mut appends = Samples::default();
    let mut deliveries = Samples::default();
    let mut options = ReadOptions::from(Start::Earliest);
    options.wait = TAIL_WAIT;
    for _ in 0..records {
        let receive = async {
            let page = site.client.read(topic, &options).await?;
            Ok((page, Instant::now()))
        };
        let send = async {
            sleep(PARKING_TIME).await;
            let sent = Instant::now();
            writer.append().await?;
            appends.record(sent.elapsed());
            anyhow::Ok(sent)
        };
        let ((page, received), sent) = tokio::try_join!(receive, send)?;
        ensure!(page.records.len() == 1, "a parked read got {} records when one was sent", page.records.len());
        deliveries.record(received - sent);
        options.start = Start::Cursor(page.cursor);
    }
    let verified = writer.ledger.verify(&site.client, topic).await?;

    report.figure("load", "load", shape);
    report.figure("delivery", "send to delivery", deliveries.latency());
    report.figure("latency", "append latency", appends.latency());
    report.verified(verified);
    Ok(())
}
