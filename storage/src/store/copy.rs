//! The life of one copy, from its first append until it is settled.
//!
//! ```text
//! (nothing) ─append─▶ Open ─close─▶ Closed ─settle─▶ (settled)
//! ```
//!
//! That is the life of a copy to which nothing bad happens. In full:
//!
//! | From | On | To |
//! |---|---|---|
//! | nothing, `Open` | an append | `Open` |
//! | nothing, `Open` | a failed write | `Failed` |
//! | `Open` | a restart that finds the journal's last group bad | `Uncertain` |
//! | nothing, `Open`, `Failed`, `Uncertain` | a close | `Closed` |
//! | `Closed` | a fence that only the journal is told of | `JournalFenced` |
//! | `Closed`, `JournalFenced` | a fence that files the tail and writes the marker | `Fenced` |
//! | `Fenced` | a fill or a cut | `Fenced`, at another end |
//! | `Closed`, `JournalFenced`, `Fenced` | being read back and matching the seal | settled |
//! | `Closed`, `JournalFenced`, `Fenced`, settled | a check that finds wrong or missing bytes | `Damaged` |
//! | any | a rebuild | settled |
//! | any | a deletion | nothing |
//!
//! Only an open copy takes appends. Closing happens in memory, and hands the copy's files from the writer
//! to whoever holds the copy's lock. Fencing makes that durable. A settled copy needs no state but its
//! id, so it has no variant here.
//!
//! # An example
//!
//! | Event | State | End | Filed | Tail |
//! |---|---|---|---|---|
//! | A run of 300 bytes arrives. | `Open` | 300 | 0 | 300 |
//! | A large run of 9,700 arrives, and two whole blocks are filed. | `Open` | 10,000 | 8,192 | 1,808 |
//! | The sync of a third run fails. That run is refused. | `Failed` | 10,000 | 8,192 | 1,808 |
//! | A failover asks for a fence, and the writer lets go. | `Closed` | 10,000 | 8,192 | 1,808 |
//! | After a failure, the fence reads the bytes back, files the tail and writes a marker. | `Fenced` | 10,000 | 10,000 | none |
//! | The seal is at 10,500, so another replica fills this one. | `Fenced` | 10,500 | 10,500 | none |
//! | The copy is read back, and matches the seal. | settled | | | |
//!
//! The journal records neither `Failed` nor `Closed`, so after a restart such a copy may be `Open` again.
//! That is safe: the node has told nobody of a fence, and recovery reads back all that the copy claims.
//!
//! The transitions here are pure. Each asserts the state that it starts from, which follows from the
//! order of the store's own steps, and never from what a disk or a peer says.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::index::Index;
use crate::journal::entry::Witness;
use crate::{End, Run};

/// An unsettled copy.
#[derive(Debug)]
pub(super) enum Copy {
    /// It takes appends.
    Open(Contents),
    /// A write failed. It holds what was synced before that, or `None` if the write was its first.
    Failed(Option<Contents>),
    /// Recovery dropped a bad last group of the journal, so the copy may once have been longer.
    Uncertain(Contents),
    /// The writer has let go of it, but no fence is durable yet.
    Closed {
        /// `None` if nothing of it was ever stored.
        contents: Option<Contents>,
        uncertain: bool,
        last_write: LastWrite,
    },
    /// It is closed for good, since the journal says so. It may have a tail, and may lack a marker.
    JournalFenced { contents: Contents, uncertain: bool, last_write: LastWrite },
    /// It is closed for good, all of it is in its file, and it has a marker.
    Fenced {
        end: End,
        /// After a cut, this still covers the frames that were cut off. Reads stop at `end`.
        index: Index,
        uncertain: bool,
        last_write: LastWrite,
    },
    /// Its bytes are wrong or missing. It stays so until it is rebuilt or deleted.
    Damaged {
        /// What it should hold. The index is empty unless the copy was sound and unsettled earlier in this boot.
        contents: Contents,
        fenced: bool,
        uncertain: bool,
        provenance: Provenance,
    },
}

