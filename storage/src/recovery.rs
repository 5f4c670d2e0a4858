//! Judging each copy at start, from the journal's witness and the files found.
//!
//! The danger is a copy that has lost acknowledged bytes and passes for one that is merely behind. A
//! failover would count it, and might seal below an acknowledged record. So each copy is compared with
//! what the journal or a marker says that it held, and one that may have held more says so.
//!
//! Recovery gathers the [`Evidence`] on a copy, [`judge`]s which [`Case`] it is, and then reads the copy
//! back if the case gives it an end. It looks only at what the device holds, never at the page cache,
//! and changes nothing. docs/architecture.md has the cases as a table.
//!
//! # An example
//!
//! The journal's last sound group says that a copy ends at byte 10,000, with 8,192 bytes filed.
//!
//! | What else is found | The copy is |
//! |---|---|
//! | Its file has 8,192 sound bytes. | open at 10,000: the other 1,808 come from the journal |
//! | Its file has 12,288. | the same: the crash came before the journal heard of the rest, so nobody did |
//! | Its file has 4,096. | damaged |
//! | A `.sealed` marker says 10,000, and the file has that many. | fenced |
//! | Its file has 4,096, and that group only [intended](crate::journal::entry) more. | uncertain, as it was before that group |
//! | A bad group follows in the journal. | uncertain at 10,000: that group may have been acknowledged |

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::disk::{DRAFT, Disk, naming};
use crate::files::{self, FileKind, Marker};
use crate::index::Index;
use crate::journal::entry::{Witness, Witnessed};
use crate::journal::{self, Condition, Replay};
use crate::scan::Unsound;
use crate::{End, Run, SegmentId, verify};

/// What is known about a copy before its bytes are read.
#[derive(Clone, Copy, Debug)]
struct Evidence {
    journal: Condition,
    witness: Option<Witness>,
    has_log: bool,
    fence: Option<Marker>,
    settled: bool,
}

/// The cases of recovery, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Case {
    /// The journal knew of damage. Only repair undoes that.
    KnownDamaged,
    /// Something says that there was a copy, and its log is gone.
    LogMissing,
    /// It was verified against its seal. Reads and the scrub keep checking it.
    Settled,
    /// A marker is written before the journal hears of it, so it is never the older of the two.
    Fenced(Marker),
    /// Nothing says how long it was.
    Unwitnessed,
    /// The bad last group may have made it longer.
    Uncertain,
    /// It is as long as the journal says; if the journal never heard of it, nothing was acknowledged.
    /// A fenced copy is so even after a bad last group, since it grows only behind a marker.
    Witnessed,
}

fn judge(evidence: Evidence) -> Case {
    match evidence {
        Evidence { witness: Some(Witness { damaged: true, .. }), .. } => Case::KnownDamaged,
        Evidence { has_log: false, .. } => Case::LogMissing,
        Evidence { settled: true, .. } => Case::Settled,
        Evidence { fence: Some(marker), .. } => Case::Fenced(marker),
        Evidence { journal: Condition::Lost, .. } => Case::Unwitnessed,
        Evidence { witness: Some(Witness { fenced: true, .. }), .. } => Case::Witnessed,
        Evidence { journal: Condition::BadTail, .. } => Case::Uncertain,
        Evidence { journal: Condition::Whole, .. } => Case::Witnessed,
    }
}

/// All that recovery found.
pub(crate) struct Survey {
    pub journal: Condition,
    /// A journal was lost, now or earlier, and with it perhaps all trace of some copies.
    pub amnesia: bool,
    /// The journal's highest generation.
    pub generation: u64,
    pub unsettled: BTreeMap<SegmentId, Found>,
    pub settled: BTreeSet<SegmentId>,
    /// Files that a crash left half made.
    pub drafts: Vec<String>,
    /// Copies whose first group was committed, and whose empty file did not get its name in time.
    pub unnamed: Vec<SegmentId>,
}

/// An unsettled copy as it was found.
pub(crate) struct Found {
    pub witness: Witness,
    pub tail: Vec<u8>,
    /// Its index, or how it is damaged.
    pub index: Result<Index, String>,
}

/// A copy whose case has been carried out.
enum Examined {
    Unsettled(Box<Found>),
    Settled,
}

pub(crate) fn survey(disk: &dyn Disk, salt: u64) -> io::Result<Survey> {
    let listing = Listing::of(&list_durably(disk, files::DIR)?);
    // Only for the sync: the last process may have died between renaming a checkpoint and syncing its name.
    list_durably(disk, journal::DIR)?;
    let Replay { mut witnesses, mut fallbacks, condition, amnesia, generation } = Replay::read(disk, salt)?;

    let mut segments = listing.segments();
    segments.extend(witnesses.keys());
    let mut unsettled = BTreeMap::new();
    let mut settled = BTreeSet::new();
    let mut unnamed = Vec::new();
    for segment in segments {
        let witnessed = witnesses.remove(&segment);
        let witness = witnessed.as_ref().map(|witnessed| witnessed.witness);
        let evidence = gather(disk, segment, &listing, condition, witness)?;
        let witnessed = witnessed.unwrap_or_default();
        let has_marker = evidence.fence.is_some() || evidence.settled;
        let examined = match (judge(evidence), fallbacks.remove(&segment)) {
            (Case::LogMissing, Some(None)) if condition != Condition::Lost && !has_marker => {
                unnamed.push(segment);
                Examined::Unsettled(Box::new(without_file(witnessed, condition)))
            }
            (case @ (Case::Witnessed | Case::Uncertain), Some(before)) => {
                examine_intended(disk, segment, case, witnessed, before.unwrap_or_default())?
            }
            (case, _) => examine(disk, segment, case, witnessed)?,
        };
        match examined {
            Examined::Unsettled(found) => {
                unsettled.insert(segment, *found);
            }
            Examined::Settled => {
                settled.insert(segment);
            }
        }
    }
    Ok(Survey { journal: condition, amnesia, generation, unsettled, settled, drafts: listing.drafts, unnamed })
}

