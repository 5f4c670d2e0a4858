//! Kafka's consumer groups, as far as they must outlive their coordinator: the last generation, and the offsets.
//!
//! The coordinator runs a rebalance in its memory, and stores only the result. It judges each commit too, but it may
//! have been replaced by the time that its command is applied. So a commit names its generation, and is rejected here
//! if a later one has been stored. It also names its coordinator's term, or a commit that was held up on a deposed
//! coordinator could undo a later one of the same generation.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, RangeId};

use super::KafkaState;
use crate::metadata::rejection::{CommandResult, Rejection, require};
use crate::metadata::{Metadata, Rewind, TopicId};

pub const MAX_KAFKA_GROUPS: usize = 10_000;
/// All groups together are held to about this much memory.
const MAX_GROUP_BYTES: usize = 64 << 20;
/// What an offset or a member counts as, beyond its texts.
const ENTRY_BYTES: usize = 96;
/// A forced seal skips this many generations, since the coordinator may be in one that it has yet to store.
const GENERATIONS_SKIPPED: i32 = 1000;

pub type TopicPartition = (TopicId, RangeId);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KafkaGroup {
    /// It is 0 until a generation is stored, and then differs for each.
    pub revision: u64,
    pub generation: Generation,
    pub offsets: BTreeMap<TopicPartition, Committed>,
    /// `None` from when a forced seal sends the members away until they are back. The group does not expire meanwhile.
    pub last_change: Option<Millis>,
}

/// The result of a rebalance. What the protocol's name, the subscriptions and the assignments mean is for the members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, GenerationMember>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GenerationMember {
    /// A static member has one, and keeps its place through a restart.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What Kafka's protocol gives in place of a leader's epoch, if none is known.
pub const NO_EPOCH: i32 = -1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    /// A client may commit any number, even a negative one.
    pub offset: i64,
    pub leader_epoch: i32,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KafkaGroupCommand {
    Store {
        revision: u64,
        generation: Generation,
    },
    /// Without a generation, it is from outside the group, which must then have no members.
    Commit {
        generation: Option<i32>,
        offsets: Vec<(TopicPartition, Committed)>,
    },
    /// The group must have no members.
    DeleteOffsets {
        partitions: Vec<TopicPartition>,
    },
    /// The same.
    Delete {
        revision: u64,
    },
}

impl Generation {
    fn size(&self) -> usize {
        let size_of = |(id, member): (&String, &GenerationMember)| {
            let names = id.len() + member.client_id.len() + member.instance_id.as_ref().map_or(0, String::len);
            ENTRY_BYTES + names + member.subscription.len() + member.assignment.len()
        };
        let names = self.protocol_type.len() + self.protocol.len() + self.leader.len();
        names + self.members.iter().map(size_of).sum::<usize>()
    }
}

impl Committed {
    fn size(&self) -> usize {
        ENTRY_BYTES + self.note.len()
    }
}

impl KafkaGroup {
    pub fn has_members(&self) -> bool {
        !self.generation.members.is_empty()
    }

    pub fn offsets_in(&self, topic: TopicId) -> impl Iterator<Item = (RangeId, &Committed)> {
        let offsets = self.offsets.range((topic, RangeId(0))..=(topic, RangeId(u32::MAX)));
        offsets.map(|((_, range), committed)| (*range, committed))
    }

    pub fn is_idle_since(&self, time: Millis) -> bool {
        !self.has_members() && self.last_change.is_some_and(|last_change| last_change < time)
    }

    fn size(&self) -> usize {
        self.generation.size() + self.offsets.values().map(Committed::size).sum::<usize>()
    }
}

impl KafkaState {
    pub(super) fn forget_offsets_in(&mut self, topic: TopicId) {
        for group in self.groups.values_mut() {
            let partitions = (topic, RangeId(0))..=(topic, RangeId(u32::MAX));
            for (_, committed) in group.offsets.extract_if(partitions, |_, _| true) {
                self.group_bytes -= committed.size();
            }
        }
    }

