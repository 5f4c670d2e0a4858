//! Dividing the input into batches of records, and finding an earlier run's last batch in it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;
use waxwing::Record;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::mark::{Holds, MAX_BATCH_RECORDS, Mark};
use super::reader::{Line, Next, Reader};

/// Of keys, values and headers. With their framing they stay under 1 MiB, the limit of a stock nginx. A longer line is a
/// batch by itself, so that a refusal of it names the one line.
const MAX_BATCH_BYTES: usize = 960 << 10;
/// How long a stream stays empty before its writer counts as idle, and not as just about to write.
const IDLE: Duration = Duration::from_millis(1);
/// How long a batch may gather from a stream that never pauses.
const MAX_GATHERING: Duration = Duration::from_millis(200);

pub struct Batch {
    pub records: Vec<Record>,
    pub lines: RangeInclusive<u64>,
    pub mark: Mark,
    pub bytes_read: u64,
}

/// One way in which the input may have given an earlier run its last batch.
pub struct Repeat {
    pub batch: Batch,
    /// The whole of that batch's last line, if that has grown since.
    pub completion: Option<Batch>,
}

/// An error comes after a batch of the good lines before it, and is the last item that means anything.
pub struct Batches {
    reader: Reader,
    /// What was read, but did not go into the last batch.
    held: Option<Next>,
    /// How many records have been taken, and a hash of them.
    taken: u64,
    hash: u64,
}

impl Batches {
    pub fn new(reader: Reader) -> Self {
        Self { reader, held: None, taken: 0, hash: 0 }
    }

    /// Reads up to the end of an earlier run's last batch, and makes that batch again.
    ///
    /// The result is empty if the input has changed. It has several items only by chance, if the checksum fits several
    /// beginnings of a long line. The cluster then tells which is right, since it refuses a sequence with other records.
    pub fn resume(&mut self, mark: Mark) -> Result<Vec<Repeat>> {
        let mut lines = VecDeque::new();
        let mut hash_before_last = 0;
        while self.taken < mark.end {
            let line = match self.reader.wait_for_next() {
                Next::Line(line) => line,
                Next::Fault(error) => return Err(error),
                Next::Pause | Next::End => return Ok(Vec::new()),
            };
            hash_before_last = self.hash;
            self.take(&line.record);
            lines.push_back(line);
            if lines.len() > mark.count {
                lines.pop_front();
            }
        }
        let lines = &*lines.make_contiguous();
        if let Some(holds) = mark.holds(self.hash) {
            return Ok(vec![Repeat { batch: self.batch_again(lines, mark, holds), completion: None }]);
        }
        self.repeats_with_last_line_cut(lines, mark, hash_before_last)
    }

    /// The earlier run may have met the end of the file in the middle of a line.
    fn repeats_with_last_line_cut(&self, lines: &[Line], mark: Mark, hash_before_last: u64) -> Result<Vec<Repeat>> {
        let last = lines.last().expect("a mark has a line");
        // Part of a line is not whole JSON, so it had no key.
        let value = last.record.value.clone().unwrap_or_default();
        let mut repeats = Vec::new();
        let mut hasher = Xxh3::with_seed(hash_before_last);
        for length in 1..value.len() {
            hasher.update(&value[length - 1..length]);
            let Some(holds) = mark.holds(hasher.digest()) else { continue };
            let mut batch = self.batch_again(lines, mark, holds);
            batch.records.pop();
            batch.records.push(Record::new(value.slice(..length)));
            let completion = self.batch_again(lines, mark.completed(self.hash)?, Holds::OnlyTheLastLine);
            repeats.push(Repeat { batch, completion: Some(completion) });
        }
        Ok(repeats)
    }

    fn batch_again(&self, lines: &[Line], mark: Mark, holds: Holds) -> Batch {
        let lines = match holds {
            Holds::EveryLine => lines,
            Holds::OnlyTheLastLine => &lines[lines.len() - 1..],
        };
        Batch {
            records: lines.iter().map(|line| line.record.clone()).collect(),
            lines: lines[0].number..=lines[lines.len() - 1].number,
            mark,
            bytes_read: self.reader.source.position,
        }
    }

    /// Counts a record as part of the input so far.
    fn take(&mut self, record: &Record) {
        for field in [&record.key, &record.value].into_iter().flatten() {
            self.hash = xxh3_64_with_seed(field, self.hash);
        }
        for (name, value) in &record.headers {
            self.hash = xxh3_64_with_seed(value, xxh3_64_with_seed(name.as_bytes(), self.hash));
        }
        self.taken += 1;
    }

