//! What has happened to the cluster, for someone who comes to look afterwards. Nothing is decided by it.
//!
//! Most entries follow from a command, such as one that creates a topic. What no command shows, such as why a segment
//! was sealed, a node sends as a **note**.
//!
//! Like entries that come close together are merged. A node that dies with 3,000 ranges would otherwise push all else out.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, Offset, RangeId, SegmentId};

use super::Metadata;
use super::command::Command;
use super::group::GroupCommand;
use super::ids::{BootId, DiskId, TopicId};
use super::rejection::{CommandResult, Rejection, require};
use crate::format::Format;

/// The history keeps this many entries, and drops the oldest.
pub const MAX_ENTRIES: usize = 1000;
const MERGE_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Happening {
    Joined,
    Restarted,
    Became(Fitness),
    Drain {
        is_on: bool,
    },
    Removed,
    Upgraded(Format),
    Rebalance {
        is_on: bool,
    },
    Rebalanced,
    Recovered,
    /// The node is the primary that the range had.
    FailedOver {
        cause: String,
    },
    /// The node is the one that made the copy.
    Copied,
    Blocked {
        ranges: u64,
    },
    Unblocked,
    SealedByForce {
        range: RangeId,
        end: Offset,
    },
    DeclaredLost {
        segment: SegmentId,
    },
    Created,
    Configured,
    Partitioned {
        count: u32,
    },
    Deleted,
    Sealed {
        range: RangeId,
    },
    Split {
        range: RangeId,
    },
    Merged {
        ranges: [RangeId; 2],
    },
    GroupReset {
        group: String,
    },
    GroupDeleted {
        group: String,
    },
    TokenCreated {
        token: String,
    },
    TokenRevoked {
        token: String,
    },
    /// For a later release to tell of something new, in words that this one can show.
    Other {
        kind: String,
        sentence: String,
    },
    /// A node has just found a leader and a majority again, after this long without.
    WasLeaderless {
        seconds: u64,
    },
}

/// How a member looks to the leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitness {
    #[default]
    Well,
    Silent,
    Sick,
    Full,
}

/// It has names and not ids, since it outlives what it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub what: Happening,
    pub topic: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// It counts from 1.
    pub id: u64,
    pub time: Millis,
    pub last_time: Millis,
    /// How many events it stands for. If those had different topics, `event` has none.
    pub count: u64,
    pub event: Event,
}

/// Events that a node has seen. Its notes are numbered within each boot, so that a repeat is recognised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub disk: DiskId,
    pub boot: BootId,
    pub serial: u64,
    pub events: Vec<(Millis, Event)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub entries: VecDeque<HistoryEntry>,
    /// The last word on each member that is not well, and on the ranges. A new leader goes on from these.
    pub unfit: BTreeMap<String, Fitness>,
    pub has_blocked_ranges: bool,
    /// A recovery has no time of its own, so it is recorded when its node starts.
    pub(super) is_just_recovered: bool,
    last_notes: BTreeMap<DiskId, (BootId, u64)>,
}

impl Happening {
    pub fn of_cluster(self) -> Event {
        Event { what: self, topic: None, node: None }
    }

    pub fn of_node(self, node: &str) -> Event {
        Event { node: Some(node.to_owned()), ..self.of_cluster() }
    }

    pub fn of_topic(self, topic: &str) -> Event {
        Event { topic: Some(topic.to_owned()), ..self.of_cluster() }
    }

    /// Whether it comes in bursts, within which the order does not matter.
    fn is_mergeable(&self) -> bool {
        matches!(self, Self::FailedOver { .. } | Self::Copied | Self::Created | Self::Sealed { .. })
    }
}

impl History {
    pub(super) fn record(&mut self, time: Millis, event: Event) {
        if !self.update_last_word(&event) {
            return;
        }
        if let Some(entry) = self.entry_like(time, &event) {
            entry.count += 1;
            entry.last_time = entry.last_time.max(time);
            entry.event.topic.take_if(|topic| Some(&*topic) != event.topic.as_ref());
            return;
        }
        let id = self.entries.back().map_or(1, |last| last.id + 1);
        self.entries.push_back(HistoryEntry { id, time, last_time: time, count: 1, event });
        if self.entries.len() > MAX_ENTRIES {
            self.entries.pop_front();
        }
    }

    /// Returns false if the event says only what is known already.
    fn update_last_word(&mut self, event: &Event) -> bool {
        match (&event.what, &event.node) {
            (Happening::Became(Fitness::Well), Some(node)) => self.unfit.remove(node).is_some(),
            (Happening::Became(fitness), Some(node)) => self.unfit.insert(node.clone(), *fitness) != Some(*fitness),
            (Happening::Joined | Happening::Removed, Some(node)) => {
                self.unfit.remove(node);
                true
            }
            (Happening::Recovered, _) => std::mem::take(&mut self.is_just_recovered),
            (Happening::Blocked { .. }, _) => !std::mem::replace(&mut self.has_blocked_ranges, true),
            (Happening::Unblocked, _) => std::mem::replace(&mut self.has_blocked_ranges, false),
            _ => true,
        }
    }

