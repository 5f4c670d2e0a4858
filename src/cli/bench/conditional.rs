//! `waxwing bench conditional`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Args;
use futures_util::future::try_join_all;
use waxwing::{Client, ReadOptions, Record};

use super::latency::Throughput;
use super::{Benchmark, ONE, Report, Site, Workload, changelog};

/// The two kinds of append take turns, so that both meet the same machine.
const ROUNDS: u32 = 4;

#[derive(Args)]
pub struct Conditional {
    /// Writers, each with a key of its own and one request in flight
    #[arg(long, default_value = "64")]
    connections: NonZeroU32,
    /// How long to measure each kind of append
    #[arg(long, default_value = "8s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Conditional,
}

/// The appends of one kind, to a topic of their own.
struct Tally {
    kind: Kind,
    topic: String,
    records: u64,
    time: Duration,
}

impl Benchmark for Conditional {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()> {
        let size = workload.record_size.0;
        let value: Bytes = (0..size).map(|_| rand::random::<u8>()).collect();
        let mut tallies = Vec::new();
        for kind in [Kind::Plain, Kind::Conditional] {
            tallies.push(Tally { kind, topic: site.create_topic(ONE).await?, records: 0, time: Duration::ZERO });
        }
        for round in 0..ROUNDS {
            for tally in &mut tallies {
                let began = Instant::now();
                let until = began + self.duration / ROUNDS;
                let write = |writer| {
                    let record = Record::new(value.clone()).with_key(format!("key-{round}-{writer}"));
                    tokio::spawn(append_until(site.client.clone(), tally.topic.clone(), tally.kind, record, until))
                };
                for appended in try_join_all((0..self.connections.get()).map(write)).await? {
                    tally.records += appended?;
                }
                tally.time += began.elapsed();
            }
        }

        for Tally { topic, records, .. } in &tallies {
            let mut found = 0;
            changelog::read(&site.client, topic, None, |_| found += 1).await?;
            ensure!(found == *records, "{records} records were acknowledged, and {found} were read back");
        }
        let [plain, conditional] = [0, 1].map(|kind| Throughput::new(tallies[kind].records, size, tallies[kind].time));
        let share = conditional.records_per_second / plain.records_per_second;
        report.figure("plain", "plain", plain);
        report.figure("throughput", "on a condition", conditional);
        report.figure("share_of_plain", "share of the plain rate", (share * 100.0).round() / 100.0);
        report.verified(tallies.iter().map(|tally| tally.records).sum());
        Ok(())
    }
}

/// Returns how many records it appended. No one else writes its key, so a conflict is an error.
async fn append_until(client: Client, topic: String, kind: Kind, record: Record, until: Instant) -> Result<u64> {
    let mut options = ReadOptions::default();
    options.key = record.key.clone();
    let mut cursor = match kind {
        Kind::Plain => None,
        Kind::Conditional => Some(client.read(&topic, &options).await?.cursor),
    };
    let mut producer = client.producer(&topic);
    let records = [record];
    let mut appended = 0;
    while Instant::now() < until {
        let produced = match &cursor {
            None => producer.send(&records).await,
            Some(cursor) => producer.send_if_unchanged(&records, cursor).await,
        };
        cursor = produced.context("a produce failed")?.cursor;
        appended += 1;
    }
    Ok(appended)
}
