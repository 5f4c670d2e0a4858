//! Where the bytes come from: a pipe, a file, or a file that is followed as it grows.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How many of the bytes just read are compared again, to find out whether a followed file has been emptied.
const RECHECKED_BYTES: usize = 256;
/// How long a renamed file must stay as it is before it is left. Its writers may not all reopen at once.
const RENAMED_GRACE: Duration = Duration::from_secs(2);

/// An open input. It is read through a [`Source`], and a regular file can be read any number of times.
#[derive(Clone)]
pub struct Input {
    file: Arc<File>,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub metadata: Metadata,
}

impl Input {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let file = match path {
            Some(path) => File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => io::stdin().as_fd().try_clone_to_owned().context("cannot read standard input")?.into(),
        };
        Self::of(file, path)
    }

    pub fn of(file: File, path: Option<&Path>) -> Result<Self> {
        let metadata = file.metadata().context("cannot read the input")?;
        Ok(Self { file: Arc::new(file), path: path.map(Path::to_owned), metadata })
    }

    pub fn is_terminal(&self) -> bool {
        io::IsTerminal::is_terminal(&*self.file)
    }

    /// Whether it is a file with a name, and not a pipe or standard input.
    pub fn is_named_file(&self) -> bool {
        self.path.is_some() && self.metadata.is_file()
    }

    /// Reads it to its end.
    pub fn read(&self) -> Source {
        Source { input: self.clone(), position: 0, is_followed: false, last_bytes: Vec::new(), quiet_since: None }
    }

    /// Reads it until it is rotated: until another file has its name, or it is emptied.
    pub fn follow(&self) -> Result<Source> {
        ensure!(self.is_named_file(), "--follow needs a regular file; a pipe is followed without it");
        Ok(Source { is_followed: true, ..self.read() })
    }
}

pub struct Source {
    input: Input,
    pub position: u64,
    is_followed: bool,
    /// For a followed file: the bytes just before `position`.
    last_bytes: Vec<u8>,
    /// For one that has been replaced: since when it has not grown.
    quiet_since: Option<Instant>,
}

pub enum Arrival {
    Bytes(usize),
    /// There is nothing now, and there may be more.
    Pause,
    End,
}

impl Source {
    /// Whether its bytes arrive over time.
    pub fn is_stream(&self) -> bool {
        self.is_followed || !self.input.metadata.is_file()
    }

    pub fn path(&self) -> Option<&Path> {
        self.input.path.as_deref()
    }

    /// Waits for bytes, but not for longer than `patience`.
    pub fn read(&mut self, buffer: &mut [u8], patience: Duration) -> io::Result<Arrival> {
        if self.is_followed {
            return self.read_followed(buffer, patience);
        }
        let mut file = &*self.input.file;
        let count = if self.input.is_named_file() {
            file.read_at(buffer, self.position)?
        } else if stays_empty(file, patience) {
            return Ok(Arrival::Pause);
        } else {
            file.read(buffer)?
        };
        self.position += count as u64;
        Ok(if count == 0 { Arrival::End } else { Arrival::Bytes(count) })
    }

    fn read_followed(&mut self, buffer: &mut [u8], patience: Duration) -> io::Result<Arrival> {
        // Asked first, so that the read below gets all that was written before the writer moved on.
        let is_replaced = self.is_replaced();
        let count = self.input.file.read_at(buffer, self.position)?;
        // Asked last, so that no bytes of the file's new contents are taken for more of the old.
        if self.has_been_emptied()? {
            return Ok(Arrival::End);
        }
        if count > 0 {
            self.quiet_since = None;
            self.position += count as u64;
            self.last_bytes.extend_from_slice(&buffer[count.saturating_sub(RECHECKED_BYTES)..count]);
            self.last_bytes.drain(..self.last_bytes.len().saturating_sub(RECHECKED_BYTES));
            return Ok(Arrival::Bytes(count));
        }
        if is_replaced && self.quiet_since.get_or_insert_with(Instant::now).elapsed() >= RENAMED_GRACE {
            return Ok(Arrival::End);
        }
        thread::sleep(patience);
        Ok(Arrival::Pause)
    }

    /// A writer goes on with the renamed file until it is told to reopen, so only a new file with bytes in it counts.
    fn is_replaced(&self) -> bool {
        let Some(Ok(named)) = self.path().map(fs::metadata) else { return false };
        let open = &self.input.metadata;
        named.len() > 0 && (named.dev() != open.dev() || named.ino() != open.ino())
    }

    /// It may have grown past this position again since, so its size alone does not tell.
    fn has_been_emptied(&self) -> io::Result<bool> {
        let mut now = vec![0; self.last_bytes.len()];
        let count = self.input.file.read_at(&mut now, self.position - self.last_bytes.len() as u64)?;
        Ok(now[..count] != self.last_bytes)
    }
}

/// If the system cannot say, the read will tell why.
fn stays_empty(file: &File, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).ok();
    poll(&mut [PollFd::new(file, PollFlags::IN)], patience.as_ref()) == Ok(0)
}
