//! `waxwing consume`.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use waxwing::{Client, Code, Error, Poll, ReadOptions, Start, StoredRecord};

use super::output::{Output, printable};
use super::{Remote, interruption};

const PAGE_RECORDS: u32 = 10_000;
const FOLLOW_WAIT: Duration = Duration::from_secs(30);
/// How long a member waits before it looks again whether the rest of its group has caught up.
const GROUP_WAIT: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Consume {
    /// The topic to read
    topic: String,
    /// earliest, latest, an RFC 3339 time, or a duration ago like 24h [default: earliest]
    #[arg(long, group = "start")]
    from: Option<Start>,
    /// Go on from where an earlier read ended
    #[arg(long, group = "start", allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Read this range only
    #[arg(long, group = "start")]
    range: Option<u32>,
    /// The first offset to read in --range [default: 0]
    #[arg(long, requires = "range", conflicts_with_all = ["from", "cursor", "group"])]
    offset: Option<u64>,
    /// Share the topic with this group's other members, and commit what is printed
    #[arg(long, group = "start")]
    group: Option<String>,
    /// This member's name in the group [default: a random one]
    #[arg(long, requires = "group", conflicts_with_all = ["from", "cursor", "range"])]
    member: Option<String>,
    /// Wait for new records
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many records
    #[arg(long, short = 'n')]
    limit: Option<NonZeroU64>,
    /// At the end, print the cursor to go on from on standard error
    #[arg(long, conflicts_with = "group")]
    show_cursor: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let mut printer = Printer::new(self.remote.output, self.limit);
        match &self.group {
            Some(group) => self.as_member(&client, group, &mut printer).await,
            None => self.alone(&client, &mut printer).await,
        }
    }

    /// Where to begin. The flags that say so exclude each other.
    fn start(&self) -> Start {
        if let Some(from) = &self.from {
            from.clone()
        } else if let Some(cursor) = &self.cursor {
            Start::Cursor(cursor.clone())
        } else if let Some(range) = self.range {
            Start::Offset { range, offset: self.offset.unwrap_or(0) }
        } else {
            Start::default()
        }
    }

    async fn alone(&self, client: &Client, printer: &mut Printer) -> Result<()> {
        let mut options = ReadOptions::from(self.start());
        loop {
            options.limit = printer.page_limit();
            let page = client.read(&self.topic, &options).await.map_err(with_cursor_flag)?;
            printer.print(&page.records)?;
            if printer.page_limit() == 0 || (page.records.is_empty() && !self.follow) {
                if self.show_cursor {
                    eprintln!("{}", printable(&page.cursor));
                }
                return Ok(());
            }
            // Only now, with a cursor: were a wait on `latest` sent again, it would skip what came in between.
            options.wait = if self.follow { FOLLOW_WAIT } else { Duration::ZERO };
            options.start = Start::Cursor(page.cursor);
        }
    }

    /// A page is committed only after it is printed, so each record is printed at least once.
    async fn as_member(&self, client: &Client, group: &str, printer: &mut Printer) -> Result<()> {
        let member = self.member.clone().unwrap_or_else(|| format!("consume-{:08x}", rand::random::<u32>()));
        let mut poll = Poll::new(member);
        let interrupted = interruption()?;
        let result = tokio::select! {
            () = interrupted => Ok(()),
            result = self.poll(client, group, &mut poll, printer) => result,
        };
        // After a failed request, there is little hope for a commit or a goodbye.
        if result.as_ref().is_err_and(|error| error.is::<Error>()) {
            return result;
        }
        if let Some(cursor) = &poll.cursor {
            // Whoever holds a lost range now prints its records again.
            tolerate(Code::LeaseLost, client.commit(&self.topic, group, &poll.member, cursor).await)?;
        }
        tolerate(Code::GroupNotFound, client.leave_group(&self.topic, group, &poll.member).await)?;
        result
    }

    async fn poll(&self, client: &Client, group: &str, poll: &mut Poll, printer: &mut Printer) -> Result<()> {
        while printer.page_limit() > 0 {
            poll.limit = printer.page_limit();
            let page = match client.poll(&self.topic, group, poll).await {
                Ok(page) => page,
                Err(Error { cursor: Some(past_the_gap), detail, .. }) => {
                    poll.cursor = Some(past_the_gap);
                    let cause = detail.split_once(';').map_or(&*detail, |(cause, _advice)| cause);
                    anyhow::bail!("{cause}; the group is now past the gap, so run this command again to go on");
                }
                Err(error) => return Err(error.into()),
            };
            printer.print(&page.records)?;
            poll.cursor = Some(page.cursor);
            poll.commit = true;
            poll.wait = if self.follow { FOLLOW_WAIT } else { GROUP_WAIT };
            // An empty poll promises nothing: the rest may be leased to a member that has just died.
            if page.records.is_empty() && !self.follow {
                let group = client.group(&self.topic, group).await?;
                if group.complete && group.lag == 0 {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn tolerate(harmless: Code, result: Result<(), Error>) -> Result<(), Error> {
    match result {
        Err(error) if error.code == harmless => Ok(()),
        result => result,
    }
}

/// An error about a gap comes with a cursor past it. This shows the flag that goes on from there.
fn with_cursor_flag(error: Error) -> anyhow::Error {
    match &error.cursor {
        Some(cursor) => anyhow!("{error} (--cursor {cursor})"),
        None => error.into(),
    }
}

struct Printer {
    json: bool,
    /// A pipe or a file gets the exact bytes; a terminal gets only text.
    terminal: bool,
    /// How many more records to print, if there is a limit.
    remaining: Option<u64>,
    buffer: Vec<u8>,
}

impl Printer {
    fn new(output: Output, limit: Option<NonZeroU64>) -> Self {
        let remaining = limit.map(NonZeroU64::get);
        Self { json: output.json, terminal: io::stdout().is_terminal(), remaining, buffer: Vec::new() }
    }

    /// How many records the next page may hold.
    fn page_limit(&self) -> u32 {
        match self.remaining {
            Some(remaining) => remaining.min(PAGE_RECORDS.into()) as u32,
            None => PAGE_RECORDS,
        }
    }

    fn print(&mut self, records: &[StoredRecord]) -> io::Result<()> {
        self.buffer.clear();
        for record in records {
            let start = self.buffer.len();
            if self.json {
                record.write_json(&mut self.buffer);
            } else {
                self.buffer.extend(record.value.as_deref().unwrap_or_default());
            }
            if self.terminal {
                let line = self.buffer.split_off(start);
                self.buffer.extend(printable(&String::from_utf8_lossy(&line)).as_bytes());
            }
            self.buffer.push(b'\n');
        }
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.saturating_sub(records.len() as u64);
        }
        let mut out = io::stdout().lock();
        out.write_all(&self.buffer)?;
        out.flush()
    }
}
