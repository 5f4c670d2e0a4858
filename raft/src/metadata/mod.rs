//! What the cluster agrees on: nodes, topics, ranges, segments, groups and tokens.
//!
//! [`Metadata::apply`] is pure. Time and placement arrive with the command, and each command names
//! the state that it expects, so one that is late or repeated changes nothing.
//!
//! For example, two coordinators may both try to seal segment 7, one at offset 900 and one at 950. Raft
//! puts their commands in some order. The first seals the segment and opens its successor. The second
//! is rejected with [`Rejection::AlreadySealed`], which tells its sender the end that stands.
//!
//! Each [`Command`] is carried out in the module of what it changes:
//!
//! | Module | Commands |
//! |---|---|
//! | [`member`] | Founding, joining, booting, draining and retiring |
//! | [`topic`] | Creating, configuring and deleting topics |
//! | [`segment`] | Opening, sealing and reassigning segments |
//! | [`chain`] | Splitting and merging ranges, and retention |
//! | [`partitions`] | Fixed partitions, and trimming them |
//! | [`loss`] | Thin and forced seals |
//! | [`rebalance`] | Moving copies to even out the nodes |
//! | [`compaction`] | Replacing sealed segments with compacted ones |
//! | [`checkpoint`] | Saving a topic's checkpoint |
//! | [`leasing`] | All that consumer groups do |
//! | [`kafka`] | Listeners, producer ids and groups for Kafka's clients |
//! | [`history`] | Noting what has happened |
//! | [`token`], [`upgrade`] | Tokens, and the cluster's format |
//!
//! The encoding of these types is positional and stored: only ever append enum variants.

mod chain;
mod checkpoint;
mod command;
mod compaction;
mod group;
mod history;
mod ids;
mod index;
mod kafka;
mod leasing;
mod loss;
mod member;
mod partitions;
mod range;
mod rebalance;
mod recovery;
mod rejection;
mod segment;
mod subject;
mod survivors;
#[cfg(test)]
mod tests;
mod token;
mod topic;
mod upgrade;
mod visits;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, SegmentId};

use crate::format::Format;

pub use chain::MAX_OPEN_RANGES;
pub use checkpoint::Checkpoint;
pub use command::Command;
pub use compaction::{
    Aging, Compaction, CompactionSettings, CompactionStep, Frontier, Replacement, Running, Staged, Tombstones,
};
pub use group::{Group, GroupCommand, Lease, MAX_MEMBERS, Standing};
pub use history::{Event, Fitness, Happening, History, HistoryEntry, MAX_ENTRIES, Note};
pub use ids::{BootId, DiskId, TopicId};
pub use index::{SealedSize, UnsealedLoad};
pub use kafka::{
    Committed, Generation, GenerationMember, KafkaCommand, KafkaConfigs, KafkaGroup, KafkaGroupCommand, KafkaListener,
    MAX_KAFKA_GROUPS, NO_EPOCH, PRODUCER_IDS_PER_BLOCK, TopicPartition,
};
pub use leasing::MAX_GROUPS;
pub use loss::Rewind;
pub use member::{Member, Profile};
pub use partitions::{Epochs, MAX_PARTITIONS, partition_keys};
pub use range::Range;
pub use rebalance::Rebalance;
pub use recovery::{RecoveredTopic, Recovery, Survivor};
pub use rejection::{CommandResult, Rejection};
pub use segment::{Closing, Placement, Segment, State, ack_quorum};
pub use subject::Subject;
pub use survivors::Survivors;
pub use token::{MAX_TOKENS, Role, Token};
pub use topic::{MAX_REPLICAS, MAX_TOPICS, Settings, Topic, TopicAdditions};
pub use upgrade::version_with_format;
#[cfg(feature = "count-visits")]
pub use visits::segment_visits;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    members: BTreeMap<DiskId, Member>,
    /// Disks that were removed, and may never return.
    retired: BTreeSet<DiskId>,
    topics: BTreeMap<TopicId, Topic>,
    names: BTreeMap<String, TopicId>,
    segments: BTreeMap<SegmentId, Segment>,
    /// The active and sealing segments, so that finding them does not cost a walk over all.
    unsealed: BTreeSet<SegmentId>,
    next_topic: TopicId,
    next_segment: SegmentId,
    /// The source of numbers that only need to be unique.
    serial: u64,
    /// Counts the commands that changed anything but groups, checkpoints and the history.
    layout: u64,
    tokens: BTreeMap<String, Token>,
    revocations: u64,
    /// Stored after the rest, and only from format 2 on.
    #[serde(skip)]
    added: upgrade::Additions,
    /// Derived from the rest, and never stored.
    #[serde(skip)]
    index: index::Index,
}