/// The durable bytes of a copy that may have a tail.
#[derive(Debug, Default)]
pub(super) struct Contents {
    end: End,
    /// The last bytes before `end`, which are in the journal. Those before them are in the file.
    tail: Arc<Vec<u8>>,
    index: Index,
}

/// How the last change to a copy's files went. Unless it was completed, they may be ahead of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastWrite {
    Completed,
    /// It stopped partway for a lack of space, descriptors or memory, which is no fault of the disk.
    Refused,
    Failed,
}

/// Whose frames are in a damaged copy's file. A careless restore may have put another segment's there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    Unchecked,
    Own,
    Foreign,
}

/// Where a fence goes.
#[derive(Debug)]
pub(super) enum Fencing {
    /// At the end, with no change to the files.
    InJournal,
    AtEnd,
    /// After these frames from another replica, which extend a copy that is fenced already.
    Fill(Run),
    /// At the seal, in a copy that is fenced already and is at least as long.
    Cut(End),
}

/// An unsettled copy, as a probe sees it. A copy that this node never saw is empty, open and sound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub end: End,
    pub fenced: bool,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Sound,
    /// A write failed. What was synced before is verified again when the copy is fenced.
    Failed,
    /// Recovery dropped a tail that may have been acknowledged.
    Uncertain,
    Damaged,
}

/// What a reader needs of a copy, whatever its state.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub end: End,
    pub tail: &'a [u8],
    pub index: &'a Index,
}

/// A copy at one moment, for work on its files that runs while others use the store.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub witness: Witness,
    pub tail: Arc<Vec<u8>>,
    pub log: Log,
    /// It is [`Copy::Fenced`].
    pub has_marker: bool,
}

/// What to expect of a copy's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Log {
    NeverStored,
    AsWitnessed,
    /// A write stopped partway, so the file must be read back before it is trusted.
    InDoubt,
}

/// Transitions.
impl Copy {
    /// The state in which recovery found a copy. `index` is empty for a damaged one.
    pub fn recovered(witness: Witness, tail: Vec<u8>, index: Index) -> Self {
        let Witness { end, fenced, uncertain, damaged, .. } = witness;
        let contents = Contents { end, tail: Arc::new(tail), index };
        if damaged {
            Self::Damaged { contents, fenced, uncertain, provenance: Provenance::Unchecked }
        } else if fenced {
            Self::JournalFenced { contents, uncertain, last_write: LastWrite::Completed }
        } else if uncertain {
            Self::Uncertain(contents)
        } else {
            Self::Open(contents)
        }
    }

    /// A copy that is closed before its first append.
    pub fn closed_empty() -> Self {
        Self::Closed { contents: None, uncertain: false, last_write: LastWrite::Completed }
    }

    /// An append could not be written.
    pub fn fail(self) -> Self {
        match self {
            Self::Open(contents) => Self::Failed(Some(contents)),
            other => panic!("the writer appends only to an open copy, and this one is {}", other.name()),
        }
    }

    /// The writer takes no more appends for the copy, and has finished those that it took.
    pub fn close(self) -> Self {
        match self {
            Self::Open(contents) => {
                Self::Closed { contents: Some(contents), uncertain: false, last_write: LastWrite::Completed }
            }
            Self::Uncertain(contents) => {
                Self::Closed { contents: Some(contents), uncertain: true, last_write: LastWrite::Completed }
            }
            Self::Failed(contents) => Self::Closed { contents, uncertain: false, last_write: LastWrite::Failed },
            Self::Closed { .. } | Self::JournalFenced { .. } | Self::Fenced { .. } | Self::Damaged { .. } => self,
        }
    }

