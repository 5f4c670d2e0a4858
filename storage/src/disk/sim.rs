//! A hostile disk in memory.
//!
//! Each file has two images: what reads see, and what the device holds. A sync copies dirty sectors
//! from the first to the second. A power cut keeps a random subset of the dirty sectors, and of the
//! unsynced changes to directories. A failed sync behaves as on Linux: it writes some sectors, marks
//! all of them clean, and leaves them in the cache, so that a second sync succeeds and means nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rustix::io::Errno;

use super::{BLOCK, Disk, File, Open, parent};

const SECTOR: usize = 512;

/// Something to go wrong, once, after a number of operations of its kind have succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A write stores part of its bytes and fails.
    Write,
    /// A file's or a directory's sync fails.
    Sync,
    /// This change and every later operation fail, until [`SimDisk::restart`]. Aims a crash between two steps.
    Halt,
}

/// What the system refuses to do with a path, though the bytes there are sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denied {
    /// Opening a file in any way, or listing a directory.
    Opening,
    /// Reading from a file that is open.
    Reading,
    /// Opening a file for writing, or writing to one that is open.
    Writing,
}

/// A handle on a simulated disk. Clones share it.
#[derive(Clone)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    /// Handles from before a restart are dead, as the process that held them is.
    boot: u64,
}

struct State {
    random: Xoshiro256PlusPlus,
    boot: u64,
    halted: bool,
    capacity: u64,
    faults: BTreeMap<Fault, u64>,
    fired: u64,
    /// By the path of a file or of its directory.
    denials: BTreeMap<String, (Denied, Errno)>,
    dirs: BTreeSet<String>,
    names: BTreeMap<String, Arc<Mutex<Inode>>>,
    durable_names: BTreeMap<String, Arc<Mutex<Inode>>>,
    /// Changes to directories since their last sync. Each lands whole or not at all.
    unsynced: Vec<Relink>,
}

struct Relink {
    unlink: Option<String>,
    link: Option<(String, Arc<Mutex<Inode>>)>,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// Sectors that give an error until they are written again.
    unreadable: BTreeSet<usize>,
}

impl Inode {
    fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        if end > self.cached.len() {
            self.resize(end);
        }
        self.cached[position..end].copy_from_slice(bytes);
        self.dirty.extend(position / SECTOR..end.div_ceil(SECTOR));
        self.unreadable.retain(|sector| !(position.div_ceil(SECTOR)..end / SECTOR).contains(sector));
    }

    fn resize(&mut self, size: usize) {
        // What was cut off must not come back when the file grows again.
        let old = self.cached.len();
        self.dirty.extend(old / SECTOR..size.min(self.durable.len()).div_ceil(SECTOR));
        self.unreadable.retain(|sector| sector * SECTOR < size);
        self.cached.resize(size, 0);
    }

    /// Writes the size and each dirty sector to the device, if `lands` says so.
    fn write_back(&mut self, mut lands: impl FnMut() -> bool) {
        if lands() {
            self.durable.resize(self.cached.len(), 0);
        }
        let size = self.durable.len().min(self.cached.len());
        for sector in std::mem::take(&mut self.dirty) {
            let bytes = (sector * SECTOR).min(size)..((sector + 1) * SECTOR).min(size);
            if lands() {
                self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
            }
        }
    }

    fn drop_cache(&mut self) {
        if self.dirty.is_empty() {
            let size = self.cached.len();
            self.cached.clone_from(&self.durable);
            self.cached.resize(size, 0);
        }
    }
}

impl Relink {
    fn dir(&self) -> &str {
        match (&self.unlink, &self.link) {
            (Some(path), _) | (None, Some((path, _))) => parent(path),
            (None, None) => "",
        }
    }

    fn apply(&self, names: &mut BTreeMap<String, Arc<Mutex<Inode>>>) {
        if let Some(path) = &self.unlink {
            names.remove(path);
        }
        names.extend(self.link.clone());
    }
}

impl State {
    fn fires(&mut self, fault: Fault) -> bool {
        let Some(left) = self.faults.get_mut(&fault) else { return false };
        if *left > 0 {
            *left -= 1;
            return false;
        }
        self.faults.remove(&fault);
        self.fired += 1;
        true
    }

    fn permit(&self, path: &str, action: Denied) -> io::Result<()> {
        for path in [path, parent(path)] {
            if let Some(&(denied, cause)) = self.denials.get(path)
                && denied == action
            {
                return Err(cause.into());
            }
        }
        Ok(())
    }

