//! Producers that run in the background, each with one request in flight, and the tally of their acknowledgements.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::JoinSet;
use waxwing::Client;

use super::ONE;
use super::latency::{Latency, Samples, Throughput};
use super::ledger::Ledger;
use super::pace::Pace;
use super::payloads::{BodyFormat, Payloads};
use super::writer::{Acknowledged, ProducerKind, Writer};
use crate::cli::output::{counted, size};

#[derive(Clone, Copy, Serialize)]
pub struct Shape {
    pub record_size: u64,
    pub batch: NonZeroU32,
    pub connections: NonZeroU32,
    pub ranges: NonZeroU32,
    /// Records a second over all connections. Without one, each sends as soon as it is answered.
    pub rate: Option<NonZeroU32>,
    pub format: BodyFormat,
    pub keyed: bool,
    pub producer: ProducerKind,
}

impl Shape {
    /// One record in flight, to one range, as the client library's producer sends it.
    pub fn single(record_size: u64) -> Self {
        Self {
            record_size,
            batch: ONE,
            connections: ONE,
            ranges: ONE,
            rate: None,
            format: BodyFormat::Binary,
            keyed: false,
            producer: ProducerKind::Idempotent,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connections = counted(self.connections.get().into(), "connection");
        let ranges = counted(self.ranges.get().into(), "range");
        write!(f, "records of {}, {} a request, {connections}, {ranges}", size(self.record_size), self.batch)?;
        f.write_str(match self.format {
            BodyFormat::Binary => ", binary",
            BodyFormat::Lines => ", lines",
            BodyFormat::Json => ", JSON",
        })?;
        if self.keyed {
            f.write_str(", keyed")?;
        }
        f.write_str(match self.producer {
            ProducerKind::Idempotent => ", idempotent",
            ProducerKind::Unnamed => ", unnamed",
        })?;
        if let Some(rate) = self.rate {
            write!(f, ", {rate} records/s offered")?;
        }
        Ok(())
    }
}

pub struct Load {
    payloads: Arc<Payloads>,
    pace: Option<Arc<Pace>>,
    tally: watch::Sender<Tally>,
    producers: JoinSet<Result<()>>,
}

struct Tally {
    ledger: Ledger,
    stopping: bool,
    /// The start of what `records` and `samples` cover.
    since: Instant,
    records: u64,
    samples: Samples,
    last_ack: Instant,
    /// When the newest request that has been acknowledged was sent.
    last_sent: Instant,
    longest_gap: Duration,
}

impl Tally {
    fn new(payloads: Arc<Payloads>) -> Self {
        let now = Instant::now();
        Self {
            ledger: Ledger::new(payloads),
            stopping: false,
            since: now,
            records: 0,
            samples: Samples::default(),
            last_ack: now,
            last_sent: now,
            longest_gap: Duration::ZERO,
        }
    }
}

/// What a load achieved, and the ledger to verify the topic against.
pub struct Measured {
    pub throughput: Throughput,
    pub latency: Latency,
    /// For a load with a rate, how far behind its schedule it was at the end.
    pub behind: Option<Duration>,
    pub ledger: Ledger,
}

impl Load {
    pub fn start(client: &Client, topic: &str, shape: Shape) -> Result<Self> {
        let payloads = Payloads::new(shape)?;
        let tally = watch::Sender::new(Tally::new(payloads.clone()));
        let pace = shape.rate.map(|rate| Pace::start(f64::from(shape.batch.get()) / f64::from(rate.get())));
        let mut producers = JoinSet::new();
        for connection in 0..shape.connections.get() {
            let writers = writers_of(connection, client, topic, &payloads);
            producers.spawn(send_until_stopped(writers, pace.clone(), tally.clone()));
        }
        Ok(Self { payloads, pace, tally, producers })
    }

    /// Awaits `work`, unless a producer fails first.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let ended = tokio::select! {
            done = work => return Ok(done),
            Some(ended) = self.producers.join_next() => ended?,
        };
        ended?;
        bail!("a producer ended before it was told to")
    }

    /// Starts the measurements over, as after a warm-up. The ledger keeps everything.
    pub fn restart_measuring(&self) {
        self.tally.send_modify(|tally| {
            tally.since = Instant::now();
            tally.records = 0;
            tally.samples = Samples::default();
        });
    }

    pub async fn wait_for_records(&mut self, records: u64) -> Result<()> {
        self.wait_for(|tally| tally.records >= records).await
    }

    /// Waits until a request that is sent from now on is acknowledged. Returns the longest time between two
    /// acknowledgements since the last call.
    pub async fn gap(&mut self) -> Result<Duration> {
        let now = Instant::now();
        self.wait_for(|tally| tally.last_sent > now).await?;
        let mut gap = Duration::ZERO;
        self.tally.send_modify(|tally| gap = mem::take(&mut tally.longest_gap));
        Ok(gap)
    }

    async fn wait_for(&mut self, condition: impl Fn(&Tally) -> bool) -> Result<()> {
        let mut tally = self.tally.subscribe();
        let met = async {
            tally.wait_for(condition).await.expect("this load holds a sender");
        };
        self.during(met).await
    }

    /// Lets the requests in flight finish, so that the ledger is the whole topic.
    pub async fn finish(mut self) -> Result<Measured> {
        self.tally.send_modify(|tally| tally.stopping = true);
        let behind = self.pace.map(|pace| pace.stop());
        while let Some(ended) = self.producers.join_next().await {
            let result = ended?;
            result?;
        }
        let Tally { ledger, since, records, samples, last_ack, .. } =
            self.tally.send_replace(Tally::new(self.payloads.clone()));
        let throughput =
            Throughput::new(records, self.payloads.shape.record_size, last_ack.saturating_duration_since(since));
        Ok(Measured { throughput, latency: samples.latency(), behind, ledger })
    }
}

/// The writers that share one connection.
fn writers_of(connection: u32, client: &Client, topic: &str, payloads: &Arc<Payloads>) -> Vec<Writer> {
    let writer = || Writer::new(client, topic, payloads.clone());
    let Shape { keyed, connections, ranges, .. } = payloads.shape;
    if keyed {
        // The keys choose the ranges.
        return vec![writer()];
    }
    // Every range is written, even when there are more of them than connections.
    let own_ranges = (connection % ranges..ranges.get()).step_by(connections.get() as usize);
    own_ranges.map(|range| writer().for_range(range)).collect()
}

/// Is one connection: it sends a request at a time, to each of its ranges round-robin.
async fn send_until_stopped(
    mut writers: Vec<Writer>,
    pace: Option<Arc<Pace>>,
    tally: watch::Sender<Tally>,
) -> Result<()> {
    for index in (0..writers.len()).cycle() {
        let due = match &pace {
            Some(pace) => pace.next().await,
            None => Some(Instant::now()),
        };
        let Some(due) = due else { break };
        if tally.borrow().stopping {
            break;
        }
        let Acknowledged { request, produced } = writers[index].send().await?;
        let now = Instant::now();
        tally.send_modify(|tally| {
            tally.ledger.note(request, &produced);
            tally.records += u64::from(produced.count);
            tally.samples.record(now - due);
            tally.longest_gap = tally.longest_gap.max(now - tally.last_ack);
            tally.last_ack = now;
            tally.last_sent = tally.last_sent.max(due);
        });
    }
    Ok(())
}
