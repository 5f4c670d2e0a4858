//! What the cluster agrees on about a compacted topic: how far it has been compacted, and the pass that is under way.
//!
//! A pass never edits a segment. It **stages** a replacement for some neighbouring sealed ones, which only reserves an id
//! and names the nodes that are to hold it. Once each has a verified copy, one command **swaps** it in:
//!
//! ```text
//! before   segment 4 (0..60) ── segment 6 (60..90) ── segment 7 (active)
//! after    segment 9 (0..90, with 12 records) ─────── segment 7 (active)
//! ```
//!
//! Until then no reader knows of the replacement. If the pass ends any other way, its holders are told to delete it.
//! Every step names its pass, so one from a worker that has been replaced changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::Metadata;
use super::ids::{BootId, DiskId, TopicId};
use super::rejection::{CommandResult, Rejection, require};
use super::segment::{Segment, State};
use super::survivors::Survivors;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactionSettings {
    pub is_on: bool,
    /// Younger records are neither removed, nor a reason to remove others.
    pub after: Duration,
    pub tombstone_age: Duration,
}

impl Default for CompactionSettings {
    fn default() -> Self {
        Self { is_on: false, after: Duration::from_secs(3600), tombstone_age: Duration::from_secs(86_400) }
    }
}

/// An offset in each range. One that is not listed stands at 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier(BTreeMap<RangeId, Offset>);

impl Frontier {
    pub fn get(&self, range: RangeId) -> Offset {
        self.0.get(&range).copied().unwrap_or_default()
    }

    /// A frontier never moves back.
    pub fn raise(&mut self, range: RangeId, offset: Offset) {
        self.0.insert(range, offset.max(self.get(range)));
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeId> {
        self.0.keys().copied()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub settings: CompactionSettings,
    /// No record before this has an earlier one with its key, unless that is in a lost segment.
    pub clean: Frontier,
    /// `None` if no tombstone lies before `clean`.
    pub tombstones: Option<Aging>,
    /// Tombstones have been removed before this, so a reader that comes from there may miss a deletion.
    pub swept: Frontier,
    /// How many passes have begun. That is also the number of the latest.
    pub passes: u64,
    pub running: Option<Running>,
    pub last_finished: Option<Millis>,
}

impl Compaction {
    /// A recovery may bring back the records of a segment that was given up, so nothing is known to be clean.
    pub(super) fn recover(&mut self) {
        self.running = None;
        self.clean = Frontier::default();
        self.tombstones = None;
    }
}

/// The tombstones before a frontier have stood alone since a time. They may go once that is `tombstone_age` ago.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aging {
    pub before: Frontier,
    pub since: Millis,
}

/// A pass that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub worker: DiskId,
    pub boot: BootId,
    /// How much of its work is done.
    pub percent: u8,
    pub staged: Option<Staged>,
}

/// A replacement that is being made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub id: SegmentId,
    /// The segments that it is to replace, oldest first.
    pub sources: Vec<SegmentId>,
    /// The worker first.
    pub holders: Vec<DiskId>,
}

/// A replacement that every holder has verified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub id: SegmentId,
    pub seal: End,
    pub survivors: Survivors,
    /// The offset after the last tombstone that it leaves out, or 0.
    pub swept_to: Offset,
}

/// What becomes of a topic's [`Aging`] when a pass ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tombstones {
    /// Those that were aging are not old enough yet.
    StillAging,
    /// None was aging, or all those have gone. The pass has kept others, which start to age now.
    NewlyKept,
    NoneLeft,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CompactionStep {
    /// Takes the place of any pass that is under way. `revision` is that of the settings which it goes by.
    Begin {
        worker: DiskId,
        boot: BootId,
        revision: u64,
    },
    Progress {
        percent: u8,
    },
    /// Takes the place of any replacement that is staged.
    Stage {
        sources: Vec<SegmentId>,
        holders: Vec<DiskId>,
    },
    Swap(Replacement),
    Finish {
        clean: Frontier,
        tombstones: Tombstones,
    },
    Abandon,
}

