//! The mending pass: retention, widening, settling and repair.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use waxwing_raft::{Command, DiskId, Segment};
use waxwing_storage::SegmentId;

use super::census::Census;
use super::overrun::{self, Unsettled};
use super::repair::{self, Step};
use super::{Coordinator, Memory, Pass, Planned, Reports, Seams, retention, widen, within};
use crate::control::operator::Health;
use crate::replication::repair::Order;

/// The reports of one pass, and how much metadata their nodes had applied.
struct Sight {
    applied: u64,
    reports: Reports,
    horizon: Horizon,
}

/// What was sealed before some reports were asked for. They cannot speak for any other segment.
pub(super) struct Horizon {
    unsealed: BTreeSet<SegmentId>,
    next_segment: SegmentId,
}

impl Horizon {
    pub fn covers(&self, segment: SegmentId) -> bool {
        segment < self.next_segment && !self.unsealed.contains(&segment)
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Cut,
    Confirm,
}

impl<S: Seams> Coordinator<S> {
    pub(super) async fn mending_pass(&self) -> Pass {
        let mut pass = Pass::default();
        self.expire(&mut pass).await;
        self.widen(&mut pass).await;
        if let Some(sight) = self.look().await {
            self.clear_thin(&mut pass, &sight).await;
            self.settle(&mut pass, &sight).await;
            self.repair(&mut pass, &sight).await;
        }
        // Acks wait for a thin segment, so its new copies are looked for at once.
        if self.seams.metadata().thin_segments().next().is_some() {
            pass.again |= pass.report.actions.iter().any(|action| action.applied);
        }
        self.conclude(&pass);
        pass
    }

    /// How the cluster stands now. It changes nothing.
    pub(super) async fn health(&self) -> Health {
        let horizon = self.horizon();
        let reports = self.reports(self.seams.applied()).await;
        let metadata = self.seams.metadata();
        let mut health = Census::new(&metadata, &reports, self.gone(&metadata)).health(&self.seams.live());
        let sealed_since =
            horizon.unsealed.iter().filter_map(|id| metadata.segment(*id)).filter(|segment| segment.seal().is_some());
        health.unsettled += sealed_since.count() as u64;
        let is_still_blocked = |trouble: &&crate::api::Trouble| {
            let range = metadata.topic_named(&trouble.topic).and_then(|topic| topic.ranges.get(trouble.range as usize));
            range.is_some_and(|range| {
                range.is_open() && metadata.head(range).is_none_or(|head| head.id.0 == trouble.segment)
            })
        };
        health.blocked.splice(..0, self.memory.lock().blocked.iter().filter(is_still_blocked).cloned());
        health
    }

    pub(super) fn horizon(&self) -> Horizon {
        let metadata = self.seams.metadata();
        Horizon {
            unsealed: metadata.unsealed().map(|segment| segment.id).collect(),
            next_segment: metadata.next_segment(),
        }
    }

    /// `None` if this node no longer leads.
    async fn look(&self) -> Option<Sight> {
        let horizon = self.horizon();
        // `applied` may trail the metadata just read. A node that had not seen one of its seals would
        // not mention a short copy, which would pass for settled and let a whole one be deleted.
        let applied = self.seams.caught_up().await?;
        Some(Sight { applied, reports: self.reports(applied).await, horizon })
    }

    async fn expire(&self, pass: &mut Pass) {
        let mut heads = BTreeMap::<DiskId, Vec<SegmentId>>::new();
        {
            let metadata = self.seams.metadata();
            for head in metadata.unsealed().filter(|head| retention::applies_to(metadata.home_of(head).0)) {
                heads.entry(head.primary).or_default().push(head.id);
            }
        }
        let ask = async |(primary, heads): (DiskId, Vec<SegmentId>)| {
            let commits = within(self.config.probe_timeout, self.seams.commit_points(primary, heads.clone())).await;
            heads
                .into_iter()
                .zip(commits.unwrap_or_default())
                .filter(|(_, commit)| commit.bytes > 0)
                .map(|(head, _)| head)
        };
        let opened = join_all(heads.into_iter().map(ask)).await.into_iter().flatten().collect();
        let plan = {
            let (metadata, now) = (self.seams.metadata(), self.seams.now());
            let topics = metadata.topics().filter(|topic| retention::applies_to(topic));
            let expire = |through| {
                let detail = "it and all before it in its range are past retention".into();
                Planned { action: "expire", segment: Some(through), detail, command: Command::Expire { through } }
            };
            topics.flat_map(|topic| retention::expired(&metadata, topic, &opened, now)).map(expire).collect()
        };
        self.submit(pass, plan).await;
    }

