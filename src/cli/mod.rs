//! The command line. It belongs to the binary, and sees only what the library makes public.

// Commands run outside the node, and so outside the simulator: they use real time, files, threads and sockets.
#![allow(clippy::disallowed_methods)]

mod bench;
mod cluster;
mod config_file;
mod consume;
mod copy;
mod dev;
mod group;
mod inspect;
mod key;
mod local;
mod output;
mod pages;
mod produce;
mod recover;
mod serve;
mod token;
mod topic;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser};
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use waxwing::Client;

use output::{Output, note};

/// A replicated log broker that fsyncs on a quorum before it acknowledges.
#[derive(Parser)]
#[command(name = "waxwing", version)]
enum Command {
    /// Run a local cluster of real processes
    Dev(dev::Dev),
    /// Run one node
    Serve(Box<serve::Serve>),
    /// Manage topics and their ranges
    Topic(topic::Topic),
    /// Append lines from a file or standard input, exactly once
    Produce(produce::Produce),
    /// Print a topic's records
    Consume(consume::Consume),
    /// Manage consumer groups
    Group(group::Group),
    /// See and manage the cluster
    Cluster(cluster::Cluster),
    /// Manage access tokens
    Token(token::Token),
    /// Measure a cluster, and verify what it acknowledged
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Verify and describe a stopped node's data, changing nothing
    Inspect(inspect::Inspect),
    /// Make a cluster of one from a stopped node's data, when a majority is lost for good
    Recover(recover::Recover),
    /// Print a script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The flags of every command that talks to a cluster.
#[derive(Args)]
#[command(next_help_heading = "Client options")]
struct Remote {
    /// The nodes to ask, separated by commas
    #[arg(long, global = true, env = "WAXWING_URL", default_value = "127.0.0.1:7701,127.0.0.1:7702,127.0.0.1:7703")]
    url: String,
    /// How long to keep trying a request through faults
    #[arg(long, global = true, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    output: Output,
}

#[derive(Args, Clone)]
struct Credentials {
    /// The token to send
    #[arg(long, global = true, env = "WAXWING_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A PEM file with the authorities that sign the certificates of https nodes [default: the system's]
    #[arg(long, global = true, env = "WAXWING_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Credentials {
    fn client(&self, urls: &str) -> Result<Client> {
        let mut client = Client::new(urls)?;
        if let Some(path) = &self.tls_ca {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            client = client.with_ca(&pem)?;
        }
        if let Some(token) = &self.token {
            client = client.with_token(token)?;
        }
        Ok(client)
    }
}

impl Remote {
    fn client(&self) -> Result<Client> {
        Ok(self.credentials.client(&self.url)?.with_patience(self.timeout))
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let definition = match config_file::apply(Command::command(), &arguments) {
        Ok(definition) => definition,
        Err(error) => return failure(&error),
    };
    let command = match definition.try_get_matches_from(arguments).and_then(|given| Command::from_arg_matches(&given)) {
        Ok(command) => command,
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(misuse) => {
            note(one_line(&misuse));
            return ExitCode::from(2);
        }
    };
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has had enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => failure(&error),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn failure(error: &anyhow::Error) -> ExitCode {
    note(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}

/// clap's message and its tips, without the usage that follows them.
fn one_line(misuse: &clap::Error) -> String {
    let message = misuse.to_string();
    let mut paragraphs = Vec::new();
    for paragraph in message.split("\n\n") {
        if paragraph.starts_with("Usage") || paragraph.starts_with("For more") {
            break;
        }
        let words: Vec<_> = paragraph.split_whitespace().collect();
        paragraphs.push(words.join(" "));
    }
    paragraphs.join("; ")
}

fn build_runtime(threads: usize) -> io::Result<runtime::Runtime> {
    // Threads for disk jobs fill buffers that other threads free. The allocator leaves that memory with the first thread
    // until it has made some thousands more allocations, or ends. So a thread with little to do should end.
    const IDLE_THREAD_LASTS: Duration = Duration::from_millis(100);

    let mut builder = match threads {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    builder.worker_threads(threads).thread_keep_alive(IDLE_THREAD_LASTS).enable_all().build()
}

fn run(command: Command) -> Result<()> {
    let threads = if let Command::Serve(serve) = &command { serve.threads() } else { 1 };
    let runtime = build_runtime(threads).context("cannot start the runtime")?;
    let result = runtime.block_on(async {
        match command {
            Command::Dev(dev) => dev.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Topic(topic) => topic.run().await,
            Command::Produce(produce) => produce.run().await,
            Command::Consume(consume) => consume.run().await,
            Command::Group(group) => group.run().await,
            Command::Cluster(cluster) => cluster.run().await,
            Command::Token(token) => token.run().await,
            Command::Bench(bench) => bench.run().await,
            Command::Inspect(inspect) => inspect.run(),
            Command::Recover(recover) => recover.run().await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "waxwing", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    });
    // A thread that waits for a hung disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Catches SIGINT and SIGTERM from now on. The future resolves at the first.
fn interruption() -> Result<impl Future<Output = ()>> {
    let catch = |kind| signal(kind).context("cannot catch signals");
    let mut interrupt = catch(SignalKind::interrupt())?;
    let mut terminate = catch(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[test]
fn the_flags_are_consistent() {
    Command::command().debug_assert();
}
