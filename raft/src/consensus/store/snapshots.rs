//! The latest snapshot. Every call but [`Snapshots::current`] and [`Snapshots::save`] blocks.
//!
//! Its **image** is the same on disk and on the wire: the position, the metadata, and a CRC-32 of both.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use waxwing_storage::Executor;
use waxwing_storage::disk::{Disk, Open};

use super::files::{SNAPSHOT, SNAPSHOT_DRAFT, corrupt, within};
use super::shortage::{InUse, outlast};
use crate::Metadata;
use crate::consensus::image::Image;
use crate::consensus::types::{Snapshot, SnapshotMeta};
use crate::consensus::wire;

/// Free space to leave beside a new snapshot, for what others write meanwhile.
const MARGIN_BYTES: u64 = 1 << 20;

pub(in crate::consensus) fn encode_image(meta: &SnapshotMeta, metadata: &Metadata) -> Bytes {
    let mut bytes = metadata.encode_snapshot(&wire::SnapshotMeta::from(meta));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.into()
}

pub(in crate::consensus) fn decode_image(bytes: &[u8]) -> io::Result<(SnapshotMeta, Metadata)> {
    match bytes.split_last_chunk() {
        Some((body, checksum)) if crc32fast::hash(body).to_le_bytes() == *checksum => {
            let (meta, metadata) = Metadata::decode_snapshot::<wire::SnapshotMeta>(body)?;
            Ok((meta.try_into()?, metadata))
        }
        _ => Err(corrupt("the snapshot does not match its checksum")),
    }
}

pub(in crate::consensus) struct Snapshots {
    disk: Arc<dyn Disk>,
    current: Mutex<Snapshot>,
    /// Held while the file is replaced: a snapshot may be built while another is installed.
    saving: Mutex<()>,
    /// Last, so that it is dropped after the disk.
    in_use: InUse,
}

impl Snapshots {
    pub(super) fn format(disk: &(dyn Disk + 'static)) -> io::Result<()> {
        disk.replace(SNAPSHOT, &[&encode_image(&SnapshotMeta::default(), &Metadata::default())])
    }

    pub(super) fn open(disk: Arc<dyn Disk>, in_use: InUse) -> io::Result<(Self, Metadata)> {
        let image = Image::of(disk.open_uncached(SNAPSHOT)?)?;
        let (meta, metadata) = decode_image(&image.read_all()?)?;
        let current = Mutex::new(Snapshot { meta, snapshot: image });
        Ok((Self { disk, current, saving: Mutex::new(()), in_use }, metadata))
    }

    pub fn current(&self) -> Snapshot {
        self.current.lock().clone()
    }

    /// Makes `image` the current snapshot, durably, unless a later one already is. Waits out a shortage.
    pub async fn save(self: &Arc<Self>, executor: &Executor, meta: &SnapshotMeta, image: &Bytes) -> io::Result<()> {
        let attempt = || {
            let snapshots = self.clone();
            let meta = meta.clone();
            let image = image.clone();
            executor.run(move || snapshots.replace(meta, &image))
        };
        outlast(SNAPSHOT, self.in_use.clone(), attempt).await.map_err(within(SNAPSHOT))
    }

    fn replace(&self, meta: SnapshotMeta, image: &[u8]) -> io::Result<()> {
        let _saving = self.saving.lock();
        if meta.last_log_id <= self.current().meta.last_log_id {
            return Ok(());
        }
        // The draft of a failed attempt is not used again, and its space counts as room.
        self.disk.remove(SNAPSHOT_DRAFT)?;
        // An attempt that cannot fit would only fill the disk under everything else.
        if self.disk.free_bytes()? < image.len() as u64 {
            return Err(no_room(image.len()));
        }
        self.disk.replace(SNAPSHOT, &[image])?;
        let snapshot = Image::of(self.disk.open(SNAPSHOT, Open::Read)?)?;
        *self.current.lock() = Snapshot { meta, snapshot };
        Ok(())
    }

    /// Checks that a snapshot of `size` bytes would fit, with some space to spare.
    pub fn check_room(&self, size: usize) -> io::Result<()> {
        if self.disk.free_bytes()? < size as u64 + MARGIN_BYTES {
            return Err(no_room(size));
        }
        Ok(())
    }

    /// Checks that another node's `image` is the snapshot that it claims to be, and can be stored.
    pub fn admit(&self, meta: &SnapshotMeta, image: &[u8]) -> io::Result<()> {
        self.check_room(image.len())?;
        let (found, _) = decode_image(image)?;
        if found != *meta {
            return Err(corrupt("the image is of another snapshot"));
        }
        Ok(())
    }
}

fn no_room(size: usize) -> io::Error {
    io::Error::new(io::ErrorKind::StorageFull, format!("no room for a snapshot of {size} bytes"))
}
