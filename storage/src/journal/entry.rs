//! What the journal says about a copy.
//!
//! An entry gives a copy's whole new [`Witness`], but only those bytes of its tail that are new. The rest
//! of the tail carries over from the entries before. Suppose that a copy ends at 5,000 with nothing filed.
//! An entry that says "ends at 5,300, with 4,096 filed" and holds 300 bytes leaves a tail of 1,204: the
//! last 904 bytes of the old tail, and then those 300.
//!
//! An entry may be only **intended**: the copy's file was being synced at the same time as the entry, so a
//! power cut may have kept the one and not the other. The next group is written only after both syncs have
//! succeeded. So the doubt holds for the last group alone, and a replay keeps what that group replaced.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use crate::record::get_field;
use crate::{Corrupt, End, SegmentId};

const PRESENT: u8 = 1;
const FENCED: u8 = 2;
const UNCERTAIN: u8 = 4;
const DAMAGED: u8 = 8;
/// From format 2 on.
const INTENDED: u8 = 16;

const GAP: Corrupt = Corrupt("a journal entry does not follow from the one before");

/// The journal's testimony about one unsettled copy, against which its file is judged.
///
/// This is the stored form. In memory, the store turns it into one of a copy's states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Witness {
    pub end: End,
    /// How much of the copy is synced in its own file. The rest, its tail, is in the journal.
    pub filed: u64,
    pub fenced: bool,
    /// The copy may once have been longer.
    pub uncertain: bool,
    pub damaged: bool,
}

impl Witness {
    /// A sound copy that is fenced at `end`, and so has no tail.
    pub fn fenced_at(end: End) -> Self {
        Self { end, filed: end.bytes, fenced: true, uncertain: false, damaged: false }
    }

    fn flags(self) -> u8 {
        let mut flags = PRESENT;
        if self.fenced {
            flags |= FENCED;
        }
        if self.uncertain {
            flags |= UNCERTAIN;
        }
        if self.damaged {
            flags |= DAMAGED;
        }
        flags
    }
}

/// All that the journal holds of one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Witnessed {
    pub witness: Witness,
    /// The bytes from `witness.filed` to `witness.end`.
    pub tail: Vec<u8>,
}

pub(crate) type Witnesses = BTreeMap<SegmentId, Witnessed>;

/// Adds an entry: the copy is now `witness` (or is no longer witnessed), and `fresh` are its last bytes.
pub(crate) fn encode(out: &mut Vec<u8>, segment: SegmentId, witness: Option<Witness>, fresh: &[&[u8]]) {
    out.put_u64_le(segment.0);
    match witness {
        Some(witness) => encode_witness(out, witness.flags(), witness, fresh),
        None => out.put_u8(0),
    }
}

/// The same, for a copy whose file is still being synced.
pub(crate) fn encode_intended(out: &mut Vec<u8>, segment: SegmentId, witness: Witness, fresh: &[&[u8]]) {
    out.put_u64_le(segment.0);
    encode_witness(out, witness.flags() | INTENDED, witness, fresh);
}

fn encode_witness(out: &mut Vec<u8>, flags: u8, witness: Witness, fresh: &[&[u8]]) {
    out.put_u8(flags);
    witness.end.encode(out);
    out.put_u64_le(witness.filed);
    out.put_u32_le(fresh.iter().map(|part| part.len() as u32).sum());
    for part in fresh {
        out.put_slice(part);
    }
}

/// For each copy whose entry is only intended, what it was before that. `None` if the entry began it.
pub(crate) type Fallbacks = BTreeMap<SegmentId, Option<Witnessed>>;

/// Applies one group's entries, or a checkpoint's.
pub(crate) fn replay(witnesses: &mut Witnesses, mut entries: &[u8]) -> Result<Fallbacks, Corrupt> {
    let mut fallbacks = Fallbacks::new();
    let input = &mut entries;
    while !input.is_empty() {
        let segment = SegmentId(input.try_get_u64_le()?);
        let flags = input.try_get_u8()?;
        let old = witnesses.remove(&segment);
        if flags & INTENDED == 0 {
            fallbacks.remove(&segment);
        } else {
            fallbacks.insert(segment, old.clone());
        }
        if flags & PRESENT == 0 {
            continue;
        }
        let witness = Witness {
            end: End::decode(input)?,
            filed: input.try_get_u64_le()?,
            fenced: flags & FENCED != 0,
            uncertain: flags & UNCERTAIN != 0,
            damaged: flags & DAMAGED != 0,
        };
        let fresh = get_field(input)?;
        witnesses.insert(segment, old.unwrap_or_default().followed_by(witness, fresh)?);
    }
    Ok(fallbacks)
}

impl Witnessed {
    /// The copy after one more entry.
    fn followed_by(self, witness: Witness, fresh: &[u8]) -> Result<Self, Corrupt> {
        let Self { witness: old, mut tail } = self;
        let tail_size = witness.end.bytes.checked_sub(witness.filed).ok_or(GAP)?;
        let kept = tail_size.checked_sub(fresh.len() as u64).ok_or(GAP)?;
        let keeps_end_of_old_tail = witness.filed >= old.filed && witness.filed + kept == old.end.bytes;
        if kept > 0 && !keeps_end_of_old_tail {
            return Err(GAP);
        }
        tail.drain(..tail.len() - kept as usize);
        tail.extend_from_slice(fresh);
        Ok(Self { witness, tail })
    }
}
