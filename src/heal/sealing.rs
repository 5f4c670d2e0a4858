//! The sealing pass: judge, ping, probe, commit `sealing`, fence, fill, seal.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use waxwing_raft::{Closing, Command, DiskId, Metadata, Segment};
use waxwing_storage::{End, Health, SegmentId, Status};

use super::failover::{self, Answers, Cause, Verdict};
use super::{COMMANDS_PER_WRITE, Coordinator, Pass, Planned, Reports, Seams, trouble, within};
use crate::api::Trouble;
use crate::control::Placer;
use crate::replication::copies::{Fill, Unfilled};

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

        // A fence cannot be undone, so nothing is fenced until a probe shows that a seal can follow.
        self.ask(Question::Probe, &mut cases, &reachable).await;
        self.set_blocked_aside(&mut pass, &mut cases);
        log_step("probed", &cases);
        while !cases.is_empty() {
            let mut cases: Vec<_> = cases.drain(..cases.len().min(FENCES_PER_REQUEST)).collect();
            self.begin_seals(&mut pass, &mut cases).await;
            log_step("sealing", &cases);
            self.ask(Question::Fence, &mut cases, &reachable).await;
            log_step("fenced", &cases);
            pass.again |= self.set_blocked_aside(&mut pass, &mut cases);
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
        let mut reachable: BTreeSet<_> = self.seams.live().into_keys().collect();
        let reports = self.reports(0).await;
        let suspects = self.judge(&reachable, &reports);

        // Liveness can be wrong, so the supposedly dead are asked before anything is done about them.
        let replicas: BTreeSet<_> = suspects.iter().flat_map(|case| case.segment.holders()).collect();
        let ping =
            async |disk: &DiskId| within(self.config.probe_timeout, self.seams.ping(*disk)).await.map(|()| *disk);
        let revived = join_all(replicas.difference(&reachable).map(ping)).await;
        reachable.extend(revived.into_iter().flatten());
        let suspected: BTreeSet<_> = suspects.iter().map(|case| case.segment.id).collect();
        let mut cases = self.judge(&reachable, &reports);
        cases.retain(|case| suspected.contains(&case.segment.id));
        (cases, reachable)
    }

    fn judge(&self, reachable: &BTreeSet<DiskId>, reports: &Reports) -> Vec<Case> {
        let metadata = self.seams.metadata();
        let case = |segment: &Segment| {
            let cause = failover::cause(&metadata, segment, reachable, reports)?;
            Some(Case { segment: segment.clone(), cause, answers: Answers::new() })
        };
        metadata.unsealed().filter_map(case).collect()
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
        // A removed node will never answer. What it held is as good as damaged.
        let (metadata, destroyed) = (self.seams.metadata(), Status { health: Health::Damaged, ..Status::default() });
        let if_removed = |disk| (!metadata.members().contains_key(&disk)).then_some(destroyed);
        let answer = |segment, disk| answers.get(&(segment, disk)).copied().or_else(|| if_removed(disk));
        for Case { segment, answers, .. } in cases {
            *answers = segment.holders().filter_map(|disk| Some((disk, answer(segment.id, disk)?))).collect();
        }
    }

    /// Returns whether there were any.
    fn set_blocked_aside(&self, pass: &mut Pass, cases: &mut Vec<Case>) -> bool {
        let (metadata, before) = (self.seams.metadata(), pass.report.blocked.len());
        cases.retain(|case| metadata.segment(case.segment.id).is_some_and(|segment| segment.seal().is_none()));
        for Case { segment, cause, answers } in
            cases.extract_if(.., |case| !failover::has_quorum(&case.segment, &case.answers))
        {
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
        let fills: FuturesUnordered<_> =
            cases.iter().map(|case| async move { (case, self.reach_end(case).await) }).collect();
        let mut fills = fills.ready_chunks(COMMANDS_PER_WRITE);
        while let Some(finished) = fills.next().await {
            let mut ready = Vec::new();
            for (case, end) in finished {
                if let Some(end) = end {
                    log_step("filled", std::slice::from_ref(case));
                    ready.push((case, end));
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

    /// Fills to the highest end. If that cannot be had from the copies that hold it, plans again as
    /// if they had not answered, for as long as the rest are a seal quorum.
    async fn reach_end(&self, Case { segment, answers, .. }: &Case) -> Option<End> {
        let mut answers = answers.clone();
        while failover::has_quorum(segment, &answers) {
            let verdict = failover::verdict(&answers);
            if let Some(end) = self.fill(segment, &verdict).await {
                return Some(end);
            }
            answers.retain(|disk, _| !verdict.holders.contains(disk));
        }
        None
    }

    /// Fills copies until an ack quorum holds the end, or none is left to fill. `None` to plan again.
    pub(super) async fn fill(&self, segment: &Segment, Verdict { end, holders, behind }: &Verdict) -> Option<End> {
        let (mut lacking, mut is_in_doubt) = (segment.ack_quorum.saturating_sub(holders.len()), false);
        'targets: for &target in behind {
            if lacking == 0 {
                break;
            }
            for &source in holders {
                let fill = Fill { segment: segment.id, source, end: *end };
                match within(self.config.cut_timeout, self.seams.fill(target, fill)).await {
                    Some(Ok(())) => lacking -= 1,
                    Some(Err(Unfilled::Target(refusal))) => {
                        tracing::warn!(segment = %segment.id, %refusal, "a copy cannot be filled")
                    }
                    // Silence may be the fault of either node, or of the link between them.
                    Some(Err(Unfilled::Source(_))) | None => continue,
                }
                continue 'targets;
            }
            is_in_doubt = true;
        }
        (lacking == 0 || !is_in_doubt).then_some(*end)
    }

    pub(super) async fn seal(&self, pass: &mut Pass, ready: Vec<(&Case, End)>) -> BTreeSet<SegmentId> {
        if ready.is_empty() {
            return BTreeSet::new();
        }
        let plan = {
            let metadata = self.seams.metadata();
            let mut placer = self.placer(&metadata);
            ready.into_iter().filter_map(|(case, end)| plan_seal(&metadata, &mut placer, case, end)).collect()
        };
        self.submit(pass, plan).await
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

fn plan_seal(metadata: &Metadata, placer: &mut Placer, case: &Case, end: End) -> Option<Planned> {
    let segment = metadata.segment(case.segment.id)?;
    // A primary that cannot commit is left out of the successor, if the others are enough.
    let elsewhere = (case.cause == Cause::Stalled).then(|| placer.without(segment.primary).succeed(metadata, segment));
    let successor = elsewhere.flatten().or_else(|| placer.succeed(metadata, segment));
    let detail = format!("at offset {}, since {}", end.offset.max(segment.base), case.cause);
    if case.cause != Cause::Deleting {
        let step = if case.cause == Cause::OrphanedFence { "orphaned fence" } else { "failover" };
        tracing::info!(step, segment = %segment.id, topic = metadata.home_of(segment).0.name, "sealing {detail}");
    }
    let command = Command::Seal { closing: Closing { segment: segment.id, end }, successor };
    Some(Planned { action: "seal", segment: Some(segment.id), detail, command })
}
