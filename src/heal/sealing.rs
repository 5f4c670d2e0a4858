//! The sealing pass: judge, ping, probe, commit `sealing`, fence, fill, seal.
//!
//! A segment that ends for sickness takes a shorter way, which waits for no disk: its primary stops
//! at its commit point, and the seal goes there.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use waxwing_raft::{Closing, Command, DiskId, Metadata, Segment};
use waxwing_storage::{SegmentId, Status};

use super::failover::{self, Answers, Cause, Findings};
use super::filling::Ending;
use super::{COMMANDS_PER_WRITE, Coordinator, Pass, Planned, Seams, trouble, within};
use crate::api::Trouble;
use crate::control::Placer;

/// Each fence takes several syncs, and a node answers a request whole, within one timeout.
const FENCES_PER_REQUEST: usize = 256;

/// A segment that must end.
pub(super) struct Case {
    pub segment: Segment,
    pub cause: Cause,
    /// From the last question put to its replicas.
    pub answers: Answers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    Probe,
    Fence,
}

impl<S: Seams> Coordinator<S> {
    pub(super) async fn sealing_pass(&self) -> Pass {
        let mut pass = Pass::default();
        let (mut cases, reachable) = self.find_cases().await;
        self.relieve_the_sick(&mut pass, &mut cases).await;

        // A fence cannot be undone, so nothing is fenced until a probe shows that a seal can follow.
        self.ask(Question::Probe, &mut cases, &reachable).await;
        self.set_blocked_aside(Question::Probe, &mut pass, &mut cases);
        log_step("probed", &cases);
        while !cases.is_empty() {
            let mut cases: Vec<_> = cases.drain(..cases.len().min(FENCES_PER_REQUEST)).collect();
            self.begin_seals(&mut pass, &mut cases).await;
            log_step("sealing", &cases);
            self.ask(Question::Fence, &mut cases, &reachable).await;
            log_step("fenced", &cases);
            pass.again |= self.set_blocked_aside(Question::Fence, &mut pass, &mut cases);
            self.fill_and_seal(&mut pass, &cases).await;
        }
        self.tie_loose_ends(&mut pass).await;

        for Trouble { topic, range, segment, reason } in &pass.report.blocked {
            tracing::warn!(step = "blocked range", topic, range, segment, "a range is blocked: {reason}");
        }
        self.memory.lock().blocked.clone_from(&pass.report.blocked);
        self.conclude(&pass);
        pass
    }

    /// The segments that must end, and the nodes that can be asked about them.
    pub(super) async fn find_cases(&self) -> (Vec<Case>, BTreeSet<DiskId>) {
        let live = self.seams.live();
        let sick = live.iter().filter(|(_, vitals)| vitals.is_sick).map(|(disk, _)| *disk).collect();
        let (reports, unled) = tokio::join!(self.reports(0), self.find_unled());
        let mut findings = Findings { reachable: live.into_keys().collect(), sick, reports, unled };
        let suspects = self.judge(&findings);

        // Liveness can be wrong, so the supposedly dead are asked before anything is done about them.
        let replicas: BTreeSet<_> = suspects.iter().flat_map(|case| case.segment.holders()).collect();
        let ping =
            async |disk: &DiskId| within(self.config.probe_timeout, self.seams.ping(*disk)).await.map(|()| *disk);
        let revived = join_all(replicas.difference(&findings.reachable).map(ping)).await;
        findings.reachable.extend(revived.into_iter().flatten());
        let suspected: BTreeSet<_> = suspects.iter().map(|case| case.segment.id).collect();
        let mut cases = self.judge(&findings);
        cases.retain(|case| suspected.contains(&case.segment.id));
        (cases, findings.reachable)
    }

    fn judge(&self, findings: &Findings) -> Vec<Case> {
        let metadata = self.seams.metadata();
        let has_well_successor = |segment| self.placer(&metadata).without_sick().succeed(&metadata, segment).is_some();
        let case = |segment| {
            let mut cause = failover::cause(&metadata, segment, findings)?;
            if cause.is_sickness() && !has_well_successor(segment) {
                // Slow writes are better than none.
                cause = failover::cause(&metadata, segment, &Findings { sick: BTreeSet::new(), ..findings.clone() })?;
            }
            Some(Case { segment: segment.clone(), cause, answers: Answers::new() })
        };
        metadata.unsealed().filter_map(case).collect()
    }

