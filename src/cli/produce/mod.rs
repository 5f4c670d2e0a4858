//! `waxwing produce`: one thread divides the input into batches while the last one is being sent.
//!
//! Bytes come from a `source`, the `reader` makes records of their lines, and `batches` groups those. With
//! `--producer`, each batch's sequence is its `mark`, and `naming` finds the mark at which an earlier run stopped.

mod batches;
mod conditional;
mod mark;
mod naming;
mod reader;
mod source;

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use waxwing::lines::{KeyField, MissingKey};
use waxwing::{Client, Code, Error, Outcome, ProduceOptions, Produced, Producer};

use super::key::Key;
use super::output::counted;
use super::{Remote, interruption};
use batches::{Batch, Batches, Repeat};
use mark::Mark;
use naming::{Arrived, Naming};
use reader::{Reader, Syntax};
use source::Input;

/// How many batches may wait to be sent, which bounds the memory used.
const BATCHES_AHEAD: usize = 2;

#[derive(Args)]
pub struct Produce {
    /// The topic to append to
    topic: String,
    /// A record a line; blank lines are dropped [default: standard input]
    file: Option<PathBuf>,
    /// What each line is
    #[arg(long, default_value = "lines", ignore_case = true)]
    format: Format,
    /// Read each line as a JSON object, and use this field as its key
    #[arg(long, value_name = "FIELD", conflicts_with = "one_key")]
    key_field: Option<String>,
    /// What becomes of a line that lacks that field, or is not JSON [default: refuse]
    #[arg(long, requires = "key_field", ignore_case = true)]
    missing_key: Option<MissingKey>,
    #[command(flatten)]
    key: Key,
    /// Append only if the records' one key has none past this cursor, and print the cursor for its next append
    #[arg(long, value_name = "CURSOR", conflicts_with_all = ["producer", "follow"], allow_hyphen_values = true)]
    unchanged_since: Option<String>,
    /// Name this input, so that running the command again stores only what is missing or new
    #[arg(long, value_name = "NAME")]
    producer: Option<String>,
    /// Wait for the file to grow, and for each line's end, and go on with the new file when it is rotated
    #[arg(long, short, requires = "file")]
    follow: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A record's value
    Lines,
    /// A whole record, with its key, headers and timestamp, as `consume --json` prints it
    Records,
}

#[derive(Default, Serialize)]
struct Summary {
    /// Records that this run stored.
    produced: u64,
    /// Records that an earlier run had stored.
    skipped: u64,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.format == Format::Lines || (self.key_field.is_none() && self.key.bytes().is_none()),
            "--key or --key-field goes only with --format lines, since a whole record has its key already"
        );
        let client = self.remote.client()?;
        let input = Input::open(self.path())?;
        let mut options = ProduceOptions::default();
        options.timeout = options.timeout.min(self.remote.timeout);
        let unnamed = client.producer(&self.topic).with_timeout(options.timeout);
        if let Some(cursor) = &self.unchanged_since {
            let lines = Reader::new(input.read(), self.syntax());
            return conditional::append(unnamed, lines, cursor, self.remote.output).await;
        }
        let progress = self.progress_bar(&input)?;
        let mut sender = Sender { args: &self, client, options, unnamed, progress, summary: Summary::default() };
        if self.follow {
            tokio::select! {
                () = interruption()? => {}
                result = sender.follow(input) => result?,
            }
        } else {
            sender.send_input(&input, Arrived::ToRead).await?;
        }
        drop(sender.progress);
        self.remote.output.show(&sender.summary, |Summary { produced, skipped }, text| {
            let earlier = if *skipped > 0 { format!("; an earlier run had stored {skipped}") } else { String::new() };
            text.line(format_args!("produced {} to {}{earlier}", counted(*produced, "record"), self.topic));
        })
    }

    fn path(&self) -> Option<&Path> {
        self.file.as_deref().filter(|path| path.as_os_str() != "-")
    }

    fn syntax(&self) -> Syntax {
        let missing = self.missing_key.unwrap_or_default();
        match (self.format, self.key.bytes()) {
            (Format::Lines, Some(key)) => Syntax::ValueOf(key),
            (Format::Lines, None) => Syntax::Value(self.key_field.clone().map(|name| KeyField { name, missing })),
            (Format::Records, _) => Syntax::Record,
        }
    }

    /// It draws only on a terminal, and not over someone who is typing the input.
    fn progress_bar(&self, input: &Input) -> Result<ProgressBar> {
        if input.is_terminal() {
            return Ok(ProgressBar::hidden());
        }
        let (bar, template) = if input.metadata.is_file() && !self.follow {
            (ProgressBar::new(input.metadata.len()), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {msg}")
        } else {
            (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}, {msg}")
        };
        Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
    }
}