impl Metadata {
    /// `None` for a topic whose settings for compaction have never been changed.
    pub fn compaction(&self, topic: TopicId) -> Option<&Compaction> {
        self.added.compactions.get(&topic)
    }

    pub fn compaction_settings(&self, topic: TopicId) -> CompactionSettings {
        self.compaction(topic).map(|compaction| compaction.settings).unwrap_or_default()
    }

    /// The topics that have compaction turned on.
    pub fn compactions(&self) -> impl Iterator<Item = (TopicId, &Compaction)> {
        let all = self.added.compactions.iter().map(|(topic, compaction)| (*topic, compaction));
        all.filter(|(_, compaction)| compaction.settings.is_on)
    }

    /// The replacements that a node is to hold, and that have not been swapped in yet.
    pub fn staged_on(&self, disk: DiskId) -> impl Iterator<Item = &Staged> {
        let passes = self.added.compactions.values().filter_map(|compaction| compaction.running.as_ref());
        passes.filter_map(|pass| pass.staged.as_ref()).filter(move |staged| staged.holders.contains(&disk))
    }

    /// The size of a topic's sealed segments that have records which no pass has come to.
    pub fn uncompacted_bytes(&self, topic: TopicId) -> u64 {
        let Some(compaction) = self.compaction(topic) else { return self.sealed_size(topic).bytes };
        let mut bytes = 0;
        for range in &self.topics[&topic].ranges {
            let clean = compaction.clean.get(range.id);
            let is_past_clean = |segment: &&Segment| segment.end_offset().is_none_or(|end| end > clean);
            let seals = self.chain(range).rev().take_while(is_past_clean).filter_map(Segment::seal);
            bytes += seals.map(|seal| seal.bytes).sum::<u64>();
        }
        bytes
    }

    pub(super) fn set_compaction(&mut self, topic: TopicId, settings: CompactionSettings) {
        if settings != self.compaction_settings(topic) {
            self.added.compactions.entry(topic).or_default().settings = settings;
        }
    }

    pub(super) fn compact(&mut self, now: Millis, topic: TopicId, pass: u64, step: CompactionStep) -> CommandResult {
        let compaction = self.compaction(topic).ok_or(Rejection::NotFound)?;
        if let CompactionStep::Begin { worker, boot, revision } = step {
            let home = &self.topics[&topic];
            let is_wanted = compaction.settings.is_on && home.revision == revision && !home.deleting;
            require(is_wanted && pass == compaction.passes + 1, Rejection::Superseded)?;
            self.abandon_compaction(topic);
            let compaction = self.compaction_mut(topic);
            compaction.passes = pass;
            compaction.running = Some(Running { worker, boot, percent: 0, staged: None });
            return Ok(());
        }

        require(pass == compaction.passes && compaction.running.is_some(), Rejection::Superseded)?;
        match step {
            CompactionStep::Progress { percent } => self.running_mut(topic).percent = percent,
            CompactionStep::Stage { sources, holders } => self.stage(topic, sources, holders)?,
            CompactionStep::Swap(replacement) => self.swap(topic, replacement)?,
            CompactionStep::Finish { clean, tombstones } => self.finish_compaction(now, topic, clean, tombstones),
            CompactionStep::Abandon | CompactionStep::Begin { .. } => self.abandon_compaction(topic),
        }
        Ok(())
    }

    /// Ends the topic's pass, if one is under way.
    pub(super) fn abandon_compaction(&mut self, topic: TopicId) {
        if self.compaction(topic).is_some_and(|compaction| compaction.running.is_some()) {
            self.unstage(topic);
            self.compaction_mut(topic).running = None;
        }
    }

    fn unstage(&mut self, topic: TopicId) {
        let Some(staged) = self.running_mut(topic).staged.take() else { return };
        for disk in staged.holders {
            self.order_removal(disk, staged.id);
        }
    }