    /// Moves each group back that had passed a forced seal, so that it gets the records that take those offsets.
    ///
    /// A member may have read past the seal too, and would commit that. So each must join again, and start from the commit.
    /// Only the members know what they read, so a group that has yet to commit here is not spared.
    pub(in crate::metadata) fn rewind(&mut self, topic: TopicId, Rewind { range, to }: Rewind, revision: u64) {
        for group in self.groups.values_mut() {
            let has_members = group.has_members();
            match group.offsets.get_mut(&(topic, range)) {
                Some(committed) => committed.offset = committed.offset.min(to.0 as i64),
                None if has_members => {}
                None => continue,
            }
            if has_members {
                group.last_change = None;
            }
            self.group_bytes -= group.generation.size();
            group.generation.members.clear();
            group.generation.number = group.generation.number.saturating_add(GENERATIONS_SKIPPED);
            group.revision = revision;
            self.group_bytes += group.generation.size();
        }
    }

    pub(super) fn expire_groups(&mut self, idle_since: Millis) {
        for (_, group) in self.groups.extract_if(.., |_, group| group.is_idle_since(idle_since)) {
            self.group_bytes -= group.size();
        }
    }

    /// Counts `added` bytes in place of `removed` ones, and makes the group if there is none.
    fn make_room(&mut self, name: String, removed: usize, added: usize) -> Result<&mut KafkaGroup, Rejection> {
        require(self.groups.len() < MAX_KAFKA_GROUPS || self.groups.contains_key(&name), Rejection::Limit)?;
        let group_bytes = self.group_bytes - removed + added;
        require(group_bytes <= MAX_GROUP_BYTES || added <= removed, Rejection::Limit)?;
        self.group_bytes = group_bytes;
        Ok(self.groups.entry(name).or_default())
    }
}

impl Metadata {
    pub fn kafka_groups(&self) -> &BTreeMap<String, KafkaGroup> {
        &self.added.kafka.groups
    }

    pub(super) fn apply_to_kafka_group(
        &mut self,
        now: Millis,
        name: String,
        command: KafkaGroupCommand,
    ) -> CommandResult {
        match command {
            KafkaGroupCommand::Store { revision, generation } => self.store_generation(now, name, revision, generation),
            KafkaGroupCommand::Commit { generation, offsets } => self.commit_offsets(now, name, generation, offsets),
            KafkaGroupCommand::DeleteOffsets { partitions } => {
                let KafkaState { groups, group_bytes, .. } = &mut self.added.kafka;
                let group = groups.get_mut(&name).ok_or(Rejection::NotFound)?;
                require(!group.has_members(), Rejection::Superseded)?;
                for committed in partitions.iter().filter_map(|partition| group.offsets.remove(partition)) {
                    *group_bytes -= committed.size();
                }
                Ok(())
            }
            KafkaGroupCommand::Delete { revision } => {
                let KafkaState { groups, group_bytes, .. } = &mut self.added.kafka;
                let group = groups.get(&name).ok_or(Rejection::NotFound)?;
                require(group.revision == revision && !group.has_members(), Rejection::Superseded)?;
                *group_bytes -= group.size();
                groups.remove(&name);
                Ok(())
            }
        }
    }

    fn store_generation(&mut self, now: Millis, name: String, revision: u64, generation: Generation) -> CommandResult {
        let old = self.kafka_groups().get(&name);
        require(old.map_or(0, |group| group.revision) == revision, Rejection::Superseded)?;
        let old_bytes = old.map_or(0, |group| group.generation.size());
        let new_revision = self.next_serial();
        let group = self.added.kafka.make_room(name, old_bytes, generation.size())?;
        group.revision = new_revision;
        group.generation = generation;
        group.last_change = Some(now);
        Ok(())
    }

    fn commit_offsets(
        &mut self,
        now: Millis,
        name: String,
        generation: Option<i32>,
        offsets: Vec<(TopicPartition, Committed)>,
    ) -> CommandResult {
        let old = self.kafka_groups().get(&name);
        // A generation whose leader never sent its assignments is not stored, so a commit may name a later one.
        let is_current = old.is_none_or(|group| match generation {
            Some(number) => number >= group.generation.number,
            None => !group.has_members(),
        });
        require(is_current, Rejection::LeaseLost)?;

        let exists = |((topic, _), _): &(TopicPartition, Committed)| self.topics.contains_key(topic);
        let offsets: BTreeMap<_, _> = offsets.into_iter().filter(exists).collect();
        let replaced = offsets.keys().filter_map(|partition| old?.offsets.get(partition));
        let old_bytes = replaced.map(Committed::size).sum();
        let group = self.added.kafka.make_room(name, old_bytes, offsets.values().map(Committed::size).sum())?;
        group.offsets.extend(offsets);
        group.last_change = Some(now);
        Ok(())
    }
}
