//! Measurements of the disk alone, to set a cluster's figures against.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use waxwing_storage::disk::{BLOCK, Disk, LocalDisk, Open};

use super::latency::{Latency, Samples};

const SYNC_SAMPLES: usize = 15;
const SYNC_BYTES: usize = 4096;
const DIRECT_READ_BYTES: usize = 8 << 20;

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

/// The log files of the settled copies in some data directories.
pub struct SettledFiles(Vec<PathBuf>);

impl SettledFiles {
    pub fn find(data_dirs: &[PathBuf]) -> io::Result<Self> {
        let mut logs = Vec::new();
        for dir in data_dirs {
            for entry in fs::read_dir(dir.join("segments"))? {
                let path = entry?.path();
                if path.extension().is_some_and(|extension| extension == "settled") {
                    logs.push(path.with_extension("log"));
                }
            }
        }
        if logs.is_empty() {
            return Err(io::Error::other("no copy has settled"));
        }
        logs.sort_unstable();
        Ok(Self(logs))
    }

    pub fn drop_from_cache(&self) -> io::Result<()> {
        for path in &self.0 {
            cache::evict(&File::open(path)?)?;
        }
        Ok(())
    }

    /// Reads one copy of each segment from start to end, past the page cache, with one large read in flight.
    pub fn direct_bytes_per_second(&self) -> io::Result<f64> {
        // A direct read needs a buffer that starts on a block's boundary.
        let mut memory = vec![1; DIRECT_READ_BYTES + BLOCK as usize];
        let aligned = memory.as_ptr().align_offset(BLOCK as usize);
        let buffer = &mut memory[aligned..aligned + DIRECT_READ_BYTES];

        let mut segments_read = BTreeSet::new();
        let mut bytes = 0;
        let began = Instant::now();
        for path in &self.0 {
            if !segments_read.insert(path.file_name()) {
                continue;
            }
            let mut file = File::open(path)?;
            cache::bypass(&file)?;
            let end = bytes + file.metadata()?.len();
            while bytes < end {
                match file.read(buffer)? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    read => bytes += read as u64,
                }
            }
        }
        Ok(bytes as f64 / began.elapsed().as_secs_f64())
    }
}

#[cfg(target_os = "linux")]
mod cache {
    use std::fs::File;
    use std::io;

    use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};

    pub fn evict(file: &File) -> io::Result<()> {
        Ok(fadvise(file, 0, None, Advice::DontNeed)?)
    }

    pub fn bypass(file: &File) -> io::Result<()> {
        Ok(fcntl_setfl(file, OFlags::DIRECT)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod cache {
    use std::fs::File;
    use std::io;

    pub fn evict(_: &File) -> io::Result<()> {
        Err(io::Error::other("--cold needs Linux"))
    }

    pub fn bypass(_: &File) -> io::Result<()> {
        Err(io::Error::other("--cold needs Linux"))
    }
}