    /// Seals the cases of sickness at their commit points. Any whose primary does not say is left to be fenced.
    async fn relieve_the_sick(&self, pass: &mut Pass, cases: &mut Vec<Case>) {
        let mut by_primary = BTreeMap::<DiskId, Vec<&Case>>::new();
        for case in cases.iter().filter(|case| case.cause.is_sickness()) {
            by_primary.entry(case.segment.primary).or_default().push(case);
        }
        let mut asking = Vec::new();
        for (primary, cases) in by_primary {
            let segments = cases.iter().map(|case| case.segment.id).collect();
            asking.push(async move {
                let commits = within(self.config.probe_timeout, self.seams.relinquish(primary, segments)).await;
                cases.into_iter().zip(commits.unwrap_or_default())
            });
        }
        let answers = join_all(asking).await.into_iter().flatten();
        let ready = answers.filter_map(|(case, commit)| Some((case, Ending::Committed(commit?)))).collect();
        let sealed = self.seal(pass, ready).await;
        cases.retain(|case| !sealed.contains(&case.segment.id));
    }

    /// Puts a question to the reachable replicas of every case, in one request to each node.
    pub(super) async fn ask(&self, question: Question, cases: &mut [Case], reachable: &BTreeSet<DiskId>) {
        let mut asked = BTreeMap::<DiskId, Vec<SegmentId>>::new();
        for case in cases.iter() {
            for disk in case.segment.holders().filter(|disk| reachable.contains(disk)) {
                asked.entry(disk).or_default().push(case.segment.id);
            }
        }
        let ask = async |(disk, segments): (DiskId, Vec<SegmentId>)| {
            let copies = match question {
                Question::Probe => within(self.config.probe_timeout, self.seams.probe(disk, segments.clone())).await,
                Question::Fence => within(self.config.probe_timeout, self.seams.fence(disk, segments.clone())).await,
            };
            let answered = segments.into_iter().zip(copies.unwrap_or_default());
            answered.filter_map(|(segment, copy)| Some(((segment, disk), copy?))).collect::<Vec<_>>()
        };
        let answers: BTreeMap<_, Status> = join_all(asked.into_iter().map(ask)).await.into_iter().flatten().collect();
        let answer = |segment, disk| answers.get(&(segment, disk)).copied();
        for Case { segment, answers, .. } in cases {
            *answers = segment.holders().filter_map(|disk| Some((disk, answer(segment.id, disk)?))).collect();
        }
    }

    /// Returns whether there were any.
    fn set_blocked_aside(&self, asked: Question, pass: &mut Pass, cases: &mut Vec<Case>) -> bool {
        let (metadata, before) = (self.seams.metadata(), pass.report.blocked.len());
        cases.retain(|case| metadata.segment(case.segment.id).is_some_and(|segment| segment.seal().is_none()));
        let is_blocked = |case: &mut Case| match asked {
            Question::Probe => !failover::may_fence(&metadata, &case.segment, &case.answers),
            Question::Fence => !failover::has_quorum(&case.segment, &case.answers),
        };
        for Case { segment, cause, answers } in cases.extract_if(.., is_blocked) {
            pass.report.blocked.push(trouble(
                &metadata,
                &segment,
                failover::explain(&metadata, &segment, cause, &answers),
            ));
        }
        pass.report.blocked.len() > before
    }

    /// Keeps the cases that are now `sealing`, which any later leader will finish.
    pub(super) async fn begin_seals(&self, pass: &mut Pass, cases: &mut Vec<Case>) {
        let begin = |Case { segment, cause, .. }: &Case| {
            let command = Command::BeginSeal { segment: segment.id };
            Planned { action: "fence", segment: Some(segment.id), detail: cause.to_string(), command }
        };
        let begun =
            self.submit(pass, cases.iter().filter(|case| case.cause != Cause::Sealing).map(begin).collect()).await;
        cases.retain(|case| case.cause == Cause::Sealing || begun.contains(&case.segment.id));
    }

    /// Seals each case as soon as it is filled, so that one slow fill does not hold up the others.
    async fn fill_and_seal(&self, pass: &mut Pass, cases: &[Case]) {
        let fills: FuturesUnordered<_> = cases
            .iter()
            .map(|case| async move { (case, self.find_ending(&case.segment, &case.answers).await) })
            .collect();
        let mut fills = fills.ready_chunks(COMMANDS_PER_WRITE);
        while let Some(finished) = fills.next().await {
            let mut ready = Vec::new();
            for (case, ending) in finished {
                if let Some(ending) = ending {
                    log_step("filled", std::slice::from_ref(case));
                    ready.push((case, ending));
                } else {
                    let metadata = self.seams.metadata();
                    let reason = failover::explain_unfilled(&metadata, case.cause, &case.answers);
                    pass.report.blocked.push(trouble(&metadata, &case.segment, reason));
                    pass.again = true;
                }
            }
            self.seal(pass, ready).await;
        }
    }

