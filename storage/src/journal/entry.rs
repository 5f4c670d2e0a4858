//! What the journal says about a copy.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use crate::record::get_field;
use crate::{Corrupt, End, SegmentId};

const PRESENT: u8 = 1;
const FENCED: u8 = 2;
const UNCERTAIN: u8 = 4;
const DAMAGED: u8 = 8;

/// The journal's testimony about one unsettled copy, against which its file is judged.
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

/// Every witnessed copy, with its tail.
pub(crate) type Witnesses = BTreeMap<SegmentId, (Witness, Vec<u8>)>;

/// Adds an entry: the copy is now `witness` (or is no longer witnessed), and `fresh` are its last bytes.
pub(crate) fn encode(out: &mut Vec<u8>, segment: SegmentId, witness: Option<Witness>, fresh: &[&[u8]]) {
    out.put_u64_le(segment.0);
    let Some(witness) = witness else { return out.put_u8(0) };
    let flag = |set: bool, flag: u8| if set { flag } else { 0 };
    out.put_u8(
        PRESENT | flag(witness.fenced, FENCED) | flag(witness.uncertain, UNCERTAIN) | flag(witness.damaged, DAMAGED),
    );
    witness.end.encode(out);
    out.put_u64_le(witness.filed);
    out.put_u32_le(fresh.iter().map(|part| part.len() as u32).sum());
    fresh.iter().for_each(|part| out.put_slice(part));
}

/// Applies a sequence of entries.
pub(crate) fn replay(witnesses: &mut Witnesses, mut entries: &[u8]) -> Result<(), Corrupt> {
    let input = &mut entries;
    while !input.is_empty() {
        let (segment, flags) = (SegmentId(input.try_get_u64_le()?), input.try_get_u8()?);
        let (old, mut tail) = witnesses.remove(&segment).unwrap_or_default();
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
        let gap = Corrupt("a journal entry does not follow from the one before");
        let size = witness.end.bytes.checked_sub(witness.filed).ok_or(gap)?;
        let kept = size.checked_sub(fresh.len() as u64).ok_or(gap)?;
        if kept > 0 && (witness.filed + kept != old.end.bytes || witness.filed < old.filed) {
            return Err(gap);
        }
        tail.drain(..tail.len() - kept as usize);
        tail.extend_from_slice(fresh);
        witnesses.insert(segment, (witness, tail));
    }
    Ok(())
}
