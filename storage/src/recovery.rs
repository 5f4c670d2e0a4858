//! Judging each copy at start, from the journal's witness and the files found.
//!
//! Recovery looks only at what the device holds, never at the page cache, and changes nothing.
//! docs/architecture.md has the table of cases that [`judge`] implements.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::disk::{Disk, naming};
use crate::files::{self, Marker, Part};
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::journal::{self, Condition, Replay};
use crate::scan::{Scan, Unsound};
use crate::{End, SegmentId};

/// What is known about a copy before its bytes are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    pub journal: Condition,
    pub witness: Option<Witness>,
    pub has_log: bool,
    pub fence: Option<Marker>,
    pub settled: bool,
}

/// The cases of recovery, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    /// The journal knew of damage. Only repair undoes that.
    KnownDamaged,
    /// Something says that there was a copy, and its log is gone.
    LogMissing,
    /// It was verified against its seal. Reads and the scrub keep checking it.
    Settled,
    /// A marker is written before the journal hears of it, so it is never the older of the two.
    Fenced,
    /// Nothing says how long it was.
    Unwitnessed,
    /// The bad last group may have made it longer.
    Uncertain,
    /// It is as long as the journal says; if the journal never heard of it, nothing was acknowledged.
    Witnessed,
}

pub(crate) fn judge(evidence: Evidence) -> Case {
    match evidence {
        Evidence { witness: Some(Witness { damaged: true, .. }), .. } => Case::KnownDamaged,
        Evidence { has_log: false, .. } => Case::LogMissing,
        Evidence { settled: true, .. } => Case::Settled,
        Evidence { fence: Some(_), .. } => Case::Fenced,
        Evidence { journal: Condition::Lost, .. } => Case::Unwitnessed,
        Evidence { journal: Condition::BadTail, .. } => Case::Uncertain,
        Evidence { journal: Condition::Whole, .. } => Case::Witnessed,
    }
}

/// An unsettled copy as it was found.
pub(crate) struct Found {
    pub witness: Witness,
    pub tail: Vec<u8>,
    /// Its index, or how it is damaged.
    pub index: Result<Index, String>,
}

pub(crate) struct Survey {
    pub journal: Condition,
    pub amnesia: bool,
    pub generation: u64,
    pub unsettled: BTreeMap<SegmentId, Found>,
    pub settled: BTreeSet<SegmentId>,
    /// Files that a crash left half made.
    pub drafts: Vec<String>,
}

pub(crate) fn survey(disk: &dyn Disk, salt: u64) -> io::Result<Survey> {
    let names = list(disk, files::DIR)?;
    list(disk, journal::DIR)?;
    let Replay { mut witnesses, condition: journal, amnesia, generation } = Replay::read(disk, salt)?;

    let parts: BTreeSet<_> = names.iter().filter_map(|name| Part::parse(name)).collect();
    let telling = parts.iter().filter(|(_, part)| matches!(part, Part::Log | Part::Sealed | Part::Settled));
    let segments: BTreeSet<_> = telling.map(|(segment, _)| *segment).chain(witnesses.keys().copied()).collect();
    let (mut unsettled, mut settled) = (BTreeMap::new(), BTreeSet::new());
    for segment in segments {
        let has = |part| parts.contains(&(segment, part));
        let (witness, tail) = witnesses.remove(&segment).unzip();
        // The journal forgets a copy once it is settled. While it has not, the marker must be this copy's own.
        let is_settled =
            has(Part::Settled) && (witness.is_none() || Marker::read(disk, Part::Settled, segment)?.is_some());
        let fence = if is_settled { None } else { Marker::read(disk, Part::Sealed, segment)? };
        let evidence = Evidence { journal, witness, has_log: has(Part::Log), fence, settled: is_settled };
        match examine(disk, segment, evidence, tail.unwrap_or_default())? {
            Some(found) => drop(unsettled.insert(segment, found)),
            None => drop(settled.insert(segment)),
        }
    }
    let drafts = names.iter().filter(|name| name.ends_with(crate::disk::DRAFT));
    let drafts = drafts.map(|name| format!("{}/{name}", files::DIR)).collect();
    Ok(Survey { journal, amnesia, generation, unsettled, settled, drafts })
}

