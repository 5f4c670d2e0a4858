//! How a node comes to serve: it founds or joins a cluster once, and registers every boot.
//!
//! A cluster forms only when every founder is blank. Its id is a hash of their disks' ids, so they
//! agree on it without a vote. A founder that is wiped later has a new disk id: its peers are no
//! longer blank, so it can only ask to join, and is refused while its name is taken.
//!
//! A new cluster has the latest format that all its founders know.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use waxwing_raft::{BootId, Command, CommandResult, Consensus, DiskId, Format, Profile, Rejection, codec};

use super::addresses;
use super::identity::{Founders, Identity};
use super::plane::{Control, NoLeader};
use crate::peer::{ClusterId, Greeted, request};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How often a node says what it is still waiting for.
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

/// Asks a node whose directory it has.
#[derive(Serialize, Deserialize)]
pub(super) struct Introduce;
request!(Introduce on Control => Identity);

#[derive(Serialize, Deserialize)]
struct Join {
    disk: DiskId,
    name: String,
    peer: String,
}
request!(Join on Control => Option<(ClusterId, CommandResult)>);

/// What a founder does, given what each bootstrap address answered.
#[derive(Debug, PartialEq, Eq)]
enum Step {
    Found(Founders, Format),
    /// A cluster exists, and this disk did not found it.
    Join(Vec<String>),
    Wait(String),
    Refuse(String),
}

/// An address, and who is there or why that is not known.
type Introduction = (String, Result<Greeted<Identity>, String>);

fn next_step(me: DiskId, answers: &[Introduction]) -> Step {
    let known = || answers.iter().filter_map(|(address, answer)| Some((address, &answer.as_ref().ok()?.reply)));
    if let Some((_, peer)) = known().find(|(_, peer)| peer.founders.contains_key(&me)) {
        return Step::Found(peer.founders.clone(), peer.format());
    }
    let members: Vec<_> =
        known().filter(|(_, peer)| peer.cluster.is_some()).map(|(address, _)| address.clone()).collect();
    if !members.is_empty() {
        return Step::Join(members);
    }
    if let Some((address, Err(error))) = answers.iter().find(|(_, answer)| answer.is_err()) {
        return Step::Wait(format!("founder {address} does not answer: {error}"));
    }
    let founders: Founders = known().map(|(address, peer)| (peer.disk, (peer.name.clone(), address.clone()))).collect();
    let names: BTreeSet<_> = founders.values().map(|(name, _)| name).collect();
    if !founders.contains_key(&me) {
        Step::Refuse(
            "--bootstrap must list this node's own peer address; to enter a running cluster, use --join".into(),
        )
    } else if names.len() < founders.len() {
        Step::Refuse("two of the nodes in --bootstrap have the same --name".into())
    } else {
        let formats = answers.iter().flat_map(|(_, answer)| answer).map(|answer| answer.common_format);
        Step::Found(founders, formats.fold(Format::LATEST, Format::min))
    }
}

/// A node on its way into its cluster. An error says why it will never get there.
pub(crate) struct Bootstrap {
    control: Arc<Control>,
    consensus: Consensus,
    identity: Identity,
    profile: Profile,
    last_complaint: Instant,
}

impl Bootstrap {
    pub(super) fn new(control: Arc<Control>, consensus: Consensus, identity: Identity, profile: Profile) -> Self {
        Self { control, consensus, identity, profile, last_complaint: Instant::now() }
    }

    /// Resolves once this node has applied its own boot, and has a time.
    pub async fn run(mut self) -> Result<(), String> {
        introduce_as(&self.control, &self.identity);
        if self.identity.cluster.is_none() {
            self.find_cluster().await?;
            store_identity(&self.control, &self.identity).await?;
        }
        self.control.tasks.spawn(record_format(self.control.clone(), self.identity.clone()));
        admit_joiners(&self.control);

        if !self.identity.founders.is_empty() {
            let addresses = self.identity.founders.iter().map(|(disk, (_, address))| (*disk, address.clone()));
            self.consensus.found(addresses.collect()).await.map_err(|error| error.to_string())?;
        }
        let find_members = addresses::find_members_in_flags(self.control.clone());
        tokio::select! {
            biased;
            () = self.register_boot() => {}
            () = find_members => {}
        }
        while !self.control.set_clock() {
            self.wait("it has yet to compare its clock with a majority of the voting nodes").await;
        }
        Ok(())
    }

