//! The protocol by which one group's members agree on who reads what. No I/O happens here.
//!
//! Any change of members starts a **rebalance**, which has two phases:
//!
//! 1. **Joining.** Each member hears of it at its next heartbeat, and sends JoinGroup. Once all have, or their time is
//!    up, a new **generation** begins. One member is made the leader, and is told what each has subscribed to.
//! 2. **Syncing.** Each member sends SyncGroup, and the leader's has everyone's assignment. The generation is stored,
//!    and then each is told its own.
//!
//! A static member that restarts takes its former self's place and assignment, with no rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use waxwing_raft::{Generation, GenerationMember};

use super::member::{Answer, Identity, Join, Joined, Member, Share, Subscriber, Sync, Synced, size_of_all};

const MAX_MEMBERS: usize = 2000;
/// All of a group's subscriptions go into one answer, and with its assignments into one Raft entry.
const MAX_SUBSCRIPTION_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    Joining { until: Instant },
    Syncing,
    Stable,
}

/// An answer that waits until what it says has been stored.
enum Held {
    Joined(Answer<Joined>, Joined),
    Synced(Answer<Synced>, Synced),
    Left(Answer<()>),
}

/// An id that a new member may join with.
struct Offer {
    lapses: Instant,
    _share: Share,
}

pub(super) struct Group {
    pub phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    offers: BTreeMap<String, Offer>,
    /// Its generation must be stored before the held answers are released.
    pub is_unstored: bool,
    held: Vec<Held>,
}

impl Group {
    pub fn restore(stored: &Generation, now: Instant) -> Self {
        let restore = |(id, member): (&String, _)| (id.clone(), Member::restore(member, &stored.protocol, now));
        Self {
            phase: if stored.members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: stored.number,
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            leader: stored.leader.clone(),
            members: stored.members.iter().map(restore).collect(),
            offers: BTreeMap::new(),
            is_unstored: false,
            held: Vec::new(),
        }
    }

    pub fn to_stored(&self) -> Generation {
        Generation {
            number: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.iter().map(|(id, member)| (id.clone(), member.to_stored(&self.protocol))).collect(),
        }
    }