/// Lists a directory, having made sure that what it shows is durable.
fn list(disk: &dyn Disk, dir: &str) -> io::Result<Vec<String>> {
    match disk.list(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => disk.sync_dir(dir).and(names).map_err(naming(dir)),
    }
}

/// Carries a case out. `None` for a settled copy.
fn examine(disk: &dyn Disk, segment: SegmentId, evidence: Evidence, mut tail: Vec<u8>) -> io::Result<Option<Found>> {
    let mut witness = evidence.witness.unwrap_or_default();
    let damage = match (judge(evidence), evidence.fence) {
        (Case::Settled, _) => return Ok(None),
        (Case::KnownDamaged, _) => Some("it was found damaged earlier"),
        (Case::LogMissing, _) => Some("its file is missing"),
        (Case::Unwitnessed, _) => Some("the journal that witnessed it is lost"),
        (Case::Fenced, Some(Marker { end, uncertain, .. })) => {
            witness = Witness { end, filed: end.bytes, fenced: true, uncertain, damaged: false };
            tail.clear();
            None
        }
        (case, _) => {
            witness.uncertain |= case == Case::Uncertain;
            None
        }
    };
    let index = match damage {
        Some(damage) => Err(damage.to_owned()),
        None => match verify(disk, segment, witness.filed, &tail, witness.end) {
            Ok(index) => Ok(index),
            Err(Unsound::Damaged(damage)) => Err(damage),
            Err(Unsound::Unchecked(error)) => return Err(error),
        },
    };
    if witness.uncertain {
        tracing::debug!(step = "uncertain copy", %segment, "a copy may once have been longer");
    }
    witness.damaged = index.is_err();
    Ok(Some(Found { witness, tail, index }))
}

/// Checks that a copy's first `filed` bytes on the device, followed by `tail`, end at `end`.
pub(crate) fn verify(disk: &dyn Disk, segment: SegmentId, filed: u64, tail: &[u8], end: End) -> Result<Index, Unsound> {
    Scan::open(disk, &Part::Log.path(segment), Some(filed))?.finish(tail, end)
}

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
    let survey = survey(disk, salt)?;
    let mut copies = Vec::new();
    for (segment, Found { witness: Witness { end, fenced, uncertain, .. }, index, .. }) in survey.unsettled {
        copies.push(Inspected { segment, end, fenced, settled: false, uncertain, damage: index.err() });
    }
    for segment in survey.settled {
        let (end, damage) = match verify_settled(disk, segment) {
            Ok(index) => (index.end, None),
            Err(Unsound::Damaged(damage)) => (End::EMPTY, Some(damage)),
            Err(Unsound::Unchecked(error)) => return Err(error),
        };
        copies.push(Inspected { segment, end, fenced: true, settled: true, uncertain: false, damage });
    }
    copies.sort_by_key(|copy| copy.segment);
    Ok((survey.journal, copies))
}

/// The end that a settled copy's marker gives.
pub(crate) fn settled_end(disk: &dyn Disk, segment: SegmentId) -> Result<End, Unsound> {
    let marker = Marker::read(disk, Part::Settled, segment).map_err(Unsound::Unchecked)?;
    marker.map(|marker| marker.end).ok_or_else(|| Unsound::Damaged("its settled marker is missing or bad".into()))
}

/// Checks the whole of a settled copy against its marker.
pub(crate) fn verify_settled(disk: &dyn Disk, segment: SegmentId) -> Result<Index, Unsound> {
    Scan::open(disk, &Part::Log.path(segment), None)?.finish(&[], settled_end(disk, segment)?)
}
