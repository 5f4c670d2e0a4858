//! Consuming without a group.

use std::time::Duration;

use anyhow::{Result, anyhow};
use waxwing::{Client, Error, Start};

use super::FOLLOW_WAIT;
use super::printer::Printer;
use crate::cli::key::Key;
use crate::cli::pages::{Pages, without_advice};

pub struct Alone<'a> {
    topic: &'a str,
    key: &'a Key,
    printer: Printer,
    /// Their start is just after the last page that has been printed.
    pages: Pages<'a>,
    /// The page that is being printed.
    in_hand: Option<InHand>,
}

struct InHand {
    records: usize,
    cursor: String,
}

impl<'a> Alone<'a> {
    pub fn new(client: &'a Client, topic: &'a str, key: &'a Key, printer: Printer, start: Start) -> Self {
        let mut pages = Pages::new(client, topic, start);
        pages.options.key = key.bytes();
        Self { topic, key, printer, pages, in_hand: None }
    }

    pub async fn print_all(&mut self, follow: bool) -> Result<()> {
        if !follow {
            self.pages.stop_at_present_end().await?;
        }
        while self.printer.page_limit() > 0 {
            self.pages.options.limit = self.printer.page_limit();
            let page = self.pages.read().await.map_err(|error| self.explain(error))?;
            self.printer.start(&page.records);
            self.in_hand = Some(InHand { records: page.records.len(), cursor: page.cursor.clone() });
            self.printer.finish().await?;
            self.in_hand = None;
            self.pages.options.start = Start::Cursor(page.cursor);
            if page.records.is_empty() && !page.more && !follow {
                break;
            }
            // Only now, with a cursor: were a wait on `latest` sent again, it would skip what came in between.
            self.pages.options.wait = if follow { FOLLOW_WAIT } else { Duration::ZERO };
        }
        Ok(())
    }

    /// An error about a gap comes with a cursor past it.
    fn explain(&self, error: Error) -> anyhow::Error {
        let Some(cursor) = &error.cursor else { return error.into() };
        anyhow!(
            "{}; to go on past the gap, run `waxwing consume {}{} --cursor {cursor}`",
            without_advice(&error),
            self.topic,
            self.key.as_flag()
        )
    }

    /// Where to go on from, once the command has ended. A page that was cut short will be printed again.
    pub async fn cursor(mut self) -> Option<String> {
        if let Some(page) = self.in_hand
            && self.printer.abandon().await == page.records
        {
            return Some(page.cursor);
        }
        match self.pages.options.start {
            Start::Cursor(cursor) => Some(cursor),
            _ => None,
        }
    }
}
