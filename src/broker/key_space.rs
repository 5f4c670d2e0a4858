//! Where in a topic's key space a key lies, and so which range takes its records.

use waxwing_raft::{Topic, partition_keys};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeySpace {
    /// A key's point is its hash.
    Hashed,
    /// A key's point is the start of one of this many partitions: the one that Kafka's Java client would choose.
    Partitions(u32),
}

impl KeySpace {
    pub fn of(topic: &Topic) -> Self {
        topic.partitions().map_or(Self::Hashed, Self::Partitions)
    }

    pub fn point_of(self, key: &[u8]) -> u64 {
        match self {
            Self::Hashed => key_point(key),
            Self::Partitions(count) => partition_keys((murmur2(key) & 0x7fff_ffff) % count).start,
        }
    }

    /// Turns numbers that are spread evenly into points that are spread evenly over the ranges.
    pub fn spread(self, number: u64) -> u64 {
        match self {
            Self::Hashed => number,
            Self::Partitions(count) => partition_keys(((u128::from(number) * u128::from(count)) >> 64) as u32).start,
        }
    }

    /// A request is cut differently once a topic has more partitions, so a part of it must then not pass for a repeat.
    pub fn digest_seed(self) -> u64 {
        match self {
            Self::Hashed => 0,
            Self::Partitions(count) => u64::from(count - 1),
        }
    }
}

pub(super) fn key_point(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// Austin Appleby's MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ (mixed >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let last_word = tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ last_word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

#[test]
fn murmur2_gives_the_values_that_kafka_pins() {
    for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        assert_eq!(murmur2(key.as_bytes()) as i32, hash);
    }
}