    fn entry_like(&mut self, time: Millis, event: &Event) -> Option<&mut HistoryEntry> {
        let is_in_burst =
            |entry: &&mut HistoryEntry| entry.event.what.is_mergeable() && time.since(entry.time) < MERGE_WITHIN;
        let mut burst = self.entries.iter_mut().rev().take_while(is_in_burst);
        burst.find(|entry| entry.event.what == event.what && entry.event.node == event.node)
    }
}

impl Metadata {
    /// It is empty in a cluster of format 1.
    pub fn history(&self) -> &History {
        &self.added.history
    }

    pub(super) fn take_note(&mut self, Note { disk, boot, serial, events }: Note) -> CommandResult {
        let member = self.members.get(&disk).ok_or(Rejection::NotFound)?;
        require(member.boot == Some(boot), Rejection::Superseded)?;
        let history = &mut self.added.history;
        let is_repeat = history.last_notes.get(&disk).is_some_and(|last| last.0 == boot && last.1 >= serial);
        require(!is_repeat, Rejection::Superseded)?;
        history.last_notes.retain(|disk, _| self.members.contains_key(disk));
        history.last_notes.insert(disk, (boot, serial));
        for (time, event) in events {
            history.record(time, event);
        }
        Ok(())
    }

    /// What to record if a command takes effect. Ask before it is applied, since it may remove what it names.
    pub(super) fn event_of(&self, command: &Command) -> Option<Event> {
        self.event_of_members(command)
            .or_else(|| self.event_of_topic(command))
            .or_else(|| self.event_of_access(command))
    }

    fn event_of_members(&self, command: &Command) -> Option<Event> {
        Some(match command {
            Command::Join { disk, name, .. } if !self.members.contains_key(disk) => Happening::Joined.of_node(name),
            Command::Boot { disk, .. } if self.history().is_just_recovered => {
                Happening::Recovered.of_node(self.name_of(*disk))
            }
            Command::Boot { disk, previous: Some(_), .. } => Happening::Restarted.of_node(self.name_of(*disk)),
            &Command::ChangeDrain { disk, draining, .. } if self.members.get(&disk)?.draining != draining => {
                Happening::Drain { is_on: draining }.of_node(self.name_of(disk))
            }
            Command::RetireAfter { disk, .. } => Happening::Removed.of_node(self.name_of(*disk)),
            &Command::Upgrade { format } if format > self.format() => Happening::Upgraded(format).of_cluster(),
            &Command::ChangeRebalance { is_on, .. } if is_on != self.rebalance().began_at.is_some() => {
                Happening::Rebalance { is_on }.of_cluster()
            }
            Command::FinishRebalance { .. } => Happening::Rebalanced.of_cluster(),
            _ => return None,
        })
    }

    fn event_of_topic(&self, command: &Command) -> Option<Event> {
        let of = |topic: TopicId, what: Happening| Some(what.of_topic(&self.topic(topic)?.name));
        match command {
            Command::CreateTopicWith { name, .. } => Some(Happening::Created.of_topic(name)),
            Command::ConfigureTopicWith { topic, .. } => of(*topic, Happening::Configured),
            Command::Partition { topic, from, placements } if !placements.is_empty() => {
                of(*topic, Happening::Partitioned { count: from.saturating_add(placements.len() as u32) })
            }
            Command::BeginDelete { topic } if !self.topic(*topic)?.deleting => of(*topic, Happening::Deleted),
            Command::Split { parent, .. } => {
                let parent = self.segment(parent.segment)?;
                of(parent.topic, Happening::Split { range: parent.range })
            }
            Command::Merge { parents, .. } => {
                let first = self.segment(parents[0].segment)?;
                let second = self.segment(parents[1].segment)?;
                of(first.topic, Happening::Merged { ranges: [first.range, second.range] })
            }
            Command::SealByForce { closing, .. } => {
                let segment = self.segment(closing.segment)?;
                let end = closing.end.offset.max(segment.base);
                of(segment.topic, Happening::SealedByForce { range: segment.range, end })
            }
            Command::DeclareLost { segment } => {
                let segment = self.segment(*segment).filter(|segment| !segment.lost)?;
                of(segment.topic, Happening::DeclaredLost { segment: segment.id })
            }
            // Without an epoch it makes the group, as a member's first poll may.
            Command::Group { topic, name, command: GroupCommand::Reset { epoch: Some(_), .. } } => {
                of(*topic, Happening::GroupReset { group: name.clone() })
            }
            Command::Group { topic, name, command: GroupCommand::Delete { .. } } => {
                of(*topic, Happening::GroupDeleted { group: name.clone() })
            }
            _ => None,
        }
    }

    fn event_of_access(&self, command: &Command) -> Option<Event> {
        let what = match command {
            Command::CreateToken { name, .. } if !self.tokens.contains_key(name) => {
                Happening::TokenCreated { token: name.clone() }
            }
            Command::RevokeToken { name, .. } => Happening::TokenRevoked { token: name.clone() },
            _ => return None,
        };
        Some(what.of_cluster())
    }
}