    /// Lets go of the acks that thin segments hold back, once enough copies are whole.
    async fn clear_thin(&self, pass: &mut Pass, sight: &Sight) {
        let plan = {
            let metadata = self.seams.metadata();
            let census = Census::new(&metadata, &sight.reports, self.gone(&metadata));
            let is_mended = |segment: &&Segment| {
                let count = census.of(segment);
                sight.horizon.covers(segment.id) && count.whole().count() >= segment.ack_quorum.min(count.wanted)
            };
            let clear = |segment: &Segment| Planned {
                action: "release",
                segment: Some(segment.id),
                detail: "enough copies hold its last records for them to be acknowledged".into(),
                command: Command::ClearThin { segment: segment.id },
            };
            metadata.thin_segments().filter(is_mended).map(clear).collect()
        };
        self.submit(pass, plan).await;
    }

    async fn widen(&self, pass: &mut Pass) {
        let narrow: Vec<_> = {
            let (metadata, live) = (self.seams.metadata(), self.seams.live());
            let (placer, gone) = (self.placer(&metadata), self.gone(&metadata));
            let should_roll = |segment: &&Segment| {
                live.contains_key(&segment.primary) && widen::should_roll(&metadata, &placer, &gone, segment)
            };
            metadata.unsealed().filter(should_roll).map(|segment| segment.id).take(self.config.heal_batch).collect()
        };
        // One at a time, so that each is placed knowing where the last went.
        for segment in narrow {
            let rolled = self.seams.roll(segment).await.is_some();
            pass.note("roll", Some(segment), "a better set of replicas is available".into(), rolled);
            pass.again |= rolled;
            if !rolled {
                break;
            }
        }
    }

    async fn settle(&self, pass: &mut Pass, sight: &Sight) {
        let last = self.memory.lock().settled_up_to;
        let (copies, is_all) = {
            let metadata = self.seams.metadata();
            overrun::plan(
                &Census::new(&metadata, &sight.reports, self.gone(&metadata)),
                last,
                self.config.settle_batch(),
            )
        };
        let (to_cut, to_confirm): (Vec<_>, Vec<_>) = copies.iter().partition(|copy| copy.needs_cut);
        let (cut, first_uncut) = self.settle_phase(pass, sight, Phase::Cut, to_cut).await;
        let (confirmed, first_unconfirmed) = self.settle_phase(pass, sight, Phase::Confirm, to_confirm).await;
        // The next pass starts with the first copy that this one did not get to.
        let attempted = copies.iter().take_while(|copy| ![first_uncut, first_unconfirmed].contains(&Some(**copy)));
        self.memory.lock().settled_up_to = attempted.last().map(|copy| (copy.segment, copy.disk));
        pass.again |= cut + confirmed > 0 && (!is_all || first_uncut.or(first_unconfirmed).is_some());
    }

    /// Returns how many calls succeeded, and the first copy that was not attempted.
    async fn settle_phase(
        &self,
        pass: &mut Pass,
        sight: &Sight,
        phase: Phase,
        copies: Vec<Unsettled>,
    ) -> (usize, Option<Unsettled>) {
        let (started, mut copies, mut done) = (Instant::now(), copies.into_iter(), 0);
        while started.elapsed() < self.config.settle_budget
            && let Some(Unsettled { segment, disk, .. }) = copies.next()
        {
            let order = Order { segment, applied: sight.applied };
            let (action, answer) = match phase {
                Phase::Cut => ("cut", within(self.config.cut_timeout, self.seams.cut(disk, order)).await),
                Phase::Confirm => {
                    ("confirm", within(self.config.confirm_timeout, self.seams.confirm(disk, order)).await)
                }
            };
            pass.note(action, Some(segment), self.outcome_on(disk, &answer), answer == Some(Ok(())));
            match answer {
                Some(Ok(())) => done += 1,
                Some(Err(_)) => {
                    _ = self.memory.lock().unfilled_since.entry((segment, disk)).or_insert_with(Instant::now)
                }
                None => break,
            }
        }
        (done, copies.next())
    }

