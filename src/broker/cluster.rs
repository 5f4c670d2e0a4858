//! The operator's requests about the cluster as a whole.

use std::sync::Arc;
use std::time::Duration;

use waxwing_raft::{Command, CommandResult, DiskId, Format, Member, Metadata, Rejection, Segment};
use waxwing_storage::SegmentId;

use super::catalog::{Catalog, PATIENCE};
use super::errors::{names, no_node};
use super::history;
use super::last_survey::{Basis, LastSurvey};
use super::read::Audience;
use super::readiness::troubles_of;
use super::usage::{self, Usage};
use crate::api::units::time_text;
use crate::api::{self, Code, Error, ForcedSeal, HealReport, NodeStatus, Trouble};
use crate::control::NoLeader;
use crate::control::operator::{ForceSeal, HealNow, Survey, SurveyReport};
use crate::heal;
use crate::replication::Replication;

/// A pass may have to wait out several timeouts of its own.
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// The most ranges listed as blocked for want of a leader.
const MAX_STRANDED: usize = 100;
/// The most segments that a refused removal names.
const MAX_NAMED: usize = 10;

#[derive(Clone)]
pub(crate) struct ClusterAdmin {
    catalog: Catalog,
    replication: Arc<Replication>,
    last_survey: Arc<LastSurvey>,
}

impl ClusterAdmin {
    pub(super) fn new(catalog: Catalog, replication: Arc<Replication>) -> Self {
        Self { catalog, replication, last_survey: Arc::default() }
    }

    pub async fn status(&self) -> Result<api::Cluster, Error> {
        self.status_for(Audience::Program).await
    }

    pub async fn status_for(&self, audience: Audience) -> Result<api::Cluster, Error> {
        self.catalog.await_serving().await?;
        self.catalog.try_to_catch_up().await;
        let control = &self.catalog.control;
        let leader = control.leader().filter(|_| control.has_quorum() && control.majority_works());
        let (health, usages) = tokio::join!(self.survey_for(audience, leader), usage::ask_live_nodes(control));
        let health = health?;

        let metadata = control.metadata();
        let members = metadata.members().iter();
        let mut nodes: Vec<_> = members
            .map(|(disk, member)| self.node_status(&metadata, *disk, member, leader, usages.get(disk)))
            .collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(api::Cluster {
            id: self.catalog.cluster_id().to_string(),
            leader: leader.map(|leader| metadata.name_of(leader).to_owned()),
            nodes,
            format: metadata.format().0,
            under_replicated: health.under_replicated,
            unsettled: health.unsettled,
            blocked: health.blocked,
            repairs: health.repairs,
            rebalancing: metadata.rebalance().began_at.is_some(),
            rebalance_cancelled: metadata.rebalance().was_cancelled,
        })
    }

    pub async fn history(&self, before: Option<u64>, limit: Option<u32>) -> Result<api::History, Error> {
        history::page(&self.catalog, before, limit).await
    }

    async fn survey_for(&self, audience: Audience, leader: Option<DiskId>) -> Result<SurveyReport, Error> {
        let basis = Basis::of(&self.catalog.control, leader);
        if audience == Audience::Console && self.last_survey.found_all_well(&basis) {
            return Ok(SurveyReport::default());
        }
        let report = self.survey(leader).await?;
        self.last_survey.record(basis, report == SurveyReport::default());
        Ok(report)
    }

    /// Asks the leader how the copies are, or else finds out what this node can.
    async fn survey(&self, leader: Option<DiskId>) -> Result<SurveyReport, Error> {
        let control = &self.catalog.control;
        if let Some(leader) = leader
            && let Some(health) = control.peers.call_within(PATIENCE, leader, &Survey).await
        {
            return Ok(health);
        }
        let Some(mut health) = control.peers.call_within(PATIENCE, control.me, &Survey).await else {
            return Err(Error::new(Code::Unavailable, "the survey of the cluster took too long; try again"));
        };
        // Only a leader fails segments over, and so only a leader knows what is blocked.
        let metadata = control.metadata();
        let stranded = metadata.unsealed().filter_map(|segment| self.stranded(&metadata, segment));
        health.blocked = stranded.take(MAX_STRANDED).chain(health.blocked).collect();
        Ok(health)
    }

