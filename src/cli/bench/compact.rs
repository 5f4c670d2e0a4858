//! `waxwing bench compact`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use tokio::time::sleep;
use waxwing::{Client, TopicSettings};

use super::changelog::{self, Changelog};
use super::latency::Latency;
use super::load::{Load, Measured, Shape};
use super::{Benchmark, ONE, Report, Site, Workload};
use crate::cli::topic::all_segments;

const CONNECTIONS: NonZeroU32 = NonZeroU32::new(64).unwrap();
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A compaction that shows no progress for this long has failed.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Compact {
    /// How much to write
    #[arg(long, value_name = "SIZE", default_value = "1GB")]
    bytes: ByteSize,
    /// How many keys to spread it over
    #[arg(long, default_value = "100000")]
    keys: NonZeroU32,
    /// Records a second to append to another topic meanwhile
    #[arg(long, default_value = "5000")]
    rate: NonZeroU32,
    /// How long to time those appends before the compaction, and again after it
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

impl Benchmark for Compact {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let record_size = workload.record_size.0;
        let topic = site.create_topic(ONE).await?;
        let records = (self.bytes.0 / record_size.max(1)).max(1);
        let written = changelog::fill(site, &topic, records, self.keys, record_size).await?;
        let bytes_before = size_of(&site.client, &topic).await?;

        let client = site.client.clone();
        let rest = async || {
            sleep(self.duration).await;
            Ok(())
        };
        let before = self.append_during(site, workload, rest()).await?;
        let mut took = Duration::ZERO;
        let compaction = async {
            took = compact(&client, &topic).await?;
            Ok(())
        };
        let during = self.append_during(site, workload, compaction).await?;
        let after = self.append_during(site, workload, rest()).await?;

        verify(&client, &topic, &written).await?;
        let live: u64 = written.keys().map(|key| key.len() as u64 + record_size).sum();
        let bytes_after = size_of(&client, &topic).await?;
        // The disk may still be busy with the fill at first, which would flatter the compaction.
        let usual_p99 = before.p99_ms.min(after.p99_ms);
        let rounded = |ratio: f64| (ratio * 100.0).round() / 100.0;
        report.figure("bytes_before", "bytes before", bytes_before);
        report.figure("bytes_after", "bytes after", bytes_after);
        report.figure("times_live", "times the live data", rounded(bytes_after as f64 / live as f64));
        report.figure("seconds", "seconds", rounded(took.as_secs_f64()));
        report.figure("times_usual_p99", "times the usual p99", rounded(during.p99_ms / usual_p99));
        report.figure("latency_before", "appends before", before);
        report.figure("latency", "appends during", during);
        report.figure("latency_after", "appends after", after);
        report.verified(written.len() as u64);
        Ok(())
    }
}

impl Compact {
    async fn append_during(
        &self,
        site: &mut Site,
        workload: Workload,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Latency> {
        let topic = site.create_topic(ONE).await?;
        let shape = Shape { connections: CONNECTIONS, rate: Some(self.rate), ..workload.shape() };
        let mut load = Load::start(&site.client, &topic, shape)?;
        let worked = load.during(work).await?;
        worked?;
        let Measured { latency, ledger, .. } = load.finish().await?;
        ledger.verify(&site.client, &topic).await?;
        Ok(latency)
    }
}

/// Turns compaction on, and waits until nothing is pending. Returns how long that took.
async fn compact(client: &Client, topic: &str) -> Result<Duration> {
    let mut settings = TopicSettings::default();
    settings.compact = Some(true);
    settings.compact_after = Some(Duration::ZERO);
    let began = Instant::now();
    let mut state = client.configure_topic(topic, &settings).await?.compaction;
    let mut changed = began;
    while state.as_ref().is_none_or(|compaction| compaction.pending_bytes > 0) {
        ensure!(changed.elapsed() < PATIENCE, "the compaction has made no progress for {PATIENCE:?}");
        sleep(LOOK_EVERY).await;
        let now = client.topic(topic).await?.compaction;
        if now != state {
            changed = Instant::now();
        }
        state = now;
    }
    Ok(began.elapsed())
}

async fn size_of(client: &Client, topic: &str) -> Result<u64> {
    Ok(all_segments(client, topic).await?.iter().map(|segment| segment.bytes).sum())
}

async fn verify(client: &Client, topic: &str, written: &Changelog) -> Result<()> {
    let mut found = Changelog::new();
    changelog::read(client, topic, None, |record| {
        // The key is copied, or it would keep its whole page in memory.
        found.entry(record.key.iter().flatten().copied().collect()).or_default().add(record);
    })
    .await?;
    let is_last_alone = |key| found.get(key).is_some_and(|left| left.records == 1 && left.last == written[key].last);
    ensure!(
        found.len() == written.len() && written.keys().all(is_last_alone),
        "what is left is not each key's last record"
    );
    Ok(())
}
