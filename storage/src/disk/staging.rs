//! The block-aligned buffers that direct I/O goes through.

use std::io;

use memmap2::MmapMut;
use parking_lot::Mutex;

/// One huge page. A device takes that as one piece, and not as 512.
const STAGING_BYTES: usize = 2 << 20;
/// How many buffers are kept between uses.
const MAX_SPARE: usize = 3;

#[derive(Default)]
pub(super) struct Staging(Mutex<Vec<MmapMut>>);

impl Staging {
    pub fn lend<T>(&self, work: impl FnOnce(&mut [u8]) -> io::Result<T>) -> io::Result<T> {
        let spare = self.0.lock().pop();
        let mut buffer = match spare {
            Some(buffer) => buffer,
            None => allocate()?,
        };
        let result = work(&mut buffer);
        let mut spares = self.0.lock();
        if spares.len() < MAX_SPARE {
            spares.push(buffer);
        }
        result
    }
}

fn allocate() -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon(STAGING_BYTES)?;
    // Only a hint: small pages work too.
    #[cfg(target_os = "linux")]
    buffer.advise(memmap2::Advice::HugePage).ok();
    Ok(buffer)
}
