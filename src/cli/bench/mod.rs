//! `waxwing bench`. Every benchmark reads back what was acknowledged before it reports a figure.

mod append;
mod changelog;
mod compact;
mod conditional;
mod consume;
mod disk;
mod failover;
mod key;
mod latency;
mod ledger;
mod load;
mod pace;
mod pages;
mod payloads;
mod report;
mod seal;
mod site;
mod writer;

use std::num::NonZeroU32;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use super::interruption;
use super::output::Output;
use load::Shape;
use report::Report;
use site::{Site, SiteArgs};

#[derive(Subcommand)]
pub enum Bench {
    /// The throughput and latency of produces
    Append(Run<append::Append>),
    /// The latency of a seal and roll, and the pause that a producer sees
    Seal(Run<seal::Seal>),
    /// The throughput of reads from the start, or the latency of a tail
    Consume(Run<consume::Consume>),
    /// The gap in writes when a primary is killed or frozen
    Failover(Run<failover::Failover>),
    /// A read of one key, beside a full read
    Key(Run<key::Key>),
    /// Appends on a condition on their key, beside plain ones
    Conditional(Run<conditional::Conditional>),
    /// What a compaction leaves, and what it costs appends meanwhile
    Compact(Run<compact::Compact>),
}

#[derive(Args)]
pub struct Run<B: Args> {
    #[command(flatten)]
    benchmark: B,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    output: Output,
}

/// The flags that every benchmark takes.
#[derive(Args, Clone, Copy)]
pub struct Workload {
    /// The size of each record's value, which is random
    #[arg(long, visible_alias = "size", value_name = "SIZE", default_value = "1KiB")]
    record_size: ByteSize,
    /// Copies of each segment
    #[arg(long, default_value_t = 3)]
    replicas: u8,
}

const ONE: NonZeroU32 = NonZeroU32::MIN;

impl Workload {
    fn shape(self) -> Shape {
        Shape::single(self.record_size.0)
    }
}

pub trait Benchmark: Args {
    async fn measure(&self, site: &mut Site, workload: Workload, report: &mut Report) -> Result<()>;
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Append(run) => run.run().await,
            Self::Seal(run) => run.run().await,
            Self::Consume(run) => run.run().await,
            Self::Failover(run) => run.run().await,
            Self::Key(run) => run.run().await,
            Self::Conditional(run) => run.run().await,
            Self::Compact(run) => run.run().await,
        }
    }
}

impl<B: Benchmark> Run<B> {
    async fn run(self) -> Result<()> {
        let interrupted = interruption()?;
        let mut site = Site::open(self.site, self.workload.replicas)?;
        let measured = async {
            site.wait_until_healthy().await?;
            let mut report = Report::default();
            self.benchmark.measure(&mut site, self.workload, &mut report).await?;
            site.describe(&mut report);
            report.print(self.output)
        };
        let result = tokio::select! {
            () = interrupted => Err(anyhow!("interrupted")),
            result = measured => result,
        };
        result.and(site.close().await)
    }
}
