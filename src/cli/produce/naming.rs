//! Which producer an input is sent as, and how far that producer has got.
//!
//! One producer stands for one input, and is called what `--producer` says. But rotation puts a new file under a
//! followed name, and that file needs a producer of its own. Its name is made from `--producer`, the file's inode
//! and its first line, so a later run finds it again from the file alone, even under another file name.
//!
//! A log that is emptied in place may begin with the same line each time. So that name ends in a number, which rises
//! until it is one that the topic does not know.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use waxwing::{Client, Code, Error, ProduceOptions, Record};
use xxhash_rust::xxh3::Xxh3;

use super::batches::Batches;
use super::mark::Mark;
use super::reader::{Next, Reader, Syntax};
use super::source::{Input, Source};
use crate::cli::output::note;
use crate::cli::topic::open_ranges;

pub struct Named {
    pub name: String,
    /// Of the last batch that got into any range.
    pub last: Option<Mark>,
}

/// How a run came to an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrived {
    ToRead,
    ToFollow,
    /// The file has just taken the place of a followed one, so none of it has been sent.
    ByRotation,
}

impl Arrived {
    pub fn source(self, input: &Input) -> Result<Source> {
        if self == Self::ToRead { Ok(input.read()) } else { input.follow() }
    }
}

pub struct Naming<'a> {
    pub client: &'a Client,
    pub topic: &'a str,
    pub given: &'a str,
    pub syntax: Syntax,
}

impl Naming<'_> {
    pub async fn choose(&self, input: &Input, arrived: Arrived) -> Result<Named> {
        if !input.is_named_file() {
            return self.look_up(self.given.to_owned()).await;
        }
        let identity = self.identity(input, arrived).await?;
        let mut number = 0;
        let unused = loop {
            let named = self.look_up(format!("{identity:032x}.{number}")).await?;
            match named.last {
                None => break named,
                Some(mark) if arrived != Arrived::ByRotation && self.begins_as(input, mark).await? => return Ok(named),
                Some(_) => number += 1,
            }
        };
        if arrived == Arrived::ByRotation {
            return Ok(unused);
        }
        let given = self.look_up(self.given.to_owned()).await?;
        match given.last {
            Some(mark) if arrived == Arrived::ToFollow && !self.begins_as(input, mark).await? => {
                note(format_args!(
                    "warning: this is not a file that --producer {} has been sending, so all of it is stored as new. If \
                     it was rotated while nothing followed it, also run this command on the rotated file, without --follow",
                    self.given
                ));
                Ok(unused)
            }
            _ => Ok(given),
        }
    }

    async fn identity(&self, input: &Input, arrived: Arrived) -> Result<u128> {
        let source = arrived.source(input)?;
        let first = spawn_blocking(|| Reader::new(source, Syntax::Value(None)).wait_for_next()).await?;
        let mut hasher = Xxh3::new();
        hasher.update(self.given.as_bytes());
        hasher.update(&input.metadata.ino().to_le_bytes());
        if let Next::Line(line) = first {
            hasher.update(&line.record.value.unwrap_or_default());
        }
        Ok(hasher.digest128())
    }

    /// Whether a file begins with the records that `mark` stands for. A bad line among them shows that it does not.
    async fn begins_as(&self, input: &Input, mark: Mark) -> Result<bool> {
        let mut batches = Batches::new(Reader::new(input.read(), self.syntax.clone()));
        let repeats = spawn_blocking(move || batches.resume(mark)).await?;
        Ok(repeats.is_ok_and(|repeats| !repeats.is_empty()))
    }

    async fn look_up(&self, name: String) -> Result<Named> {
        let sequence = match self.client.last_sequence(self.topic, &name).await {
            Ok(sequence) => Some(sequence),
            Err(error) if error.code == Code::ProducerNotFound => None,
            Err(error) if error.code == Code::RouteNotFound => self.ask_each_range(&name).await?.into_iter().max(),
            Err(error) => return Err(error.into()),
        };
        let Some(sequence) = sequence else { return Ok(Named { name, last: None }) };
        let foreign =
            || format!("another program writes to {} as the producer {name}; choose another name", self.topic);
        let last = Some(Mark::of_sequence(sequence).with_context(foreign)?);
        Ok(Named { name, last })
    }

    /// For a node of the first release, which has no route for producers. The question is a produce that cannot be
    /// stored: a range that knows the producer finds sequence 0 stale, and any other refuses the expected offset.
    async fn ask_each_range(&self, name: &str) -> Result<Vec<u64>, Error> {
        let mut question = ProduceOptions::default();
        question.producer = Some((name.to_owned(), 0));
        question.expect = Some(u64::MAX);
        let mut sequences = Vec::new();
        for range in open_ranges(&self.client.topic(self.topic).await?) {
            question.range = Some(range);
            match self.client.produce(self.topic, &[Record::default()], &question).await {
                Err(Error { last_seq: Some(sequence), .. }) => sequences.push(sequence),
                Err(error) if error.code == Code::UnexpectedOffset => {}
                Err(error) => return Err(error),
                // It passed for a duplicate, so the last sequence there is 0.
                Ok(_) => sequences.push(0),
            }
        }
        Ok(sequences)
    }
}