    fn node_status(
        &self,
        metadata: &Metadata,
        disk: DiskId,
        member: &Member,
        leader: Option<DiskId>,
        usage: Option<&Usage>,
    ) -> NodeStatus {
        let control = &self.catalog.control;
        let role = if leader == Some(disk) {
            "leader"
        } else if control.status().borrow().voters.contains(&disk) {
            "voter"
        } else {
            "learner"
        };
        let unsealed = metadata.unsealed_load(disk);
        let mut trouble = troubles_of(control, metadata, disk);
        if let Some(expiry) = usage.and_then(|usage| usage.certificate_expiry)
            && expiry < control.clock.now()
        {
            trouble.push(format!("its certificate expired at {}, so new connections to it fail", time_text(expiry)));
        }
        NodeStatus {
            name: member.name.clone(),
            http: member.profile.http.clone(),
            peer: member.profile.peer.clone(),
            kafka: metadata.kafka_listener(disk).map(|listener| listener.address.clone()),
            alive: control.liveness.is_live(disk),
            role: role.into(),
            version: member.release().to_owned(),
            labels: member.profile.labels.clone(),
            draining: member.draining,
            copies: member.copies + unsealed.copies - metadata.lost_copies(disk),
            primaries: Some(unsealed.primaries),
            used_bytes: usage.map(|usage| member.bytes + usage.unsealed_bytes),
            free_bytes: usage.and_then(|usage| usage.free_bytes),
            latest_format: member.latest_format().map_or(0, |format| format.0),
            trouble,
            traffic: usage.map(Usage::traffic),
        }
    }

    fn stranded(&self, metadata: &Metadata, segment: &Segment) -> Option<Trouble> {
        let down: Vec<_> = segment.holders().filter(|disk| !self.catalog.control.liveness.is_working(*disk)).collect();
        (down.contains(&segment.primary) || segment.replicas.len() - down.len() < segment.ack_quorum).then(|| {
            let down = names(metadata, &down);
            let reason = format!("it cannot take writes without {down}, and cannot fail over because {NoLeader}");
            let topic = metadata.home_of(segment).0.name.clone();
            Trouble { topic, range: segment.range.0, segment: segment.id.0, reason }
        })
    }

    /// Raises the format to this release's latest, once every member is up on a release that knows it.
    pub async fn upgrade(&self) -> Result<api::Cluster, Error> {
        self.catalog.catch_up().await?;
        while self.catalog.control.metadata().format() < Format::LATEST {
            let obstacles = self.obstacles_to_upgrade();
            if !obstacles.is_empty() {
                let detail = format!(
                    "format {} needs every node to be up on a release that knows it, but {}",
                    Format::LATEST,
                    obstacles.join(", and ")
                );
                return Err(Error::new(Code::UpgradeRequired, detail));
            }
            // It is rejected only if a member has booted or joined meanwhile.
            _ = self.catalog.control.propose(Command::Upgrade { format: Format::LATEST }).await?;
        }
        self.status().await
    }

    /// A node that is down may come back on any release, so its last word is not enough.
    fn obstacles_to_upgrade(&self) -> Vec<String> {
        let obstacle = |(disk, member): (&DiskId, &Member)| {
            if !self.catalog.control.liveness.is_live(*disk) {
                return Some(format!("{} is down", member.name));
            }
            let known = member.latest_format().unwrap_or(Format::ONE);
            (known < Format::LATEST).then(|| format!("{} runs a release that knows only format {known}", member.name))
        };
        let mut obstacles: Vec<_> = self.catalog.control.metadata().members().iter().filter_map(obstacle).collect();
        obstacles.sort();
        obstacles
    }

