//! `waxwing topic copy`: reading one topic and producing its records to another, each exactly once.
//!
//! All that a later run needs is kept by the destination, in two places:
//!
//! - The topic's checkpoint, in `bookmark`, has a cursor of the source. Everything before it has been copied.
//! - Each of the source's ranges has a producer, in `sender`, whose last sequence says how far that range has come.
//!
//! Suppose that the cursor is at offset 1,000 of range 0, and a run is killed while it sends 1,400 to 1,500. The next run
//! reads from 1,000, learns from the producer that 1,400 to 1,500 went last, sends those again, and skips to 1,500.
//! The producers alone would not do, since a cluster forgets one that has long been silent.
//!
//! A key stays in order, because pages are sent in the order in which they were read, one request at a time.

mod bookmark;
mod sender;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::sync::mpsc;
use waxwing::{Client, Code, Error, Page, Start, Topic};

use super::output::{counted, note};
use super::pages::{Pages, without_advice};
use super::{Remote, interruption};
use bookmark::{Bookmark, SAVE_EVERY};
use sender::Sender;

/// The most records in a page. Its size has the default limit too, and three pages are held at most.
const PAGE_RECORDS: u32 = 20_000;
/// How long a run that has been told to end may take over saving its place.
const LEAVING_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Copy {
    /// The topic to read
    source: String,
    /// The topic to fill. It is made with the source's settings, unless it exists and is empty
    #[arg(value_name = "DEST")]
    destination: String,
    /// The nodes of the destination's cluster [default: the source's]
    #[arg(long, value_name = "URL")]
    to_url: Option<String>,
    /// The token for the destination [default: --token, unless --to-url is given]
    #[arg(long, value_name = "TOKEN", env = "WAXWING_TO_TOKEN", hide_env_values = true)]
    to_token: Option<String>,
    /// A PEM file with the authorities of the destination's cluster [default: --tls-ca]
    #[arg(long, value_name = "FILE")]
    to_tls_ca: Option<PathBuf>,
    /// Go on copying new records as they arrive
    #[arg(long, short)]
    follow: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    /// Records that this run stored.
    copied: u64,
    /// How many times the source had lost or dropped records before they could be copied.
    gaps: u64,
}

/// What reading the source gives next.
enum Read {
    Page(Page),
    /// It has a cursor past records that are gone.
    Gap(Error),
}

impl Copy {
    pub async fn run(self, remote: &Remote) -> Result<()> {
        let from = remote.client()?;
        let to = self.destination_client(remote)?;
        let source = from.topic(&self.source).await.map_err(|error| match error.code {
            Code::TopicNotFound => anyhow::anyhow!("the source: {}", without_advice(&error)),
            _ => anyhow::anyhow!("the source: {error}"),
        })?;
        let destination = self.find_or_make_destination(&to, &source).await?;
        let mut bookmark = Bookmark::claim(&from, &self.source, &to, &self.destination, &destination).await?;
        // A destination with more partitions has been made to spread the keys anew.
        let partitions = destination.settings.partitions;
        let keeps_partitions = partitions.is_some() && partitions <= source.settings.partitions;
        let mut sender = Sender::new(&from, &self.source, &to, &self.destination, keeps_partitions);
        let mut summary = Summary::default();
        if bookmark.start() != Start::Earliest && sender.has_missed_a_tombstone(&source).await? {
            note(
                "warning: the source has removed tombstones that were not copied, so the destination may keep deleted \
                 keys; copy to a new topic, and run the copy at least once in each tombstone_age",
            );
            summary.gaps += 1;
        }

        let copied = tokio::select! {
            () = interruption()? => Ok(Ended::BySignal),
            copied = self.copy(&from, &mut sender, &mut bookmark, &mut summary) => copied.map(|()| Ended::AtTheEnd),
        };
        let released = tokio::time::timeout(remote.timeout.min(LEAVING_PATIENCE), bookmark.release()).await;
        ensure!(copied? == Ended::AtTheEnd || self.follow, "a signal ended the copy; run the command again to go on");
        released.context("the destination did not note where the copy stands; run the command again")??;

        summary.copied = sender.stored;
        remote.output.show(&summary, |Summary { copied, gaps }, text| {
            let missing = if *gaps > 0 { "; some records were gone from the source" } else { "" };
            let Self { source, destination, .. } = &self;
            text.line(format_args!("copied {} from {source} to {destination}{missing}", counted(*copied, "record")));
        })
    }

