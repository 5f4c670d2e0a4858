//! Measurements of the disk alone, to set a cluster's figures against.

use std::fmt;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use waxwing_storage::disk::{Disk, LocalDisk, Open};

use super::latency::{Latency, Samples};

const SYNC_SAMPLES: usize = 15;
const SYNC_BYTES: usize = 4096;

/// How long the disk takes to make one small write durable.
#[derive(Clone, Copy)]
pub struct SyncTime {
    /// The median, which includes `slowed_by`.
    pub p50_ms: f64,
    pub slowed_by: Duration,
}

impl SyncTime {
    /// Overwrites one block of a file in `dir` and syncs it, as the journal does, several times.
    pub fn measure(dir: &Path, slowed_by: Duration) -> io::Result<Self> {
        let disk = LocalDisk::open(dir)?.slowed(slowed_by);
        let file = disk.open("sync-probe", Open::Create)?;
        let mut samples = Samples::default();
        for _ in 0..SYNC_SAMPLES {
            let began = Instant::now();
            file.write_at(0, &[&[1; SYNC_BYTES]])?;
            file.sync()?;
            samples.record(began.elapsed());
        }
        Ok(Self { p50_ms: samples.latency().p50_ms, slowed_by })
    }

    /// How many syncs, one after another, take as long as the median of `latency`.
    pub fn count_in(self, latency: &Latency) -> f64 {
        latency.p50_ms / self.p50_ms
    }
}

impl fmt::Display for SyncTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.2} ms", self.p50_ms)?;
        if !self.slowed_by.is_zero() {
            write!(f, ", of which --slow-sync adds {:?}", self.slowed_by)?;
        }
        Ok(())
    }
}
