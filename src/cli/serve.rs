//! `waxwing serve`: one node, until it is told to stop.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::{process, thread};

use anyhow::Result;
use clap::Args;
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use waxwing::{Config, Node};

use super::interruption;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: Config,
    /// Threads that serve requests; disk work has its own [default: half the cores]
    #[arg(long, env = "WAXWING_THREADS")]
    threads: Option<NonZeroUsize>,
    /// What to log: a level, or a list like warn,waxwing::heal=debug
    #[arg(long, env = "WAXWING_LOG", default_value = "info,openraft=off")]
    log: Targets,
    /// Exit when standard input closes, which it does however the parent ends
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

impl Serve {
    pub fn threads(&self) -> usize {
        let half_the_cores = || thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
        self.threads.map_or_else(half_the_cores, NonZeroUsize::get)
    }

    pub async fn run(self) -> Result<()> {
        let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
        let default = self.log.default_level().unwrap_or(LevelFilter::WARN);
        tracing_subscriber::registry().with(format).with(self.log.with_default(default)).init();
        if self.exit_with_stdin {
            thread::spawn(exit_with_stdin);
        }

        let interrupted = interruption()?;
        let node = Node::start(self.config).await?;
        info!("listening on http://{}", node.http_addr());
        tokio::select! {
            () = interrupted => info!("stopping"),
            cause = node.failed() => return Err(cause.into()),
        }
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
