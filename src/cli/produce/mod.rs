//! `waxwing produce`: one thread divides the input into batches while the last one is being sent.

mod input;
mod mark;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::sync::mpsc;
use waxwing::{Error, Outcome, ProduceOptions};

use super::Remote;
use super::output::counted;
use input::{Batch, Batches, Flush};

/// How many batches may wait to be sent, which bounds the memory used.
const BATCHES_AHEAD: usize = 2;

#[derive(Args)]
pub struct Produce {
    /// The topic to append to
    topic: String,
    /// A record a line; blank lines are dropped [default: standard input]
    file: Option<PathBuf>,
    /// Read each line as a JSON object, and use this field as its key
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,
    /// Name this input, so that running the command again stores only what is missing or new. Lines are then sent only in full batches, so leave it out for a slow stream
    #[arg(long, value_name = "NAME")]
    producer: Option<String>,
    #[command(flatten)]
    remote: Remote,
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
        let client = self.remote.client()?;
        let input = self.open()?;
        let progress = progress_bar(&input)?;
        let mut options = ProduceOptions::default();
        options.timeout = options.timeout.min(self.remote.timeout);
        let resume = match &self.producer {
            Some(name) => mark::last(&client, &self.topic, name, options.clone()).await?,
            None => None,
        };
        let flush = if self.producer.is_some() { Flush::WhenFull } else { Flush::AlsoWhenIdle };
        let mut batches = read_ahead(Batches::new(input, self.key_field.clone(), flush, resume));

        let mut anonymous = client.producer(&self.topic).with_timeout(options.timeout);
        let mut summary = Summary { produced: 0, skipped: resume.map_or(0, |mark| mark.start()) };
        let mut resending = resume.is_some();
        while let Some(batch) = batches.recv().await {
            let batch = batch?;
            let sent = match &self.producer {
                Some(name) => {
                    options.producer = Some((name.clone(), batch.mark.sequence()?));
                    client.produce(&self.topic, &batch.records, &options).await
                }
                None => anonymous.send(&batch.records).await,
            };
            let produced = sent.map_err(|error| failure(&batch, &error))?;
            // Only the first batch can be one that an earlier run stored. Any later duplicate is this run's own retry.
            if resending && produced.duplicate {
                summary.skipped += u64::from(produced.count);
            } else {
                summary.produced += u64::from(produced.count);
            }
            resending = false;
            progress.set_position(batch.bytes_read);
            progress.set_message(counted(summary.produced, "record"));
        }
        drop(progress);
        self.remote.output.show(&summary, |Summary { produced, skipped }, text| {
            let earlier = if *skipped > 0 { format!("; an earlier run had stored {skipped}") } else { String::new() };
            text.line(format_args!("produced {} to {}{earlier}", counted(*produced, "record"), self.topic));
        })
    }

    fn open(&self) -> Result<File> {
        match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => File::open(path).with_context(|| format!("cannot read {}", path.display())),
            None => Ok(io::stdin().as_fd().try_clone_to_owned().context("cannot read standard input")?.into()),
        }
    }
}

/// It draws only on a terminal, and not over someone who is typing the input.
fn progress_bar(input: &File) -> Result<ProgressBar> {
    let metadata = input.metadata()?;
    if input.is_terminal() {
        return Ok(ProgressBar::hidden());
    }
    let (bar, template) = if metadata.is_file() {
        (ProgressBar::new(metadata.len()), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {msg}")
    } else {
        (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}, {msg}")
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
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
    let doubt = if error.outcome == Some(Outcome::Unknown) { " (may be stored)" } else { "" };
    anyhow!("{lines}{doubt}: {error}")
}
