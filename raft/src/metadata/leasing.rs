//! Carrying out the commands of consumer groups.
//!
//! A renewal that arrives late must not bring back a member that has since left. So from format 2 on, a
//! command names the member's [`Standing`] as its sender saw it. A member that was absent when the topic
//! had seen 3 departures may join and leave. It is then absent at 4, and a late copy of its first
//! renewal, which says 3, is rejected.

use waxwing_storage::Millis;

use super::Metadata;
use super::group::{Group, GroupCommand, Standing};
use super::ids::TopicId;
use super::rejection::{CommandResult, Rejection, require};
use crate::format::Format;

/// The most groups on one topic.
pub const MAX_GROUPS: usize = 1000;

impl Metadata {
    /// How `member` stands in a group, which need not exist.
    pub fn standing(&self, topic: TopicId, group: &str, member: &str) -> Standing {
        match self.group(topic, group).and_then(|group| group.members.get(member)) {
            Some(lease) => Standing::Member { renewed: lease.renewed },
            None => Standing::Absent { departures: self.added.departures.get(&topic).copied().unwrap_or(0) },
        }
    }

    fn group(&self, topic: TopicId, name: &str) -> Option<&Group> {
        self.topic(topic)?.groups.get(name)
    }

    pub(super) fn apply_to_group(
        &mut self,
        now: Millis,
        topic: TopicId,
        name: String,
        command: GroupCommand,
    ) -> CommandResult {
        if let GroupCommand::RenewFrom { member, seen, .. } | GroupCommand::LeaveFrom { member, seen } = &command {
            require(*seen == self.standing(topic, &name, member), Rejection::Superseded)?;
        }
        let removes = matches!(command, GroupCommand::LeaveFrom { .. } | GroupCommand::Delete { .. });
        // Any change to a group also drops the members whose leases have expired.
        let is_departure = self.group(topic, &name).is_some_and(|group| removes || group.has_expired_lease(now));
        let result = self.change_group(now, topic, name, command);
        if is_departure && self.format() >= Format::TWO {
            *self.added.departures.entry(topic).or_default() += 1;
        }
        result
    }

    fn change_group(&mut self, now: Millis, topic: TopicId, name: String, command: GroupCommand) -> CommandResult {
        let fresh_epoch = self.next_serial();
        let topic = self.topic_mut(topic)?;
        let is_new = may_create_group(&command) && !topic.groups.contains_key(&name);
        if is_new {
            require(topic.groups.len() < MAX_GROUPS, Rejection::Limit)?;
            topic.groups.insert(name.clone(), Group::new(fresh_epoch, &topic.ranges));
        }
        let group = topic.groups.get_mut(&name).ok_or(Rejection::NotFound)?;

        // Only a commit can be rejected and still take effect, for the ranges that its member holds.
        let mut result = Ok(());
        match command {
            GroupCommand::Renew { member, lease } | GroupCommand::RenewFrom { member, lease, .. } => {
                group.renew(member, lease, now)?;
            }
            GroupCommand::Commit { epoch, member, positions } => {
                require(epoch == group.epoch, Rejection::LeaseLost)?;
                result = group.commit(&member, positions);
            }
            GroupCommand::Reset { epoch, positions } => {
                require(is_new || epoch == Some(group.epoch), Rejection::Superseded)?;
                group.reset(positions, fresh_epoch);
            }
            GroupCommand::Leave { member } | GroupCommand::LeaveFrom { member, .. } => {
                group.members.remove(&member);
            }
            GroupCommand::Delete { epoch } => {
                require(epoch == group.epoch, Rejection::Superseded)?;
                topic.groups.remove(&name);
                return Ok(());
            }
        }
        group.balance(&topic.ranges, now);
        result
    }
}

fn may_create_group(command: &GroupCommand) -> bool {
    matches!(
        command,
        GroupCommand::Renew { .. } | GroupCommand::RenewFrom { .. } | GroupCommand::Reset { epoch: None, .. }
    )
}