struct Sender<'a> {
    args: &'a Produce,
    client: Client,
    /// With `--producer`, they hold the name that the current input is sent under.
    options: ProduceOptions,
    unnamed: Producer,
    progress: ProgressBar,
    summary: Summary,
}

impl Sender<'_> {
    async fn follow(&mut self, first: Input) -> Result<()> {
        self.send_input(&first, Arrived::ToFollow).await?;
        // A rotated file must not keep its space once it is deleted.
        drop(first);
        loop {
            self.send_input(&Input::open(self.args.path())?, Arrived::ByRotation).await?;
        }
    }

    async fn send_input(&mut self, input: &Input, arrived: Arrived) -> Result<()> {
        let mut batches = Batches::new(Reader::new(arrived.source(input)?, self.args.syntax()));
        if let Some(given) = &self.args.producer {
            let naming = Naming { client: &self.client, topic: &self.args.topic, given, syntax: self.args.syntax() };
            let named = naming.choose(input, arrived).await?;
            self.options.producer = Some((named.name, 0));
            if let Some(mark) = named.last {
                batches = self.resume(batches, mark).await?;
            }
        }
        let mut batches = read_ahead(batches);
        while let Some(batch) = batches.recv().await {
            match batch {
                Ok(batch) => self.send_new(&batch).await?,
                Err(fault) if self.summary.produced > 0 => bail!("{fault}; the lines before it are stored"),
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Sends an earlier run's last batch again, since a kill may have left it in only some ranges.
    async fn resume(&mut self, mut batches: Batches, mark: Mark) -> Result<Batches> {
        let (repeats, batches) = spawn_blocking(move || (batches.resume(mark), batches)).await?;
        for Repeat { batch, completion } in repeats? {
            let produced = match self.send(&batch, mark.sequence()?).await {
                Ok(produced) => produced,
                Err(error) if error.code == Code::SequenceReused => continue,
                Err(error) => return Err(failure(&batch, &error)),
            };
            let stored_now = if produced.duplicate { 0 } else { u64::from(produced.count) };
            self.summary.produced += stored_now;
            self.summary.skipped += mark.end - stored_now;
            if let Some(completion) = completion {
                self.summary.skipped = self.summary.skipped.saturating_sub(1);
                self.send_new(&completion).await?;
            }
            return Ok(batches);
        }
        bail!(
            "the input does not begin with the {} records, and the keys, that this --producer has already sent; \
             nothing was stored. Give it the same input from its start, as `tail -f -n +1` does, or use another name to \
             store all of this one",
            mark.end
        )
    }

    /// If it turns out to be a duplicate, that is by this run's own retry.
    async fn send_new(&mut self, batch: &Batch) -> Result<()> {
        let sent = match self.options.producer {
            Some(_) => self.send(batch, batch.mark.sequence()?).await,
            None => self.unnamed.send(&batch.records).await,
        };
        let produced = sent.map_err(|error| failure(batch, &error))?;
        self.summary.produced += u64::from(produced.count);
        self.progress.set_position(batch.bytes_read);
        self.progress.set_message(counted(self.summary.produced, "record"));
        Ok(())
    }

    async fn send(&mut self, batch: &Batch, sequence: u64) -> Result<Produced, Error> {
        if let Some((_, last)) = &mut self.options.producer {
            *last = sequence;
        }
        self.client.produce(&self.args.topic, &batch.records, &self.options).await
    }
}

fn read_ahead(batches: Batches) -> mpsc::Receiver<Result<Batch>> {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    thread::spawn(move || {
        for batch in batches {
            // A closed channel means that a produce has failed, and the receiver reports that itself.
            if sender.blocking_send(batch).is_err() {
                break;
            }
        }
    });
    receiver
}

fn failure(batch: &Batch, error: &Error) -> anyhow::Error {
    let first = batch.lines.start();
    let last = batch.lines.end();
    let lines = if first == last { format!("line {first}") } else { format!("lines {first} to {last}") };
    failure_of(&lines, error)
}

fn failure_of(lines: &str, error: &Error) -> anyhow::Error {
    let doubt = if error.outcome == Some(Outcome::Unknown) { " (may be stored)" } else { "" };
    anyhow!("{lines}{doubt}: {error}")
}
