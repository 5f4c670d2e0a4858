//! Dividing the input into batches of records.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow};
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
pub enum Flush {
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
    flush: Flush,
    /// The last batch of an earlier run, which must come out first, and the same.
    resume: Option<Mark>,
    /// What was read, but did not go into the last batch.
    held: Option<Input>,
    /// How many records have been taken, and a hash of them.
    taken: u64,
    hash: u64,
}

impl Batches {
    pub fn new(input: File, key_field: Option<String>, flush: Flush, resume: Option<Mark>) -> Self {
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
        let reader = Reader { input, key_field, buffer: Vec::new(), number: 0, bytes_read: 0 };
        Self { reader, flush, resume, held: None, taken: 0, hash: 0 }
    }

    /// Counts a line as part of the input so far.
    fn take(&mut self, Line { record, .. }: &Line) {
        for field in [&record.key, &record.value].into_iter().flatten() {
            self.hash = xxh3_64_with_seed(field, self.hash);
        }
        self.taken += 1;
    }

    /// `None` if there are no lines.
    fn batch(&self, lines: Vec<Line>) -> Option<Batch> {
        Some(Batch {
            lines: lines.first()?.number..=lines.last()?.number,
            mark: Mark::new(self.taken, lines.len(), self.hash),
            records: lines.into_iter().map(|line| line.record).collect(),
            bytes_read: self.reader.bytes_read,
        })
    }

    /// Reads up to an earlier run's last batch, and makes that batch again.
    fn resumed(&mut self, mark: Mark) -> Result<Batch> {
        let mut lines = Vec::new();
        while self.taken < mark.end {
            let line = match self.reader.next_input() {
                Input::Line(line) => line,
                Input::Fault(error) => return Err(error),
                Input::End => break,
            };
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
        let mut lines = Vec::new();
        let mut bytes = 0;
        loop {
            let input = self.held.take().unwrap_or_else(|| self.reader.next_input());
            match input {
                Input::End => break,
                Input::Fault(error) if lines.is_empty() => return Some(Err(error)),
                Input::Line(line) if lines.is_empty() || bytes + line.bytes <= MAX_BATCH_BYTES => {
                    bytes += line.bytes;
                    self.take(&line);
                    lines.push(line);
                }
                // A fault after some good lines, or a line that does not fit, waits for the next call.
                for_later => {
                    self.held = Some(for_later);
                    break;
                }
            }
            if lines.len() == MAX_BATCH_RECORDS || (self.flush == Flush::AlsoWhenIdle && self.reader.is_idle()) {
                break;
            }
        }
        self.batch(lines).map(Ok)
    }
}

/// What comes next in the input.
enum Input {
    Line(Line),
    Fault(anyhow::Error),
    End,
}

struct Line {
    number: u64,
    bytes: usize,
    record: Record,
}

struct Reader {
    input: BufReader<File>,
    key_field: Option<String>,
    /// The last line that was read, and its number.
    buffer: Vec<u8>,
    number: u64,
    bytes_read: u64,
}

impl Reader {
    /// Reads on to the next line that is not blank.
    fn next_input(&mut self) -> Input {
        loop {
            self.buffer.clear();
            let read = self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.buffer);
            match read.context("cannot read the input") {
                Ok(0) => return Input::End,
                Ok(bytes) => self.bytes_read += bytes as u64,
                Err(error) => return Input::Fault(error),
            }
            self.number += 1;
            if let Some(input) = self.parse_buffer() {
                return input;
            }
        }
    }

    /// Makes a record of the line that was just read. `None` if the line is blank.
    fn parse_buffer(&self) -> Option<Input> {
        let number = self.number;
        let bytes = self.buffer.len();
        let fault = |cause: &dyn Display| Some(Input::Fault(anyhow!("line {number}: {cause}")));
        if bytes as u64 >= MAX_LINE_BYTES {
            return fault(&format_args!("it is longer than {}", size(MAX_LINE_BYTES)));
        }

        let mut text = &self.buffer[..];
        if number == 1 {
            match lines::without_bom(text) {
                Ok(rest) => text = rest,
                Err(cause) => return fault(&cause),
            }
        }
        let value = lines::content(text)?;
        let mut record = Record::new(Bytes::copy_from_slice(value));
        if let Some(field) = &self.key_field {
            match lines::json_key(value, Some(field)) {
                Ok(key) => record.key = key.map(|key| key.into_owned().into()),
                Err(cause) => return fault(&cause),
            }
        }
        Some(Input::Line(Line { number, bytes, record }))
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
        Batches::new(file, None, Flush::WhenFull, resume)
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
        let mut batches = Batches::new(OwnedFd::from(reader).into(), None, Flush::AlsoWhenIdle, None);
        assert_eq!(batches.next().unwrap().unwrap().lines, 1..=2);
    }
}
