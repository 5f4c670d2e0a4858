//! The binary encoding of peer messages and of Raft's stored state.
//!
//! It is positional: fields have no names, and an enum variant is its index. So never reorder or
//! remove either, only append variants. A stored value starts with the [`Format`] that can read it.

use std::io;

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::Format;

/// The most that one message may decode to, which bounds what a false length can allocate.
/// An integer counts at its full width, however short its encoding.
pub const MESSAGE_LIMIT: usize = 64 << 20;

/// The same for a stored value, which may be all of the metadata.
const STORED_LIMIT: usize = u32::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("malformed encoding: {0}")]
    Malformed(String),
    #[error("{0} bytes follow the encoded value")]
    Trailing(usize),
    #[error("written in format version {0} by a newer Waxwing; this one reads up to version {latest}", latest = Format::LATEST)]
    Newer(u8),
}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Newer(_) => Self::new(io::ErrorKind::Unsupported, error),
            DecodeError::Malformed(_) | DecodeError::Trailing(_) => Self::new(io::ErrorKind::InvalidData, error),
        }
    }
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Appends the encoding of `value` to `bytes`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, config::standard())
        .expect("every sequence knows its length, and a Vec takes every write");
}

/// Decodes a message, which must fill `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_within::<T, MESSAGE_LIMIT>(bytes)
}

/// Encodes a value that outlives this process, and that every release can read.
pub fn encode_stored<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_stored_in(Format::ONE, value)
}

/// The same for a value that needs `format`. An older release then refuses it by name, and not as damage.
pub fn encode_stored_in<T: Serialize + ?Sized>(format: Format, value: &T) -> Vec<u8> {
    let mut bytes = vec![format.0];
    encode_into(value, &mut bytes);
    bytes
}

/// The format of a stored value, if this release knows it.
pub fn format_of(bytes: &[u8]) -> Result<Format, DecodeError> {
    match *bytes {
        [] | [0, ..] => Err(DecodeError::Malformed("no version".to_owned())),
        [format, ..] if Format(format) > Format::LATEST => Err(DecodeError::Newer(format)),
        [format, ..] => Ok(Format(format)),
    }
}

pub fn decode_stored<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    format_of(bytes)?;
    decode_within::<T, STORED_LIMIT>(&bytes[1..])
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, DecodeError> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<LIMIT>())
        .map_err(|error| DecodeError::Malformed(error.to_string()))?;
    match bytes.len() - used {
        0 => Ok(value),
        extra => Err(DecodeError::Trailing(extra)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_pinned() {
        let value = (7u64, 300u64, Some("ab".to_owned()), vec![true], Err::<(), i32>(-1));
        let bytes = [7, 251, 44, 1, 1, 2, b'a', b'b', 1, 1, 1, 1];
        assert_eq!(encode(&value), bytes);
        assert_eq!(encode_stored(&value), [&[1], &bytes[..]].concat());
        assert_eq!(decode_stored(&encode_stored(&value)), Ok(value.clone()));
        assert_eq!(decode(&bytes), Ok(value));
    }

    #[test]
    fn a_value_must_fill_its_bytes() {
        assert_eq!(decode::<u64>(&[7, 0, 0]), Err(DecodeError::Trailing(2)));
        assert!(matches!(decode::<u64>(&[251, 44]), Err(DecodeError::Malformed(_))));
        assert!(matches!(decode_stored::<u64>(&[]), Err(DecodeError::Malformed(_))));
    }

    #[test]
    fn a_false_length_is_an_error_and_not_an_allocation() {
        for length in [1 << 40, u64::MAX] {
            let bytes = encode(&length);
            assert!(decode::<String>(&bytes).is_err());
            assert!(decode::<bytes::Bytes>(&bytes).is_err());
            assert!(decode::<Vec<u64>>(&bytes).is_err());
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let newer = Format::LATEST.0 + 1;
        assert_eq!(decode_stored::<u64>(&[newer, 7]), Err(DecodeError::Newer(newer)));
    }
}
