//! Which part of the metadata a command is about, so that only those who wait on that part are woken.

use waxwing_storage::SegmentId;

use super::Metadata;
use super::command::Command;
use super::ids::TopicId;

/// A part of the metadata that can be [watched](crate::Consensus::watch).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A topic's settings, ranges and segments. A forced seal counts here, though it also moves groups back.
    Topic(TopicId),
    /// One of a topic's groups, by name. It need not exist yet.
    Group(TopicId, String),
}

impl Metadata {
    /// All that a command may change. Ask before it is applied, since it may drop the segment that it names.
    pub(crate) fn subjects_of(&self, command: &Command) -> Vec<Subject> {
        match command {
            Command::Group { topic, name, .. } => vec![Subject::Group(*topic, name.clone())],

            Command::CreateTopic { .. } | Command::CreateTopicWith { .. } => vec![Subject::Topic(self.next_topic)],
            Command::ConfigureTopic { topic, .. }
            | Command::ConfigureTopicWith { topic, .. }
            | Command::Compact { topic, .. }
            | Command::Partition { topic, .. }
            | Command::Trim { topic, .. }
            | Command::BeginDelete { topic }
            | Command::FinishDelete { topic }
            | Command::Open { topic, .. } => vec![Subject::Topic(*topic)],

            Command::BeginSeal { segment }
            | Command::Expire { through: segment }
            | Command::Reassign { segment, .. }
            | Command::Move { segment, .. }
            | Command::DeclareLost { segment }
            | Command::ClearThin { segment } => self.topic_of(*segment),
            Command::Seal { closing, .. }
            | Command::SealThin { closing, .. }
            | Command::SealByForce { closing, .. }
            | Command::Split { parent: closing, .. }
            | Command::Merge { parents: [closing, _], .. } => self.topic_of(closing.segment),

            // The node is taken off the sealed segments of every topic.
            Command::Retire { .. } | Command::RetireAfter { .. } => {
                self.topics.keys().copied().map(Subject::Topic).collect()
            }

            Command::Found { .. }
            | Command::FoundInFormat { .. }
            | Command::Join { .. }
            | Command::Boot { .. }
            | Command::Drain { .. }
            | Command::ChangeDrain { .. }
            | Command::ChangeRebalance { .. }
            | Command::FinishRebalance { .. }
            | Command::SaveCheckpoint { .. }
            | Command::Kafka(_)
            | Command::Note(_)
            | Command::Deleted { .. }
            | Command::CreateToken { .. }
            | Command::RevokeToken { .. }
            | Command::Upgrade { .. } => Vec::new(),
        }
    }

    /// Empty if there is no such segment.
    fn topic_of(&self, segment: SegmentId) -> Vec<Subject> {
        match self.segment(segment) {
            Some(segment) => vec![Subject::Topic(segment.topic)],
            None => Vec::new(),
        }
    }
}