    async fn register_boot(&mut self) {
        loop {
            self.contact_members();
            match self.propose_boot().await {
                Ok(()) if self.registered_boot() == Some(self.control.boot) => return,
                Ok(()) => self.wait("its boot is not registered yet").await,
                Err(error) => self.wait(self.with_dial_failures(error)).await,
            }
        }
    }

    /// Pauses before a retry, and now and then says why.
    async fn wait(&mut self, why: impl std::fmt::Display) {
        if self.last_complaint.elapsed() >= COMPLAIN_EVERY {
            tracing::warn!("this node is not serving yet: {why}");
            self.last_complaint = Instant::now();
        }
        sleep(RETRY_PAUSE).await;
    }

    /// Founds or joins a cluster, and puts it in the identity.
    async fn find_cluster(&mut self) -> Result<(), String> {
        while self.identity.cluster.is_none() {
            match self.plan().await {
                Step::Found(founders, format) => {
                    let disks: Vec<_> = founders.keys().collect();
                    self.identity.cluster = Some(ClusterId(xxhash_rust::xxh3::xxh3_64(&codec::encode(&disks))));
                    self.identity.founders = founders;
                    self.identity.set_format(format);
                }
                Step::Join(members) => self.identity.cluster = self.join_through(members).await?,
                Step::Wait(why) => self.wait(why).await,
                Step::Refuse(why) => return Err(why),
            }
        }
        Ok(())
    }

    async fn plan(&self) -> Step {
        let Control { config, peers, me, .. } = &*self.control;
        if let Some(member) = &config.join {
            return Step::Join(vec![member.clone()]);
        }
        if config.bootstrap.is_empty() {
            let only_me = [(*me, (config.name.clone(), self.profile.peer.clone()))];
            return Step::Found(only_me.into(), Format::LATEST);
        }
        let ask = async |address: &String| {
            let answer = peers.call_as_stranger(address.trim(), &Introduce).await;
            (address.trim().to_owned(), answer.map_err(|error| error.to_string()))
        };
        next_step(*me, &join_all(config.bootstrap.iter().map(ask)).await)
    }

    /// Asks each member to admit this node. `None` if none of them can now.
    async fn join_through(&mut self, members: Vec<String>) -> Result<Option<ClusterId>, String> {
        let join = Join { disk: self.control.me, name: self.identity.name.clone(), peer: self.profile.peer.clone() };
        for member in members {
            let reply = match self.control.peers.call_as_stranger(&member, &join).await {
                Ok(greeted) => greeted.reply,
                Err(error) => {
                    self.wait(format!("{member} does not answer: {error}")).await;
                    continue;
                }
            };
            let Some((cluster, result)) = reply else {
                self.wait(format!("{member} cannot admit it: {NoLeader}")).await;
                continue;
            };
            return match result {
                Ok(()) => Ok(Some(cluster)),
                Err(Rejection::NameTaken) => Err(name_is_taken(&join.name)),
                Err(rejection) => Err(format!("the cluster refuses this node: {rejection}")),
            };
        }
        Ok(None)
    }

    /// A node that was removed while it was down hears nothing unless it speaks first.
    fn contact_members(&self) {
        let members = self.control.status().borrow().members.clone();
        for (disk, address) in members {
            self.control.peers.suggest_address(disk, &address);
            self.control.liveness.watch(disk);
        }
    }

    /// In a new cluster, it proposes the founding too.
    async fn propose_boot(&self) -> Result<(), NoLeader> {
        let control = &self.control;
        control.catch_up().await?;
        let mut commands = Vec::new();
        if control.metadata().members().is_empty() {
            let founders = self.identity.founders.clone();
            commands.push(Command::FoundInFormat { founders, format: self.identity.format() });
        }
        let previous = self.registered_boot();
        commands.push(Command::Boot { disk: control.me, previous, boot: control.boot, profile: self.profile.clone() });
        control.propose_all(commands).await?;
        Ok(())
    }

    fn registered_boot(&self) -> Option<BootId> {
        self.control.metadata().members().get(&self.control.me)?.boot
    }

