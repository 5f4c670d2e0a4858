//! Serving a cluster of either [`Format`], and raising it from one to the next.
//!
//! What format 2 adds to the metadata is kept apart, in [`Additions`]. It stays empty in a cluster of
//! format 1, whose snapshots therefore have the same bytes whichever release wrote them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waxwing_storage::{Offset, RangeId, SegmentId};

use super::Metadata;
use super::checkpoint::Checkpoint;
use super::command::Command;
use super::compaction::Compaction;
use super::group::GroupCommand;
use super::history::History;
use super::ids::{DiskId, TopicId};
use super::kafka::KafkaState;
use super::loss::Rewind;
use super::member::Member;
use super::partitions::Epochs;
use super::rebalance::Rebalance;
use super::recovery::Recovery;
use super::rejection::{CommandResult, Rejection, require};
use super::survivors::Survivors;
use crate::codec::{self, DecodeError};
use crate::format::Format;

/// A node names its latest format in the version that it registers at each boot, as in `0.2.0+format.2`.
/// That is a field which format 1 has, so it can be said before the format is raised.
const FORMAT_IN_VERSION: &str = "+format.";

/// The version for a node of this release to register.
pub fn version_with_format(release: &str) -> String {
    format!("{release}{FORMAT_IN_VERSION}{}", Format::LATEST)
}

impl Member {
    /// The release that it ran at its last boot.
    pub fn release(&self) -> &str {
        let version = &self.profile.version;
        version.split_once(FORMAT_IN_VERSION).map_or(version, |(release, _)| release)
    }

    /// The latest format that it knew at its last boot. `None` until it has booted.
    pub fn latest_format(&self) -> Option<Format> {
        self.boot?;
        // The releases that know only format 1 name none.
        let Some((_, number)) = self.profile.version.split_once(FORMAT_IN_VERSION) else { return Some(Format::ONE) };
        Some(number.parse().map_or(Format::ONE, Format))
    }
}

/// The second part of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Additions {
    pub format: Format,
    /// Each thin segment, with the first offset that fewer than an ack quorum of disks are known to hold.
    pub thin: BTreeMap<SegmentId, Offset>,
    /// Each topic's forced seals, oldest first.
    pub rewinds: BTreeMap<TopicId, Vec<Rewind>>,
    /// How many times each member's drain has been begun or cancelled.
    pub drain_changes: BTreeMap<DiskId, u64>,
    /// How many times a member has left one of each topic's groups, or a group has been deleted.
    pub departures: BTreeMap<TopicId, u64>,
    pub recoveries: Vec<Recovery>,
    pub rebalance: Rebalance,
    pub checkpoints: BTreeMap<TopicId, Checkpoint>,
    pub compactions: BTreeMap<TopicId, Compaction>,
    /// For each segment that compaction has made.
    pub survivors: BTreeMap<SegmentId, Survivors>,
    pub epochs: BTreeMap<(TopicId, RangeId), Epochs>,
    pub kafka: KafkaState,
    pub history: History,
}

impl Command {
    /// The first format that has this command.
    pub fn format(&self) -> Format {
        match self {
            Self::FoundInFormat { .. }
            | Self::Upgrade { .. }
            | Self::ChangeDrain { .. }
            | Self::SealThin { .. }
            | Self::SealByForce { .. }
            | Self::ClearThin { .. }
            | Self::RetireAfter { .. }
            | Self::ChangeRebalance { .. }
            | Self::FinishRebalance { .. }
            | Self::Move { .. }
            | Self::SaveCheckpoint { .. }
            | Self::CreateTopicWith { .. }
            | Self::ConfigureTopicWith { .. }
            | Self::Compact { .. }
            | Self::Partition { .. }
            | Self::Trim { .. }
            | Self::Kafka(_)
            | Self::Note(_)
            | Self::Group { command: GroupCommand::RenewFrom { .. } | GroupCommand::LeaveFrom { .. }, .. } => {
                Format::TWO
            }
            _ => Format::ONE,
        }
    }

    /// The nearest that a cluster of `format` has to this command. Callers always make the latest form.
    pub fn in_format(self, format: Format) -> Self {
        match self {
            _ if format >= Format::TWO => self,
            Self::FoundInFormat { founders, format: Format::ONE } => Self::Found { founders },
            // The caller has made sure that the added settings are the defaults.
            Self::CreateTopicWith { name, settings, placements, deleted_topics, .. } => {
                Self::CreateTopic { name, settings, placements, deleted_topics }
            }
            Self::ConfigureTopicWith { topic, revision, settings, .. } => {
                Self::ConfigureTopic { topic, revision, settings }
            }
            Self::RetireAfter { disk, .. } => Self::Retire { disk },
            Self::ChangeDrain { disk, draining, .. } => Self::Drain { disk, draining },
            Self::SealThin { closing, successor, .. } | Self::SealByForce { closing, successor } => {
                Self::Seal { closing, successor }
            }
            Self::Group { topic, name, command: GroupCommand::RenewFrom { member, lease, .. } } => {
                Self::Group { topic, name, command: GroupCommand::Renew { member, lease } }
            }
            Self::Group { topic, name, command: GroupCommand::LeaveFrom { member, .. } } => {
                Self::Group { topic, name, command: GroupCommand::Leave { member } }
            }
            _ => self,
        }
    }
}

impl Metadata {
    pub fn format(&self) -> Format {
        self.added.format
    }

    /// The members that have not said that they know `format`.
    pub fn members_before(&self, format: Format) -> impl Iterator<Item = &Member> {
        self.members.values().filter(move |member| member.latest_format() < Some(format))
    }

    pub(super) fn found_in_format(
        &mut self,
        founders: BTreeMap<DiskId, (String, String)>,
        format: Format,
    ) -> CommandResult {
        self.found(founders)?;
        self.added.format = format;
        Ok(())
    }

    pub(super) fn upgrade(&mut self, format: Format) -> CommandResult {
        require(self.members_before(format).next().is_none(), Rejection::Superseded)?;
        self.added.format = self.added.format.max(format);
        Ok(())
    }

    /// Encodes a snapshot in the cluster's format. `position` says where in the log it stands.
    pub(crate) fn encode_snapshot(&self, position: &impl Serialize) -> Vec<u8> {
        match self.format() {
            Format::ONE => codec::encode_stored(&(position, self)),
            format => codec::encode_stored_in(format, &(position, self, &self.added)),
        }
    }

    pub(crate) fn decode_snapshot<P: DeserializeOwned>(bytes: &[u8]) -> Result<(P, Self), DecodeError> {
        let (position, mut metadata): (P, Self) = if codec::format_of(bytes)? == Format::ONE {
            codec::decode_stored(bytes)?
        } else {
            let (position, first_part, added) = codec::decode_stored(bytes)?;
            (position, Self { added, ..first_part })
        };
        metadata.rebuild_index();
        Ok((position, metadata))
    }
}
