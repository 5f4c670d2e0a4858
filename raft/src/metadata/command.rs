//! The commands that change the metadata, and the answers to them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::{BootId, DiskId, Format, Placement, Profile, Settings, Token, TopicId};

/// A segment, and the end to seal it at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    pub segment: SegmentId,
    pub end: End,
}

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
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupCommand {
    /// Creates the group or admits the member if need be, and shares the ranges out again.
    Renew {
        member: String,
        lease: Duration,
    },
    /// Commits the ranges that the member holds; if there are others, also answers [`Rejection::LeaseLost`].
    Commit {
        epoch: u64,
        member: String,
        positions: BTreeMap<RangeId, Offset>,
    },
    /// `epoch` is `None` for a group that does not exist yet.
    Reset {
        epoch: Option<u64>,
        positions: BTreeMap<RangeId, Offset>,
    },
    Leave {
        member: String,
    },
    Delete {
        epoch: u64,
    },

    // Format 2 adds the rest.
    /// Like [`Renew`](Self::Renew), if the member still stands as `seen`.
    RenewFrom {
        member: String,
        lease: Duration,
        seen: Standing,
    },
    /// Like [`Leave`](Self::Leave), if the member still stands as `seen`.
    LeaveFrom {
        member: String,
        seen: Standing,
    },
}

/// How a name stands in a group. No standing comes back once it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Member {
        renewed: Millis,
    },
    /// The count tells a name that has yet to join from one that has joined and left since.
    Absent {
        departures: u64,
    },
}

pub type CommandResult = Result<(), Rejection>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    #[error("what it names does not exist")]
    NotFound,
    #[error("the state that it expects has changed")]
    Superseded,
    #[error("the segment is already sealed")]
    AlreadySealed(End),
    #[error("the name is taken")]
    NameTaken,
    #[error("the disk was removed from the cluster")]
    Retired,
    #[error("a limit is reached")]
    Limit,
    #[error("the member no longer holds a range")]
    LeaseLost,
    #[error("it would break an invariant")]
    Invalid,
}
