//! The sealing pass, which ends the segments that can take no more writes and opens their successors.
//!
//! No follower is ever promoted. One that lags would give out acknowledged offsets a second time. A
//! fault ends the segment instead, and the whole difficulty is to choose an end that loses nothing.
//!
//! # One failover
//!
//! A segment has three replicas, and a record is acknowledged once two hold it. Its primary, n1, dies
//! when the copies end at these offsets:
//!
//! ```text
//! n1  ██████████████████  109    the primary, dead
//! n2  ██████████████      107
//! n3  ████                102
//! ```
//!
//! 1. **Find.** n1 has left the live set and does not answer a ping, so the segment must end.
//! 2. **Probe.** n2 and n3 say that their copies are sound. Two of three are enough to seal by. With
//!    fewer, the pass would stop here and report the range as blocked. It would have closed nothing,
//!    so if n1 were only cut off for a while, the segment could go on.
//! 3. **Begin.** The segment is marked `sealing` in the control plane. Fences cannot be undone, so if
//!    this leader dies after making some, the next must know to finish the job.
//! 4. **Fence.** n2 and n3 close their copies and answer 107 and 102. The quorum is counted again,
//!    and only these answers decide the end, since a copy may have grown after its probe.
//! 5. **Fill.** The highest end is 107, which only n2 holds. n3 fetches 102..107 from it, so that
//!    every record in the seal is on two disks.
//! 6. **Seal.** One command records the end, 107, and opens a successor that starts there.
//!
//! Offsets 107 and 108 were only on n1, so they were never acknowledged. The successor gives them to
//! other records, and n1 cuts them off its copy when it returns. `failover` has the argument for
//! safety, and `filling` says what happens when step 5 fails.
//!
//! # A shorter way for sick nodes
//!
//! A fence waits for a sync, which is just what a sick disk cannot do. So when sickness is the cause,
//! the primary is first asked to stop for good and name its commit point. It has acknowledged nothing
//! past that point and now never will, so the seal can go there with no fence at all.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;
use waxwing_raft::{Closing, Command, DiskId, Happening, Metadata, Placement, Segment};
use waxwing_storage::SegmentId;

use super::cases::{self, Case, Found, Question};
use super::cluster::{COMMANDS_PER_WRITE, Cluster, SegmentsByNode, ask_each};
use super::failover::{self, Cause};
use super::filling::{self, Ending};
use super::pass::{Action, Pass, Planned};
use super::progress::NewSegments;
use super::seams::Seams;
use super::{blocked, historian, successors};
use crate::control::Placer;

/// In format 1 each fence takes several syncs, and a node must answer a whole request within one timeout.
const FENCES_PER_REQUEST: usize = 256;

/// A case whose end has been decided.
pub(super) struct Decided<'a> {
    pub case: &'a Case,
    pub ending: Ending,
}

pub(super) async fn run(cluster: &Cluster<impl Seams>, new_segments: &NewSegments) -> Pass {
    let mut pass = Pass::default();

    // These go first, so that a node that is slow to report holds up no failover from a dead one.
    let evident = cases::find_without_reports(cluster).await;
    let known = evident.to_known();
    end_segments(cluster, &mut pass, evident).await;

    let reported = cases::find(cluster, new_segments, known).await;
    end_segments(cluster, &mut pass, reported).await;

    successors::open_missing_and_finish_deletions(cluster, &mut pass).await;
    pass
}

async fn end_segments(cluster: &Cluster<impl Seams>, pass: &mut Pass, found: Found) {
    let Found { mut cases, reachable } = found;
    seal_sick_at_commit_points(cluster, pass, &mut cases).await;

    // A fence cannot be undone, so nothing is fenced until a probe shows that a seal can follow.
    cases::ask(cluster, Question::Probe, &mut cases, &reachable).await;
    set_blocked_aside(cluster, Question::Probe, pass, &mut cases);
    log_step("probed", &cases);

    while !cases.is_empty() {
        let batch_size = cases.len().min(FENCES_PER_REQUEST);
        let mut batch: Vec<Case> = cases.drain(..batch_size).collect();

        begin_seals(cluster, pass, &mut batch).await;
        log_step("sealing", &batch);

        cases::ask(cluster, Question::Fence, &mut batch, &reachable).await;
        log_step("fenced", &batch);
        set_blocked_aside(cluster, Question::Fence, pass, &mut batch);

        fill_and_seal(cluster, pass, &batch).await;
    }
}

