//! Checking every size and count in a request against the bytes that it has, without allocating.

use bytes::Buf;

use super::shapes::{Api, Field};

/// A decoded element takes about a hundred bytes, however few it has on the wire.
const MAX_ELEMENTS: usize = 100_000;
/// The key, the version and the correlation id.
const FIXED_HEADER_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("it claims more bytes than it has")]
    Short,
    #[error("a size in it is negative, or no number")]
    BadSize,
    #[error("its lists have more than {MAX_ELEMENTS} elements")]
    TooManyElements,
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Short
    }
}

/// Walks a request from its header on. Like Kafka, it ignores any bytes after the last field.
pub(super) fn check(api: &Api, version: i16, request: &[u8]) -> Result<(), Fault> {
    // The client's id has the old form of size, even in a flexible header.
    let mut walk = Walk { rest: request, version, is_flexible: false, elements: 0 };
    walk.skip(FIXED_HEADER_BYTES)?;
    walk.field(&Field::Text)?;
    walk.is_flexible = api.is_flexible_in(version);
    walk.tagged_fields()?;
    walk.structure(api.body)
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
    elements: usize,
}

impl Walk<'_> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), Fault> {
        fields.iter().try_for_each(|field| self.field(field))?;
        self.tagged_fields()
    }

    fn field(&mut self, field: &Field) -> Result<(), Fault> {
        match *field {
            Field::Fixed(bytes) => self.skip(bytes),
            Field::Text => self.size(size_of::<i16>()).and_then(|size| self.skip(size)),
            Field::Blob => self.size(size_of::<i32>()).and_then(|size| self.skip(size)),
            Field::List(fields) => (0..self.count()?).try_for_each(|_| self.structure(fields)),
            Field::Values(value) => (0..self.count()?).try_for_each(|_| self.field(value)),
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Since(..) | Field::Until(..) => Ok(()),
        }
    }

    fn tagged_fields(&mut self) -> Result<(), Fault> {
        if !self.is_flexible {
            return Ok(());
        }
        let count = self.varint()?;
        self.add_elements(count)?;
        for _ in 0..count {
            let _tag = self.varint()?;
            let size = self.varint()?;
            self.skip(size)?;
        }
        Ok(())
    }

    fn count(&mut self) -> Result<usize, Fault> {
        let count = self.size(size_of::<i32>())?;
        self.add_elements(count)?;
        Ok(count)
    }

    fn add_elements(&mut self, count: usize) -> Result<(), Fault> {
        self.elements += count;
        if self.elements > MAX_ELEMENTS { Err(Fault::TooManyElements) } else { Ok(()) }
    }

    /// It is 0 for null. `width` is how many bytes it takes, unless the version is flexible.
    fn size(&mut self, width: usize) -> Result<usize, Fault> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1));
        }
        match self.rest.try_get_int(width)? {
            -1 => Ok(0),
            size => usize::try_from(size).map_err(|_| Fault::BadSize),
        }
    }

    fn varint(&mut self) -> Result<usize, Fault> {
        let mut number = 0u64;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(number).map(|number| number as usize).map_err(|_| Fault::BadSize);
            }
        }
        Err(Fault::BadSize)
    }

    fn skip(&mut self, bytes: usize) -> Result<(), Fault> {
        self.rest.split_off(..bytes).map(drop).ok_or(Fault::Short)
    }
}