    fn relink(&mut self, change: Relink) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.names.values().map(|inode| inode.lock().cached.len() as u64).sum())
    }

    fn claim(&self, inode: &Mutex<Inode>, size: u64) -> io::Result<()> {
        let growth = size.saturating_sub(inode.lock().cached.len() as u64);
        if self.capacity != u64::MAX && growth > self.free_bytes() {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let state = State {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            boot: 0,
            halted: false,
            capacity: u64::MAX,
            faults: BTreeMap::new(),
            fired: 0,
            denials: BTreeMap::new(),
            dirs: BTreeSet::from([String::new()]),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced: Vec::new(),
        };
        Self { state: Arc::new(Mutex::new(state)), boot: 0 }
    }

    /// Ends the process but keeps the page cache, as `kill -9` does. Returns the next process's handle.
    #[must_use]
    pub fn restart(&self) -> Self {
        let mut state = self.state.lock();
        state.boot += 1;
        state.halted = false;
        state.faults.remove(&Fault::Halt);
        Self { state: self.state.clone(), boot: state.boot }
    }

    /// Loses or tears whatever was not synced. Returns the next process's handle.
    #[must_use]
    pub fn power_cut(&self) -> Self {
        let next = self.restart();
        let state = &mut *self.state.lock();
        let survival = [0.0, 0.5, 0.9][state.random.random_range(0..3)];
        for change in std::mem::take(&mut state.unsynced) {
            if state.random.random_bool(survival) {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        for inode in state.names.values() {
            let inode = &mut *inode.lock();
            inode.write_back(|| state.random.random_bool(survival));
            inode.cached.clone_from(&inode.durable);
        }
        next
    }

    /// Arms `fault` to fire once `after` more operations of its kind have succeeded.
    pub fn inject(&self, fault: Fault, after: u64) {
        self.state.lock().faults.insert(fault, after);
    }

    /// Makes an action fail with `cause`, on a file or on a directory and the files in it. It outlasts a restart.
    pub fn deny(&self, path: &str, action: Denied, cause: Errno) {
        self.state.lock().denials.insert(path.to_owned(), (action, cause));
    }

    /// Disarms the faults that have not fired, and lifts every denial.
    pub fn clear_faults(&self) {
        let mut state = self.state.lock();
        state.faults.clear();
        state.denials.clear();
    }

    /// How many faults have fired.
    pub fn faults_fired(&self) -> u64 {
        self.state.lock().fired
    }

    pub fn is_halted(&self) -> bool {
        self.state.lock().halted
    }

    /// Leaves `free` bytes on the disk, or with `None` lifts the limit.
    pub fn limit_space(&self, free: Option<u64>) {
        let mut state = self.state.lock();
        state.capacity = u64::MAX;
        state.capacity = free.map_or(u64::MAX, |free| u64::MAX - state.free_bytes() + free);
    }

    /// Every file's path, sorted.
    pub fn paths(&self) -> Vec<String> {
        self.state.lock().names.keys().cloned().collect()
    }

    /// What a read of the whole file would see.
    pub fn contents(&self, path: &str) -> Option<Vec<u8>> {
        Some(self.state.lock().names.get(path)?.lock().cached.clone())
    }

    /// Rots one bit, on the device and in the cache.
    pub fn flip_bit(&self, path: &str, position: usize) {
        self.rot(path, |image| image.get_mut(position).into_iter().for_each(|byte| *byte ^= 0x10));
    }

    /// Makes the sector around a position unreadable.
    pub fn lose_sector(&self, path: &str, position: usize) {
        if let Some(inode) = self.state.lock().names.get(path) {
            inode.lock().unreadable.insert(position / SECTOR);
        }
    }

    /// Shortens a file behind its owner's back.
    pub fn cut_file(&self, path: &str, size: usize) {
        self.rot(path, |image| image.truncate(size));
    }

    /// Puts `bytes` at a position, as a misdirected write does. The file keeps its size.
    pub fn overwrite(&self, path: &str, position: usize, bytes: &[u8]) {
        self.rot(path, |image| image.iter_mut().skip(position).zip(bytes).for_each(|(old, new)| *old = *new));
    }

    /// Gives a file the contents of another, if both exist, as a careless restore does.
    pub fn copy_over(&self, from: &str, to: &str) {
        if let Some(contents) = self.contents(from) {
            self.rot(to, |image| image.clone_from(&contents));
        }
    }

    /// Deletes a file behind its owner's back.
    pub fn lose_file(&self, path: &str) {
        let mut state = self.state.lock();
        let change = Relink { unlink: Some(path.to_owned()), link: None };
        change.apply(&mut state.durable_names);
        state.relink(change);
    }

    fn rot(&self, path: &str, change: impl Fn(&mut Vec<u8>)) {
        if let Some(inode) = self.state.lock().names.get(path) {
            let inode = &mut *inode.lock();
            change(&mut inode.cached);
            change(&mut inode.durable);
        }
    }

    fn look(&self) -> io::Result<MappedMutexGuard<'_, State>> {
        MutexGuard::try_map(self.state.lock(), |state| (state.boot == self.boot && !state.halted).then_some(state))
            .map_err(|_| Errno::IO.into())
    }

    fn change(&self) -> io::Result<MappedMutexGuard<'_, State>> {
        let mut state = self.look()?;
        state.halted = state.fires(Fault::Halt);
        drop(state);
        self.look()
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &str, how: Open) -> io::Result<Box<dyn File>> {
        let mut state = if how == Open::Create { self.change()? } else { self.look()? };
        state.permit(path, Denied::Opening)?;
        if how.writes() {
            state.permit(path, Denied::Writing)?;
        }
        let inode = match state.names.get(path) {
            Some(inode) => inode.clone(),
            None if how == Open::Create && state.dirs.contains(parent(path)) => {
                let inode = Arc::<Mutex<Inode>>::default();
                state.relink(Relink { unlink: None, link: Some((path.to_owned(), inode.clone())) });
                inode
            }
            None => return Err(Errno::NOENT.into()),
        };
        if how == Open::Create {
            inode.lock().resize(0);
        }
        Ok(Box::new(SimFile { disk: self.clone(), path: path.to_owned(), inode, how }))
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.change()?.dirs.insert(dir.to_owned());
        Ok(())
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let state = self.look()?;
        state.permit(dir, Denied::Opening)?;
        if !state.dirs.contains(dir) {
            return Err(Errno::NOENT.into());
        }
        let inside = state.names.keys().chain(&state.dirs).filter(|path| !path.is_empty() && parent(path) == dir);
        let names: BTreeSet<_> = inside.map(|path| path[dir.len()..].trim_start_matches('/').to_owned()).collect();
        Ok(names.into_iter().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.names.get(from).ok_or(Errno::NOENT)?.clone();
        state.relink(Relink { unlink: Some(from.to_owned()), link: Some((to.to_owned(), inode)) });
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.change()?.relink(Relink { unlink: Some(path.to_owned()), link: None });
        Ok(())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let state = &mut *self.change()?;
        if state.fires(Fault::Sync) {
            return Err(Errno::IO.into());
        }
        for change in state.unsynced.extract_if(.., |change| change.dir() == dir) {
            change.apply(&mut state.durable_names);
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let state = self.look()?;
        Ok(if state.capacity == u64::MAX { u64::MAX } else { state.free_bytes() })
    }

    /// Changes nothing, so that an injected fault is left for a write that matters.
    fn probe(&self) -> io::Result<()> {
        self.look().map(drop)
    }
}

struct SimFile {
    disk: SimDisk,
    /// The name that it was opened by.
    path: String,
    inode: Arc<Mutex<Inode>>,
    how: Open,
}

impl SimFile {
    fn assert_aligned(&self, value: u64) {
        assert!(!self.how.is_direct() || value.is_multiple_of(BLOCK), "direct I/O is not aligned");
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        let _state = self.disk.look()?;
        Ok(self.inode.lock().cached.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.assert_aligned(position);
        let state = self.disk.look()?;
        state.permit(&self.path, Denied::Reading)?;
        let inode = self.inode.lock();
        let start = position as usize;
        let end = start + buffer.len();
        if inode.unreadable.range(start / SECTOR..end.div_ceil(SECTOR)).next().is_some() {
            return Err(Errno::IO.into());
        }
        buffer.copy_from_slice(inode.cached.get(start..end).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        assert!(self.how.writes(), "a write to a read-only file");
        let bytes = parts.concat();
        self.assert_aligned(position);
        self.assert_aligned(bytes.len() as u64);
        let mut state = self.disk.change()?;
        state.permit(&self.path, Denied::Writing)?;
        state.claim(&self.inode, position + bytes.len() as u64)?;
        let fails = state.fires(Fault::Write);
        let written = if fails { state.random.random_range(0..=bytes.len()) } else { bytes.len() };
        self.inode.lock().write(position as usize, &bytes[..written]);
        if fails { Err(Errno::IO.into()) } else { Ok(()) }
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.disk.change()?.claim(&self.inode, size)?;
        self.inode.lock().resize(size as usize);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.set_size(size.max(self.size()?))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let fails = state.fires(Fault::Sync);
        self.inode.lock().write_back(|| !fails || state.random.random_bool(0.5));
        if fails { Err(Errno::IO.into()) } else { Ok(()) }
    }

    fn drop_cache(&self) -> io::Result<()> {
        let _state = self.disk.look()?;
        self.inode.lock().drop_cache();
        Ok(())
    }
}