    fn compaction_mut(&mut self, topic: TopicId) -> &mut Compaction {
        self.added.compactions.get_mut(&topic).expect("the topic is being compacted")
    }

    fn running_mut(&mut self, topic: TopicId) -> &mut Running {
        self.compaction_mut(topic).running.as_mut().expect("a pass is under way")
    }

    /// The place in their range's chain at which some sealed neighbours begin.
    fn place_of_sources(&self, topic: TopicId, sources: &[SegmentId]) -> Result<usize, Rejection> {
        let first = sources.first().and_then(|id| self.segment(*id)).ok_or(Rejection::Superseded)?;
        require(first.topic == topic, Rejection::Invalid)?;
        let (_, range) = self.home_of(first);
        let place = range.segments.iter().position(|id| *id == first.id).expect("a range lists its segments");
        let are_neighbours = range.segments.iter().skip(place).take(sources.len()).eq(sources);
        require(are_neighbours, Rejection::Superseded)?;
        let is_fit = |id: &SegmentId| {
            let segment = &self.segments[id];
            segment.seal().is_some() && !segment.lost && !self.is_thin(*id)
        };
        require(sources.iter().all(is_fit), Rejection::Superseded)?;
        Ok(place)
    }

    fn are_enough_holders(&self, topic: TopicId, holders: &[DiskId]) -> bool {
        // A drain looks only at segments, so it may already have said that its node can be removed.
        let all_stay = holders.iter().all(|disk| self.members.get(disk).is_some_and(|member| !member.draining));
        all_stay && holders.len() >= self.wanted(&self.topics[&topic].settings)
    }

    fn stage(&mut self, topic: TopicId, sources: Vec<SegmentId>, holders: Vec<DiskId>) -> CommandResult {
        require(self.are_enough_holders(topic, &holders), Rejection::Superseded)?;
        self.place_of_sources(topic, &sources)?;
        self.unstage(topic);
        let id = self.take_segment_id();
        self.running_mut(topic).staged = Some(Staged { id, sources, holders });
        Ok(())
    }

    fn swap(&mut self, topic: TopicId, Replacement { id, seal, survivors, swept_to }: Replacement) -> CommandResult {
        let staged = self.running_mut(topic).staged.clone().filter(|staged| staged.id == id);
        let Staged { sources, holders, .. } = staged.ok_or(Rejection::Superseded)?;
        require(self.are_enough_holders(topic, &holders), Rejection::Superseded)?;
        let place = self.place_of_sources(topic, &sources)?;
        let first = self.segments[&sources[0]].clone();
        let last = &self.segments[&sources[sources.len() - 1]];
        require(last.end_offset() == Some(seal.offset), Rejection::Invalid)?;

        let range = first.range;
        let chain = &mut self.range_mut(topic, range).segments;
        chain.drain(place..place + sources.len());
        chain.insert(place, id);
        for source in sources {
            self.drop_segment(source);
        }
        self.added.survivors.insert(id, survivors);
        let state = State::Sealed(seal);
        let primary = holders[0];
        self.segments
            .insert(id, Segment { id, state, primary, replicas: holders, incoming: None, revision: 0, ..first });
        self.add_to_totals(id);
        self.add_to_index(id);
        self.compaction_mut(topic).swept.raise(range, swept_to);
        self.running_mut(topic).staged = None;
        Ok(())
    }

    fn finish_compaction(&mut self, now: Millis, topic: TopicId, clean: Frontier, tombstones: Tombstones) {
        self.abandon_compaction(topic);
        let compaction = self.compaction_mut(topic);
        for (range, offset) in clean.0 {
            compaction.clean.raise(range, offset);
        }
        match tombstones {
            Tombstones::StillAging => {}
            Tombstones::NewlyKept => {
                compaction.tombstones = Some(Aging { before: compaction.clean.clone(), since: now });
            }
            Tombstones::NoneLeft => compaction.tombstones = None,
        }
        compaction.last_finished = Some(now);
    }
}
