//! Decompressing a batch's records, with a bound on what comes out.

use std::borrow::Cow;
use std::io::Read;

use bytes::Buf;

use super::BadBatch;

const UNREADABLE: BadBatch = BadBatch::Invalid("the batch's records cannot be decompressed");

/// Java's clients put their snappy blocks in a framing that starts so. Two version numbers follow.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub(super) fn numbered(number: u16) -> Result<Self, BadBatch> {
        let all = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        all.get(usize::from(number)).copied().ok_or(BadBatch::UnknownCodec)
    }

    pub(super) fn decompress(self, input: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, BadBatch> {
        let output = match self {
            Self::None => return Ok(Cow::Borrowed(input)),
            Self::Gzip => read_within(flate2::bufread::MultiGzDecoder::new(input), limit)?,
            Self::Snappy => unsnap(input, limit)?,
            Self::Lz4 => read_within(lz4_flex::frame::FrameDecoder::new(input), limit)?,
            Self::Zstd => read_within(zstd::Decoder::with_buffer(input).map_err(|_| UNREADABLE)?, limit)?,
        };
        Ok(Cow::Owned(output))
    }
}

fn read_within(decoder: impl Read, limit: usize) -> Result<Vec<u8>, BadBatch> {
    let mut output = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut output).map_err(|_| UNREADABLE)?;
    if output.len() > limit { Err(BadBatch::TooLarge) } else { Ok(output) }
}

fn unsnap(input: &[u8], limit: usize) -> Result<Vec<u8>, BadBatch> {
    let mut output = Vec::new();
    if !input.starts_with(XERIAL_MAGIC) {
        unsnap_block(input, limit, &mut output)?;
        return Ok(output);
    }
    let mut blocks = input.get(XERIAL_HEADER_BYTES..).ok_or(UNREADABLE)?;
    while !blocks.is_empty() {
        let size = blocks.try_get_u32().map_err(|_| UNREADABLE)?;
        let block = blocks.split_off(..size as usize).ok_or(UNREADABLE)?;
        unsnap_block(block, limit, &mut output)?;
    }
    Ok(output)
}

fn unsnap_block(block: &[u8], limit: usize, output: &mut Vec<u8>) -> Result<(), BadBatch> {
    let start = output.len();
    let size = snap::raw::decompress_len(block).map_err(|_| UNREADABLE)?;
    if size > limit - start {
        return Err(BadBatch::TooLarge);
    }
    output.resize(start + size, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..]).map_err(|_| UNREADABLE)?;
    Ok(())
}
