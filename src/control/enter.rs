//! How a node comes to serve: it founds or joins a cluster once, and registers every boot.
//!
//! A cluster forms only when every founder is blank. Its id is a hash of their disks' ids, so they
//! agree on it without a vote. A founder that is wiped later has a new disk id: its peers are no
//! longer blank, so it can only ask to join, and is refused while its name is taken.
//!
//! A new cluster has the latest format that all its founders know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use waxwing_raft::{Command, CommandResult, DiskId, Format, Profile, Rejection, codec};

use super::identity::Founders;
use super::{Control, Identity, NoLeader};
use crate::peer::{ClusterId, Greeted, request};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How often a node says what it is still waiting for.
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

/// Asks a node whose directory it has.
#[derive(Serialize, Deserialize)]
struct Introduce;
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

/// Retries with a pause, and now and then says why.
struct Patience(Instant);

impl Patience {
    async fn wait(&mut self, why: impl std::fmt::Display) {
        if self.0.elapsed() >= COMPLAIN_EVERY {
            tracing::warn!("this node is not serving yet: {why}");
            self.0 = Instant::now();
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Control {
    /// Resolves once this node has applied its own boot, or with why it never will.
    pub async fn enter(self: &Arc<Self>, mut identity: Identity, profile: Profile) -> Result<(), String> {
        let mut patience = Patience(Instant::now());
        self.introduce_as(&identity);
        if identity.cluster.is_none() {
            self.find_cluster(&mut identity, &profile.peer, &mut patience).await?;
            self.store_identity(&identity).await?;
        }
        self.tasks.spawn(self.clone().record_format(identity.clone()));
        self.peers.handle(self, |control, Join { disk, name, peer }| async move {
            let outcome = control.propose(Command::Join { disk, name, peer }).await.ok()?;
            Some((control.peers.cluster()?, outcome)).filter(|_| outcome != Err(Rejection::Superseded))
        });

        if !identity.founders.is_empty() {
            let addresses = identity.founders.iter().map(|(disk, (_, address))| (*disk, address.clone()));
            self.consensus.found(addresses.collect()).await.map_err(|error| error.to_string())?;
        }
        loop {
            // A node that was removed while it was down hears nothing unless it speaks first.
            let mut known = self.status.borrow().members.clone();
            if known.is_empty() {
                known = self.members_named_in_flags().await;
            }
            for (disk, address) in known {
                self.peers.suggest_address(disk, &address);
                self.liveness.watch(disk);
            }
            match self.register_boot(&identity, &profile).await {
                Ok(true) => break,
                Ok(false) => patience.wait("its boot is not registered yet").await,
                Err(error) => patience.wait(self.with_dial_failures(error)).await,
            }
        }
        while !self.set_clock() {
            patience.wait("it has yet to compare its clock with a majority of the voting nodes").await;
        }
        Ok(())
    }

    fn with_dial_failures(&self, error: NoLeader) -> String {
        let members = self.status.borrow().members.clone();
        let failures = members.iter().filter_map(|(disk, address)| Some((address, self.peers.dial_failure(*disk)?)));
        let causes: Vec<_> =
            failures.map(|(address, cause)| format!(". {address} cannot be dialled: {cause}")).collect();
        format!("{error}{}", causes.concat())
    }

    async fn store_identity(&self, identity: &Identity) -> Result<(), String> {
        let disk = self.env.disk.clone();
        let stored = identity.clone();
        let written = self.env.executor.run(move || stored.write(&*disk)).await;
        written.map_err(|error| format!("the identity file cannot be written: {error}"))?;
        self.introduce_as(identity);
        Ok(())
    }

    /// Keeps the identity file's format equal to the cluster's.
    async fn record_format(self: Arc<Self>, mut identity: Identity) {
        let mut layout = self.layout();
        while layout.wait_for(|_| self.metadata().format() > identity.format()).await.is_ok() {
            identity.set_format(self.metadata().format());
            while let Err(error) = self.store_identity(&identity).await {
                tracing::warn!("{error}");
                sleep(COMPLAIN_EVERY).await;
            }
        }
    }

    /// For a node that has joined, and that Raft has yet to reach.
    async fn members_named_in_flags(&self) -> BTreeMap<DiskId, String> {
        let ask = async |address: &String| {
            let identity = self.peers.call_as_stranger(address.trim(), &Introduce).await.ok()?.reply;
            (identity.cluster == self.peers.cluster()).then(|| (identity.disk, address.trim().to_owned()))
        };
        join_all(self.config.join.iter().chain(&self.config.bootstrap).map(ask)).await.into_iter().flatten().collect()
    }

    fn introduce_as(&self, identity: &Identity) {
        self.peers.handle(identity, |identity, Introduce| async { identity });
        self.peers.raise_format(identity.format());
        identity.cluster.into_iter().for_each(|cluster| self.peers.enter(cluster));
    }

    /// Founds or joins a cluster, and puts it in `identity`.
    async fn find_cluster(
        &self,
        identity: &mut Identity,
        address: &str,
        patience: &mut Patience,
    ) -> Result<(), String> {
        let (name, bootstrap) = (&self.config.name, &self.config.bootstrap);
        loop {
            let step = match &self.config.join {
                Some(member) => Step::Join(vec![member.clone()]),
                None if bootstrap.is_empty() => {
                    Step::Found([(self.me, (name.clone(), address.to_owned()))].into(), Format::LATEST)
                }
                None => {
                    let ask = async |address: &String| {
                        let answer = self.peers.call_as_stranger(address.trim(), &Introduce).await;
                        (address.trim().to_owned(), answer.map_err(|error| error.to_string()))
                    };
                    next_step(self.me, &join_all(bootstrap.iter().map(ask)).await)
                }
            };
            match step {
                Step::Found(founders, format) => {
                    let disks: Vec<_> = founders.keys().collect();
                    identity.cluster = Some(ClusterId(xxhash_rust::xxh3::xxh3_64(&codec::encode(&disks))));
                    identity.founders = founders;
                    identity.set_format(format);
                    return Ok(());
                }
                Step::Join(members) => {
                    for member in members {
                        let join = Join { disk: self.me, name: name.clone(), peer: address.to_owned() };
                        match self.peers.call_as_stranger(&member, &join).await.map(|answer| answer.reply) {
                            Ok(Some((cluster, Ok(())))) => {
                                identity.cluster = Some(cluster);
                                return Ok(());
                            }
                            Ok(Some((_, Err(Rejection::NameTaken)))) => return Err(name_is_taken(name)),
                            Ok(Some((_, Err(rejection)))) => {
                                return Err(format!("the cluster refuses this node: {rejection}"));
                            }
                            Ok(None) => patience.wait(format!("{member} cannot admit it: {NoLeader}")).await,
                            Err(error) => patience.wait(format!("{member} does not answer: {error}")).await,
                        }
                    }
                }
                Step::Wait(why) => patience.wait(why).await,
                Step::Refuse(why) => return Err(why),
            }
        }
    }

    /// Returns whether the local metadata now shows this boot.
    async fn register_boot(&self, identity: &Identity, profile: &Profile) -> Result<bool, NoLeader> {
        let registered = || self.metadata().members().get(&self.me).and_then(|member| member.boot);
        self.catch_up().await?;
        let found = Command::FoundInFormat { founders: identity.founders.clone(), format: identity.format() };
        let found = self.metadata().members().is_empty().then_some(found);
        let boot = Command::Boot { disk: self.me, previous: registered(), boot: self.boot, profile: profile.clone() };
        self.propose_all(found.into_iter().chain([boot]).collect()).await?;
        Ok(registered() == Some(self.boot))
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
