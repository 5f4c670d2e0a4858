//! The journal: one fdatasync commits changes to any number of copies.
//!
//! `journal/checkpoint` holds a witness of every unsettled copy, and `journal/log` the groups of
//! entries since. The log is written once with zeros and then reused, so a commit changes no file
//! metadata. When it is full, or after any failure, a new checkpoint starts the next generation.
//!
//! Invariants:
//! - Groups start on block boundaries, so a write never touches a block that holds an earlier commit.
//! - Each write ends with an empty group, which the next one replaces. A log that does not end in
//!   one was torn or has rotted.
//! - A group is written only once the one before it is synced. So a bad group with a later one
//!   behind it was not torn: it rotted.

pub(crate) mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::entry::Witnesses;
use crate::Corrupt;
use crate::disk::{BLOCK, Disk, File, Open, is_about_bytes, naming, read_what_is_left};
use crate::files::{disclose, enclose};

pub(crate) const DIR: &str = "journal";
pub(crate) const CHECKPOINT: &str = "journal/checkpoint";
pub(crate) const LOG: &str = "journal/log";

const HEAD_BYTES: usize = 32;
static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];

/// The start of a group.
#[derive(Clone, Copy, Debug)]
struct Head {
    generation: u64,
    sequence: u64,
    size: u32,
    crc: u32,
}

impl Head {
    /// The check is salted, so that no record's contents can pass for a head.
    fn encode(self, salt: u64) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEAD_BYTES);
        out.put_u64_le(self.generation);
        out.put_u64_le(self.sequence);
        out.put_u32_le(self.size);
        out.put_u32_le(self.crc);
        out.put_u64_le(xxh3_64_with_seed(&out, salt));
        out
    }

    fn decode(bytes: &[u8], salt: u64) -> Option<Self> {
        let (mut fields, mut check) = bytes.get(..HEAD_BYTES)?.split_at(HEAD_BYTES - 8);
        (check.get_u64_le() == xxh3_64_with_seed(fields, salt)).then(|| Self {
            generation: fields.get_u64_le(),
            sequence: fields.get_u64_le(),
            size: fields.get_u32_le(),
            crc: fields.get_u32_le(),
        })
    }
}

/// The space that a group of `size` bytes takes.
fn span(size: usize) -> usize {
    (HEAD_BYTES + size).next_multiple_of(BLOCK as usize)
}

/// How far a replay could be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Whole,
    /// The last group is bad. A power cut tore it, or it rotted after it was acknowledged.
    BadTail,
    /// Missing, or bad before its last group.
    Lost,
}

/// What a journal holds.
#[derive(Debug)]
pub(crate) struct Replay {
    pub witnesses: Witnesses,
    pub condition: Condition,
    /// An earlier journal was lost, and with it perhaps all trace of some copies.
    pub amnesia: bool,
    /// The highest generation seen anywhere.
    pub generation: u64,
}

impl Replay {
    pub fn read(disk: &dyn Disk, salt: u64) -> io::Result<Self> {
        let log = match disk.open_uncached(LOG) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            log => log.and_then(|log| read_latest(&*log, salt)).map_err(naming(LOG))?,
        };
        Ok(Self::of(&disk.read_durable(CHECKPOINT)?.unwrap_or_default(), &log, salt))
    }

    pub fn of(checkpoint: &[u8], log: &[u8], salt: u64) -> Self {
        let heads: Vec<_> = log.chunks(BLOCK as usize).filter_map(|block| Head::decode(block, salt)).collect();
        let mut replay =
            Self { witnesses: Witnesses::new(), condition: Condition::Lost, amnesia: false, generation: 0 };
        replay.condition = replay.run(checkpoint, log, &heads, salt).unwrap_or(Condition::Lost);
        replay.amnesia |= replay.condition == Condition::Lost;
        replay.generation = heads.iter().map(|head| head.generation).fold(replay.generation, u64::max);
        replay
    }

    fn run(&mut self, checkpoint: &[u8], mut log: &[u8], heads: &[Head], salt: u64) -> Result<Condition, Corrupt> {
        let mut checkpoint = disclose(checkpoint)?;
        self.generation = checkpoint.try_get_u64_le()?;
        self.amnesia = checkpoint.try_get_u8()? != 0;
        entry::replay(&mut self.witnesses, checkpoint)?;

        let mut sequence = 0;
        let ends_cleanly = loop {
            let Some(head) = Head::decode(log.get(..BLOCK as usize).ok_or(Corrupt::SHORT)?, salt) else { break false };
            if (head.generation, head.sequence) != (self.generation, sequence) {
                // A generation with no group yet leaves the last one's first group in place.
                break sequence == 0;
            }
            if head.size == 0 {
                break true;
            }
            let group = log.split_off(..span(head.size as usize)).ok_or(Corrupt::SHORT)?;
            let entries = &group[HEAD_BYTES..][..head.size as usize];
            if crc32fast::hash(entries) != head.crc {
                break false;
            }
            entry::replay(&mut self.witnesses, entries)?;
            sequence += 1;
        };

        let mut later =
            heads.iter().filter(|head| (head.generation, head.sequence) > (self.generation, sequence)).peekable();
        let ends_the_bad_group =
            |head: &Head| (head.generation, head.sequence, head.size) == (self.generation, sequence + 1, 0);
        Ok(if ends_cleanly && later.peek().is_none() {
            Condition::Whole
        } else if later.all(ends_the_bad_group) {
            Condition::BadTail
        } else {
            Condition::Lost
        })
    }
}

