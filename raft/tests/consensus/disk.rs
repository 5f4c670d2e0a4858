//! A simulated disk whose syncs can be slow, and which can run short of space or descriptors.

use std::cell::OnceCell;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use rustix::io::Errno;
use waxwing_storage::Executor;
use waxwing_storage::disk::{Disk, Fault, File, Open, SimDisk};

/// Longer than any test runs.
pub const FOR_GOOD: Duration = Duration::from_secs(1_000_000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// Every write fails for lack of space, even over old bytes, as on a copy-on-write file system.
    Writes,
    /// No file can be allocated more space.
    Allocation,
    /// A file's sync fails for lack of space, and loses some of the bytes that it was to store.
    Syncs,
    DirectorySyncs,
    Descriptors,
}

#[derive(Default)]
pub struct Condition {
    /// It takes effect only on the [`pausing_executor`].
    pub sync_time: Duration,
    pub shortages: Vec<Shortage>,
    /// How many operations a shortage has failed.
    pub refusals: usize,
}

#[derive(Clone)]
pub struct AilingDisk {
    pub disk: SimDisk,
    pub condition: Arc<Mutex<Condition>>,
}

impl AilingDisk {
    fn check(&self, shortage: Shortage) -> io::Result<()> {
        let mut condition = self.condition.lock();
        if !condition.shortages.contains(&shortage) {
            return Ok(());
        }
        condition.refusals += 1;
        Err(if shortage == Shortage::Descriptors { Errno::MFILE } else { Errno::NOSPC }.into())
    }

    fn take_sync_time(&self) -> io::Result<()> {
        let time = self.condition.lock().sync_time;
        if time.is_zero() { Ok(()) } else { pause(time) }
    }
}

impl Disk for AilingDisk {
    fn open(&self, path: &str, how: Open) -> io::Result<Box<dyn File>> {
        self.check(Shortage::Descriptors)?;
        Ok(Box::new(AilingFile { file: self.disk.open(path, how)?, disk: self.clone() }))
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.disk.create_dir(dir)
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        self.disk.list(dir)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        self.take_sync_time()?;
        self.check(Shortage::DirectorySyncs)?;
        self.disk.sync_dir(dir)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.disk.free_bytes()
    }
}

struct AilingFile {
    file: Box<dyn File>,
    disk: AilingDisk,
}

impl File for AilingFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_at(position, buffer)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.disk.check(Shortage::Writes)?;
        self.file.write_at(position, parts)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_size(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.disk.check(Shortage::Allocation)?;
        self.file.allocate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.take_sync_time()?;
        if let Err(shortage) = self.disk.check(Shortage::Syncs) {
            self.disk.disk.inject(Fault::Sync, 0);
            self.file.sync().unwrap_err();
            return Err(shortage);
        }
        self.file.sync()
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.file.drop_cache()
    }
}

/// A job's request to be resumed after some time on tokio's clock.
struct Pause {
    time: Duration,
    resume: mpsc::Sender<()>,
}

thread_local! {
    static PAUSES: OnceCell<mpsc::Sender<Pause>> = const { OnceCell::new() };
}

/// Gives each job a thread, so that it can [`pause`] half way. The runtime stands still while a job runs.
pub fn pausing_executor() -> Executor {
    Executor::new(|job| {
        tokio::spawn(async move {
            let (sender, pauses) = mpsc::channel();
            let work = move || {
                PAUSES.with(|cell| cell.set(sender)).unwrap();
                job();
            };
            thread::Builder::new().spawn(work).unwrap();
            while let Ok(pause) = pauses.recv() {
                tokio::time::sleep(pause.time).await;
                pause.resume.send(()).unwrap();
            }
        });
    })
}

/// Fails if the test ends first, or outside a job of the [`pausing_executor`], as when a finished test drops its files.
fn pause(time: Duration) -> io::Result<()> {
    let (resume, resumed) = mpsc::channel();
    let pauses = PAUSES.with(|cell| cell.get().cloned()).ok_or(io::ErrorKind::Unsupported)?;
    pauses.send(Pause { time, resume }).map_err(io::Error::other)?;
    resumed.recv().map_err(io::Error::other)
}
