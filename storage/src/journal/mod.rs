//! The journal: one fdatasync commits changes to any number of copies.
//!
//! `journal/checkpoint` holds a witness of every unsettled copy, and `journal/log` the groups of
//! [entries](entry) since. The log is written once with zeros and then reused, so a commit changes no file
//! metadata. When it is full, or after any failure, a new checkpoint starts the next **generation**, and
//! the log is overwritten from its start.
//!
//! # An example
//!
//! Generation 5 has committed two groups, of 300 and 5,000 bytes. Its log, in blocks of 4,096 bytes:
//!
//! ```text
//! block 0             block 1             block 2      block 3             block 4
//! ┌───────────────────┬────────────────────────────────┬───────────────────┬────────────────────┐
//! │ 5.0: 300 bytes    │ 5.1: 5,000 bytes               │ 5.2: empty        │ 4.3: left over     │
//! └───────────────────┴────────────────────────────────┴───────────────────┴────────────────────┘
//! ```
//!
//! The next commit writes group 5.2 over block 3, and an empty 5.3 after it, in one write.
//!
//! # Invariants
//!
//! [`replay`] relies on these to tell a torn write from rot.
//!
//! - Groups start on block boundaries, so a write never touches a block that holds an earlier commit.
//! - Each write ends with an empty group, which the next one replaces. A log that does not end in
//!   one was torn or has rotted.
//! - A group is written only once the one before it is synced. So a bad group with a later one
//!   behind it was not torn: it rotted.

pub(crate) mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod replay;

use std::io;
use std::sync::Arc;

pub(crate) use self::layout::{CHECKPOINT, Checkpoint, DIR, LOG};
use self::layout::{HEAD_BYTES, Head, Serial, space_for};
pub use self::replay::Condition;
pub(crate) use self::replay::Replay;
use crate::disk::{BLOCK, Disk, File, Open, is_about_bytes, naming};

pub(crate) const FIRST_GENERATION: u64 = 1;

static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];

/// The writing end of the journal.
pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    log: Box<dyn File>,
    size: u64,
    salt: u64,
    /// The next group's number.
    next: Serial,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// The next group goes at this position.
    Writable { position: u64 },
    /// A write failed, here or beside the last group, and is never retried. Only a new checkpoint gets past this.
    Failed,
}

impl Journal {
    /// Starts a generation from a checkpoint, making the log anew if it is not `size` bytes long.
    pub fn start(
        disk: Arc<dyn Disk>,
        size: u64,
        salt: u64,
        generation: u64,
        checkpoint: &Checkpoint,
    ) -> io::Result<Self> {
        disk.replace(CHECKPOINT, &[&checkpoint.encode(generation)]).map_err(naming(CHECKPOINT))?;

        let next = Serial::first_of(generation);
        let mut first_block = Head::empty(next).encode(salt);
        first_block.resize(BLOCK as usize, 0);
        let size = size.next_multiple_of(BLOCK);
        if !has_log_of_size(&*disk, size)? {
            let mut blocks = vec![&ZEROS[..]; (size / BLOCK) as usize];
            blocks[0] = &first_block;
            disk.replace(LOG, &blocks).map_err(naming(LOG))?;
        }

        // A torn first group must not be taken, at the next start, for one of this generation.
        let log = disk.open(LOG, Open::Direct).map_err(naming(LOG))?;
        log.write_at(0, &[&first_block])?;
        log.sync()?;
        log.drop_cache()?;
        Ok(Self { disk, log, size, salt, next, state: State::Writable { position: 0 } })
    }

    /// Whether the log can take a group of `entries`, and the empty group that follows it.
    pub fn has_room(&self, entries: &[u8]) -> bool {
        match self.state {
            State::Writable { position } => position + space_for(entries.len()) as u64 + BLOCK <= self.size,
            State::Failed => false,
        }
    }

    /// Commits one group, for which there must be room.
    pub fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        assert!(!entries.is_empty(), "an empty group would end the log");
        assert!(self.has_room(entries), "a group is appended only where it fits");
        let State::Writable { position } = self.state else { unreachable!("a failed journal has no room") };

        let head = Head::of(self.next, entries).encode(self.salt);
        let space = space_for(entries.len());
        let padding = &ZEROS[..space - HEAD_BYTES - entries.len()];
        let empty_group = Head::empty(self.next.following()).encode(self.salt);

        self.state = State::Failed;
        self.log.write_at(position, &[&head, entries, padding, &empty_group, &ZEROS[HEAD_BYTES..]])?;
        self.log.sync()?;
        self.state = State::Writable { position: position + space as u64 };
        self.next = self.next.following();
        Ok(())
    }

    /// Writes no more groups in this generation, because the last one intends something that did not happen.
    pub fn end_generation(&mut self) {
        self.state = State::Failed;
    }

    /// Commits `checkpoint` in place of all that came before.
    pub fn restart_from(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        self.state = State::Failed;
        // A generation is used up even if its checkpoint fails, since that may have reached the disk.
        self.next = Serial::first_of(self.next.generation + 1);
        *self = Self::start(self.disk.clone(), self.size, self.salt, self.next.generation, checkpoint)?;
        Ok(())
    }
}

fn has_log_of_size(disk: &dyn Disk, size: u64) -> io::Result<bool> {
    match disk.open(LOG, Open::Read).and_then(|log| log.size()) {
        Ok(found) => Ok(found == size),
        Err(error) if is_about_bytes(&error) => Ok(false),
        Err(error) => Err(naming(LOG)(error)),
    }
}
