//! The operator's requests about the cluster as a whole.

use std::time::Duration;

use waxwing_raft::{Command, DiskId, Member, Metadata, Segment};
use waxwing_storage::SegmentId;

use super::{Broker, PATIENCE};
use crate::api::{self, Code, Error, ForcedSeal, HealReport, NodeStatus, Trouble};
use crate::control::NoLeader;
use crate::control::operator::{ForceSeal, HealNow, Survey};

/// A pass may have to wait out several timeouts of its own.
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// The most ranges listed as blocked for want of a leader.
const MAX_STRANDED: usize = 100;

impl Broker {
    pub async fn cluster(&self) -> Result<api::Cluster, Error> {
        self.refresh().await?;
        let control = &self.control;
        let leader = control.leader().filter(|_| control.has_quorum());
        let mut health = None;
        for surveyor in leader.into_iter().chain([control.me]) {
            if health.is_none() {
                health = control.peers.call_within(PATIENCE, surveyor, &Survey).await;
            }
        }
        let health = health
            .ok_or_else(|| Error::new(Code::Unavailable, "the survey of the cluster took too long; try again"))?;

        let voters = control.status().borrow().voters.clone();
        let metadata = control.metadata();
        let status = |(disk, member): (&DiskId, &Member)| NodeStatus {
            name: member.name.clone(),
            http: member.profile.http.clone(),
            peer: member.profile.peer.clone(),
            alive: control.liveness.is_live(*disk),
            role: if leader == Some(*disk) {
                "leader"
            } else if voters.contains(disk) {
                "voter"
            } else {
                "learner"
            }
            .into(),
            version: member.profile.version.clone(),
            labels: member.profile.labels.clone(),
            draining: member.draining,
            copies: member.copies + metadata.unsealed().filter(|segment| segment.involves(*disk)).count() as u64,
            latest_format: 1,
            trouble: Vec::new(),
        };
        // Only a leader fails segments over, and so only a leader knows what is blocked.
        let mut blocked = health.blocked;
        if leader.is_none() {
            blocked.splice(
                ..0,
                metadata.unsealed().filter_map(|segment| self.stranded(&metadata, segment)).take(MAX_STRANDED),
            );
        }
        let mut nodes: Vec<_> = metadata.members().iter().map(status).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(api::Cluster {
            id: self.cluster_id().to_string(),
            leader: leader.map(|leader| metadata.name_of(leader).to_owned()),
            nodes,
            format: 1,
            under_replicated: health.under_replicated,
            unsettled: health.unsettled,
            blocked,
            repairs: health.repairs,
        })
    }

    fn stranded(&self, metadata: &Metadata, segment: &Segment) -> Option<Trouble> {
        let down: Vec<_> = segment.holders().filter(|disk| !self.control.liveness.is_live(*disk)).collect();
        (down.contains(&segment.primary) || segment.replicas.len() - down.len() < segment.ack_quorum).then(|| {
            let down = down.iter().map(|disk| metadata.name_of(*disk)).collect::<Vec<_>>().join(", ");
            let reason = format!("it cannot take writes without {down}, and cannot fail over because {NoLeader}");
            let topic = metadata.home_of(segment).0.name.clone();
            Trouble { topic, range: segment.range.0, segment: segment.id.0, reason }
        })
    }

    pub async fn heal(&self) -> Result<HealReport, Error> {
        self.await_ready().await?;
        self.control.catch_up().await?;
        Ok(self.control.ask_leader(&HealNow, PASS_TIMEOUT).await?)
    }

    pub async fn force_seal(&self, segment: u64, confirm: bool) -> Result<ForcedSeal, Error> {
        self.await_ready().await?;
        self.control.catch_up().await?;
        let forced = self.control.ask_leader(&ForceSeal { segment: SegmentId(segment), confirm }, PASS_TIMEOUT).await?;
        forced.map_err(|(code, detail)| Error::new(code, detail))
    }

    pub async fn drain(&self, name: &str, draining: bool) -> Result<(), Error> {
        let disk = self.find_node(name).await?;
        if draining {
            let metadata = self.control.metadata();
            let others =
                metadata.members().iter().filter(|(other, member)| **other != disk && !member.draining).count();
            if let Some(topic) = metadata.topics().find(|topic| metadata.wanted(&topic.settings) > others) {
                let detail = format!(
                    "the copies of topic {} have nowhere to go: add a node first, or lower its replicas",
                    topic.name
                );
                return Err(Error::new(Code::LastCopy, detail));
            }
        }
        self.change_member(name, Command::Drain { disk, draining }).await
    }

    pub async fn remove_node(&self, name: &str, force: bool) -> Result<(), Error> {
        let disk = self.find_node(name).await?;
        let mut voters = self.control.status().borrow().voters.clone();
        voters.remove(&disk);
        if voters.iter().filter(|voter| self.control.liveness.is_live(**voter)).count() <= voters.len() / 2 {
            return Err(Error::new(
                Code::LastCopy,
                format!("without {name}, a majority of the voting nodes would not be up"),
            ));
        }
        if let Some(segment) = sole_copy(&self.control.metadata(), disk).filter(|_| !force) {
            let detail = format!(
                "{name} holds the only copy of segment {segment}; drain it first, or force the removal and lose that"
            );
            return Err(Error::new(Code::LastCopy, detail));
        }
        self.change_member(name, Command::Retire { disk }).await
    }

    async fn find_node(&self, name: &str) -> Result<DiskId, Error> {
        self.await_ready().await?;
        self.control.catch_up().await?;
        self.control.metadata().member_named(name).ok_or_else(|| no_node(name))
    }

    async fn change_member(&self, name: &str, command: Command) -> Result<(), Error> {
        let is_removal = matches!(command, Command::Retire { .. });
        let outcome = self.control.propose(command).await?;
        self.control.nudge();
        match outcome {
            Err(waxwing_raft::Rejection::Retired) if is_removal => Ok(()),
            outcome => outcome.map_err(|rejection| {
                Error::new(Code::NodeNotFound, format!("node {name} was not changed: {rejection}"))
            }),
        }
    }
}

pub(super) fn no_node(name: &str) -> Error {
    Error::new(Code::NodeNotFound, format!("no node is named {name:?}"))
}

fn sole_copy(metadata: &Metadata, disk: DiskId) -> Option<SegmentId> {
    let matters = |segment: &&Segment| !segment.lost && segment.end_offset() != Some(segment.base);
    let is_sole = |segment: &&Segment| {
        segment.replicas.iter().filter(|holder| metadata.members().contains_key(holder)).eq([&disk])
    };
    metadata.segments_from(SegmentId(0)).filter(matters).find(is_sole).map(|segment| segment.id)
}