/// A log, up to the block after the last group of its latest generation. The rest can say nothing.
fn read_latest(log: &dyn File, salt: u64) -> io::Result<Vec<u8>> {
    const STEP_BYTES: u64 = 256 << 10;
    let (size, mut latest) = (log.size()?, (0, 0));
    for start in (0..size).step_by(STEP_BYTES as usize) {
        let step = read_what_is_left(log, start..size.min(start + STEP_BYTES))?;
        for (position, block) in (start..).step_by(BLOCK as usize).zip(step.chunks(BLOCK as usize)) {
            let end =
                Head::decode(block, salt).map(|head| (head.generation, position + span(head.size as usize) as u64));
            latest = latest.max(end.unwrap_or_default());
        }
    }
    read_what_is_left(log, 0..size.min(latest.1 + BLOCK))
}

/// The writing end.
pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    log: Box<dyn File>,
    size: u64,
    salt: u64,
    generation: u64,
    sequence: u64,
    /// Where the next group goes. `None` after a failure, which only a checkpoint gets past.
    position: Option<u64>,
}

impl Journal {
    /// Starts a generation from a checkpoint of `entries`, making the log if it is not `size` bytes long.
    pub fn start(
        disk: Arc<dyn Disk>,
        size: u64,
        salt: u64,
        generation: u64,
        amnesia: bool,
        entries: &[u8],
    ) -> io::Result<Self> {
        write_checkpoint(&*disk, generation, amnesia, entries)?;
        let mut first = Head { generation, sequence: 0, size: 0, crc: 0 }.encode(salt);
        first.resize(BLOCK as usize, 0);
        let size = size.next_multiple_of(BLOCK);
        let is_usable = match disk.open(LOG, Open::Read).and_then(|log| log.size()) {
            Err(error) if is_about_bytes(&error) => false,
            found => found.map_err(naming(LOG))? == size,
        };
        if !is_usable {
            let mut blocks = vec![&ZEROS[..]; (size / BLOCK) as usize];
            blocks[0] = &first;
            disk.replace(LOG, &blocks).map_err(naming(LOG))?;
        }
        // A torn first group must not be taken, at the next start, for one of this generation.
        let log = disk.open(LOG, Open::Direct).map_err(naming(LOG))?;
        log.write_at(0, &[&first])?;
        log.sync()?;
        log.drop_cache()?;
        Ok(Self { disk, log, size, salt, generation, sequence: 0, position: Some(0) })
    }

    pub fn has_room(&self, entries: &[u8]) -> bool {
        self.position.is_some_and(|position| position + span(entries.len()) as u64 + BLOCK <= self.size)
    }

    /// Commits one group, for which there must be room.
    pub fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        assert!(self.has_room(entries) && !entries.is_empty());
        let position = self.position.take().expect("there is room");
        let (generation, sequence) = (self.generation, self.sequence);
        let head = Head { generation, sequence, size: entries.len() as u32, crc: crc32fast::hash(entries) };
        let next = Head { generation, sequence: sequence + 1, size: 0, crc: 0 };
        let padding = &ZEROS[..span(entries.len()) - HEAD_BYTES - entries.len()];
        self.log.write_at(
            position,
            &[&head.encode(self.salt), entries, padding, &next.encode(self.salt), &ZEROS[HEAD_BYTES..]],
        )?;
        self.log.sync()?;
        self.sequence += 1;
        self.position = Some(position + span(entries.len()) as u64);
        Ok(())
    }

    /// Commits `entries`, which must describe every copy, in place of all that came before.
    pub fn checkpoint(&mut self, amnesia: bool, entries: &[u8]) -> io::Result<()> {
        self.position = None;
        // A generation is used up even if its checkpoint fails, since that may have reached the disk.
        self.generation += 1;
        *self = Self::start(self.disk.clone(), self.size, self.salt, self.generation, amnesia, entries)?;
        Ok(())
    }
}

fn write_checkpoint(disk: &dyn Disk, generation: u64, amnesia: bool, entries: &[u8]) -> io::Result<()> {
    let mut body = Vec::with_capacity(entries.len() + 16);
    body.put_u64_le(generation);
    body.put_u8(amnesia.into());
    body.put_slice(entries);
    disk.replace(CHECKPOINT, &[&enclose(body)]).map_err(naming(CHECKPOINT))
}
