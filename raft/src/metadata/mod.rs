//! What the cluster agrees on: nodes, topics, ranges, segments, groups and tokens.
//!
//! [`Metadata::apply`] is pure. Time and placement arrive with the command, and each command names
//! the state that it expects, so one that is late or repeated changes nothing.
//!
//! The encoding of these types is positional and stored: only ever append enum variants.

mod command;
mod format;
mod group;
mod loss;
mod member;
mod range;
mod segment;
#[cfg(test)]
mod tests;
mod token;
mod topic;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, SegmentId, number};

pub use command::{Closing, Command, CommandResult, GroupCommand, Rejection, Standing};
pub use format::{Format, version_with_format};
pub use group::{Group, Lease, MAX_GROUPS, MAX_MEMBERS};
pub use loss::Rewind;
pub use member::{Member, Profile};
pub use range::{MAX_OPEN_RANGES, Range};
pub use segment::{Placement, Segment, State};
pub use token::{MAX_TOKENS, Role, Token};
pub use topic::{MAX_TOPICS, Settings, Topic};

number! {
    /// A node. It is the identity of its data directory, so a wiped node is a different one.
    DiskId(u64)
}
number! {
    /// One run of a node's process.
    BootId(u64)
}
number! {
    /// A topic. One made again under the same name gets a new id.
    TopicId(u64)
}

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
    /// Counts the commands that changed anything but groups.
    layout: u64,
    tokens: BTreeMap<String, Token>,
    revocations: u64,
    /// Stored after the rest, and only from format 2 on.
    #[serde(skip)]
    added: format::Additions,
}

impl Metadata {
    pub fn apply(&mut self, now: Millis, command: Command) -> CommandResult {
        match command {
            Command::Group { topic, name, command } => return self.apply_to_group(now, topic, name, command),
            Command::Found { founders } => self.found(founders),
            Command::Join { disk, name, peer } => self.join(disk, name, peer),
            Command::Boot { disk, previous, boot, profile } => self.boot(disk, previous, boot, profile),
            Command::Drain { disk, draining } => self.drain(disk, draining),
            Command::Retire { disk } => self.retire(disk),
            Command::Deleted { disk, removals } => self.deleted(disk, &removals),
            Command::CreateTopic { name, settings, placements, deleted_topics } => {
                self.create_topic(now, name, settings, placements, deleted_topics)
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
            Command::FoundInFormat { founders, format } => self.found(founders).map(|()| self.added.format = format),
            Command::Upgrade { format } => self.upgrade(format),
            Command::ChangeDrain { disk, changes, draining } => self.change_drain(disk, changes, draining),
            Command::SealThin { closing, successor, tail } => self.seal_thin(now, closing, successor, tail),
            Command::RetireAfter { disk, retired } => self.retire_after(disk, retired),
            Command::ClearThin { segment } => self.clear_thin(segment),
            Command::SealByForce { closing, successor } => self.seal_by_force(now, closing, successor),
        }
        .inspect(|()| self.layout += 1)
    }

    /// A number that changes whenever anything but a group does.
    pub fn layout(&self) -> u64 {
        self.layout
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

fn require(holds: bool, otherwise: Rejection) -> CommandResult {
    if holds { Ok(()) } else { Err(otherwise) }
}
