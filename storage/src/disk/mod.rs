//! The one seam between Waxwing and the file system.
//!
//! Every call blocks, so async code reaches it through an [`Executor`](crate::Executor). Paths are
//! relative to the data directory, which is itself `""`.

mod local;
mod reclaim;
#[cfg(any(test, feature = "sim"))]
mod sim;
mod staging;

use std::ops::Range;
use std::{fmt, io};

use rustix::io::Errno;

pub use local::LocalDisk;
#[cfg(any(test, feature = "sim"))]
pub use sim::{Denied, Fault, SimDisk};

/// The alignment of direct I/O, and the unit in which the journal and growing files are written.
pub const BLOCK: u64 = 4096;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// An existing file, read-only, through the page cache.
    Read,
    /// An existing file, through the page cache.
    Write,
    /// An existing file, past the page cache where the file system allows. Positions, and the
    /// lengths of writes, are multiples of [`BLOCK`].
    Direct,
    /// The same, read-only.
    DirectRead,
    /// A new or emptied file. Its name is durable once its directory is synced.
    Create,
}

impl Open {
    fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::DirectRead)
    }

    fn is_direct(self) -> bool {
        matches!(self, Self::Direct | Self::DirectRead)
    }
}

/// A data directory.
pub trait Disk: Send + Sync + 'static {
    fn open(&self, path: &str, how: Open) -> io::Result<Box<dyn File>>;
    /// Succeeds if the directory already exists.
    fn create_dir(&self, dir: &str) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Succeeds if the file is already gone.
    fn remove(&self, path: &str) -> io::Result<()>;
    fn sync_dir(&self, dir: &str) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;

    /// Like [`remove`](Self::remove), but the space may come back over the next seconds, so that syncs are not held up.
    fn remove_large(&self, path: &str) -> io::Result<()> {
        self.remove(path)
    }

    /// Makes a file that takes up `size` bytes of the disk until it is removed. Its contents mean nothing.
    fn occupy(&self, path: &str, size: u64) -> io::Result<()> {
        self.open(path, Open::Create)?.allocate(size)
    }

    /// Makes one small write durable, in a file that nothing reads. The caller times it.
    fn probe(&self) -> io::Result<()> {
        const PATH: &str = "probe";
        let file = match self.open(PATH, Open::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.open(PATH, Open::Create),
            opened => opened,
        }?;
        file.write_at(0, &[b"Waxwing rewrites this file to time the disk.\n"])?;
        file.sync()
    }
}

/// An open file.
pub trait File: Send + Sync + 'static {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes `parts` end to end.
    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Grows the file to `size`, and claims the space now.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and the size durable.
    fn sync(&self) -> io::Result<()>;
    /// Forgets clean cached pages, so that the next read shows what the device holds.
    fn drop_cache(&self) -> io::Result<()>;

    /// A window of a file that is never cut, mapped and faulted in where the system can do that.
    fn map(&self, window: Range<u64>) -> io::Result<Box<dyn AsRef<[u8]>>> {
        Ok(Box::new(read_window(self, window)?))
    }
}

pub(crate) fn read_window<F: File + ?Sized>(file: &F, window: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (window.end - window.start) as usize];
    file.read_at(window.start, &mut bytes)?;
    Ok(bytes)
}

/// Reads a window, with zeros for each block that the device cannot read. Checksums then find those, as they find rot.
pub(crate) fn read_what_is_left(file: &dyn File, window: Range<u64>) -> io::Result<Vec<u8>> {
    let error = match read_window(file, window.clone()) {
        Err(error) if is_about_bytes(&error) => error,
        read => return read,
    };
    let size = window.end - window.start;
    if size <= BLOCK {
        tracing::warn!(%error, position = window.start, "a block cannot be read, and is taken to have rotted");
        return Ok(vec![0; size as usize]);
    }
    let middle = window.start + (size / 2).next_multiple_of(BLOCK);
    let mut bytes = read_what_is_left(file, window.start..middle)?;
    bytes.extend(read_what_is_left(file, middle..window.end)?);
    Ok(bytes)
}

impl dyn Disk + '_ {
    /// Opens a file to see what the device holds: cached bytes may never have reached it.
    pub fn open_uncached(&self, path: &str) -> io::Result<Box<dyn File>> {
        let file = self.open(path, Open::Read)?;
        file.sync()?;
        file.drop_cache()?;
        Ok(file)
    }

    /// The whole of a checksummed file as the device holds it, or `None` if there is no such file.
    /// A block that cannot be read comes as zeros.
    pub fn read_durable(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open_uncached(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(naming(path))?,
        };
        let size = file.size().map_err(naming(path))?;
        let bytes = read_what_is_left(&*file, 0..size).map_err(naming(path))?;
        Ok(Some(bytes))
    }

    /// Gives a file new contents, durably. A power cut leaves the old contents or the new.
    pub fn replace(&self, path: &str, parts: &[&[u8]]) -> io::Result<()> {
        let draft = format!("{path}{DRAFT}");
        let file = self.open(&draft, Open::Create)?;
        file.write_at(0, parts)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_dir(parent(path))
    }
}

/// The suffix of a file that [`replace`](trait.Disk.html#method.replace) has not finished.
pub(crate) const DRAFT: &str = ".draft";

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(dir, _)| dir)
}

/// Whether a failure shows that a file's bytes are missing or bad, or did not reach the device.
///
/// Of the system's errors only those named here do. The others, such as no permission, a read-only file
/// system, or a lack of descriptors, memory or space, leave the bytes as they were.
pub fn is_about_bytes(error: &io::Error) -> bool {
    match errno(error) {
        // File systems report a failed checksum as BADMSG, and the block layer as ILSEQ.
        Some(Errno::IO | Errno::NOENT | Errno::BADMSG | Errno::ILSEQ) => true,
        // A corrupt file system, and a bad sector under direct I/O.
        #[cfg(target_os = "linux")]
        Some(Errno::UCLEAN | Errno::NODATA) => true,
        Some(_) => false,
        // The program's own finding, such as a file that ends too soon.
        None => true,
    }
}

/// Whether a failure is a passing lack of descriptors or memory, and so no fault of the disk.
pub fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory || matches!(errno(error), Some(Errno::MFILE | Errno::NFILE))
}

/// The system's number for a failure, also after [`naming`] has wrapped it.
fn errno(error: &io::Error) -> Option<Errno> {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Named>()) {
        Some(named) => errno(&named.cause),
        None => Errno::from_io_error(error),
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// A failure, with the path that it befell.
#[derive(Debug)]
struct Named {
    path: String,
    cause: io::Error,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.cause)?;
        if self.cause.kind() == io::ErrorKind::PermissionDenied {
            write!(f, "; let this process's user read and write the whole data directory, as `chown -R` does")?;
        }
        Ok(())
    }
}

impl std::error::Error for Named {}

/// Adds a path to an error's message, and keeps its kind.
pub(crate) fn naming(path: &str) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), Named { path: path.to_owned(), cause })
}
