//! Compaction: keeping only the last record of each key, at the offset that it has always had.
//!
//! One node, the **worker**, compacts a topic in **passes**. A pass looks only at sealed segments whose records are
//! all older than `compact_after`, and takes three steps:
//!
//! 1. It reads the records that no pass has come to, and notes where each key was last seen ([`sieve`]).
//! 2. It takes the segments in groups of neighbours, and writes a replacement for each group without the records that
//!    have a later one ([`output`]). Other nodes copy that, and one command swaps it in.
//! 3. It records that the topic is **clean** as far as it read.
//!
//! [`plan`] decides when a pass is due and what it covers, and [`pass`] carries it out.
//!
//! # Why it is safe
//!
//! A record goes only if the pass has read a later one with its key, in a sealed segment that is not thin. A key's
//! records lie along one line of ranges, and a range is looked at only after all of its parents, so "later" is simply
//! later in the pass's list of segments.
//!
//! A tombstone that is its key's last record goes only if an *earlier* pass has found the topic clean past it. Every
//! record that it deleted was swapped out before that was recorded, so none can come back, wherever this pass stops.
//!
//! The worker keeps nothing that matters. If it dies, another node abandons its pass and begins a new one.

mod output;
mod pass;
mod plan;
mod sieve;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use waxwing_raft::{Command, CompactionStep, Metadata, Running, TopicId};

use self::plan::Plan;
use crate::control::Control;
use crate::replication::{Pace, Replication};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What this node has to do for a topic.
enum Duty {
    Compact(Box<Plan>),
    /// The pass with this number will never finish.
    Abandon(u64),
}

/// A node runs one pass at a time, which bounds its memory.
pub(crate) async fn run(node: Arc<Replication>) {
    let control = &node.control;
    let pace = Pace::new(control.config.compact_rate);
    loop {
        sleep(LOOK_EVERY).await;
        let topics: Vec<TopicId> = control.metadata().compactions().map(|(topic, _)| topic).collect();
        for topic in topics {
            match duty(control, topic) {
                None => {}
                Some(Duty::Abandon(pass)) => {
                    // If this fails, the next look finds the pass again.
                    _ = control.propose_shared(Command::Compact { topic, pass, step: CompactionStep::Abandon }).await;
                }
                Some(Duty::Compact(plan)) => {
                    let name = plan.name.clone();
                    if let Err(error) = pass::run(&node, &pace, *plan).await {
                        tracing::warn!(topic = name, "a compaction has stopped, and will be begun again: {error}");
                        sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
            }
        }
    }
}

fn duty(control: &Control, topic: TopicId) -> Option<Duty> {
    let metadata = control.metadata();
    let compaction = metadata.compaction(topic)?;
    let is_mine = next_worker(&metadata, topic) == Some(control.me) && control.liveness.sickness().is_none();
    match &compaction.running {
        // This task is the only one that could be running it.
        Some(running) if running.worker == control.me => Some(Duty::Abandon(compaction.passes)),
        _ if !is_mine || !control.has_quorum() => None,
        Some(running) if has_stopped(control, &metadata, running) => Some(Duty::Abandon(compaction.passes)),
        Some(_) => None,
        None => {
            let plan = Plan::if_due(&metadata, topic, control.clock.trusted()?, control.config.compact_rate)?;
            pass::choose_holders(control, &metadata, &plan).is_some().then_some(Duty::Compact(Box::new(plan)))
        }
    }
}

/// The primary of the topic's first range. So the work is spread over the nodes, and leaves one that is dead or sick.
fn next_worker(metadata: &Metadata, topic: TopicId) -> Option<waxwing_raft::DiskId> {
    let first = metadata.topic(topic)?.open_ranges().next()?;
    Some(metadata.head(first)?.primary)
}

fn has_stopped(control: &Control, metadata: &Metadata, running: &Running) -> bool {
    let is_same_boot = metadata.members().get(&running.worker).is_some_and(|node| node.boot == Some(running.boot));
    !is_same_boot || !pass::is_well(control, running.worker)
}