    /// The journal has committed the fence.
    pub fn fence(self, fencing: &Fencing) -> Self {
        let last_write = LastWrite::Completed;
        match (self, fencing) {
            (Self::Closed { contents, uncertain, .. }, Fencing::AtEnd) => {
                let Contents { end, index, .. } = contents.unwrap_or_default();
                Self::Fenced { end, index, uncertain, last_write }
            }
            (Self::Closed { contents: Some(contents), uncertain, .. }, Fencing::InJournal) => {
                Self::JournalFenced { contents, uncertain, last_write }
            }
            (Self::JournalFenced { contents, uncertain, .. }, Fencing::AtEnd) => {
                Self::Fenced { end: contents.end, index: contents.index, uncertain, last_write }
            }
            (Self::Fenced { end, index, uncertain, .. }, Fencing::AtEnd) => {
                Self::Fenced { end, index, uncertain, last_write }
            }
            (Self::Fenced { end, mut index, uncertain, .. }, Fencing::Fill(run)) => {
                assert_eq!(run.from(), end, "a copy is filled from its end");
                index.extend(run);
                Self::Fenced { end: run.to(), index, uncertain, last_write }
            }
            (Self::Fenced { end, index, uncertain, .. }, Fencing::Cut(seal)) => {
                assert!(seal.bytes <= end.bytes, "a cut never makes a copy longer");
                Self::Fenced { end: *seal, index, uncertain, last_write }
            }
            (other, _) => panic!("a copy is closed, then fenced, then filled or cut, and this one is {}", other.name()),
        }
    }

    /// A fence, a fill or a cut stopped partway. A failure is remembered until a later one is completed.
    pub fn interrupt(mut self, how: LastWrite) -> Self {
        match &mut self {
            Self::Closed { last_write, .. }
            | Self::JournalFenced { last_write, .. }
            | Self::Fenced { last_write, .. } => {
                if *last_write != LastWrite::Failed {
                    *last_write = how;
                }
            }
            other => panic!("a fence is written only for a closed copy, and this one is {}", other.name()),
        }
        self
    }

    /// The copy's bytes were found to be wrong or missing.
    pub fn condemn(self) -> Self {
        let provenance = Provenance::Unchecked;
        match self {
            Self::Closed { contents, uncertain, .. } => {
                Self::Damaged { contents: contents.unwrap_or_default(), fenced: false, uncertain, provenance }
            }
            Self::JournalFenced { contents, uncertain, .. } => {
                Self::Damaged { contents, fenced: true, uncertain, provenance }
            }
            Self::Fenced { end, index, uncertain, .. } => {
                let contents = Contents { end, tail: Arc::default(), index };
                Self::Damaged { contents, fenced: true, uncertain, provenance }
            }
            Self::Damaged { .. } => self,
            other => panic!("a copy is closed before it is condemned, and this one is {}", other.name()),
        }
    }
}

/// What each state shows to the journal, to probes and to readers.
impl Copy {
    /// What the journal says of the copy. `None` if nothing of it was ever stored.
    pub fn witness(&self) -> Option<Witness> {
        match self {
            Self::Failed(None) | Self::Closed { contents: None, .. } => None,
            Self::Open(contents) | Self::Failed(Some(contents)) => Some(contents.witness()),
            Self::Uncertain(contents) => Some(Witness { uncertain: true, ..contents.witness() }),
            Self::Closed { contents: Some(contents), uncertain, .. } => {
                Some(Witness { uncertain: *uncertain, ..contents.witness() })
            }
            Self::JournalFenced { contents, uncertain, .. } => {
                Some(Witness { fenced: true, uncertain: *uncertain, ..contents.witness() })
            }
            Self::Fenced { end, uncertain, .. } => Some(Witness { uncertain: *uncertain, ..Witness::fenced_at(*end) }),
            Self::Damaged { contents, fenced, uncertain, .. } => {
                Some(Witness { fenced: *fenced, uncertain: *uncertain, damaged: true, ..contents.witness() })
            }
        }
    }

