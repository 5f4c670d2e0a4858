//! Checking a stopped node's directory, for an operator.

use std::io;

use crate::disk::Disk;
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
}

/// Verifies the journal and every byte of every copy, and changes nothing.
pub fn inspect(disk: &dyn Disk, salt: u64) -> io::Result<(Condition, Vec<Inspected>)> {
    let survey = recovery::survey(disk, salt)?;
    let mut copies = Vec::new();
    for (segment, found) in survey.unsettled {
        let Witness { end, fenced, uncertain, .. } = found.witness;
        copies.push(Inspected { segment, end, fenced, settled: false, uncertain, damage: found.index.err() });
    }
    for segment in survey.settled {
        copies.push(inspect_settled(disk, segment)?);
    }
    copies.sort_by_key(|copy| copy.segment);
    Ok((survey.journal, copies))
}

/// Recovery does not read settled copies, so that a start is quick. An inspection does.
fn inspect_settled(disk: &dyn Disk, segment: SegmentId) -> io::Result<Inspected> {
    let mut copy = Inspected { segment, end: End::EMPTY, fenced: true, settled: true, uncertain: false, damage: None };
    match verify::settled(disk, segment) {
        Ok(index) => copy.end = index.end,
        Err(Unsound::Damaged(damage)) => copy.damage = Some(damage),
        Err(Unsound::Unchecked(error)) => return Err(error),
    }
    Ok(copy)
}
