//! Printing pages to a reader that may be slow, stuck or gone.
//!
//! A pipe holds 64 KiB, which can be minutes of a slow worker's work. If all that counted as done, the worker's crash
//! would lose it. So where progress is recorded, a page counts only once the reader has taken it from the pipe, and
//! each page is sized to take the reader about a quarter of a second. A worker that does 400 lines a second gets pages
//! of about 100.
//!
//! The writes run on another thread, so a full pipe holds up neither a signal nor the renewal of a lease.

use std::fs::File;
use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use waxwing::StoredRecord;

use crate::cli::output::{Output, printable};

const FIRST_PAGE_RECORDS: u32 = 8;
const MAX_PAGE_RECORDS: u32 = 10_000;
const PAGE_TIME: Duration = Duration::from_millis(250);
/// A pipe takes a write of this size whole or not at all, so a signal leaves no half line in it.
const ATOMIC_BYTES: usize = 4096;
/// A reader that has taken nothing at all in this time may be waiting for the command to end. It is not waited for.
const FIRST_READ_PATIENCE: Duration = Duration::from_secs(3);
/// How long the reader has to finish a page once the command is told to end.
const LAST_PATIENCE: Duration = Duration::from_millis(500);
const MAX_DRAIN_PAUSE: Duration = Duration::from_millis(50);

/// Whether anything depends on how far the reader has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Recorded,
    Unrecorded,
}

pub struct Printer {
    out: Arc<Stdout>,
    json: bool,
    progress: Progress,
    /// How many more records to print, if there is a limit.
    remaining: Option<u64>,
    page_records: u32,
    page: Printing,
    first_written: Option<Instant>,
}

struct Stdout {
    file: File,
    is_pipe: bool,
    /// Over all pages.
    written: AtomicUsize,
    /// How much the reader was last seen to have taken.
    #[cfg(target_vendor = "apple")]
    seen_taken: AtomicUsize,
}

/// The page that was started last.
struct Printing {
    /// Where each record ends, counted over all pages.
    ends: Arc<[usize]>,
    is_cancelled: Arc<AtomicBool>,
    writer: Option<JoinHandle<io::Result<()>>>,
    began: Instant,
}

impl Printer {
    pub fn new(output: Output, limit: Option<NonZeroU64>, progress: Progress) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_pipe = file.metadata()?.file_type().is_fifo();
        Ok(Self {
            out: Arc::new(Stdout {
                file,
                is_pipe,
                written: AtomicUsize::new(0),
                #[cfg(target_vendor = "apple")]
                seen_taken: AtomicUsize::new(0),
            }),
            json: output.json,
            progress,
            remaining: limit.map(NonZeroU64::get),
            page_records: if progress == Progress::Recorded { FIRST_PAGE_RECORDS } else { MAX_PAGE_RECORDS },
            page: Printing { ends: Arc::default(), is_cancelled: Arc::default(), writer: None, began: Instant::now() },
            first_written: None,
        })
    }

    /// How many records the next page may hold.
    pub fn page_limit(&self) -> u32 {
        self.remaining.unwrap_or(u64::MAX).min(self.page_records.into()) as u32
    }

    /// Resolves once nothing can read the output any more.
    pub fn reader_gone(&self) -> impl Future<Output = ()> + use<> {
        let out = self.out.clone();
        async move {
            let is_gone = out.is_pipe && spawn_blocking(move || out.loses_reader_within(None)).await.unwrap_or(false);
            if !is_gone {
                pending::<()>().await;
            }
        }
    }

    /// Begins to print a page. The last one must be finished.
    pub fn start(&mut self, records: &[StoredRecord]) {
        let start = self.out.written.load(SeqCst);
        let is_terminal = self.out.file.is_terminal();
        let mut text = Vec::new();
        let mut ends = Vec::with_capacity(records.len());
        for record in records {
            self.put_line(record, is_terminal, &mut text);
            ends.push(start + text.len());
        }
        if start == 0 && !text.is_empty() {
            self.first_written = Some(Instant::now());
        }
        let ends: Arc<[usize]> = ends.into();
        let is_cancelled = Arc::<AtomicBool>::default();
        let writer = spawn_blocking({
            let out = self.out.clone();
            let ends = ends.clone();
            let is_cancelled = is_cancelled.clone();
            move || out.write_lines(&text, &ends, &is_cancelled)
        });
        self.page = Printing { ends, is_cancelled, writer: Some(writer), began: Instant::now() };
    }

    /// A pipe or a file gets the exact bytes, and a terminal gets only text.
    fn put_line(&self, record: &StoredRecord, is_terminal: bool, text: &mut Vec<u8>) {
        let start = text.len();
        if self.json {
            record.write_json(text);
        } else {
            text.extend(record.value.as_deref().unwrap_or_default());
        }
        if is_terminal {
            let line = text.split_off(start);
            text.extend(printable(&String::from_utf8_lossy(&line)).as_bytes());
        }
        text.push(b'\n');
    }

    /// Waits until the reader has the page, and returns how many of its records were printed. It may be called again
    /// if it is cancelled.
    pub async fn finish(&mut self) -> io::Result<usize> {
        self.deliver().await?;
        let printed = self.records_within(self.out.written.load(SeqCst));
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.saturating_sub(printed as u64);
        }
        if self.progress == Progress::Recorded && printed > 0 {
            let fitting = printed as f64 * PAGE_TIME.div_duration_f64(self.page.began.elapsed());
            self.page_records = (fitting as u32).clamp(1, MAX_PAGE_RECORDS.min(2 * self.page_records));
        }
        Ok(printed)
    }

    async fn deliver(&mut self) -> io::Result<()> {
        if let Some(writer) = &mut self.page.writer {
            let written = writer.await?;
            self.page.writer = None;
            written?;
        }
        while self.progress == Progress::Recorded && self.out.unread() > 0 {
            if self.out.loses_reader_within(Some(&Timespec::default())) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if self.has_given_up_on_reader() {
                break;
            }
            sleep(MAX_DRAIN_PAUSE.min(self.page.began.elapsed() / 8)).await;
        }
        Ok(())
    }

    /// Whether pages count as finished although the reader has yet to take anything.
    pub fn has_given_up_on_reader(&self) -> bool {
        self.out.taken() == 0 && self.first_written.is_some_and(|time| time.elapsed() >= FIRST_READ_PATIENCE)
    }

    /// Prints no more of the page than has been written.
    pub fn cancel_page(&self) {
        self.page.is_cancelled.store(true, SeqCst);
    }

    /// How many of the page's records the reader has taken so far.
    pub fn records_taken(&self) -> usize {
        self.records_within(self.out.taken())
    }

    /// Ends in the middle of a page, and returns how many of its records count as delivered.
    ///
    /// What is in the pipe counts only if the reader is still there to take it. Ctrl-C ends both at once.
    pub async fn abandon(&mut self) -> usize {
        // Whatever goes wrong shows in the counts.
        _ = timeout(LAST_PATIENCE, self.deliver()).await;
        self.cancel_page();
        if self.out.is_pipe && self.out.loses_reader_within(Some(&Timespec::default())) {
            return self.records_taken();
        }
        self.records_within(self.out.written.load(SeqCst))
    }

    fn records_within(&self, bytes: usize) -> usize {
        self.page.ends.partition_point(|end| *end <= bytes)
    }
}