    pub async fn heal(&self) -> Result<HealReport, Error> {
        self.catalog.catch_up().await?;
        Ok(self.catalog.control.ask_leader(&HealNow, PASS_TIMEOUT).await?)
    }

    pub async fn force_seal(&self, segment: u64, confirm: bool) -> Result<ForcedSeal, Error> {
        self.catalog.catch_up().await?;
        let forced =
            self.catalog.control.ask_leader(&ForceSeal { segment: SegmentId(segment), confirm }, PASS_TIMEOUT).await?;
        forced.map_err(|(code, detail)| Error::new(code, detail))
    }

    pub async fn drain(&self, name: &str, draining: bool) -> Result<(), Error> {
        let disk = self.find_node(name).await?;
        if draining {
            let metadata = self.catalog.control.metadata();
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
        loop {
            let changes = self.catalog.control.metadata().drain_changes(disk);
            match self.catalog.control.propose(Command::ChangeDrain { disk, changes, draining }).await? {
                Err(Rejection::Superseded) => {}
                result => return self.member_changed(name, result),
            }
        }
    }

    pub async fn rebalance(&self, is_on: bool) -> Result<(), Error> {
        self.catalog.catch_up().await?;
        self.catalog.require_format_2("a rebalance").await?;
        let control = &self.catalog.control;
        loop {
            let changes = control.metadata().rebalance().changes;
            if control.propose(Command::ChangeRebalance { changes, is_on }).await?.is_ok() {
                control.nudge();
                return Ok(());
            }
        }
    }

    pub async fn remove_node(&self, name: &str, force: bool) -> Result<(), Error> {
        let disk = self.find_node(name).await?;
        loop {
            let retired = self.catalog.control.metadata().retired().count();
            let checked_below = (!force).then(|| self.catalog.control.metadata().next_segment());
            self.check_removal(name, disk, force).await?;
            match self.catalog.control.propose(Command::RetireAfter { disk, retired, checked_below }).await? {
                Err(Rejection::Superseded) => {}
                Err(Rejection::Retired) => return Ok(()),
                result => return self.member_changed(name, result),
            }
        }
    }

    async fn check_removal(&self, name: &str, disk: DiskId, force: bool) -> Result<(), Error> {
        let mut voters = self.catalog.control.status().borrow().voters.clone();
        voters.remove(&disk);
        if voters.iter().filter(|voter| self.catalog.control.liveness.is_live(**voter)).count() <= voters.len() / 2 {
            return Err(Error::new(
                Code::LastCopy,
                format!("without {name}, a majority of the voting nodes would not be up"),
            ));
        }
        if force {
            return Ok(());
        }
        let at_risk = heal::at_risk_without(&self.replication, disk).await;
        if at_risk.is_empty() { Ok(()) } else { Err(may_lose_records(name, &at_risk)) }
    }

    async fn find_node(&self, name: &str) -> Result<DiskId, Error> {
        self.catalog.catch_up().await?;
        self.catalog.control.metadata().member_named(name).ok_or_else(|| no_node(name))
    }

    fn member_changed(&self, name: &str, result: CommandResult) -> Result<(), Error> {
        self.catalog.control.nudge();
        result.map_err(|rejection| Error::new(Code::NodeNotFound, format!("node {name} was not changed: {rejection}")))
    }
}

fn may_lose_records(name: &str, at_risk: &[Trouble]) -> Error {
    let describe = |Trouble { topic, range, segment, reason }: &Trouble| {
        format!("segment {segment} of {topic}, range {range} ({reason})")
    };
    let mut named: Vec<_> = at_risk.iter().take(MAX_NAMED).map(describe).collect();
    if at_risk.len() > MAX_NAMED {
        named.push(format!("and {} more", at_risk.len() - MAX_NAMED));
    }
    let detail = format!(
        "records may be lost with {name}: {}. Draining {name} first, with every node up, loses nothing; only a forced \
         removal goes on without that",
        named.join("; ")
    );
    Error::new(Code::LastCopy, detail)
}
