//! Reading a log back from the device, and checking every frame of it.

use std::io;

use crate::disk::{Disk, File, Open, is_about_bytes, naming};
use crate::index::Index;
use crate::keys::KeyIndex;
use crate::{Corrupt, End, Header};

/// What one step reads.
const STEP_BYTES: u64 = 1 << 20;

/// Why a log could not be shown to be sound.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsound {
    /// Its bytes are wrong, missing or unreadable.
    #[error("{0}")]
    Damaged(String),
    /// The check itself could not be made.
    #[error("{0}")]
    Unchecked(io::Error),
}

impl Unsound {
    /// What a failure to open or read the file at `path` shows.
    pub fn of(path: &str, error: io::Error) -> Self {
        match error.kind() {
            _ if !is_about_bytes(&error) => Self::Unchecked(naming(path)(error)),
            io::ErrorKind::NotFound => Self::Damaged("its file is missing".into()),
            io::ErrorKind::UnexpectedEof => Self::Damaged("its file is too short".into()),
            _ => Self::Damaged(format!("its file cannot be read: {error}")),
        }
    }
}

/// A pass over the first bytes of a log, in steps, so that a caller can pace it.
pub(crate) struct Scan {
    path: String,
    file: Box<dyn File>,
    read: u64,
    size: u64,
    /// The start of a frame whose end is still to be read.
    partial: Vec<u8>,
    index: Index,
    /// Only a scan that is to settle a copy makes this.
    keys: Option<KeyIndex>,
}

/// All that is derived from a copy's frames.
pub(crate) struct Indexes {
    pub sparse: Index,
    pub keys: KeyIndex,
}

/// What one step of a scan did.
pub(crate) enum Progress {
    /// It read and checked this many bytes.
    Read(u64),
    Finished,
}

impl Scan {
    pub fn whole_file(disk: &dyn Disk, path: &str) -> Result<Self, Unsound> {
        let size = flush(disk, path)?.size().map_err(|error| Unsound::of(path, error))?;
        Self::start(disk, path, size)
    }

    /// Starts on the first `size` bytes of a file.
    pub fn prefix(disk: &dyn Disk, path: &str, size: u64) -> Result<Self, Unsound> {
        flush(disk, path)?;
        Self::start(disk, path, size)
    }

    /// The same, for a file that has no unsynced bytes.
    pub fn synced_prefix(disk: &dyn Disk, path: &str, size: u64) -> Result<Self, Unsound> {
        let scan = Self::start(disk, path, size)?;
        scan.file.drop_cache().map_err(|error| Unsound::Unchecked(naming(path)(error)))?;
        Ok(scan)
    }

    fn start(disk: &dyn Disk, path: &str, size: u64) -> Result<Self, Unsound> {
        let file = disk.open(path, Open::DirectRead).map_err(|error| Unsound::of(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            read: 0,
            size,
            partial: Vec::new(),
            index: Index::default(),
            keys: None,
        })
    }

    /// Checks some more.
    pub fn step(&mut self) -> Result<Progress, Unsound> {
        let size = STEP_BYTES.min(self.size - self.read);
        if size == 0 {
            return Ok(Progress::Finished);
        }
        let start = self.partial.len();
        self.partial.resize(start + size as usize, 0);
        self.file.read_at(self.read, &mut self.partial[start..]).map_err(|error| Unsound::of(&self.path, error))?;
        self.read += size;
        self.check_whole_frames()?;
        Ok(Progress::Read(size))
    }

    /// Takes all the steps that are left.
    pub fn read_to_end(&mut self) -> Result<(), Unsound> {
        while let Progress::Read(_) = self.step()? {}
        Ok(())
    }

    fn check_whole_frames(&mut self) -> Result<(), Unsound> {
        let mut rest = &self.partial[..];
        loop {
            let position = self.index.end.bytes;
            match Header::verify(rest) {
                Ok(header) if position > 0 && !header.starts_at(self.index.end.offset) => {
                    return Err(Unsound::Damaged(format!("at byte {position}, a frame does not belong where it lies")));
                }
                Ok(header) => {
                    self.index.push(&header, rest);
                    if let Some(keys) = &mut self.keys {
                        keys.push(&header, rest);
                    }
                    rest = &rest[header.frame_bytes()..];
                }
                Err(Corrupt::SHORT) => break,
                Err(corrupt) => return Err(Unsound::Damaged(format!("at byte {position}, {corrupt}"))),
            }
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(())
    }

    /// The end of the frames found sound so far.
    pub fn end(&self) -> End {
        self.index.end
    }

    /// Checks the rest of the file, which may stop inside a frame. Returns the index of those before that.
    pub fn whole_frames(mut self) -> Result<Index, Unsound> {
        self.read_to_end()?;
        Ok(self.index)
    }

    /// Checks the rest of the file and then `tail`, which together must end exactly at `end`.
    pub fn finish(mut self, tail: &[u8], end: End) -> Result<Index, Unsound> {
        self.check_up_to(tail, end)?;
        Ok(self.index)
    }

    /// Checks a whole copy, from a scan that has taken no step yet, and makes both its indexes.
    pub fn indexes(mut self, end: End) -> Result<Indexes, Unsound> {
        self.keys = Some(KeyIndex::default());
        self.check_up_to(&[], end)?;
        Ok(Indexes { sparse: self.index, keys: self.keys.expect("it was just set") })
    }

    fn check_up_to(&mut self, tail: &[u8], end: End) -> Result<(), Unsound> {
        self.read_to_end()?;
        self.partial.extend_from_slice(tail);
        self.check_whole_frames()?;
        if self.index.end != end || !self.partial.is_empty() {
            return Err(Unsound::Damaged("its frames are not the ones that were written".into()));
        }
        Ok(())
    }
}

/// Syncs a file and drops its cached pages, so that what is read next is what the device holds.
fn flush(disk: &dyn Disk, path: &str) -> Result<Box<dyn File>, Unsound> {
    let file = disk.open(path, Open::Read).map_err(|error| Unsound::of(path, error))?;
    // A failed sync says nothing about bytes that an earlier one made durable.
    let unchecked = |error| Unsound::Unchecked(naming(path)(error));
    file.sync().map_err(unchecked)?;
    file.drop_cache().map_err(unchecked)?;
    Ok(file)
}
