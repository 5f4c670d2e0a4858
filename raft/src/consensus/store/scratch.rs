//! A copy of a file in memory. redb writes to a database as it opens it, so one that must not change is opened here.

use std::io;

use parking_lot::Mutex;
use waxwing_storage::disk::File;

pub(super) struct Scratch(Mutex<Vec<u8>>);

impl Scratch {
    pub fn copy_of(file: &dyn File) -> io::Result<Self> {
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(Self(Mutex::new(bytes)))
    }
}

impl File for Scratch {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.lock();
        let window = bytes.get(position as usize..position as usize + buffer.len());
        buffer.copy_from_slice(window.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let new = parts.concat();
        self.allocate(position + new.len() as u64)?;
        self.0.lock()[position as usize..][..new.len()].copy_from_slice(&new);
        Ok(())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.lock().resize(size as usize, 0);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.set_size(size.max(self.size()?))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn drop_cache(&self) -> io::Result<()> {
        Ok(())
    }
}