    /// Adds lines to a batch's first, until the batch is full or the input pauses.
    fn gather(&mut self, first: Line) -> Batch {
        let began = Instant::now();
        let mut numbers = first.number..=first.number;
        let mut bytes = first.record.size();
        self.take(&first.record);
        let mut records = vec![first.record];
        // A file's batches depend on nothing but the file.
        let is_stream = self.reader.source.is_stream();
        while records.len() < MAX_BATCH_RECORDS && !(is_stream && began.elapsed() >= MAX_GATHERING) {
            match self.reader.next(IDLE) {
                Next::Pause => break,
                Next::Line(line) if fits(&line, records.len(), bytes) => {
                    numbers = first.number..=line.number;
                    bytes += line.record.size();
                    self.take(&line.record);
                    records.push(line.record);
                }
                for_later => {
                    self.held = Some(for_later);
                    break;
                }
            }
        }
        let mark = Mark::new(self.taken, records.len(), self.hash);
        Batch { records, lines: numbers, mark, bytes_read: self.reader.source.position }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        match self.held.take().unwrap_or_else(|| self.reader.wait_for_next()) {
            Next::Line(first) => Some(Ok(self.gather(first))),
            Next::Fault(error) => Some(Err(error)),
            Next::Pause | Next::End => None,
        }
    }
}

/// Whether a line may join a batch of `count` records and `bytes`.
fn fits(line: &Line, count: usize, bytes: usize) -> bool {
    // The mark's count must have room to rise, each time that an unfinished line is completed.
    let leaves_room = line.has_end || count < MAX_BATCH_RECORDS / 2;
    leaves_room && bytes + line.record.size() <= MAX_BATCH_BYTES
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};
    use std::os::fd::OwnedFd;

    use super::*;
    use crate::cli::produce::reader::Syntax;
    use crate::cli::produce::source::Input;

    fn batches(text: &str) -> Batches {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
        Batches::new(Reader::new(Input::of(file, None).unwrap().read(), Syntax::Value(None)))
    }

    fn spans(batches: Batches) -> Vec<RangeInclusive<u64>> {
        batches.map(|batch| batch.unwrap().lines).collect()
    }

    fn last_mark(text: &str) -> Mark {
        batches(text).last().unwrap().unwrap().mark
    }

    #[test]
    fn how_a_file_was_saved_does_not_change_its_marks() {
        for saved in ["\u{feff}a\r\n\r\n \r\nb", "a\rb\r", "a\r\r\n\u{feff}b\r\n\x1a"] {
            assert_eq!(last_mark(saved), last_mark("a\nb\n"));
        }
        assert_eq!(spans(batches("\r\n\r\ra\r\nb\n")), [4..=5]);
    }

    #[test]
    fn a_long_line_is_a_batch_by_itself() {
        assert_eq!(spans(batches(&format!("a\nb\n{}\nc", "x".repeat(MAX_BATCH_BYTES)))), [1..=2, 3..=3, 4..=4]);
    }

    #[test]
    fn a_grown_file_repeats_its_last_batch_exactly_and_goes_on() {
        let text = "line\n".repeat(3000);
        let mut grown = batches(&(text.clone() + "new\n"));
        let repeat = grown.resume(last_mark(&text)).unwrap().remove(0);
        assert_eq!((repeat.batch.lines, repeat.completion.is_none()), (2049..=3000, true));
        assert_eq!(spans(grown), [3001..=3001]);
    }

    #[test]
    fn a_changed_or_shortened_file_is_refused() {
        let text = "line\n".repeat(3000) + "half";
        for changed in
            [text.replacen("line", "lime", 1), text[5..].to_owned(), text.replace("half", "halt!"), String::new()]
        {
            assert!(batches(&changed).resume(last_mark(&text)).unwrap().is_empty());
        }
    }

    #[test]
    fn a_last_line_that_has_grown_is_sent_whole_with_a_higher_sequence_each_time() {
        for before in [String::new(), "line\n".repeat(MAX_BATCH_RECORDS - 1)] {
            let mut mark = last_mark(&format!("{before}g"));
            for (earlier, now) in [("g", "gam"), ("gam", "gamma")] {
                let Repeat { batch, completion } = batches(&format!("{before}{now}")).resume(mark).unwrap().remove(0);
                let completion = completion.unwrap();
                assert_eq!((batch.records, completion.records), (vec![Record::new(earlier)], vec![Record::new(now)]));
                assert!(completion.mark.sequence().unwrap() > mark.sequence().unwrap());
                mark = completion.mark;
            }
            assert!(batches(&format!("{before}gamma\n")).resume(mark).unwrap()[0].completion.is_none());
        }
    }

    #[test]
    fn a_pause_in_a_stream_ends_the_batch() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"a\nb\n\nunfinished").unwrap();
        let input = Input::of(OwnedFd::from(reader).into(), None).unwrap();
        assert_eq!(Batches::new(Reader::new(input.read(), Syntax::Value(None))).next().unwrap().unwrap().lines, 1..=2);
    }
}
