//! `waxwing bench key`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rand::seq::IteratorRandom;

use super::changelog::{self, Written};
use super::latency::Samples;
use super::{Benchmark, ONE, Report, Site, Workload};

const KEYS_READ: usize = 50;

#[derive(Args)]
pub struct Key {
    /// How many records to write
    #[arg(long, default_value = "250000")]
    records: NonZeroU32,
    /// How many keys to spread them over
    #[arg(long, default_value = "100000")]
    keys: NonZeroU32,
}

impl Benchmark for Key {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let topic = site.create_topic(ONE).await?;
        let records = self.records.get().into();
        let written = changelog::fill(site, &topic, records, self.keys, workload.record_size.0).await?;

        let mut by_key = Samples::default();
        let mut verified = 0;
        for (key, expected) in written.iter().sample(&mut rand::rng(), KEYS_READ) {
            let mut found = Written::default();
            let began = Instant::now();
            changelog::read(&site.client, &topic, Some(key.clone()), |record| found.add(record)).await?;
            by_key.record(began.elapsed());
            ensure!(found == *expected, "a read of {key:?} gave {} of {} records", found.records, expected.records);
            verified += found.records;
        }

        let mut count = 0;
        let began = Instant::now();
        changelog::read(&site.client, &topic, None, |_| count += 1).await?;
        let full_ms = began.elapsed().as_secs_f64() * 1e3;
        ensure!(count == written.values().map(|key| key.records).sum::<u64>(), "a full read gave {count} records");

        let by_key = by_key.latency();
        report.figure("latency", "a read of one key", &by_key);
        report.figure("full_read_ms", "a full read, in ms", full_ms.round());
        report.figure("times_faster", "times faster, at p50", (full_ms / by_key.p50_ms).round());
        if let Some(share) = share_of_indexes(&site.data_dirs()).context("cannot list the segments")? {
            report.figure("index_percent", "more disk, in percent", (share * 1e4).round() / 1e2);
        }
        report.verified(verified);
        Ok(())
    }
}

/// The size of the indexes by key, over that of the logs. `None` if the directories are not known.
fn share_of_indexes(data_dirs: &[PathBuf]) -> io::Result<Option<f64>> {
    let mut index_bytes = 0;
    let mut log_bytes = 0;
    for dir in data_dirs {
        for file in fs::read_dir(dir.join("segments"))? {
            let path = file?.path();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("keys") => index_bytes += path.metadata()?.len(),
                Some("log") => log_bytes += path.metadata()?.len(),
                _ => {}
            }
        }
    }
    Ok((log_bytes > 0).then(|| index_bytes as f64 / log_bytes as f64))
}