    /// Returns the segments that these commands sealed.
    pub(super) async fn seal(&self, pass: &mut Pass, ready: Vec<(&Case, Ending)>) -> BTreeSet<SegmentId> {
        if ready.is_empty() {
            return BTreeSet::new();
        }
        for (case, _) in ready.iter().filter(|(case, _)| case.cause.blames_primary()) {
            self.seams.blame(case.segment.primary);
        }
        let plan = {
            let metadata = self.seams.metadata();
            let mut placer = self.placer(&metadata);
            ready.iter().filter_map(|(case, ending)| plan_seal(&metadata, &mut placer, case, *ending)).collect()
        };
        let sealed = self.submit(pass, plan).await;

        let mut ended = BTreeMap::<DiskId, Vec<Closing>>::new();
        for (Case { segment, .. }, ending) in ready {
            if let Ending::Committed(end) = ending
                && sealed.contains(&segment.id)
            {
                ended.entry(segment.primary).or_default().push(Closing { segment: segment.id, end });
            }
        }
        ended.into_iter().for_each(|(primary, closings)| self.seams.tell_ended(primary, closings));
        sealed
    }

    /// Gives a segment to each open range that has none, and finishes the deletions that can be.
    async fn tie_loose_ends(&self, pass: &mut Pass) {
        let mut plan = Vec::new();
        {
            let metadata = self.seams.metadata();
            let mut placer = self.placer(&metadata);
            let mut crowded = Placer::with_full_disks(&metadata, &self.seams.live(), &self.config.spread_label);
            for topic in metadata.topics() {
                let mut headless = topic.open_ranges().filter(|range| metadata.head(range).is_none());
                if topic.deleting {
                    let command = Command::FinishDelete { topic: topic.id };
                    let delete =
                        Planned { action: "delete", segment: None, detail: format!("topic {}", topic.name), command };
                    plan.extend((headless.by_ref().count() == topic.open_ranges().len()).then_some(delete));
                }
                for range in headless {
                    let (after, wanted) = (range.segments.back().copied(), metadata.wanted(&topic.settings));
                    // Retention keeps a range's last records until a later segment has the producer table,
                    // so that one is opened even if it can take nothing else.
                    let last = metadata.chain(range).rfind(|segment| segment.seal().is_some_and(|seal| seal.bytes > 0));
                    let holds_space = last.is_none_or(|last| last.end_offset() > Some(last.base));
                    let placement = placer.place(wanted).or_else(|| holds_space.then(|| crowded.place(wanted))?);
                    let Some(placement) = placement else {
                        let reason = format!(
                            "a new segment needs {} connected nodes that are up and have space",
                            wanted / 2 + 1
                        );
                        let (topic, range, segment) = (topic.name.clone(), range.id.0, after.unwrap_or_default().0);
                        pass.report.blocked.push(Trouble { topic, range, segment, reason });
                        continue;
                    };
                    let detail = format!("a segment for range {} of {}", range.id, topic.name);
                    let command = Command::Open { topic: topic.id, range: range.id, after, placement };
                    plan.push(Planned { action: "open", segment: None, detail, command });
                }
            }
        }
        self.submit(pass, plan).await;
    }
}

fn log_step(step: &str, cases: &[Case]) {
    for Case { segment, cause, answers } in cases {
        tracing::debug!(step, segment = %segment.id, ?cause, ?answers, "a failover goes on");
    }
}

fn plan_seal(metadata: &Metadata, placer: &mut Placer, case: &Case, ending: Ending) -> Option<Planned> {
    let segment = metadata.segment(case.segment.id)?;
    // A primary that cannot commit is left out of the successor, if the others are enough.
    let is_stuck = matches!(case.cause, Cause::Stalled | Cause::Unled);
    let elsewhere = is_stuck.then(|| placer.without(segment.primary).succeed(metadata, segment));
    let successor = elsewhere.flatten().or_else(|| placer.succeed(metadata, segment));
    let detail = format!("at offset {}, since {}", ending.end().offset.max(segment.base), case.cause);
    if case.cause != Cause::Deleting {
        let step = if case.cause == Cause::OrphanedFence { "orphaned fence" } else { "failover" };
        tracing::info!(step, segment = %segment.id, topic = metadata.home_of(segment).0.name, "sealing {detail}");
    }
    let closing = Closing { segment: segment.id, end: ending.end() };
    let command = match ending {
        Ending::Filled(_) => Command::Seal { closing, successor },
        Ending::Committed(_) => {
            tracing::debug!(step = "seal at the commit point", segment = %segment.id, "the primary has given the end");
            Command::Seal { closing, successor }
        }
        Ending::Thin { tail, .. } => {
            tracing::warn!(step = "thin seal", segment = %segment.id, "too few copies hold its records from {tail} on");
            Command::SealThin { closing, successor, tail }
        }
        Ending::Forced(_) => Command::SealByForce { closing, successor },
    };
    Some(Planned { action: "seal", segment: Some(segment.id), detail, command })
}
