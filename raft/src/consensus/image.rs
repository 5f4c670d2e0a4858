//! The bytes of a snapshot, wherever they are. They are the same on disk and on the wire.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use waxwing_storage::disk::File;

#[derive(Clone)]
pub(super) enum Image {
    /// The file stays readable after a newer one has taken its name.
    File {
        file: Arc<dyn File>,
        size: u64,
    },
    Memory(Bytes),
}

impl Image {
    pub fn of(file: Box<dyn File>) -> io::Result<Self> {
        Ok(Self::File { size: file.size()?, file: file.into() })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn read_all(&self) -> io::Result<Bytes> {
        self.read(0..self.size())
    }

    /// Blocks, for a file.
    pub fn read(&self, window: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::File { file, .. } => {
                let mut bytes = vec![0; (window.end - window.start) as usize];
                file.read_at(window.start, &mut bytes)?;
                Ok(bytes.into())
            }
            Self::Memory(bytes) => Ok(bytes.slice(window.start as usize..window.end as usize)),
        }
    }
}