/// Seals the cases of sickness, and takes them off the list.
///
/// A case whose primary names no commit point stays, to be fenced.
async fn seal_sick_at_commit_points(cluster: &Cluster<impl Seams>, pass: &mut Pass, cases: &mut Vec<Case>) {
    let mut sick_cases = BTreeMap::new();
    let mut by_primary = SegmentsByNode::new();
    for case in cases.iter().filter(|case| case.cause.is_sickness()) {
        sick_cases.insert(case.segment.id, case);
        by_primary.entry(case.segment.primary).or_default().push(case.segment.id);
    }

    let relinquish = |primary, segments| cluster.seams.relinquish(primary, segments);
    let mut decided = Vec::new();
    for reply in ask_each(by_primary, cluster.config.probe_timeout, relinquish).await {
        if let Some(commit_point) = reply.value {
            decided.push(Decided { case: sick_cases[&reply.segment], ending: Ending::Committed(commit_point) });
        }
    }

    let sealed = seal(cluster, pass, &decided).await;
    cases.retain(|case| !sealed.contains(&case.segment.id));
}

/// Keeps the cases that can go on, given what their replicas said to `asked`, and reports the others as blocked.
fn set_blocked_aside(cluster: &Cluster<impl Seams>, asked: Question, pass: &mut Pass, cases: &mut Vec<Case>) {
    let metadata = cluster.seams.metadata();
    // A segment may have been sealed meanwhile, by its own primary or by another leader.
    cases.retain(|case| metadata.segment(case.segment.id).is_some_and(|segment| segment.seal().is_none()));

    let can_go_on = |case: &Case| match asked {
        Question::Probe => failover::may_fence(&metadata, &case.segment, &case.copies),
        Question::Fence => failover::has_seal_quorum(&case.segment, &case.copies),
    };
    for case in cases.extract_if(.., |case| !can_go_on(case)) {
        pass.blocked.push(blocked::lacks_quorum(&metadata, &case.segment, case.cause, &case.copies));
        if asked == Question::Fence {
            // Enough replicas answered the probe a moment ago, so a fence may only have been slow.
            pass.again = true;
        }
    }
}

/// Marks the segments `sealing`, so that any later leader finishes the job. Keeps the cases that are so marked.
pub(super) async fn begin_seals(cluster: &Cluster<impl Seams>, pass: &mut Pass, cases: &mut Vec<Case>) {
    let was_begun_earlier = |case: &Case| case.cause == Cause::Sealing;
    let begin = |case: &Case| Planned {
        action: Action::Fence,
        segment: Some(case.segment.id),
        detail: case.cause.to_string(),
        command: Command::BeginSeal { segment: case.segment.id },
    };
    let plan = cases.iter().filter(|case| !was_begun_earlier(case)).map(begin).collect();
    let begun = cluster.submit(pass, plan).await;
    cases.retain(|case| was_begun_earlier(case) || begun.contains(&case.segment.id));
}

/// Fills all the cases at the same time, and seals each as soon as it is ready, so that a slow fill holds up no other.
async fn fill_and_seal(cluster: &Cluster<impl Seams>, pass: &mut Pass, cases: &[Case]) {
    let fills = FuturesUnordered::new();
    for case in cases {
        fills.push(async move {
            let ending = filling::find_ending(cluster, &case.segment, &case.copies).await;
            (case, ending)
        });
    }

    let mut fills = fills.ready_chunks(COMMANDS_PER_WRITE);
    while let Some(finished) = fills.next().await {
        let mut decided = Vec::new();
        for (case, ending) in finished {
            if let Some(ending) = ending {
                log_step("filled", [case]);
                decided.push(Decided { case, ending });
            } else {
                let metadata = cluster.seams.metadata();
                pass.blocked.push(blocked::awaits_fill(&metadata, &case.segment, case.cause, &case.copies));
                pass.again = true;
            }
        }
        seal(cluster, pass, &decided).await;
    }
}