    async fn repair(&self, pass: &mut Pass, sight: &Sight) {
        let (mut plan, mut copies) = (Vec::new(), Vec::new());
        for (segment, step) in self.repair_steps(sight) {
            match step {
                Step::Reassign { replicas, incoming } => plan.push(self.reassign(&segment, replicas, incoming)),
                Step::Copy { target, sources } => copies.push((segment, target, sources)),
            }
        }
        pass.again |= !self.submit(pass, plan).await.is_empty();

        let copy = async |(segment, target, sources): (Segment, DiskId, Vec<DiskId>)| {
            let rebuild = self.seams.rebuild(target, Order { segment: segment.id, applied: sight.applied }, sources);
            (timeout(self.config.cut_timeout, rebuild).await, segment, target)
        };
        let mut plan = Vec::new();
        for (answer, segment, target) in join_all(copies.into_iter().map(copy)).await {
            let (is_under_way, answer) =
                (answer.is_err(), answer.unwrap_or_else(|_| Some(Err("it is still being made".into()))));
            let is_made = answer == Some(Ok(()));
            pass.note("copy", Some(segment.id), self.outcome_on(target, &answer), is_made);
            pass.again |= is_made || is_under_way;
            let is_damaged = |disk| sight.reports.get(disk).is_some_and(|report| report.failed.contains(&segment.id));
            if is_made && segment.replicas.iter().all(is_damaged) {
                tracing::info!(step = "salvage", segment = %segment.id, "a sound copy was made from damaged ones");
            }
            if is_made && segment.incoming == Some(target) {
                plan.push(self.reassign(&segment, segment.holders().collect(), None));
            } else if !is_made && !is_under_way {
                tracing::warn!(segment = %segment.id, "a repair failed {}", self.outcome_on(target, &answer));
                self.memory.lock().failed_repairs.insert(segment.id, Instant::now());
            }
        }
        self.submit(pass, plan).await;
    }

    /// A batch of steps. Thin segments go first, then those with the fewest whole copies; any that have just failed wait.
    fn repair_steps(&self, sight: &Sight) -> Vec<(Segment, Step)> {
        const FORGET_FAILURE_AFTER: Duration = Duration::from_secs(600);
        let metadata = self.seams.metadata();
        let census = Census::new(&metadata, &sight.reports, self.gone(&metadata));
        let mut placer = self.placer(&metadata);
        let live = self.seams.live();
        let Memory { failed_repairs: failed, unfilled_since, .. } = &mut *self.memory.lock();
        let is_unsettled = |(segment, disk): &(SegmentId, DiskId)| {
            sight.reports.get(disk).is_some_and(|report| report.unsettled.contains_key(segment))
        };
        unfilled_since.retain(|copy, _| is_unsettled(copy));
        let is_stuck = |segment, disk| {
            let has_failed_for_long = |since: &Instant| since.elapsed() >= self.config.repair_grace;
            live.get(&disk).is_some_and(|node| node.is_full || node.is_sick)
                || unfilled_since.get(&(segment, disk)).is_some_and(has_failed_for_long)
        };
        failed.retain(|_, when| when.elapsed() < FORGET_FAILURE_AFTER);
        let is_due = |id| {
            sight.horizon.covers(id)
                && failed.get(&id).is_none_or(|when| when.elapsed() >= self.config.heal_interval / 2)
        };
        let mut counts: Vec<_> = census.exceptions().filter(|count| is_due(count.segment.id)).collect();
        counts.sort_by_cached_key(|count| {
            let id = count.segment.id;
            (failed.get(&id).copied(), !metadata.is_thin(id), count.whole().count(), count.segment.incoming.is_none())
        });
        let steps = counts.iter().filter_map(|count| {
            let step = repair::step(&census, &mut placer, count, |disk| is_stuck(count.segment.id, disk))?;
            Some((count.segment.clone(), step))
        });
        steps.take(self.config.heal_batch).collect()
    }

    fn reassign(&self, segment: &Segment, replicas: Vec<DiskId>, incoming: Option<DiskId>) -> Planned {
        let metadata = self.seams.metadata();
        let detail = match incoming {
            Some(disk) => format!("{} is to make a copy", metadata.name_of(disk)),
            None => format!(
                "held by {}",
                replicas.iter().map(|disk| metadata.name_of(*disk)).collect::<Vec<_>>().join(", ")
            ),
        };
        let command = Command::Reassign { segment: segment.id, revision: segment.revision, replicas, incoming };
        Planned { action: "reassign", segment: Some(segment.id), detail, command }
    }

    fn outcome_on(&self, disk: DiskId, answer: &Option<Result<(), String>>) -> String {
        let outcome = match answer {
            Some(Ok(())) => "the copy is settled",
            Some(Err(why)) => why,
            None => "no answer in time",
        };
        format!("on {}: {outcome}", self.seams.metadata().name_of(disk))
    }
}
