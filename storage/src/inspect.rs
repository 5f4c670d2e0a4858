//! Checking a stopped node's directory, for an operator.

use std::io;

use crate::disk::Disk;
use crate::files::FileKind;
use crate::journal::Condition;
use crate::journal::entry::Witness;
use crate::scan::Unsound;
use crate::{End, SegmentId, recovery, verify};

/// One copy in a stopped node's directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspected {
    pub segment: SegmentId,
    pub end: End,
    pub fenced: bool,
    pub settled: bool,
    pub uncertain: bool,
    pub damage: Option<String>,
    /// How far its own frames are sound. That is `end`, unless it is damaged.
    pub sound: End,
}

impl Inspected {
    /// Whether the copy's file starts with the frames that lead to `end`.
    pub fn starts_with(&self, disk: &dyn Disk, end: End) -> io::Result<bool> {
        match verify::prefix(disk, self.segment, end) {
            Ok(_) => Ok(true),
            Err(Unsound::Damaged(_)) => Ok(false),
            Err(Unsound::Unchecked(error)) => Err(error),
        }
    }
}

/// Verifies the journal and every byte of every copy, and changes nothing.
pub fn inspect(disk: &dyn Disk, salt: u64) -> io::Result<(Condition, Vec<Inspected>)> {
    let survey = recovery::survey(disk, salt)?;
    let mut copies = Vec::new();
    for (segment, found) in survey.unsettled {
        let Witness { end, fenced, uncertain, .. } = found.witness;
        let damage = found.index.err();
        let sound = if damage.is_some() { sound_part(disk, segment, found.witness, &found.tail)? } else { end };
        copies.push(Inspected { segment, end, fenced, settled: false, uncertain, damage, sound });
    }
    for segment in survey.settled {
        copies.push(inspect_settled(disk, segment)?);
    }
    copies.sort_by_key(|copy| copy.segment);
    Ok((survey.journal, copies))
}

/// Recovery does not read settled copies, so that a start is quick. An inspection does.
fn inspect_settled(disk: &dyn Disk, segment: SegmentId) -> io::Result<Inspected> {
    let end = End::EMPTY;
    let mut copy = Inspected { segment, end, fenced: true, settled: true, uncertain: false, damage: None, sound: end };
    match verify::settled(disk, segment) {
        Ok(index) => {
            copy.end = index.end;
            copy.sound = index.end;
        }
        Err(Unsound::Damaged(damage)) => {
            copy.damage = Some(damage);
            copy.sound = sound_part(disk, segment, Witness::default(), &[])?;
        }
        Err(Unsound::Unchecked(error)) => return Err(error),
    }
    Ok(copy)
}

/// How much of a damaged copy can be used. That is nothing, if its file may be another segment's.
fn sound_part(disk: &dyn Disk, segment: SegmentId, witness: Witness, tail: &[u8]) -> io::Result<End> {
    match verify::is_own_file(disk, segment, witness, tail) {
        Ok(false) => Ok(End::EMPTY),
        Ok(true) | Err(Unsound::Damaged(_)) => verify::sound_start(disk, &FileKind::Log.path(segment)),
        Err(Unsound::Unchecked(error)) => Err(error),
    }
}