    pub fn status(&self) -> Status {
        let witness = self.witness().unwrap_or_default();
        let health = if witness.damaged {
            Health::Damaged
        } else if witness.uncertain {
            Health::Uncertain
        } else if self.last_write() == LastWrite::Failed {
            Health::Failed
        } else {
            Health::Sound
        };
        Status { end: witness.end, fenced: witness.fenced, health }
    }

    pub fn view(&self) -> View<'_> {
        static NO_FRAMES: LazyLock<Index> = LazyLock::new(Index::default);
        if let Self::Fenced { end, index, .. } = self {
            return View { end: *end, tail: &[], index };
        }
        match self.contents() {
            Some(contents) => View { end: contents.end, tail: &contents.tail, index: &contents.index },
            None => View { end: End::EMPTY, tail: &[], index: &NO_FRAMES },
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let Some(witness) = self.witness() else {
            return Snapshot {
                witness: Witness::default(),
                tail: Arc::default(),
                log: Log::NeverStored,
                has_marker: false,
            };
        };
        let tail = self.contents().map(|contents| contents.tail.clone()).unwrap_or_default();
        let log = match self.last_write() {
            LastWrite::Completed => Log::AsWitnessed,
            LastWrite::Refused | LastWrite::Failed => Log::InDoubt,
        };
        Snapshot { witness, tail, log, has_marker: matches!(self, Self::Fenced { .. }) }
    }

    fn contents(&self) -> Option<&Contents> {
        match self {
            Self::Open(contents)
            | Self::Uncertain(contents)
            | Self::JournalFenced { contents, .. }
            | Self::Damaged { contents, .. } => Some(contents),
            Self::Failed(contents) | Self::Closed { contents, .. } => contents.as_ref(),
            Self::Fenced { .. } => None,
        }
    }

    fn last_write(&self) -> LastWrite {
        match self {
            Self::Failed(_) => LastWrite::Failed,
            Self::Closed { last_write, .. }
            | Self::JournalFenced { last_write, .. }
            | Self::Fenced { last_write, .. } => *last_write,
            Self::Open(_) | Self::Uncertain(_) | Self::Damaged { .. } => LastWrite::Completed,
        }
    }

    /// For an assertion's message, which must not print the records in a tail.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Open(_) => "open",
            Self::Failed(_) => "failed",
            Self::Uncertain(_) => "uncertain",
            Self::Closed { .. } => "closed",
            Self::JournalFenced { .. } => "fenced in the journal",
            Self::Fenced { .. } => "fenced",
            Self::Damaged { .. } => "damaged",
        }
    }
}

impl Contents {
    /// The witness of an open copy with these contents.
    pub fn witness(&self) -> Witness {
        Witness { end: self.end, filed: self.filed(), ..Witness::default() }
    }

    pub fn tail(&self) -> &Arc<Vec<u8>> {
        &self.tail
    }

    fn filed(&self) -> u64 {
        self.end.bytes - self.tail.len() as u64
    }

    /// Takes in a committed group, which appended `runs` and left the first `filed` bytes in the file.
    pub fn append(&mut self, runs: &[Run], filed: u64) {
        let newly_filed = filed.checked_sub(self.filed()).expect("filed bytes stay filed");
        let tail = Arc::make_mut(&mut self.tail);
        if newly_filed > 0 {
            // The rest gets a buffer of its own size, so that the long one is freed.
            *tail = tail.split_off(tail.len().min(newly_filed as usize));
        }
        for run in runs {
            assert_eq!(run.from(), self.end, "a copy has no gaps");
            tail.extend_from_slice(run.bytes_from(filed));
            self.index.extend(run);
            self.end = run.to();
        }
        assert_eq!(self.filed(), filed, "the tail starts where the filed bytes end");
    }
}

impl View<'_> {
    /// Where the tail starts.
    pub fn filed(&self) -> u64 {
        self.end.bytes - self.tail.len() as u64
    }
}
