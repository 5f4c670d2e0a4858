//! `waxwing cluster`.

mod describe;
mod waiting;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use waxwing::{Client, Code, ForcedSeal, History};

use super::Remote;
use super::output::{Output, list, note, printable};
use describe::{describe, describe_history, describe_pass};
use waiting::{follow_drain, follow_rebalance, wait_until_well};

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// Show the nodes, and whatever is blocked or being repaired
    Status,
    /// Show the latest failovers, repairs and operators' actions, oldest first
    History {
        /// All that the cluster keeps, and not only the last 100
        #[arg(long)]
        all: bool,
    },
    /// Wait until every node is well and nothing is left to heal; among three or more, any one may then be stopped
    Wait {
        /// Also wait until the cluster has at least this many members
        #[arg(long, default_value_t = 1)]
        nodes: usize,
    },
    /// Even out the bytes that the nodes store, at the repair rate
    Rebalance {
        /// Stop a rebalance that is under way
        #[arg(long)]
        cancel: bool,
        /// Return at once; the rebalance goes on
        #[arg(long, conflicts_with = "cancel")]
        no_wait: bool,
    },
    /// Raise the format once every node runs this release; no older one can be a member after that
    Upgrade,
    /// Run one pass of the heal coordinator now
    Heal,
    /// Move a node's copies to the other nodes
    Drain {
        node: String,
        /// Stop draining, and let the node take copies again
        #[arg(long)]
        cancel: bool,
        /// Return at once; the drain goes on
        #[arg(long, conflicts_with = "cancel")]
        no_wait: bool,
    },
    /// Retire a node's disk for good; a blank node of that name may then join
    Remove {
        node: String,
        /// Even if records may be lost with it; which ones is shown first
        #[arg(long)]
        force: bool,
    },
    /// Seal a blocked segment without its quorum, which may lose acknowledged records
    ForceSeal {
        /// The blocked segment's id, or its topic
        #[arg(value_name = "SEGMENT|TOPIC")]
        target: String,
        /// The blocked range, after a topic
        range: Option<u32>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let output = self.remote.output;
        match self.action {
            Action::Status => output.show(&client.cluster().await?, describe),
            Action::History { all } => output.show(&history(&client, all).await?, describe_history),
            Action::Wait { nodes } => {
                wait_until_well(&client, nodes, self.remote.timeout).await?;
                match client.cluster().await?.nodes.len() {
                    1 => output.done("the cluster is well, but has only one node, so each record has one copy"),
                    _ => output.done("the cluster is well"),
                }
            }
            Action::Rebalance { cancel, no_wait } => {
                if cancel && !client.cluster().await?.rebalancing {
                    return output.done("the cluster is not rebalancing");
                }
                client.rebalance(!cancel).await?;
                if cancel {
                    output.done("the rebalance is cancelled")
                } else if no_wait {
                    output.done("the cluster is rebalancing")
                } else {
                    follow_rebalance(&client, output).await
                }
            }
            Action::Upgrade => output.show(&upgrade(&client).await?, |cluster, text| {
                text.line(format_args!("the cluster has format {}", cluster.format));
            }),
            Action::Heal => output.show(&client.heal().await?, describe_pass),
            Action::Drain { node, cancel, no_wait } => {
                client.drain(&node, !cancel).await?;
                if cancel {
                    output.done(format_args!("{node} is not draining"))
                } else if no_wait {
                    output.done(format_args!("{node} is draining"))
                } else {
                    follow_drain(&client, &node, output).await
                }
            }
            Action::Remove { node, force } => {
                remove(&client, &node, force).await?;
                output.done(format_args!(
                    "removed {node}; a blank node of that name may now enter, with --join or --bootstrap"
                ))
            }
            Action::ForceSeal { target, range, yes } => {
                let segment = blocked_segment(&client, &target, range).await?;
                if !yes {
                    ask_before_forcing(&client, segment).await?;
                }
                force_seal(&client, segment, output).await
            }
        }
    }
}

async fn history(client: &Client, all: bool) -> Result<History> {
    let mut history = client.history(None).await?;
    while all && history.next.is_some() {
        let older = client.history(history.next).await?;
        history.events.extend(older.events);
        history.next = older.next;
    }
    Ok(history)
}

async fn upgrade(client: &Client) -> Result<waxwing::Cluster> {
    match client.upgrade().await {
        Err(error) if error.code == Code::RouteNotFound => {
            bail!("the node that was asked runs an older release; restart every node with this one first")
        }
        result => Ok(result?),
    }
}

/// The first attempt is never forced, so that a refusal can show what may be lost.
async fn remove(client: &Client, node: &str, force: bool) -> Result<()> {
    match client.remove_node(node, false).await {
        Err(refusal) if force && refusal.code == Code::LastCopy => {
            note(format_args!("warning: {}", refusal.detail));
            Ok(client.remove_node(node, true).await?)
        }
        result => Ok(result?),
    }
}

async fn blocked_segment(client: &Client, target: &str, range: Option<u32>) -> Result<u64> {
    if range.is_none()
        && let Ok(segment) = target.parse()
    {
        return Ok(segment);
    }
    let mut blocked = client.cluster().await?.blocked;
    blocked.retain(|trouble| trouble.topic == target && range.is_none_or(|range| range == trouble.range));
    match &blocked[..] {
        [only] => Ok(only.segment),
        [] => bail!("nothing of that is blocked in {target}; `waxwing cluster status` lists what is"),
        several => bail!("name one of the blocked segments of {target}: {}", list(several.iter().map(|b| b.segment))),
    }
}

/// Shows what may be lost, and fails unless the operator accepts that.
async fn ask_before_forcing(client: &Client, segment: u64) -> Result<()> {
    let warning = client.force_seal(segment, false).await?.warning;
    ensure!(io::stdin().is_terminal(), "nothing was done; to accept this, add --yes: {warning}");
    eprint!("{}\nType yes to seal segment {segment}: ", printable(&warning));
    let mut typed = String::new();
    io::stdin().read_line(&mut typed)?;
    ensure!(typed.trim().eq_ignore_ascii_case("yes"), "nothing was done");
    Ok(())
}

async fn force_seal(client: &Client, segment: u64, output: Output) -> Result<()> {
    let seal = client.force_seal(segment, true).await?;
    output.show(&seal, |seal, text| {
        let ForcedSeal { range, topic, end_offset: end, .. } = seal;
        text.line(format_args!("sealed segment {segment}, in range {range} of {topic}, at offset {end}"));
        text.line(&seal.warning);
    })
}
