//! Producers that run in the background, each with one request in flight, and the tally of their acknowledgements.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use waxwing::{Client, Producer};

use super::latency::{Latency, Samples, Throughput};
use super::ledger::{Ledger, Payloads};
use crate::cli::output::{counted, size};

#[derive(Clone, Copy, Serialize)]
pub struct Shape {
    pub record_size: u64,
    pub batch: NonZeroU32,
    pub connections: NonZeroU32,
    pub ranges: NonZeroU32,
    /// Records a second over all connections. Without one, each sends as soon as it is answered.
    pub rate: Option<NonZeroU32>,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connections = counted(self.connections.get().into(), "connection");
        let ranges = counted(self.ranges.get().into(), "range");
        write!(f, "records of {}, {} a request, {connections}, {ranges}", size(self.record_size), self.batch)?;
        if let Some(rate) = self.rate {
            write!(f, ", {rate} records/s offered")?;
        }
        Ok(())
    }
}

pub struct Load {
    record_size: u64,
    payloads: Payloads,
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
    fn new(payloads: Payloads) -> Self {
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
    pub ledger: Ledger,
}

impl Load {
    pub fn start(client: &Client, topic: &str, shape: Shape) -> Result<Self> {
        let payloads = Payloads::new(shape.record_size, shape.batch.get())?;
        let tally = watch::Sender::new(Tally::new(payloads.clone()));
        let pace = shape.rate.map(|rate| Pace::start(f64::from(shape.batch.get()) / f64::from(rate.get())));
        let connections = shape.connections.get();
        let ranges = shape.ranges.get();
        let mut producers = JoinSet::new();
        for connection in 0..connections {
            // Every range is written, even when there are more of them than connections.
            let own_ranges = (connection % ranges..ranges).step_by(connections as usize);
            let per_range = own_ranges.map(|range| client.producer(topic).to_range(range)).collect();
            producers.spawn(send_until_stopped(per_range, payloads.clone(), pace.clone(), tally.clone()));
        }
        Ok(Self { record_size: shape.record_size, payloads, tally, producers })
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
        while let Some(ended) = self.producers.join_next().await {
            let result = ended?;
            result?;
        }
        let Tally { ledger, since, records, samples, last_ack, .. } =
            self.tally.send_replace(Tally::new(self.payloads));
        let throughput = Throughput::new(records, self.record_size, last_ack.saturating_duration_since(since));
        Ok(Measured { throughput, latency: samples.latency(), ledger })
    }
}

/// One producer that sends only when it is told to.
pub struct Writer {
    producer: Producer,
    payloads: Payloads,
    pub ledger: Ledger,
}

impl Writer {
    pub fn new(client: &Client, topic: &str, shape: Shape) -> Result<Self> {
        let payloads = Payloads::new(shape.record_size, shape.batch.get())?;
        Ok(Self { producer: client.producer(topic), ledger: Ledger::new(payloads.clone()), payloads })
    }

    pub async fn append(&mut self) -> Result<()> {
        let seed = rand::random();
        let produced = self.producer.send(&self.payloads.records(seed)).await?;
        self.ledger.note(seed, &produced);
        Ok(())
    }
}

/// Is one connection: it sends a request at a time, to each of its ranges round-robin.
async fn send_until_stopped(
    mut producers: Vec<Producer>,
    payloads: Payloads,
    pace: Option<Arc<Pace>>,
    tally: watch::Sender<Tally>,
) -> Result<()> {
    for index in (0..producers.len()).cycle() {
        let due = match &pace {
            Some(pace) => pace.next().await?,
            None => Instant::now(),
        };
        if tally.borrow().stopping {
            break;
        }
        let seed = rand::random();
        let produced = producers[index].send(&payloads.records(seed)).await.context("a produce failed")?;
        let now = Instant::now();
        tally.send_modify(|tally| {
            tally.ledger.note(seed, &produced);
            tally.records += u64::from(produced.count);
            tally.samples.record(now - due);
            tally.longest_gap = tally.longest_gap.max(now - tally.last_ack);
            tally.last_ack = now;
            tally.last_sent = tally.last_sent.max(due);
        });
    }
    Ok(())
}

/// A fixed schedule of requests. Each is timed from when it was due, so that a stall counts against every request
/// that it held up. A thread keeps the time, since tokio's timer would add up to a millisecond to each.
struct Pace {
    began: Instant,
    seconds_apart: f64,
    due: Semaphore,
    taken: AtomicU64,
}

impl Pace {
    fn start(seconds_apart: f64) -> Arc<Self> {
        let pace = Arc::new(Self { began: Instant::now(), seconds_apart, due: Semaphore::new(0), taken: 0.into() });
        let weak = Arc::downgrade(&pace);
        thread::spawn(move || Self::keep_time(&weak));
        pace
    }

    fn keep_time(pace: &Weak<Self>) {
        for request in 0.. {
            let Some(pace) = pace.upgrade() else { return };
            thread::sleep(pace.time_of(request).saturating_duration_since(Instant::now()));
            pace.due.add_permits(1);
        }
    }

    fn time_of(&self, request: u64) -> Instant {
        self.began + Duration::from_secs_f64(request as f64 * self.seconds_apart)
    }

    async fn next(&self) -> Result<Instant> {
        self.due.acquire().await?.forget();
        Ok(self.time_of(self.taken.fetch_add(1, Ordering::Relaxed)))
    }
}