/// Records the seals, each with its successor. Returns the segments that these commands sealed.
pub(super) async fn seal(
    cluster: &Cluster<impl Seams>,
    pass: &mut Pass,
    decided: &[Decided<'_>],
) -> BTreeSet<SegmentId> {
    if decided.is_empty() {
        return BTreeSet::new();
    }
    // Blame comes first, so that it counts in the placing of these very successors.
    for Decided { case, .. } in decided {
        if case.cause.blames_primary() {
            cluster.seams.blame(case.segment.primary);
        }
    }
    let plan = plan_seals(cluster, decided);
    let sealed = cluster.submit(pass, plan).await;
    for Decided { case, ending } in decided {
        if case.cause == Cause::Deleting || !sealed.contains(&case.segment.id) {
            continue;
        }
        pass.last_failover = Some(Instant::now());
        // The command of a forced seal has its own entry in the history.
        if !matches!(ending, Ending::Forced(_)) {
            let failover = Happening::FailedOver { cause: case.cause.to_string() };
            let Segment { topic, primary, .. } = case.segment;
            pass.events.push(historian::of_segment(failover, &cluster.seams.metadata(), topic, primary));
        }
    }
    tell_stopped_primaries(cluster, decided, &sealed);
    sealed
}

fn plan_seals(cluster: &Cluster<impl Seams>, decided: &[Decided<'_>]) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let mut placer = cluster.placer(&metadata);
    let mut plan = Vec::new();
    for &Decided { case, ending } in decided {
        let Some(segment) = metadata.segment(case.segment.id) else { continue };
        let successor = place_successor(&metadata, &mut placer, segment, case.cause);
        let detail = format!("at offset {}, since {}", ending.end().offset.max(segment.base), case.cause);
        log_seal(&metadata, segment, case.cause, ending, &detail);

        let closing = Closing { segment: segment.id, end: ending.end() };
        let command = match ending {
            Ending::Filled(_) | Ending::Committed(_) => Command::Seal { closing, successor },
            Ending::Thin { tail, .. } => Command::SealThin { closing, successor, tail },
            Ending::Forced(_) => Command::SealByForce { closing, successor },
        };
        plan.push(Planned { action: Action::Seal, segment: Some(segment.id), detail, command });
    }
    plan
}

/// A stuck primary is left out of the successor, if the other nodes are enough. `None` if too few nodes are to be had.
fn place_successor(metadata: &Metadata, placer: &mut Placer, segment: &Segment, cause: Cause) -> Option<Placement> {
    if cause.is_stuck_primary()
        && let Some(elsewhere) = placer.without(segment.primary).succeed(metadata, segment)
    {
        return Some(elsewhere);
    }
    placer.succeed(metadata, segment)
}

/// Tells each primary that stopped at its commit point that the seal went there, so that it can answer the produces
/// that it still holds. A sick node may be slow to learn that from its own metadata.
fn tell_stopped_primaries(cluster: &Cluster<impl Seams>, decided: &[Decided<'_>], sealed: &BTreeSet<SegmentId>) {
    let mut by_primary = BTreeMap::<DiskId, Vec<Closing>>::new();
    for &Decided { case, ending } in decided {
        if let Ending::Committed(end) = ending
            && sealed.contains(&case.segment.id)
        {
            by_primary.entry(case.segment.primary).or_default().push(Closing { segment: case.segment.id, end });
        }
    }
    for (primary, closings) in by_primary {
        cluster.seams.tell_ended(primary, closings);
    }
}

fn log_step<'a>(step: &str, cases: impl IntoIterator<Item = &'a Case>) {
    for Case { segment, cause, copies } in cases {
        tracing::debug!(step, segment = %segment.id, ?cause, answers = ?copies, "a failover goes on");
    }
}

fn log_seal(metadata: &Metadata, segment: &Segment, cause: Cause, ending: Ending, detail: &str) {
    if cause != Cause::Deleting {
        let step = if cause == Cause::OrphanedFence { "orphaned fence" } else { "failover" };
        let (topic, _) = metadata.home_of(segment);
        tracing::info!(step, segment = %segment.id, topic = topic.name, "sealing {detail}");
    }
    match ending {
        Ending::Committed(_) => {
            tracing::debug!(step = "seal at the commit point", segment = %segment.id, "the primary has given the end");
        }
        Ending::Thin { tail, .. } => {
            tracing::warn!(step = "thin seal", segment = %segment.id, "too few copies hold its records from {tail} on");
        }
        Ending::Filled(_) | Ending::Forced(_) => {}
    }
}
