//! A real directory.

// This file is the seam that the ban on ambient file access points to.
#![allow(clippy::disallowed_methods)]

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64;

use super::reclaim::Reclaimer;
use super::staging::Staging;
use super::{BLOCK, Disk, File, Open};

type OnSync = Arc<dyn Fn(Duration) + Send + Sync>;

/// A data directory, locked against other processes for as long as this value lives.
pub struct LocalDisk {
    root: PathBuf,
    lock: fs::File,
    reclaimer: Reclaimer,
    staging: Arc<Staging>,
    on_sync: OnSync,
    sync_delay: Duration,
}

impl LocalDisk {
    /// Opens `root`, creating it durably if need be.
    pub fn create(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let missing = root.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&root)?;
        for dir in root.ancestors().skip(1).take(missing) {
            fs::File::open(dir)?.sync_all()?;
        }
        let disk = Self::open(&root)?;
        if rustix::fs::fstatvfs(&disk.lock)?.f_blocks == 0 {
            let cause = "its file system does not tell how much space it has, so the node could not keep a reserve";
            return Err(io::Error::other(format!("{cause}; use a local one, such as ext4 or XFS")));
        }
        Ok(disk)
    }

    /// Opens `root`, which must exist.
    pub fn open(root: &Path) -> io::Result<Self> {
        let lock = fs::File::open(root)?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another process is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        Ok(Self {
            root: root.to_owned(),
            lock,
            reclaimer: Reclaimer::start()?,
            staging: Arc::default(),
            on_sync: Arc::new(drop),
            sync_delay: Duration::ZERO,
        })
    }

    /// Tells `observe` how long each sync of a file takes.
    pub fn timed(self, observe: impl Fn(Duration) + Send + Sync + 'static) -> Self {
        Self { on_sync: Arc::new(observe), ..self }
    }

    /// Makes every sync of a file or a directory take `sync_delay` longer, so that a benchmark can imitate a slow disk.
    pub fn slowed(self, sync_delay: Duration) -> Self {
        Self { sync_delay, ..self }
    }
}

impl Disk for LocalDisk {
    fn open(&self, path: &str, how: Open) -> io::Result<Box<dyn File>> {
        let file = fs::OpenOptions::new()
            .read(true)
            .write(how.writes())
            .create(how == Open::Create)
            .truncate(how == Open::Create)
            .open(self.root.join(path))?;
        let direct = how.is_direct() && bypass_cache(&file);
        Ok(Box::new(LocalFile {
            file,
            direct,
            staging: self.staging.clone(),
            on_sync: self.on_sync.clone(),
            sync_delay: self.sync_delay,
        }))
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        fs::create_dir_all(self.root.join(dir))
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(self.root.join(dir))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        match fs::remove_file(self.root.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn remove_large(&self, path: &str) -> io::Result<()> {
        let opened = fs::File::options().write(true).open(self.root.join(path));
        self.remove(path)?;
        if let Ok(file) = opened {
            self.reclaimer.take(file);
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir))?.sync_all()?;
        thread::sleep(self.sync_delay);
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.lock)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// The file is filled with noise. On ZFS, `fallocate` claims nothing, and zeros would be compressed away.
    fn occupy(&self, path: &str, size: u64) -> io::Result<()> {
        let mut file = fs::File::create(self.root.join(path))?;
        let written = write_noise(&mut file, size).and_then(|()| file.sync_data());
        if written.is_err() {
            self.remove(path)?;
        }
        written
    }
}

fn write_noise(file: &mut fs::File, size: u64) -> io::Result<()> {
    let mut piece = vec![0; 256 << 10];
    for position in (0..size).step_by(piece.len()) {
        for (word, number) in piece.chunks_exact_mut(size_of::<u64>()).zip(position..) {
            word.copy_from_slice(&xxh3_64(&number.to_le_bytes()).to_le_bytes());
        }
        let length = piece.len().min((size - position) as usize);
        file.write_all(&piece[..length])?;
    }
    Ok(())
}

/// Turns direct I/O on. A file system without it is slower, and as durable.
#[cfg(target_os = "linux")]
fn bypass_cache(file: &fs::File) -> bool {
    rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::DIRECT).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn bypass_cache(_: &fs::File) -> bool {
    false
}

struct LocalFile {
    file: fs::File,
    direct: bool,
    staging: Arc<Staging>,
    on_sync: OnSync,
    sync_delay: Duration,
}

impl File for LocalFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, mut position: u64, buffer: &mut [u8]) -> io::Result<()> {
        if !self.direct {
            return self.file.read_exact_at(buffer, position);
        }
        self.staging.lend(|staging| {
            for piece in buffer.chunks_mut(staging.len()) {
                let blocks = &mut staging[..piece.len().next_multiple_of(BLOCK as usize)];
                if self.file.read_at(blocks, position)? < piece.len() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                piece.copy_from_slice(&blocks[..piece.len()]);
                position += piece.len() as u64;
            }
            Ok(())
        })
    }

    fn write_at(&self, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        if let [whole] = parts
            && !self.direct
        {
            return self.file.write_all_at(whole, position);
        }
        self.staging.lend(|staging| {
            let mut staged = 0;
            for mut part in parts.iter().copied() {
                while !part.is_empty() {
                    if staged == staging.len() {
                        self.file.write_all_at(staging, position)?;
                        position += staging.len() as u64;
                        staged = 0;
                    }
                    let (now, later) = part.split_at(part.len().min(staging.len() - staged));
                    staging[staged..staged + now.len()].copy_from_slice(now);
                    staged += now.len();
                    part = later;
                }
            }
            self.file.write_all_at(&staging[..staged], position)
        })
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size) {
            // The file system cannot claim space without writing to it, as on ext3 or NFS 3.
            Err(error) if [Errno::OPNOTSUPP, Errno::NOTSUP, Errno::NOSYS].contains(&error) => {
                let present = self.size()?;
                self.write_at(present, &[&vec![0; size.saturating_sub(present) as usize]])
            }
            allocated => Ok(allocated?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        let began = Instant::now();
        self.file.sync_data()?;
        thread::sleep(self.sync_delay);
        (self.on_sync)(began.elapsed());
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn drop_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?)
    }

    /// macOS has no `posix_fadvise`. It drops a file's pages when a shared mapping of them is invalidated.
    #[cfg(not(target_os = "linux"))]
    #[allow(unsafe_code)]
    fn drop_cache(&self) -> io::Result<()> {
        if self.size()? == 0 {
            return Ok(());
        }
        let map = memmap2::MmapOptions::new().map_raw_read_only(&self.file)?;
        // SAFETY: the pointer and the length are those of a live mapping, which is never read or written.
        Ok(unsafe { rustix::mm::msync(map.as_mut_ptr().cast(), map.len(), rustix::mm::MsyncFlags::INVALIDATE) }?)
    }

    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    fn map(&self, window: std::ops::Range<u64>) -> io::Result<Box<dyn AsRef<[u8]>>> {
        let mut options = memmap2::MmapOptions::new();
        options.offset(window.start).len((window.end - window.start) as usize);
        // SAFETY: only settled copies are mapped. This process never writes to or cuts one (repair
        // renames another file over it), and the directory's lock keeps other nodes out.
        let map = unsafe { options.map(&self.file)? };
        // Faulting the pages in here turns a bad sector or a short file into an error, not SIGBUS.
        match map.advise(memmap2::Advice::PopulateRead) {
            Ok(()) => Ok(Box::new(map)),
            // Linux before 5.14 lacks the advice; otherwise the read names the real cause.
            Err(_) => Ok(Box::new(super::read_window(self, window)?)),
        }
    }
}