fn gather(
    disk: &dyn Disk,
    segment: SegmentId,
    listing: &Listing,
    journal: Condition,
    witness: Option<Witness>,
) -> io::Result<Evidence> {
    let mut settled = listing.has(segment, FileKind::Settled);
    // The journal forgets a copy once it is settled. While it has not, the marker must be this copy's own.
    if settled && witness.is_some() {
        settled = Marker::read(disk, FileKind::Settled, segment)?.is_some();
    }
    let fence = if settled { None } else { Marker::read(disk, FileKind::Sealed, segment)? };
    Ok(Evidence { journal, witness, has_log: listing.has(segment, FileKind::Log), fence, settled })
}

/// Carries a case out. `copy` is what the journal says, and is empty if the journal says nothing.
fn examine(disk: &dyn Disk, segment: SegmentId, case: Case, copy: Witnessed) -> io::Result<Examined> {
    let found = match case {
        Case::Settled => return Ok(Examined::Settled),
        Case::KnownDamaged => Found::damaged(copy, "it was found damaged earlier".into()),
        Case::LogMissing => Found::damaged(copy, "its file is missing".into()),
        Case::Unwitnessed => Found::damaged(copy, "the journal that witnessed it is lost".into()),
        Case::Fenced(marker) => {
            let witness = Witness { uncertain: marker.uncertain, ..Witness::fenced_at(marker.end) };
            read_back(disk, segment, Witnessed { witness, tail: Vec::new() })?
        }
        Case::Uncertain => {
            let witness = Witness { uncertain: true, ..copy.witness };
            read_back(disk, segment, Witnessed { witness, ..copy })?
        }
        Case::Witnessed => read_back(disk, segment, copy)?,
    };
    if found.witness.uncertain {
        tracing::debug!(step = "uncertain copy", %segment, "a copy may once have been longer");
    }
    Ok(Examined::Unsettled(Box::new(found)))
}

/// For a copy whose file was synced side by side with the journal's last group.
///
/// If the file lacks what that group intended, a power cut tore the write or it has rotted since. As with a
/// bad last group, no node can tell which. If the group only moved old bytes to the file, nothing is lost.
fn examine_intended(
    disk: &dyn Disk,
    segment: SegmentId,
    case: Case,
    intended: Witnessed,
    before: Witnessed,
) -> io::Result<Examined> {
    let fallback_case = if intended.witness.end == before.witness.end { case } else { Case::Uncertain };
    match examine(disk, segment, case, intended)? {
        Examined::Unsettled(found) if found.index.is_err() => {
            tracing::debug!(step = "torn file", %segment, "a copy's file lacks what the journal's last group intended");
            examine(disk, segment, fallback_case, before)
        }
        examined => Ok(examined),
    }
}

/// For a copy that the journal's last group began, and that has no file. It is whole if that group has all its bytes.
fn without_file(copy: Witnessed, journal: Condition) -> Found {
    let mut index = Index::default();
    if copy.witness.filed == 0
        && let Ok(run) = Run::verify(End::EMPTY, copy.tail.clone().into())
        && run.to() == copy.witness.end
    {
        index.extend(&run);
        let witness = Witness { uncertain: journal == Condition::BadTail, ..copy.witness };
        return Found { witness, tail: copy.tail, index: Ok(index) };
    }
    Found { witness: Witness { uncertain: true, ..Witness::default() }, tail: Vec::new(), index: Ok(index) }
}

/// Verifies a copy frame by frame. It is damaged if it does not reach its end.
fn read_back(disk: &dyn Disk, segment: SegmentId, copy: Witnessed) -> io::Result<Found> {
    match verify::witnessed(disk, segment, copy.witness, &copy.tail) {
        Ok(index) => Ok(Found { witness: copy.witness, tail: copy.tail, index: Ok(index) }),
        Err(Unsound::Damaged(damage)) => Ok(Found::damaged(copy, damage)),
        Err(Unsound::Unchecked(error)) => Err(error),
    }
}

impl Found {
    fn damaged(copy: Witnessed, damage: String) -> Self {
        Self { witness: Witness { damaged: true, ..copy.witness }, tail: copy.tail, index: Err(damage) }
    }
}

/// The files in the directory of segments.
struct Listing {
    files: BTreeSet<(SegmentId, FileKind)>,
    drafts: Vec<String>,
}

impl Listing {
    fn of(names: &[String]) -> Self {
        let drafts = names.iter().filter(|name| name.ends_with(DRAFT));
        Self {
            files: names.iter().filter_map(|name| FileKind::parse(name)).collect(),
            drafts: drafts.map(|name| format!("{}/{name}", files::DIR)).collect(),
        }
    }

    fn has(&self, segment: SegmentId, kind: FileKind) -> bool {
        self.files.contains(&(segment, kind))
    }

    /// The segments of which there was a copy. An index or an unfinished rebuild alone does not show that.
    fn segments(&self) -> BTreeSet<SegmentId> {
        let telling =
            self.files.iter().filter(|(_, kind)| matches!(kind, FileKind::Log | FileKind::Sealed | FileKind::Settled));
        telling.map(|(segment, _)| *segment).collect()
    }
}

/// Lists a directory, and makes sure that what it shows is durable.
fn list_durably(disk: &dyn Disk, dir: &str) -> io::Result<Vec<String>> {
    let names = match disk.list(dir) {
        Ok(names) => names,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(naming(dir)(error)),
    };
    disk.sync_dir(dir).map_err(naming(dir))?;
    Ok(names)
}
