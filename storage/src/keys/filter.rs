//! A Bloom filter for each of 64 blocks, laid side by side.
//!
//! Bit `n` of every word belongs to block `n`. A key picks four words, and sets its block's bit in each. So the
//! bits that are set in all four name the blocks that may have the key, and a lookup costs the same as in one filter.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Corrupt;

pub(super) const BLOCKS_PER_FILTER: usize = u64::BITS as usize;
const WORDS_PER_KEY: u32 = 4;
/// With this many, a search reads about one block in 400 for nothing.
const BITS_PER_KEY: usize = 16;
/// A filter takes at most a fortieth of the space of its blocks, so records under 80 bytes get fewer bits.
const LOG_BYTES_PER_WORD: usize = 40 * size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    /// It has a seed, since the plain hashes of one range's keys all start with the same bits.
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(key, 1))
    }

    fn places_among(self, words: usize) -> impl Iterator<Item = usize> {
        let first = self.0 as u32;
        let step = (self.0 >> u32::BITS) as u32;
        let fractions = (0..WORDS_PER_KEY).map(move |number| first.wrapping_add(step.wrapping_mul(number)));
        fractions.map(move |fraction| ((u64::from(fraction) * words as u64) >> u32::BITS) as usize)
    }
}

/// It has at least one word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Filter(Vec<u64>);

impl Filter {
    /// From the keys of each block, and the size of the blocks together.
    pub fn of(blocks: &[Vec<KeyHash>], log_bytes: usize) -> Self {
        let most_keys = blocks.iter().map(Vec::len).max().unwrap_or(0);
        let size = (most_keys * BITS_PER_KEY).min(log_bytes / LOG_BYTES_PER_WORD).max(1);
        let mut words = vec![0; size];
        for (block, keys) in blocks.iter().enumerate() {
            for place in keys.iter().flat_map(|key| key.places_among(size)) {
                words[place] |= 1 << block;
            }
        }
        Self(words)
    }

    /// The numbers of the blocks that may have a key, in order.
    pub fn blocks_with(&self, key: KeyHash) -> impl Iterator<Item = usize> {
        let blocks = key.places_among(self.0.len()).fold(u64::MAX, |blocks, place| blocks & self.0[place]);
        (0..BLOCKS_PER_FILTER).filter(move |block| blocks & (1 << block) != 0)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.0.len() as u32);
        out.extend(self.0.iter().flat_map(|word| word.to_le_bytes()));
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, Corrupt> {
        let size = input.try_get_u32_le()? as usize * size_of::<u64>();
        let bytes = input.split_off(..size).filter(|bytes| !bytes.is_empty()).ok_or(Corrupt::SHORT)?;
        let (words, _) = bytes.as_chunks();
        Ok(Self(words.iter().map(|word| u64::from_le_bytes(*word)).collect()))
    }
}
