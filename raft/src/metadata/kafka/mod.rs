//! What the cluster agrees on for its Kafka listeners: their addresses, producers' ids, topics' configs and groups.

mod groups;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waxwing_storage::Millis;

pub use self::groups::{
    Committed, Generation, GenerationMember, KafkaGroup, KafkaGroupCommand, MAX_KAFKA_GROUPS, NO_EPOCH, TopicPartition,
};
use super::Metadata;
use super::ids::{BootId, DiskId, TopicId};
use super::rejection::{CommandResult, Rejection, require};

/// How many producer ids a node reserves at a time.
pub const PRODUCER_IDS_PER_BLOCK: i64 = 1000;
/// A recovery skips this many, since the old cluster may have given out ids that the survivor never heard of.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 40;

/// The configs that Kafka's clients have given a topic, by name.
pub type KafkaConfigs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KafkaCommand {
    /// A node listens for Kafka's clients at this `host:port`, for as long as this boot lasts.
    Listen { disk: DiskId, boot: BootId, address: String },
    /// Takes the block that starts at `first`, if no id from there on has been taken.
    ReserveProducerIds { first: i64 },
    /// `term` is the Raft term in which its sender was the coordinator.
    Group { name: String, term: u64, command: KafkaGroupCommand },
    /// Forgets the groups that have had no member and no commit since this time.
    ExpireGroups { idle_since: Millis },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KafkaListener {
    /// It counts from 1, and a node keeps its own for good.
    pub broker_id: i32,
    pub address: String,
    boot: BootId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KafkaState {
    /// A removed node stays here, so that its id is not given out again.
    listeners: BTreeMap<DiskId, KafkaListener>,
    next_producer_id: i64,
    configs: BTreeMap<TopicId, KafkaConfigs>,
    groups: BTreeMap<String, KafkaGroup>,
    /// The latest term in which a coordinator has sent a command.
    coordinator_term: u64,
    /// About how much memory the groups take.
    group_bytes: usize,
}

impl KafkaState {
    pub(super) fn set_configs(&mut self, topic: TopicId, configs: KafkaConfigs) {
        if configs.is_empty() {
            self.configs.remove(&topic);
        } else {
            self.configs.insert(topic, configs);
        }
    }

    pub(super) fn forget_topic(&mut self, topic: TopicId) {
        self.configs.remove(&topic);
        self.forget_offsets_in(topic);
    }

    /// The recovered cluster's terms start again.
    pub(super) fn recover(&mut self) {
        self.coordinator_term = 0;
        self.next_producer_id += PRODUCER_IDS_SKIPPED;
    }
}

impl Metadata {
    /// `None` unless the node is a member, and has a listener in its present boot.
    pub fn kafka_listener(&self, disk: DiskId) -> Option<&KafkaListener> {
        let boot = self.members.get(&disk)?.boot?;
        self.added.kafka.listeners.get(&disk).filter(|listener| listener.boot == boot)
    }

    /// `None` if the node has never had a listener.
    pub fn broker_id(&self, disk: DiskId) -> Option<i32> {
        Some(self.added.kafka.listeners.get(&disk)?.broker_id)
    }

    /// A command to a group is rejected if it names an earlier term than this.
    pub fn kafka_coordinator_term(&self) -> u64 {
        self.added.kafka.coordinator_term
    }

    pub fn next_producer_id(&self) -> i64 {
        self.added.kafka.next_producer_id
    }

    pub fn kafka_configs(&self, topic: TopicId) -> &KafkaConfigs {
        static NONE: KafkaConfigs = KafkaConfigs::new();
        self.added.kafka.configs.get(&topic).unwrap_or(&NONE)
    }

    pub(super) fn apply_for_kafka(&mut self, now: Millis, command: KafkaCommand) -> CommandResult {
        match command {
            KafkaCommand::Listen { disk, boot, address } => self.listen(disk, boot, address),
            KafkaCommand::ReserveProducerIds { first } => {
                require(first >= self.next_producer_id(), Rejection::Superseded)?;
                self.added.kafka.next_producer_id = first.saturating_add(PRODUCER_IDS_PER_BLOCK);
                Ok(())
            }
            KafkaCommand::Group { name, term, command } => {
                require(term >= self.added.kafka.coordinator_term, Rejection::Superseded)?;
                self.apply_to_kafka_group(now, name, command)?;
                self.added.kafka.coordinator_term = term;
                Ok(())
            }
            KafkaCommand::ExpireGroups { idle_since } => {
                self.added.kafka.expire_groups(idle_since);
                Ok(())
            }
        }
    }

    fn listen(&mut self, disk: DiskId, boot: BootId, address: String) -> CommandResult {
        let member = self.members.get(&disk).ok_or(Rejection::NotFound)?;
        require(member.boot == Some(boot), Rejection::Superseded)?;
        let broker_id = self.broker_id(disk).unwrap_or(self.added.kafka.listeners.len() as i32 + 1);
        self.added.kafka.listeners.insert(disk, KafkaListener { broker_id, address, boot });
        self.layout += 1;
        Ok(())
    }
}