    /// One cluster's token is never shown to another.
    fn destination_client(&self, remote: &Remote) -> Result<Client> {
        let mut credentials = remote.credentials.clone();
        if self.to_url.is_some() || self.to_token.is_some() {
            credentials.token = self.to_token.clone();
        }
        credentials.tls_ca = self.to_tls_ca.clone().or(credentials.tls_ca);
        let urls = self.to_url.as_ref().unwrap_or(&remote.url);
        Ok(credentials.client(urls)?.with_patience(remote.timeout))
    }

    async fn find_or_make_destination(&self, to: &Client, source: &Topic) -> Result<Topic> {
        ensure!(self.to_url.is_some() || self.source != self.destination, "a topic cannot be copied to itself");
        let destination = match to.topic(&self.destination).await {
            Err(error) if error.code == Code::TopicNotFound => {
                to.create_topic(&self.destination, &source.settings).await
            }
            found => found,
        };
        destination.map_err(|error| match error.code {
            Code::Unauthorized => anyhow::anyhow!("the destination: {}; give it --to-token", error.detail),
            _ => anyhow::anyhow!("the destination: {error}"),
        })
    }

    /// The next page is read while the last is being sent.
    async fn copy(
        &self,
        from: &Client,
        sender: &mut Sender<'_>,
        bookmark: &mut Bookmark<'_>,
        summary: &mut Summary,
    ) -> Result<()> {
        let (ahead, mut reads) = mpsc::channel(1);
        let reading = self.read_all(from, bookmark.start(), ahead);
        let style = ProgressStyle::with_template("{human_pos} records, {per_sec}")?;
        let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let sending = async {
            while let Some(read) = reads.recv().await {
                // This comes first, so that a run which was paused finds out that another has taken over.
                bookmark.save_if_due().await?;
                match read {
                    Read::Page(page) => {
                        sender.send_page(page.records).await?;
                        bookmark.advance(page.cursor);
                    }
                    Read::Gap(error) => {
                        progress.suspend(|| note(format_args!("warning: {}", without_advice(&error))));
                        summary.gaps += 1;
                        sender.forget_places();
                    }
                }
                progress.set_position(sender.stored);
            }
            anyhow::Ok(())
        };
        tokio::try_join!(reading, sending)?;
        Ok(())
    }

    async fn read_all(&self, from: &Client, start: Start, ahead: mpsc::Sender<Read>) -> Result<()> {
        let mut pages = Pages::new(from, &self.source, start);
        pages.options.limit = PAGE_RECORDS;
        if self.follow {
            pages.options.wait = SAVE_EVERY;
        } else {
            pages.stop_at_present_end().await.context("the source")?;
        }
        loop {
            let (cursor, read) = match pages.read().await {
                Ok(page) => (page.cursor.clone(), Read::Page(page)),
                Err(ref error @ Error { cursor: Some(ref cursor), .. }) => (cursor.clone(), Read::Gap(error.clone())),
                Err(error) => return Err(error).context("the source"),
            };
            let is_last = !self.follow && matches!(&read, Read::Page(page) if page.records.is_empty());
            if ahead.send(read).await.is_err() || is_last {
                return Ok(());
            }
            pages.options.start = Start::Cursor(cursor);
        }
    }
}

#[derive(PartialEq, Eq)]
enum Ended {
    AtTheEnd,
    BySignal,
}
