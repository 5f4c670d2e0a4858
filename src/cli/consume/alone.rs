//! Consuming without a group.

use std::time::Duration;

use anyhow::{Result, anyhow};
use waxwing::{Client, Error, Page, ReadOptions, Start};

use super::ends::Ends;
use super::printer::Printer;
use super::{FOLLOW_WAIT, without_advice};

pub struct Alone<'a> {
    client: &'a Client,
    topic: &'a str,
    printer: Printer,
    /// Their start is just after the last page that has been printed.
    options: ReadOptions,
    /// The page that is being printed.
    in_hand: Option<InHand>,
}

struct InHand {
    records: usize,
    cursor: String,
}

/// Where to stop, both as offsets and as a cursor.
struct Stop {
    ends: Ends,
    cursor: String,
}

impl<'a> Alone<'a> {
    pub fn new(client: &'a Client, topic: &'a str, printer: Printer, start: Start) -> Self {
        Self { client, topic, printer, options: start.into(), in_hand: None }
    }

    pub async fn print_all(&mut self, follow: bool) -> Result<()> {
        let stop = if follow { None } else { self.find_stop().await? };
        while self.printer.page_limit() > 0 {
            self.options.limit = self.printer.page_limit();
            let page = self.read(stop.as_ref()).await?;
            self.printer.start(&page.records);
            self.in_hand = Some(InHand { records: page.records.len(), cursor: page.cursor.clone() });
            self.printer.finish().await?;
            self.in_hand = None;
            self.options.start = Start::Cursor(page.cursor);
            if page.records.is_empty() && !follow {
                break;
            }
            // Only now, with a cursor: were a wait on `latest` sent again, it would skip what came in between.
            self.options.wait = if follow { FOLLOW_WAIT } else { Duration::ZERO };
        }
        Ok(())
    }

    /// `None` while a range is blocked. What can be read of the topic is then still printed.
    async fn find_stop(&self) -> Result<Option<Stop>> {
        let ends = Ends::of(&self.client.topic(self.topic).await?);
        if !ends.are_all_known {
            return Ok(None);
        }
        let mut latest = ReadOptions::from(Start::Latest);
        latest.limit = 1;
        let cursor = self.client.read(self.topic, &latest).await?.cursor;
        Ok(Some(Stop { ends, cursor }))
    }

    /// A read is given its end only once it has met a newer record, so a topic at rest can be read from any release.
    async fn read(&mut self, stop: Option<&Stop>) -> Result<Page> {
        loop {
            let page = self.client.read(self.topic, &self.options).await.map_err(|error| self.explain(error))?;
            match stop {
                Some(Stop { ends, cursor })
                    if self.options.until.is_none() && !page.records.iter().all(|record| ends.include(record)) =>
                {
                    self.options.until = Some(cursor.clone());
                }
                _ => return Ok(page),
            }
        }
    }

    /// An error about a gap comes with a cursor past it.
    fn explain(&self, error: Error) -> anyhow::Error {
        let Some(cursor) = &error.cursor else { return error.into() };
        anyhow!(
            "{}; to go on past the gap, run `waxwing consume {} --cursor {cursor}`",
            without_advice(&error),
            self.topic
        )
    }

    /// Where to go on from, once the command has ended. A page that was cut short will be printed again.
    pub async fn cursor(mut self) -> Option<String> {
        if let Some(page) = self.in_hand
            && self.printer.abandon().await == page.records
        {
            return Some(page.cursor);
        }
        match self.options.start {
            Start::Cursor(cursor) => Some(cursor),
            _ => None,
        }
    }
}