impl Metadata {
    pub fn apply(&mut self, now: Millis, command: Command) -> CommandResult {
        let event = self.event_of(&command);
        self.carry_out(now, command)?;
        if let Some(event) = event.filter(|_| self.format() >= Format::TWO) {
            self.added.history.record(now, event);
        }
        Ok(())
    }

    fn carry_out(&mut self, now: Millis, command: Command) -> CommandResult {
        let result = match command {
            // These leave the layout as it is, but for a new listener.
            Command::Kafka(command) => return self.apply_for_kafka(now, command),
            Command::Note(note) => return self.take_note(note),
            Command::SaveCheckpoint { topic, checkpoint } => return self.save_checkpoint(topic, checkpoint),
            Command::Group { topic, name, command } => return self.apply_to_group(now, topic, name, command),
            Command::Found { founders } => self.found(founders),
            Command::Join { disk, name, peer } => self.join(disk, name, peer),
            Command::Boot { disk, previous, boot, profile } => self.boot(disk, previous, boot, profile),
            Command::Drain { disk, draining } => self.drain(disk, draining),
            Command::Retire { disk } => self.retire(disk),
            Command::Deleted { disk, removals } => self.deleted(disk, &removals),
            Command::CreateTopic { name, settings, placements, deleted_topics } => {
                self.create_topic(now, name, settings, false, placements, deleted_topics)
            }
            Command::ConfigureTopic { topic, revision, settings } => self.configure_topic(topic, revision, settings),
            Command::BeginDelete { topic } => self.begin_delete(topic),
            Command::FinishDelete { topic } => self.finish_delete(topic),
            Command::BeginSeal { segment } => self.begin_seal(segment),
            Command::Seal { closing, successor } => self.seal_and_succeed(now, closing, successor),
            Command::Open { topic, range, after, placement } => self.open(now, topic, range, after, placement),
            Command::Split { parent, children } => self.split(now, parent, children),
            Command::Merge { parents, child } => self.merge(now, parents, child),
            Command::Expire { through } => self.expire(through),
            Command::Reassign { segment, revision, replicas, incoming } => {
                self.reassign(segment, revision, replicas, incoming)
            }
            Command::DeclareLost { segment } => self.declare_lost(segment),
            Command::CreateToken { name, token, revocations } => self.create_token(name, token, revocations),
            Command::RevokeToken { name, hash } => self.revoke_token(&name, hash),
            Command::FoundInFormat { founders, format } => self.found_in_format(founders, format),
            Command::Upgrade { format } => self.upgrade(format),
            Command::ChangeDrain { disk, changes, draining } => self.change_drain(disk, changes, draining),
            Command::SealThin { closing, successor, tail } => self.seal_thin(now, closing, successor, tail),
            Command::RetireAfter { disk, retired, checked_below } => self.retire_after(disk, retired, checked_below),
            Command::ClearThin { segment } => self.clear_thin(segment),
            Command::SealByForce { closing, successor } => self.seal_by_force(now, closing, successor),
            Command::ChangeRebalance { changes, is_on } => self.change_rebalance(changes, is_on),
            Command::FinishRebalance { changes } => self.finish_rebalance(changes),
            Command::Move { segment, revision, from, to } => self.begin_move(segment, revision, from, to),
            Command::CreateTopicWith { name, settings, additions, has_partitions, placements, deleted_topics } => {
                let topic = self.next_topic;
                let created = self.create_topic(now, name, settings, has_partitions, placements, deleted_topics);
                created.map(|()| self.set_additions(topic, additions))
            }
            Command::ConfigureTopicWith { topic, revision, settings, additions } => {
                self.configure_topic(topic, revision, settings).map(|()| self.set_additions(topic, additions))
            }
            Command::Partition { topic, from, placements } => self.partition(now, topic, from, placements),
            Command::Trim { topic, range, start, forced_seals } => self.trim(topic, range, start, forced_seals),
            Command::Compact { topic, pass, step } => self.compact(now, topic, pass, step),
        };
        if result.is_ok() {
            self.forget_ended_moves();
            self.layout += 1;
        }
        result
    }

    /// A number that changes whenever anything but a group, a checkpoint or the history does.
    pub fn layout(&self) -> u64 {
        self.layout
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