    fn with_dial_failures(&self, error: NoLeader) -> String {
        let members = self.control.status().borrow().members.clone();
        let mut text = error.to_string();
        for (disk, address) in members {
            if let Some(cause) = self.control.peers.dial_failure(disk) {
                text += &format!(". {address} cannot be dialled: {cause}");
            }
        }
        text + ". If the nodes have all moved, give each of them --bootstrap with all the new addresses. If a majority is \
                lost for good, see `waxwing recover`"
    }
}

fn admit_joiners(control: &Arc<Control>) {
    control.peers.handle(control, |control, Join { disk, name, peer }| async move {
        let result = control.propose(Command::Join { disk, name, peer }).await.ok()?;
        if result == Err(Rejection::Superseded) {
            return None;
        }
        Some((control.peers.cluster()?, result))
    });
}

/// Sets what this node says to a stranger, and in its handshakes.
fn introduce_as(control: &Control, identity: &Identity) {
    control.peers.handle(identity, |identity, Introduce| async { identity });
    control.peers.raise_format(identity.format());
    control.stored_format.send_replace(identity.format());
    if let Some(cluster) = identity.cluster {
        control.peers.set_cluster(cluster);
    }
}

async fn store_identity(control: &Control, identity: &Identity) -> Result<(), String> {
    let disk = control.env.disk.clone();
    let stored = identity.clone();
    let written = control.env.executor.run(move || stored.write(&*disk)).await;
    written.map_err(|error| format!("the identity file cannot be written: {error}"))?;
    introduce_as(control, identity);
    Ok(())
}

/// Keeps the identity file's format equal to the cluster's.
async fn record_format(control: Arc<Control>, mut identity: Identity) {
    let mut layout = control.layout();
    while layout.wait_for(|_| control.metadata().format() > identity.format()).await.is_ok() {
        identity.set_format(control.metadata().format());
        while let Err(error) = store_identity(&control, &identity).await {
            tracing::warn!("{error}");
            sleep(COMPLAIN_EVERY).await;
        }
    }
}

fn name_is_taken(name: &str) -> String {
    format!(
        "the cluster already has a node named {name}, with another data directory. If that directory is gone for good, \
         run `waxwing cluster remove {name}` and start this node again"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(disk: u64, reply: Identity, common_format: Format) -> Introduction {
        (format!("host{disk}"), Ok(Greeted { reply, common_format }))
    }

    fn blank(disk: u64) -> Introduction {
        answer(disk, Identity::blank(format!("n{disk}"), DiskId(disk)), Format::LATEST)
    }

    fn founded_by(disk: u64, founders: &Founders) -> Introduction {
        let mut identity = Identity::blank(format!("n{disk}"), DiskId(disk));
        (identity.cluster, identity.founders) = (Some(ClusterId(1)), founders.clone());
        answer(disk, identity, Format::LATEST)
    }

    #[test]
    fn a_cluster_forms_only_when_every_founder_is_blank() {
        let silent = ("host3".to_owned(), Err("refused".to_owned()));
        assert!(matches!(next_step(DiskId(1), &[blank(1), blank(2), silent.clone()]), Step::Wait(_)));
        let Step::Found(founders, _) = next_step(DiskId(1), &[blank(1), blank(2), blank(3)]) else { panic!() };

        let slow = [founded_by(1, &founders), blank(2), silent.clone()];
        assert_eq!(next_step(DiskId(2), &slow), Step::Found(founders.clone(), Format::ONE));
        let wiped = [founded_by(1, &founders), blank(9), silent];
        assert_eq!(next_step(DiskId(9), &wiped), Step::Join(vec!["host1".into()]));
        assert!(matches!(next_step(DiskId(9), &[blank(1), blank(2)]), Step::Refuse(_)));
    }

    #[test]
    fn a_new_cluster_has_the_latest_format_that_all_its_founders_know() {
        let old = answer(2, Identity::blank("n2".into(), DiskId(2)), Format::ONE);
        assert!(matches!(next_step(DiskId(1), &[blank(1), blank(2)]), Step::Found(_, Format::LATEST)));
        assert!(matches!(next_step(DiskId(1), &[blank(1), old]), Step::Found(_, Format::ONE)));
    }
}
