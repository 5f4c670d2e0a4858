//! `waxwing serve`: one node, until it is told to stop.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use waxwing::{Config, Node};

use super::interruption;

#[derive(Args)]
pub struct Serve {
    /// A TOML file with any of these settings; flags and variables override it
    #[arg(long, env = "WAXWING_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Threads that serve requests; disk work has its own [default: half the cores]
    #[arg(long, env = "WAXWING_THREADS")]
    threads: Option<NonZeroUsize>,
    /// What to log: a level, or a list like warn,waxwing::heal=debug
    #[arg(long, env = "WAXWING_LOG", default_value = "info,openraft=off")]
    log: Targets,
    /// How to write the log
    #[arg(long, env = "WAXWING_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// Exit when standard input closes, which it does however the parent ends
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
    /// Make every sync take this much longer, for `bench --slow-sync`
    #[arg(long, hide = true, default_value = "0s", value_parser = humantime::parse_duration)]
    slow_sync: Duration,
    #[command(flatten)]
    node: Config,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn threads(&self) -> usize {
        if let Some(threads) = self.threads {
            return threads.get();
        }
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        (cores / 2).max(1)
    }

    pub async fn run(self) -> Result<()> {
        let format = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        let format = match self.log_format {
            LogFormat::Text => format.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => format.json().flatten_event(true).boxed(),
        };
        let default = self.log.default_level().unwrap_or(LevelFilter::WARN);
        tracing_subscriber::registry().with(format).with(self.log.with_default(default)).init();
        // A broken invariant stops the node, where tokio would end only the task.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::abort();
        }));
        if self.exit_with_stdin {
            thread::spawn(exit_with_stdin);
        }

        // A node fits its connections to the soft limit on open files, which starts at 1,024 on Linux and 256 on macOS.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            warn!(%error, "cannot raise the limit on open files");
        }

        let mut interrupted = pin!(interruption()?);
        let mut hangups = signal(SignalKind::hangup()).context("cannot catch signals")?;
        let scheme = if self.node.tls_cert.is_some() { "https" } else { "http" };
        let node = Node::start_with_slow_sync(self.node, self.slow_sync).await?;
        info!("listening on {scheme}://{}", node.http_addr());
        loop {
            tokio::select! {
                () = &mut interrupted => break,
                cause = node.failed() => return Err(cause.into()),
                Some(()) = hangups.recv() => match node.reload().await {
                    Ok(()) => info!("reloaded the certificate and the secrets"),
                    Err(cause) => error!("nothing was reloaded, and the old certificate and secrets stay in use: {cause}"),
                },
            }
        }
        info!("stopping");
        node.stop().await;
        Ok(())
    }
}

/// Exits at once, since the other nodes are going too and there is no one to hand anything over to.
fn exit_with_stdin() {
    if let Err(error) = io::copy(&mut io::stdin(), &mut io::sink()) {
        warn!(%error, "cannot read standard input");
    }
    process::exit(0);
}