    pub fn release_answers(&mut self) {
        for held in self.held.drain(..) {
            match held {
                Held::Joined(answer, joined) => _ = answer.send(Ok(joined)),
                Held::Synced(answer, synced) => _ = answer.send(Ok(synced)),
                Held::Left(answer) => _ = answer.send(Ok(())),
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Empty && self.offers.is_empty()
    }

    pub fn join(&mut self, join: Join, answer: Answer<Joined>, now: Instant) {
        let id = join.identity.member_id.clone();
        let former_id = match self.check_join(&join) {
            Ok(former_id) => former_id,
            Err(error) => return refuse(answer, error),
        };
        if join.is_new && join.takes_offer && join.identity.instance_id.is_none() {
            self.offers.insert(id, Offer { lapses: now + join.session_timeout, _share: join.share });
            return refuse(answer, ResponseError::MemberIdRequired);
        }
        self.offers.remove(&id);
        self.protocol_type.clone_from(&join.protocol_type);
        match former_id {
            Some(former_id) if former_id != id => self.replace_static(&former_id, join, answer, now),
            Some(_) => self.rejoin(join, answer, now),
            None => {
                let mut member = Member::restore(&GenerationMember::default(), "", now);
                member.update(join, now);
                self.members.insert(id.clone(), member);
                self.await_rebalance(&id, answer, now);
            }
        }
    }

    /// Returns the id by which the group knows the joiner already, if it does.
    fn check_join(&self, join: &Join) -> Result<Option<String>, ResponseError> {
        let Identity { member_id, instance_id } = &join.identity;
        let former_id = match instance_id {
            _ if !join.is_new && !self.offers.contains_key(member_id) => {
                self.check_member(&join.identity).map(|()| Some(member_id))?
            }
            Some(instance_id) => self.id_of_instance(instance_id),
            None => None,
        };
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != former_id).map(|(_, member)| member);
        let is_known_to_all = |name: &str| others().all(|member| member.subscription(name).is_some());
        let has_same_type = others().next().is_none() || join.protocol_type == self.protocol_type;
        let has_common_protocol = join.protocols.iter().any(|protocol| is_known_to_all(&protocol.name));
        if join.protocol_type.is_empty() || !has_same_type || !has_common_protocol {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let bytes = others().map(|member| size_of_all(&member.protocols)).sum::<usize>() + size_of_all(&join.protocols);
        let is_crowded = join.is_new && former_id.is_none() && self.members.len() + self.offers.len() >= MAX_MEMBERS;
        if is_crowded || bytes > MAX_SUBSCRIPTION_BYTES {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(former_id.cloned())
    }

    fn rejoin(&mut self, join: Join, answer: Answer<Joined>, now: Instant) {
        let id = join.identity.member_id.clone();
        let member = self.member_mut(&id);
        let is_unchanged = member.protocols == join.protocols;
        member.update(join, now);
        // A leader joins again when it wants to assign anew, as after a topic has got more partitions.
        let has_only_lost_its_answer = match self.phase {
            Phase::Syncing => is_unchanged,
            Phase::Stable => is_unchanged && id != self.leader,
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if has_only_lost_its_answer {
            self.held.push(Held::Joined(answer, self.joined(&id)));
        } else {
            self.await_rebalance(&id, answer, now);
        }
    }

    fn replace_static(&mut self, former_id: &str, join: Join, answer: Answer<Joined>, now: Instant) {
        let id = join.identity.member_id.clone();
        let can_skip_assigning = join.can_skip_assigning;
        let mut member = self.members.remove(former_id).expect("the joiner was found among the members");
        member.turn_away(ResponseError::FencedInstanceId);
        member.update(join, now);
        self.members.insert(id.clone(), member);
        let is_leader = self.leader == former_id;
        if is_leader {
            self.leader.clone_from(&id);
        }
        // While the members sync, the leader may be assigning to the former id.
        if self.phase != Phase::Stable || self.choose_protocol() != self.protocol {
            return self.await_rebalance(&id, answer, now);
        }
        let mut joined = self.joined(&id);
        if is_leader && can_skip_assigning {
            joined.skips_assigning = true;
        } else if is_leader {
            // An older client would assign anew if it knew that it leads.
            joined = Joined { leader: former_id.to_owned(), members: Vec::new(), ..joined };
        }
        self.is_unstored = true;
        self.held.push(Held::Joined(answer, joined));
    }

    fn await_rebalance(&mut self, id: &str, answer: Answer<Joined>, now: Instant) {
        let member = self.member_mut(id);
        member.turn_away(ResponseError::RebalanceInProgress);
        member.joining = Some(answer);
        self.rebalance(now);
    }

    /// Starts a rebalance unless one is under way, and ends its first phase if nobody is missing.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.phase = Phase::Joining { until: now + self.rebalance_timeout() };
            for member in self.members.values_mut() {
                member.sync_by = None;
                if let Some(answer) = member.syncing.take() {
                    member.last_heard = now;
                    _ = answer.send(Err(ResponseError::RebalanceInProgress));
                }
            }
        }
        if self.offers.is_empty() && self.members.values().all(|member| member.joining.is_some()) {
            self.begin_generation(now);
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        // A static member stays until its session is over, since it may only be restarting.
        self.members.retain(|_, member| member.joining.is_some() || member.instance_id.is_some());
        if self.members.is_empty() {
            self.generation += 1;
            self.phase = Phase::Empty;
            self.protocol.clear();
            self.leader.clear();
            self.is_unstored = true;
            return;
        }
        let has_joined = |id: &&String| self.members.get(*id).is_some_and(|member| member.joining.is_some());
        let Some(leader) = [&self.leader].into_iter().chain(self.members.keys()).find(has_joined) else {
            self.phase = Phase::Joining { until: now + self.rebalance_timeout() };
            return;
        };
        self.leader = leader.clone();
        self.generation += 1;
        self.protocol = self.choose_protocol();
        self.phase = Phase::Syncing;
        let sync_by = now + self.rebalance_timeout();
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            let joined = self.joined(&id);
            let member = self.member_mut(&id);
            if let Some(answer) = member.joining.take() {
                member.last_heard = now;
                member.sync_by = Some(sync_by);
                self.held.push(Held::Joined(answer, joined));
            }
        }
    }

    /// Each member votes for the one that it likes best, among those that all of them know.
    fn choose_protocol(&self) -> String {
        let is_known_to_all = |name: &&String| self.members.values().all(|member| member.subscription(name).is_some());
        let mut votes = BTreeMap::<&String, usize>::new();
        for member in self.members.values() {
            if let Some(choice) = member.protocols.iter().map(|protocol| &protocol.name).find(is_known_to_all) {
                *votes.entry(choice).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|(name, count)| (*count, **name == self.protocol));
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn joined(&self, id: &str) -> Joined {
        let subscriber = |(id, member): (&String, &Member)| Subscriber {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            subscription: member.subscription(&self.protocol).cloned().unwrap_or_default(),
        };
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: if id == self.leader { self.members.iter().map(subscriber).collect() } else { Vec::new() },
            skips_assigning: false,
        }
    }

    pub fn sync(&mut self, sync: Sync, answer: Answer<Synced>, now: Instant) {
        let id = &sync.identity.member_id;
        let is_consistent = sync.protocol_type.is_none_or(|named| named == self.protocol_type)
            && sync.protocol.is_none_or(|named| named == self.protocol);
        match self.heartbeat(&sync.identity, sync.generation, now) {
            Ok(()) if !is_consistent => return refuse(answer, ResponseError::InconsistentGroupProtocol),
            Ok(()) => {}
            Err(error) => return refuse(answer, error),
        }
        let member = self.member_mut(id);
        member.turn_away(ResponseError::RebalanceInProgress);
        member.sync_by = None;
        member.syncing = Some(answer);

        if self.phase == Phase::Syncing && *id == self.leader {
            let mut assignments: BTreeMap<_, _> = sync.assignments.into_iter().collect();
            for (id, member) in &mut self.members {
                member.assignment = assignments.remove(id).unwrap_or_default();
            }
            self.phase = Phase::Stable;
            self.is_unstored = true;
        }
        if self.phase == Phase::Stable {
            self.answer_syncs(now);
        }
    }

    fn answer_syncs(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            let Some(answer) = member.syncing.take() else { continue };
            member.last_heard = now;
            let synced = Synced {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment.clone(),
            };
            self.held.push(Held::Synced(answer, synced));
        }
    }

    pub fn heartbeat(&mut self, identity: &Identity, generation: i32, now: Instant) -> Result<(), ResponseError> {
        self.hear_from(identity, generation, now)?;
        if let Phase::Joining { .. } = self.phase { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Returns the generation that the commit belongs to, or `None` for one from outside a group that has no members.
    ///
    /// A member may commit until it has joined again, which is how it hands its partitions over.
    pub fn check_commit(
        &mut self,
        identity: &Identity,
        generation: i32,
        now: Instant,
    ) -> Result<Option<i32>, ResponseError> {
        if generation < 0 && self.phase == Phase::Empty {
            return Ok(None);
        }
        self.hear_from(identity, generation, now)?;
        if self.phase == Phase::Syncing { Err(ResponseError::RebalanceInProgress) } else { Ok(Some(generation)) }
    }

    fn hear_from(&mut self, identity: &Identity, generation: i32, now: Instant) -> Result<(), ResponseError> {
        self.check_member(identity)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.member_mut(&identity.member_id).last_heard = now;
        Ok(())
    }

    /// An operator may name a static member by its instance alone.
    pub fn leave(&mut self, mut identity: Identity, answer: Answer<()>, now: Instant) {
        if identity.member_id.is_empty()
            && let Some(id) = identity.instance_id.as_ref().and_then(|instance| self.id_of_instance(instance))
        {
            identity.member_id.clone_from(id);
        }
        if self.offers.remove(&identity.member_id).is_some() {
            self.expire(now);
        } else if let Err(error) = self.check_member(&identity) {
            return refuse(answer, error);
        } else {
            self.member_mut(&identity.member_id).turn_away(ResponseError::UnknownMemberId);
            self.members.remove(&identity.member_id);
            self.rebalance(now);
        }
        self.held.push(Held::Left(answer));
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let of_phase = if let Phase::Joining { until } = self.phase { Some(until) } else { None };
        let of_members = self.members.values().filter_map(Member::deadline);
        of_members.chain(self.offers.values().map(|offer| offer.lapses)).chain(of_phase).min()
    }

    pub fn expire(&mut self, now: Instant) {
        self.offers.retain(|_, offer| offer.lapses > now);
        let members_before = self.members.len();
        self.members.retain(|_, member| member.deadline().is_none_or(|deadline| deadline > now));
        match self.phase {
            Phase::Joining { until } if until <= now => self.begin_generation(now),
            Phase::Joining { .. } => self.rebalance(now),
            _ if self.members.len() < members_before => self.rebalance(now),
            _ => {}
        }
    }

    /// A static member that has been replaced is told so, and then stops.
    fn check_member(&self, Identity { member_id, instance_id }: &Identity) -> Result<(), ResponseError> {
        match instance_id.as_ref().map(|instance| self.id_of_instance(instance)) {
            Some(Some(current)) if current != member_id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ if self.members.contains_key(member_id) => Ok(()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    fn id_of_instance(&self, instance: &str) -> Option<&String> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member has been checked")
    }

    /// The longest that any member has asked for.
    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}

/// Its asker may have gone meanwhile.
fn refuse<T>(answer: Answer<T>, error: ResponseError) {
    _ = answer.send(Err(error));
}
