//! The vote and the entries, in memory, and the changes that Raft makes to them.

use std::collections::BTreeMap;

use crate::consensus::types::{Entry, LogId, Vote};

/// All that the log holds besides its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Header {
    pub vote: Option<Vote>,
    /// The entry before the first.
    pub purged: Option<LogId>,
    /// Stored along with the next change, so after a crash it may lag.
    pub committed: Option<LogId>,
}

pub(super) enum Change {
    Vote(Vote),
    Append(Vec<Entry>),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to this one, inclusive.
    Purge(LogId),
}

/// All that the database holds.
#[derive(Clone)]
pub(super) struct Contents {
    pub header: Header,
    pub entries: BTreeMap<u64, Entry>,
}

impl Contents {
    /// The last entry that there has been, even if it is purged.
    pub fn last(&self) -> Option<LogId> {
        match self.entries.last_key_value() {
            Some((_, entry)) => Some(entry.log_id),
            None => self.header.purged,
        }
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Vote(vote) => self.header.vote = Some(*vote),
            Change::Append(entries) => {
                for entry in entries {
                    self.entries.insert(entry.log_id.index, entry.clone());
                }
            }
            Change::Truncate(first) => {
                self.entries.split_off(first);
            }
            Change::Purge(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.header.purged = Some(*last);
            }
        }
    }
}