impl Stdout {
    /// `ends` says where the lines of `text` end, counted over all pages.
    fn write_lines(&self, mut text: &[u8], ends: &[usize], is_cancelled: &AtomicBool) -> io::Result<()> {
        while !text.is_empty() && !is_cancelled.load(SeqCst) {
            let start = self.written.load(SeqCst);
            let room = if self.is_pipe { ATOMIC_BYTES } else { text.len() };
            let lines_done = ends.partition_point(|end| *end <= start);
            let lines_that_fit = ends.partition_point(|end| *end <= start + room);
            let end = ends[lines_that_fit.max(lines_done + 1) - 1];

            let (lines, rest) = text.split_at(end - start);
            (&self.file).write_all(lines)?;
            self.written.store(end, SeqCst);
            text = rest;
        }
        Ok(())
    }

    /// The bytes that wait in the pipe. Where the system cannot say, what is written counts as taken.
    #[cfg(not(target_vendor = "apple"))]
    fn unread(&self) -> usize {
        if self.is_pipe { rustix::io::ioctl_fionread(&self.file).unwrap_or(0) as usize } else { 0 }
    }

    /// On macOS the writing end shows them as its size, and only for as long as the reader is there.
    #[cfg(target_vendor = "apple")]
    fn unread(&self) -> usize {
        if !self.is_pipe {
            return 0;
        }
        let written = self.written.load(SeqCst);
        let waiting = self.file.metadata().map_or(0, |pipe| pipe.len() as usize);
        if !self.loses_reader_within(Some(&Timespec::default())) {
            self.seen_taken.fetch_max(written.saturating_sub(waiting), SeqCst);
        }
        written.saturating_sub(self.seen_taken.load(SeqCst))
    }

    fn taken(&self) -> usize {
        // In this order, a write that comes in between makes the result too low, and never too high.
        let written = self.written.load(SeqCst);
        written.saturating_sub(self.unread())
    }

    /// Linux reports the end of a pipe's last reader unasked. macOS watches a descriptor only if some event is asked for.
    fn loses_reader_within(&self, patience: Option<&Timespec>) -> bool {
        let wait = || poll(&mut [PollFd::new(&self.file, PollFlags::HUP)], patience);
        rustix::io::retry_on_intr(wait) == Ok(1)
    }
}
