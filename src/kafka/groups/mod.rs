//! Consumer groups, by Kafka's classic protocol. The Raft leader is the coordinator of them all.
//!
//! - [`group`] is the protocol for one group, with no I/O, and [`member`] is one of its members.
//! - [`coordinator`] runs each group on a task, and stores each of its generations before any member hears of it.
//! - [`membership`], [`offsets`] and [`listing`] turn requests into calls on those.
//!
//! A group belongs to no topic. A token may use one if it has the role for every topic that the group has offsets in.

mod coordinator;
mod group;
mod listing;
mod member;
mod membership;
mod offsets;
#[cfg(test)]
mod tests;

use kafka_protocol::ResponseError;
use waxwing_raft::{KafkaGroup, Metadata, Role};

pub(super) use self::coordinator::{Coordinator, OFFSET_RETENTION};
pub(super) use self::listing::{delete, describe, list};
pub(super) use self::membership::{find_coordinator, heartbeat, join, leave, sync};
pub(super) use self::offsets::{commit, delete_offsets, fetch_offsets};
use super::lookup::Caller;

const MAX_NAME_BYTES: usize = 1024;

impl Caller<'_> {
    /// Fails unless this node is the coordinator, and the caller may use the group.
    fn check_group(&self, role: Role, name: &str) -> Result<(), ResponseError> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(ResponseError::InvalidGroupId);
        }
        self.kafka.coordinator.check_leads()?;
        let metadata = self.kafka.control.metadata();
        match metadata.kafka_groups().get(name) {
            Some(group) if !self.may_use(&metadata, role, group) => Err(ResponseError::GroupAuthorizationFailed),
            _ => Ok(()),
        }
    }

    fn may_use(&self, metadata: &Metadata, role: Role, group: &KafkaGroup) -> bool {
        if self.grant.allows(role, None) {
            return true;
        }
        let mut topics = group.offsets.keys().filter_map(|(topic, _)| metadata.topic(*topic)).peekable();
        // Any token may join a group that has no offsets yet, but not delete it.
        let is_open_to_all = role == Role::Read || topics.peek().is_some();
        is_open_to_all && topics.all(|topic| self.grant.allows(role, Some(&topic.name)))
    }
}
