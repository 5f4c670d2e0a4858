//! `waxwing bench consume`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::time::sleep;
use waxwing::{ReadOptions, Start};

use super::disk::SettledFiles;
use super::latency::{Samples, Throughput};
use super::ledger::{Ledger, Verified};
use super::load::{Load, Shape};
use super::pages::{Format, Pages};
use super::payloads::Payloads;
use super::writer::Writer;
use super::{Benchmark, ONE, Report, Site, Workload};
use crate::cli::output::size;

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
    /// Drop the files from the page cache first, and afterwards time direct reads of them too; needs Linux
    #[arg(long, conflicts_with_all = ["tail", "url"])]
    cold: bool,
}

impl Benchmark for Consume {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let topic = site.create_topic(ONE).await?;
        if self.tail {
            return tail(site, &topic, workload.shape(), self.records.unwrap_or(1_000), report).await;
        }
        let shape = Shape { batch: self.batch, connections: FILL_CONNECTIONS, ..workload.shape() };
        self.read_from_start(site, &topic, shape, report).await
    }
}

impl Consume {
    /// One reader, whose time includes comparing every byte.
    async fn read_from_start(&self, site: &Site, topic: &str, shape: Shape, report: &mut Report) -> Result<()> {
        let mut load = Load::start(&site.client, topic, shape)?;
        load.wait_for_records(self.records.unwrap_or(250_000)).await?;
        let ledger = load.finish().await?.ledger;
        site.client.seal(topic, 0).await?;
        // Every replica now reads its copy back, which is part of writing it.
        site.wait_until_settled().await?;
        let cold_files = if self.cold { Some(drop_segments_from_cache(site)?) } else { None };

        let pages = Pages::open(self.format, &site.client).await?;
        let began = Instant::now();
        let Verified { records: verified, page_times } = ledger.verify_in(pages, topic).await?;
        let throughput = Throughput::new(verified, shape.record_size, began.elapsed());
        report.figure("load", "written as", shape);
        report.figure("throughput", "read throughput", &throughput);
        report.figure("latency", "page latency", page_times.latency());

        if let Some(files) = cold_files {
            let direct = files.direct_bytes_per_second().context("cannot read the segments directly")?;
            let share = throughput.bytes_per_second / direct;
            report.field("direct_read_bytes_per_second", direct);
            report.field("share_of_direct_read", share);
            report.row(
                "direct reads",
                format_args!("{}/s; the cold read reached {share:.2} of that", size(direct as u64)),
            );
        }
        report.verified(verified);
        Ok(())
    }
}

/// Drops the temporary cluster's segments from the page cache, and returns them.
fn drop_segments_from_cache(site: &Site) -> Result<SettledFiles> {
    let files = SettledFiles::find(&site.data_dirs()).context("cannot list the segments")?;
    files.drop_from_cache().context("cannot drop the segments from the page cache")?;
    Ok(files)
}

async fn tail(site: &Site, topic: &str, shape: Shape, records: u64, report: &mut Report) -> Result<()> {
    let payloads = Payloads::new(shape)?;
    let mut ledger = Ledger::new(payloads.clone());
    let mut writer = Writer::new(&site.client, topic, payloads);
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
            writer.append(&mut ledger).await?;
            appends.record(sent.elapsed());
            anyhow::Ok(sent)
        };
        let ((page, received), sent) = tokio::try_join!(receive, send)?;
        ensure!(page.records.len() == 1, "a parked read got {} records when one was sent", page.records.len());
        deliveries.record(received - sent);
        options.start = Start::Cursor(page.cursor);
    }
    let verified = ledger.verify(&site.client, topic).await?;

    report.figure("load", "load", shape);
    report.figure("delivery", "send to delivery", deliveries.latency());
    report.figure("latency", "append latency", appends.latency());
    report.verified(verified);
    Ok(())
}
