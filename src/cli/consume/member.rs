//! Consuming as a member of a group.
//!
//! A record is committed only after the reader has taken it, so each is printed at least once. Each poll commits the
//! page before it. While a page takes long, the member also commits what has been taken of it and renews its lease,
//! once a second. If it then finds that a range has gone to another member, it prints no more of that page.

use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};
use waxwing::{Client, Code, Error, Page, Poll, Start};

use super::FOLLOW_WAIT;
use super::printer::Printer;
use crate::cli::output::note;
use crate::cli::pages::{Ends, without_advice};

/// How long a member waits before it looks again whether the rest of its group has caught up.
const GROUP_WAIT: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(1);

pub struct Member<'a> {
    client: &'a Client,
    topic: &'a str,
    group: &'a str,
    printer: Printer,
    /// The next poll. Its cursor is just after the last page that has been printed.
    poll: Poll,
    /// The cursor has passed records that were too new to print, so it must never be committed.
    has_skipped: bool,
    /// The page that is being printed.
    in_hand: Option<Page>,
}

/// Whether a member may go on with the page that it has.
#[derive(PartialEq, Eq)]
enum Lease {
    Held,
    /// One of the page's ranges has gone to another member, or the group has been reset.
    Lost,
}

impl<'a> Member<'a> {
    pub fn new(
        client: &'a Client,
        topic: &'a str,
        group: &'a str,
        printer: Printer,
        name: String,
        from: Start,
    ) -> Self {
        let mut poll = Poll::new(name);
        poll.from = from;
        Self { client, topic, group, printer, poll, has_skipped: false, in_hand: None }
    }

    pub async fn print_all(&mut self, follow: bool) -> Result<()> {
        let mut ends = if follow { None } else { Some(Ends::of(&self.client.topic(self.topic).await?)) };
        while self.printer.page_limit() > 0 {
            let mut page = self.next_page().await?;
            self.poll.wait = if follow { FOLLOW_WAIT } else { GROUP_WAIT };
            let given = page.records.len();
            let mut reached = BTreeMap::new();
            if let Some(ends) = &ends {
                let too_new = page.records.extract_if(.., |record| !ends.include(record));
                reached.extend(too_new.map(|record| (record.range, ends.end_of(record.range))));
            }
            let is_empty = page.records.is_empty();
            self.has_skipped |= page.records.len() < given;
            let ranges = page.ranges.clone();
            self.print(page, &reached).await?;

            // An empty poll promises nothing: the rest may be leased to a member that has just died.
            let Some(ends) = ends.as_mut().filter(|_| is_empty) else { continue };
            let positions = self.client.group(self.topic, self.group).await?.positions;
            let unfinished: Vec<_> = positions.iter().filter(|position| !ends.are_reached_at(position)).collect();
            if unfinished.is_empty() {
                let now = Ends::of(&self.client.topic(self.topic).await?);
                if !ends.may_lack_a_key(&now) {
                    break;
                }
                *ends = now;
                self.go_back_to_committed();
            } else if given > 0 && !unfinished.iter().any(|position| ranges.contains(&position.range)) {
                sleep(GROUP_WAIT).await;
            }
        }
        Ok(())
    }

    fn go_back_to_committed(&mut self) {
        self.has_skipped = false;
        self.poll.cursor = None;
    }

