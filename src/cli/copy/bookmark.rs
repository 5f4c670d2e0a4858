//! A copy's place in its source, kept in the destination's checkpoint.
//!
//! Two runs at once would store records twice. So a run saves the checkpoint every few seconds, even when it is idle, and
//! marks it when it ends. A new run that finds no such mark watches the checkpoint for a while before it takes over.
//! That pause also lets the last request of a killed run arrive before the new run asks how far it got.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use waxwing::{Checkpoint, Client, Code, Error, Page, ReadOptions, Start, Topic};

use crate::cli::output::note;

pub const SAVE_EVERY: Duration = Duration::from_secs(1);
/// A run that has saved nothing for this long is taken to be dead.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
struct State {
    /// The source's name, for messages.
    copy_of: String,
    /// Any cursor of the source. No other topic accepts it, even one of the same name.
    source: String,
    /// Everything before it has been copied. `None` until a page has been.
    cursor: Option<String>,
    /// A random number while a run lasts, so that no two runs save the same checkpoint.
    run: Option<u32>,
}

pub struct Bookmark<'a> {
    to: &'a Client,
    topic: &'a str,
    revision: u64,
    state: State,
    saved: Instant,
    /// A save that was begun, and whose answer has not come.
    unanswered: Option<Checkpoint>,
}

impl<'a> Bookmark<'a> {
    pub async fn claim(from: &Client, source: &str, to: &'a Client, topic: &'a str, described: &Topic) -> Result<Self> {
        let found = to.checkpoint(topic).await.map_err(of_destination)?;
        let state = if found.revision == 0 {
            let is_empty = described.complete && described.ranges.iter().all(|range| range.end_offset == 0);
            ensure!(
                is_empty,
                "{topic} has records that no copy put there; name a new topic, or add to this one with \
                 `waxwing consume {source} --json | waxwing produce {topic} --format records`"
            );
            State { copy_of: source.to_owned(), source: any_cursor(from, source).await?, cursor: None, run: None }
        } else {
            let foreign = || format!("another program keeps its checkpoint in {topic}; name a new topic");
            serde_json::from_str(&found.state).with_context(foreign)?
        };
        check_is_same_source(from, source, topic, &state).await?;
        if state.run.is_some() {
            note(format_args!(
                "the last copy to {topic} did not end cleanly; making sure that it is not still running"
            ));
            sleep(TAKE_OVER_AFTER).await;
        }
        let state = State { run: Some(rand::random()), ..state };
        let mut bookmark = Self { to, topic, revision: found.revision, state, saved: Instant::now(), unanswered: None };
        bookmark.save().await?;
        Ok(bookmark)
    }

    pub fn start(&self) -> Start {
        self.state.cursor.clone().map_or(Start::Earliest, Start::Cursor)
    }

    /// Notes that everything before `cursor` has been copied.
    pub fn advance(&mut self, cursor: String) {
        self.state.cursor = Some(cursor);
    }

    pub async fn save_if_due(&mut self) -> Result<()> {
        if self.saved.elapsed() < SAVE_EVERY {
            return Ok(());
        }
        self.save().await
    }

    pub async fn release(mut self) -> Result<()> {
        self.state.run = None;
        self.save().await
    }

    async fn save(&mut self) -> Result<()> {
        self.finish_save().await?;
        let mut checkpoint = Checkpoint::default();
        checkpoint.revision = self.revision + 1;
        checkpoint.state = serde_json::to_string(&self.state)?;
        self.unanswered = Some(checkpoint);
        self.finish_save().await
    }

    /// Saving the same checkpoint twice does no harm, so a save that a signal cut short is simply sent again.
    async fn finish_save(&mut self) -> Result<()> {
        let Some(checkpoint) = &self.unanswered else { return Ok(()) };
        match self.to.save_checkpoint(self.topic, checkpoint).await {
            Err(error) if error.code == Code::CheckpointConflict => {
                bail!("another copy to {} is running; only one can at a time", self.topic)
            }
            saved => saved.map_err(of_destination)?,
        }
        self.revision = checkpoint.revision;
        self.unanswered = None;
        self.saved = Instant::now();
        Ok(())
    }
}

async fn any_cursor(from: &Client, source: &str) -> Result<String> {
    let mut options = ReadOptions::default();
    options.limit = 1;
    match from.read(source, &options).await {
        Ok(Page { cursor, .. }) | Err(Error { cursor: Some(cursor), .. }) => Ok(cursor),
        Err(error) => Err(error).context("the source"),
    }
}

async fn check_is_same_source(from: &Client, source: &str, topic: &str, state: &State) -> Result<()> {
    let mut options = ReadOptions::from(Start::Cursor(state.source.clone()));
    options.limit = 1;
    match from.read(source, &options).await {
        Err(error) if error.code == Code::InvalidCursor => {
            bail!("{topic} is a copy of another topic, or of an earlier one named {}; name a new topic", state.copy_of)
        }
        Err(error) if error.cursor.is_none() => Err(error).context("the source"),
        // The source knows the cursor, though the records at it may be gone by now.
        _ => Ok(()),
    }
}

fn of_destination(error: Error) -> anyhow::Error {
    match error.code {
        Code::RouteNotFound => anyhow!("the destination runs an older release; upgrade it, and raise its format"),
        _ => anyhow!("the destination: {error}"),
    }
}
