//! Distributions of time, and rates.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::cli::output::size;

const MAX_MICROS: u64 = 3_600_000_000;

pub struct Samples(Histogram<u64>);

impl Default for Samples {
    fn default() -> Self {
        Self(Histogram::new_with_max(MAX_MICROS, 3).expect("the bounds are fixed"))
    }
}

impl Samples {
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_micros().try_into().unwrap_or(MAX_MICROS));
    }

    pub fn latency(&self) -> Latency {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        Latency { samples: self.0.len(), p50_ms: at(0.5), p99_ms: at(0.99), p999_ms: at(0.999), max_ms: at(1.0) }
    }
}

#[derive(Serialize)]
pub struct Latency {
    samples: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_ms, p99_ms, p999_ms, max_ms, .. } = self;
        write!(f, "p50 {p50_ms:.2} ms, p99 {p99_ms:.2} ms, p99.9 {p999_ms:.2} ms, max {max_ms:.2} ms")
    }
}

#[derive(Serialize)]
pub struct Throughput {
    records: u64,
    seconds: f64,
    pub records_per_second: f64,
    /// Of values alone, counted once however many copies there are.
    pub bytes_per_second: f64,
}

impl Throughput {
    pub fn new(records: u64, record_size: u64, time: Duration) -> Self {
        let seconds = time.as_secs_f64();
        let records_per_second = if records == 0 { 0.0 } else { records as f64 / seconds };
        Self { records, seconds, records_per_second, bytes_per_second: records_per_second * record_size as f64 }
    }
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, seconds, records_per_second, bytes_per_second } = self;
        let bytes = size(*bytes_per_second as u64);
        write!(f, "{records_per_second:.0} records/s, {bytes}/s ({records} records in {seconds:.1} s)")
    }
}