    async fn next_page(&mut self) -> Result<Page> {
        self.poll.limit = self.printer.page_limit();
        loop {
            let error = match self.client.poll(self.topic, self.group, &self.poll).await {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            if error.code == Code::GroupNotFound {
                bail!("{}", without_advice(&error));
            }
            let Some(past_the_gap) = &error.cursor else { return Err(error.into()) };
            if self.has_skipped {
                // A poll from the committed positions meets the gap too, if it matters, with a cursor fit to commit.
                self.go_back_to_committed();
                continue;
            }
            self.poll.cursor = Some(past_the_gap.clone());
            self.poll.commit = true;
            bail!(
                "{}; the group is now past the gap, so run this command again to go on: `waxwing consume {} --group {}`",
                without_advice(&error),
                self.topic,
                self.group
            );
        }
    }

    /// `reached` has the ends that the page went past. Its last record may lie before a gap, and so fall short of one.
    async fn print(&mut self, page: Page, reached: &BTreeMap<u32, u64>) -> Result<()> {
        self.printer.start(&page.records);
        self.in_hand = Some(page);
        let printed = loop {
            match timeout(RENEW_EVERY, self.printer.finish()).await {
                Ok(printed) => break printed?,
                Err(_elapsed) if self.renew().await? == Lease::Lost => self.printer.cancel_page(),
                Err(_elapsed) => {}
            }
        };
        if self.printer.has_given_up_on_reader() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| note("warning: nothing reads the output yet, so what waits in the pipe is committed"));
        }
        let is_whole = self.in_hand.as_ref().is_some_and(|page| page.records.len() == printed);
        if !is_whole || self.has_skipped {
            self.commit_first(printed).await?;
        }
        // After a page that was cut short, the old cursor makes the next poll start at what has been committed.
        if let Some(page) = self.in_hand.take().filter(|_| is_whole) {
            if !reached.is_empty() {
                self.commit_positions(reached, &page).await?;
            }
            self.poll.cursor = Some(page.cursor);
            self.poll.commit = !self.has_skipped;
        }
        Ok(())
    }

    /// Only a poll renews a lease. This one asks for as little as it can, and what it gets is read again later.
    async fn renew(&self) -> Result<Lease> {
        let Some(page) = &self.in_hand else { return Ok(Lease::Held) };
        let committed = self.commit_first(self.printer.records_taken()).await?;
        let mut poll = Poll::new(&self.poll.member);
        poll.cursor = Some(page.cursor.clone());
        poll.limit = 1;
        match self.client.poll(self.topic, self.group, &poll).await {
            Ok(now) if page.records.iter().all(|record| now.ranges.contains(&record.range)) => Ok(committed),
            Ok(_) => Ok(Lease::Lost),
            // A gap after this page is for the next poll to report.
            Err(Error { cursor: Some(_), .. }) => Ok(committed),
            Err(error) if error.code == Code::GroupNotFound => bail!("{}", without_advice(&error)),
            Err(error) => Err(error.into()),
        }
    }

    /// Commits the first `count` records of the page in hand.
    async fn commit_first(&self, count: usize) -> Result<Lease, Error> {
        let Some(page) = self.in_hand.as_ref().filter(|_| count > 0) else { return Ok(Lease::Held) };
        if count == page.records.len() && !self.has_skipped {
            return self.commit(&page.cursor).await;
        }
        let after_each = page.records[..count].iter().map(|record| (record.range, record.offset + 1));
        self.commit_positions(&after_each.collect(), page).await
    }

    async fn commit_positions(&self, offsets: &BTreeMap<u32, u64>, page: &Page) -> Result<Lease, Error> {
        let member = &self.poll.member;
        lease_after(self.client.commit_positions(self.topic, self.group, member, offsets, Some(&page.cursor)).await)
    }

    async fn commit(&self, cursor: &str) -> Result<Lease, Error> {
        lease_after(self.client.commit(self.topic, self.group, &self.poll.member, cursor).await)
    }

    /// Commits what has been delivered, and hands the member's ranges to the others.
    pub async fn leave(mut self) -> Result<(), Error> {
        if self.in_hand.is_some() {
            let delivered = self.printer.abandon().await;
            self.commit_first(delivered).await?;
        } else if let Some(cursor) = self.poll.cursor.as_ref().filter(|_| self.poll.commit) {
            self.commit(cursor).await?;
        }
        match self.client.leave_group(self.topic, self.group, &self.poll.member).await {
            Err(error) if error.code == Code::GroupNotFound => Ok(()),
            left => left,
        }
    }
}

/// Whoever holds a lost range now prints its records again. A deleted group is for the next poll to report.
fn lease_after(commit: Result<(), Error>) -> Result<Lease, Error> {
    match commit {
        Ok(()) => Ok(Lease::Held),
        Err(error) if [Code::LeaseLost, Code::GroupNotFound].contains(&error.code) => Ok(Lease::Lost),
        Err(error) => Err(error),
    }
}
