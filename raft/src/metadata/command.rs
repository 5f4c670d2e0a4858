//! The commands that change the metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Offset, RangeId, SegmentId};

use super::checkpoint::Checkpoint;
use super::compaction::CompactionStep;
use super::group::GroupCommand;
use super::history::Note;
use super::ids::{BootId, DiskId, TopicId};
use super::kafka::KafkaCommand;
use super::member::Profile;
use super::segment::{Closing, Placement};
use super::token::Token;
use super::topic::{Settings, TopicAdditions};
use crate::format::Format;

/// A placement of `None` leaves a range without an active segment until a later [`Command::Open`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Enrols the first members, each with its name and peer address.
    Found {
        founders: BTreeMap<DiskId, (String, String)>,
    },
    Join {
        disk: DiskId,
        name: String,
        peer: String,
    },
    /// Registers a new run of a node, which ends every segment that its last run led.
    Boot {
        disk: DiskId,
        previous: Option<BootId>,
        boot: BootId,
        profile: Profile,
    },
    Drain {
        disk: DiskId,
        draining: bool,
    },
    /// Removes a member for good.
    Retire {
        disk: DiskId,
    },
    /// A node has carried out these of its [`removals`](super::Member::removals).
    Deleted {
        disk: DiskId,
        removals: Vec<(SegmentId, u64)>,
    },
    /// `deleted_topics` keeps a late repeat from bringing a deleted topic back.
    CreateTopic {
        name: String,
        settings: Settings,
        placements: Vec<Option<Placement>>,
        deleted_topics: u64,
    },
    ConfigureTopic {
        topic: TopicId,
        revision: u64,
        settings: Settings,
    },
    /// Records the intent to delete. No segment of the topic opens after it.
    BeginDelete {
        topic: TopicId,
    },
    /// Drops a topic whose segments are all sealed, and frees its name.
    FinishDelete {
        topic: TopicId,
    },
    /// Records that fencing has begun, so that any later leader finishes the job.
    BeginSeal {
        segment: SegmentId,
    },
    Seal {
        closing: Closing,
        successor: Option<Placement>,
    },
    /// Gives an open range a new segment, if its last one is still `after` and is sealed.
    Open {
        topic: TopicId,
        range: RangeId,
        after: Option<SegmentId>,
        placement: Placement,
    },
    Split {
        parent: Closing,
        children: [Option<Placement>; 2],
    },
    Merge {
        parents: [Closing; 2],
        child: Option<Placement>,
    },
    /// Drops a sealed segment and all before it in its range.
    Expire {
        through: SegmentId,
    },
    /// Changes who holds a sealed segment. Only the node that was `incoming` can become a replica.
    Reassign {
        segment: SegmentId,
        revision: u64,
        replicas: Vec<DiskId>,
        incoming: Option<DiskId>,
    },
    /// The operator's word that a sealed segment's records are gone.
    DeclareLost {
        segment: SegmentId,
    },
    Group {
        topic: TopicId,
        name: String,
        command: GroupCommand,
    },
    /// `revocations` keeps a late repeat from bringing a revoked token back.
    CreateToken {
        name: String,
        token: Token,
        revocations: u64,
    },
    RevokeToken {
        name: String,
        hash: [u8; 32],
    },

    // Format 2 adds the rest.
    /// Like [`Found`](Self::Found), for founders that all know `format`.
    FoundInFormat {
        founders: BTreeMap<DiskId, (String, String)>,
        format: Format,
    },
    /// Raises the format, if every member has said that it knows this one.
    Upgrade {
        format: Format,
    },
    /// Like [`Drain`](Self::Drain), if the member's drain has been begun or cancelled `changes` times.
    ChangeDrain {
        disk: DiskId,
        changes: u64,
        draining: bool,
    },
    /// A seal whose records from `tail` on are on fewer disks than an ack needs.
    SealThin {
        closing: Closing,
        successor: Option<Placement>,
        tail: Offset,
    },
    /// An ack quorum of disks now holds all of a thin segment.
    ClearThin {
        segment: SegmentId,
    },
    /// A seal on the operator's word, which may lie below records that have been read.
    SealByForce {
        closing: Closing,
        successor: Option<Placement>,
    },
    /// Like [`Retire`](Self::Retire), if exactly `retired` others have been. Of two removals that were each
    /// found safe alone, only the first then takes effect.
    RetireAfter {
        disk: DiskId,
        retired: usize,
        /// The node must hold no segment from this one on, since the check did not see those.
        checked_below: Option<SegmentId>,
    },
    /// Begins or cancels a rebalance, if one has been begun or ended `changes` times.
    ChangeRebalance {
        changes: u64,
        is_on: bool,
    },
    /// The same for a rebalance that has nothing more to move.
    FinishRebalance {
        changes: u64,
    },
    /// Has `to` make a copy of a sealed segment, which is to take the place of the one on `from`.
    Move {
        segment: SegmentId,
        revision: u64,
        from: DiskId,
        to: DiskId,
    },
    SaveCheckpoint {
        topic: TopicId,
        checkpoint: Checkpoint,
    },
    /// Like [`CreateTopic`](Self::CreateTopic), with the settings that format 2 adds.
    CreateTopicWith {
        name: String,
        settings: Settings,
        additions: TopicAdditions,
        has_partitions: bool,
        placements: Vec<Option<Placement>>,
        deleted_topics: u64,
    },
    /// The same for [`ConfigureTopic`](Self::ConfigureTopic).
    ConfigureTopicWith {
        topic: TopicId,
        revision: u64,
        settings: Settings,
        additions: TopicAdditions,
    },
    Compact {
        topic: TopicId,
        pass: u64,
        step: CompactionStep,
    },
    /// Gives a topic of `from` partitions one more for each placement. A topic of one range counts as one partition.
    Partition {
        topic: TopicId,
        from: u32,
        placements: Vec<Option<Placement>>,
    },
    /// Gives up a partition's records before `start`, if the topic has had `forced_seals` of those.
    Trim {
        topic: TopicId,
        range: RangeId,
        start: Offset,
        forced_seals: usize,
    },
    Kafka(KafkaCommand),
    Note(Note),
}
