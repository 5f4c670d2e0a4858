//! Cutting the input into batches of records.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use waxwing::{Record, lines};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::mark::{MAX_BATCH_RECORDS, Mark};
use crate::cli::output::size;

/// A longer line is a batch by itself, so that a node's refusal of it names the one line.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Twice a node's default limit on a request. It only keeps input without line breaks from filling the memory.
const MAX_LINE_BYTES: u64 = 64 << 20;
const READ_BUFFER_BYTES: usize = 256 << 10;
/// How long a pipe stays empty before its writer counts as idle, and not as just about to write.
const IDLE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// When a batch ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// By the input alone, so that a request of a killed run that arrives late is one that the next run sends too.
    WhenFull,
    /// Also when the input pauses, so that a slow stream is not held back.
    AlsoWhenIdle,
}

pub struct Batch {
    pub records: Vec<Record>,
    pub lines: RangeInclusive<u64>,
    pub mark: Mark,
    pub bytes_read: u64,
}

/// An error comes after a batch of the good lines before it, and is the last item that means anything.
pub struct Batches {
    reader: Reader,
    cut: Cut,
    /// The last batch of an earlier run, which must come out first, and the same.
    resume: Option<Mark>,
    /// What was read, but did not go into the last batch.
    held: Option<Result<Line>>,
    /// How many records have been taken, and a hash of them.
    taken: u64,
    hash: u64,
}

impl Batches {
    pub fn new(input: File, key_field: Option<String>, cut: Cut, resume: Option<Mark>) -> Self {
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
        let reader = Reader { input, key_field, buffer: Vec::new(), number: 0, bytes_read: 0 };
        Self { reader, cut, resume, held: None, taken: 0, hash: 0 }
    }

    fn take(&mut self, Line { record, .. }: &Line) {
        for field in [&record.key, &record.value].into_iter().flatten() {
            self.hash = xxh3_64_with_seed(field, self.hash);
        }
        self.taken += 1;
    }

    fn batch(&self, lines: Vec<Line>) -> Option<Batch> {
        Some(Batch {
            lines: lines.first()?.number..=lines.last()?.number,
            mark: Mark::new(self.taken, lines.len(), self.hash),
            records: lines.into_iter().map(|line| line.record).collect(),
            bytes_read: self.reader.bytes_read,
        })
    }

    fn resumed(&mut self, mark: Mark) -> Result<Batch> {
        let mut lines = Vec::new();
        while self.taken < mark.end
            && let Some(line) = self.reader.line()?
        {
            self.take(&line);
            if self.taken > mark.start() {
                lines.push(line);
            }
        }
        self.batch(lines).filter(|batch| batch.mark == mark).with_context(|| {
            format!(
                "the input does not begin with the {} records, and the keys, that this --producer has already sent; \
                 nothing was stored, and another name would store all of it",
                mark.end
            )
        })
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if let Some(mark) = self.resume.take() {
            return Some(self.resumed(mark));
        }
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while let Some(read) = self.held.take().or_else(|| self.reader.line().transpose()) {
            match read {
                Ok(line) if lines.is_empty() || bytes + line.bytes <= MAX_BATCH_BYTES => {
                    bytes += line.bytes;
                    self.take(&line);
                    lines.push(line);
                }
                Err(error) if lines.is_empty() => return Some(Err(error)),
                held => self.held = Some(held),
            }
            let full = self.held.is_some() || lines.len() == MAX_BATCH_RECORDS;
            if full || (self.cut == Cut::AlsoWhenIdle && self.reader.is_idle()) {
                break;
            }
        }
        self.batch(lines).map(Ok)
    }
}

struct Line {
    number: u64,
    bytes: usize,
    record: Record,
}

struct Reader {
    input: BufReader<File>,
    key_field: Option<String>,
    buffer: Vec<u8>,
    number: u64,
    bytes_read: u64,
}

impl Reader {
    /// The next line that is not blank.
    fn line(&mut self) -> Result<Option<Line>> {
        loop {
            self.buffer.clear();
            let read = self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.buffer);
            let bytes = read.context("cannot read the input")?;
            if bytes == 0 {
                return Ok(None);
            }
            self.bytes_read += bytes as u64;
            self.number += 1;
            let number = self.number;
            ensure!((bytes as u64) < MAX_LINE_BYTES, "line {number}: it is longer than {}", size(MAX_LINE_BYTES));

            let refused = |cause| anyhow!("line {number}: {cause}");
            let text = if number == 1 { lines::without_bom(&self.buffer).map_err(refused)? } else { &self.buffer };
            let Some(value) = lines::content(text) else { continue };
            let mut record = Record::new(Bytes::copy_from_slice(value));
            if let Some(field) = &self.key_field {
                record.key = lines::json_key(value, Some(field)).map_err(refused)?.map(|key| key.into_owned().into());
            }
            return Ok(Some(Line { number, bytes, record }));
        }
    }

    /// Whether reading another record would have to wait. If the system cannot say, the read will tell why.
    fn is_idle(&self) -> bool {
        let buffered = self.input.buffer().trim_ascii_start();
        let mut input = [PollFd::new(self.input.get_ref(), PollFlags::IN)];
        memchr::memchr(b'\n', buffered).is_none() && poll(&mut input, Some(&IDLE)) == Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};
    use std::os::fd::OwnedFd;

    use super::*;

    fn batches(text: &str, resume: Option<Mark>) -> Batches {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
        Batches::new(file, None, Cut::WhenFull, resume)
    }

    fn spans(batches: Batches) -> Vec<RangeInclusive<u64>> {
        batches.map(|batch| batch.unwrap().lines).collect()
    }

    fn last_mark(text: &str) -> Option<Mark> {
        batches(text, None).last().map(|batch| batch.unwrap().mark)
    }

    #[test]
    fn how_a_file_was_saved_does_not_change_its_marks() {
        assert_eq!(last_mark("\u{feff}a\r\n\r\n \r\nb"), last_mark("a\nb\n"));
    }

    #[test]
    fn a_long_line_is_a_batch_by_itself() {
        assert_eq!(spans(batches(&format!("a\nb\n{}\nc", "x".repeat(MAX_BATCH_BYTES)), None)), [1..=2, 3..=3, 4..=4]);
    }

    #[test]
    fn a_grown_file_repeats_its_last_batch_exactly_and_goes_on() {
        let text = "line\n".repeat(3000);
        assert_eq!(spans(batches(&(text.clone() + "new\n"), last_mark(&text))), [2049..=3000, 3001..=3001]);
    }

    #[test]
    fn a_changed_or_shortened_file_is_refused() {
        let text = "line\n".repeat(3000) + "half";
        for changed in
            [text.replacen("line", "lime", 1), text[5..].to_owned(), text.clone() + " a line\n", String::new()]
        {
            assert!(batches(&changed, last_mark(&text)).next().unwrap().is_err());
        }
    }

    #[test]
    fn a_pause_in_a_stream_ends_the_batch() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"a\nb\n\nunfinished").unwrap();
        let mut batches = Batches::new(OwnedFd::from(reader).into(), None, Cut::AlsoWhenIdle, None);
        assert_eq!(batches.next().unwrap().unwrap().lines, 1..=2);
    }
}
