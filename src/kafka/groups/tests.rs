use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot::{self, Receiver};
use tokio::time::Instant;
use waxwing_raft::Generation;

use super::group::{Group, Phase};
use super::member::{Identity, Join, Joined, Protocol, Sync, Synced};

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

type Waiting<T> = Receiver<Result<T, ResponseError>>;

/// A group, with the part of its task that stores generations and keeps time.
struct Bench {
    group: Group,
    stored: Generation,
    now: Instant,
}

/// `a2@one` is member `a2`, of the static instance `one`.
fn who(name: &str) -> Identity {
    let (member_id, instance_id) = name.split_once('@').map_or((name, None), |(id, instance)| (id, Some(instance)));
    Identity { member_id: member_id.into(), instance_id: instance_id.map(Into::into) }
}

fn join_of(name: &str, is_new: bool) -> Join {
    Join {
        identity: who(name),
        is_new,
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol { name: "range".into(), subscription: Bytes::new() }],
        can_skip_assigning: true,
        ..Join::default()
    }
}

fn answer<T>(mut waiting: Waiting<T>) -> Result<T, ResponseError> {
    waiting.try_recv().expect("it has been answered")
}

impl Bench {
    /// Generation 2, which `leader` leads. Each member's assignment is its own id.
    fn stable(leader: &str, other: &str) -> Self {
        let now = Instant::now();
        let mut bench = Self { group: Group::restore(&Generation::default(), now), stored: Generation::default(), now };
        answer(bench.join(join_of(leader, true))).unwrap();
        let joined = [bench.join(join_of(other, true)), bench.join(join_of(leader, false))].map(answer);
        assert_eq!(joined.map(|joined| joined.unwrap().members.len()), [0, 2]);
        let synced = [bench.sync(other, 2, &[]), bench.sync(leader, 2, &[leader, other])].map(answer);
        assert_eq!(synced[0].as_ref().unwrap().assignment, who(other).member_id);
        bench
    }

    fn settle(&mut self) {
        if std::mem::take(&mut self.group.is_unstored) {
            self.stored = self.group.to_stored();
        }
        self.group.release_answers();
    }

    fn join(&mut self, join: Join) -> Waiting<Joined> {
        let (answer, waiting) = oneshot::channel();
        self.group.join(join, answer, self.now);
        self.settle();
        waiting
    }

    fn sync(&mut self, name: &str, generation: i32, assigned: &[&str]) -> Waiting<Synced> {
        let assignments = assigned.iter().map(|name| (who(name).member_id, who(name).member_id.into())).collect();
        let (answer, waiting) = oneshot::channel();
        self.group.sync(Sync { identity: who(name), generation, assignments, ..Sync::default() }, answer, self.now);
        self.settle();
        waiting
    }

    fn heartbeat(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.heartbeat(&who(name), generation, self.now)
    }

    fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= until) {
            self.group.expire(deadline);
            self.settle();
        }
        self.now = until;
    }
}

#[test]
fn a_group_settles_when_its_leader_dies_between_join_and_sync() {
    let mut bench = Bench::stable("a", "b");
    let joins = [bench.join(join_of("c", true)), bench.join(join_of("a", false)), bench.join(join_of("b", false))];
    assert!(joins.map(answer).iter().all(|joined| joined.as_ref().unwrap().leader == "a"));
    let waiting = bench.sync("b", 3, &[]);
    bench.wait(SESSION);
    assert_eq!(answer(waiting), Err(ResponseError::RebalanceInProgress));
    let joined = answer(bench.join(join_of("b", false))).unwrap();
    assert_eq!((joined.generation, joined.leader.as_str(), joined.members.len()), (4, "b", 1));
    answer(bench.sync("b", 4, &["b"])).unwrap();
    assert_eq!((bench.group.phase, bench.stored.number), (Phase::Stable, 4));
}

#[test]
fn a_member_that_only_sends_heartbeats_holds_up_neither_phase_for_ever() {
    for has_joined in [false, true] {
        let mut bench = Bench::stable("a", "b");
        let _joins = [bench.join(join_of("c", true)), bench.join(join_of("b", false))];
        let generation = if has_joined { answer(bench.join(join_of("a", false))).unwrap().generation } else { 2 };
        for _ in 0..REBALANCE.as_secs() {
            assert_ne!(bench.heartbeat("a", generation), Err(ResponseError::UnknownMemberId));
            _ = [bench.heartbeat("b", generation), bench.heartbeat("c", generation)];
            bench.wait(Duration::from_secs(1));
        }
        assert_eq!(bench.heartbeat("a", generation), Err(ResponseError::UnknownMemberId));
    }
}

#[test]
fn a_static_member_that_restarts_keeps_its_assignment_and_fences_its_former_self() {
    let mut bench = Bench::stable("a@one", "b");
    let joined = answer(bench.join(join_of("a2@one", true))).unwrap();
    assert_eq!((joined.generation, joined.leader.as_str(), joined.skips_assigning), (2, "a2", true));
    assert_eq!(answer(bench.sync("a2@one", 2, &[])).unwrap().assignment, "a");
    assert_eq!(bench.heartbeat("a@one", 2), Err(ResponseError::FencedInstanceId));
    assert_eq!(bench.heartbeat("b", 2), Ok(()));
    assert!(bench.stored.members.contains_key("a2"));
}

#[test]
fn a_new_coordinator_goes_on_with_the_stored_generation_until_its_members_fall_silent() {
    let mut bench = Bench::stable("a", "b");
    bench.group = Group::restore(&bench.stored, bench.now);
    assert_eq!(bench.heartbeat("b", 2), Ok(()));
    assert_eq!(bench.group.check_commit(&who(""), -1, bench.now), Err(ResponseError::UnknownMemberId));
    bench.wait(SESSION);
    assert!(bench.stored.members.is_empty());
    assert_eq!(bench.group.check_commit(&who(""), -1, bench.now), Ok(None));
}

#[test]
fn a_member_may_commit_until_the_next_generation_begins() {
    let mut bench = Bench::stable("a", "b");
    let _joins = [bench.join(join_of("c", true)), bench.join(join_of("a", false))];
    assert_eq!(bench.group.check_commit(&who("b"), 2, bench.now), Ok(Some(2)));
    answer(bench.join(join_of("b", false))).unwrap();
    assert_eq!(bench.group.check_commit(&who("b"), 2, bench.now), Err(ResponseError::IllegalGeneration));
    assert_eq!(bench.group.check_commit(&who("b"), 3, bench.now), Err(ResponseError::RebalanceInProgress));
}

#[test]
fn an_offered_id_holds_a_rebalance_up_only_until_it_lapses_and_a_stranger_is_refused() {
    let mut bench = Bench::stable("a", "b");
    let offered = bench.join(Join { takes_offer: true, ..join_of("c", true) });
    assert_eq!(answer(offered), Err(ResponseError::MemberIdRequired));
    let joins = [bench.join(join_of("a", false)), bench.join(join_of("b", false))];
    bench.wait(SESSION);
    assert_eq!(joins.map(|waiting| answer(waiting).unwrap().generation), [3, 3]);
    assert_eq!(answer(bench.join(join_of("c", false))), Err(ResponseError::UnknownMemberId));
    let other_type = Join { protocol_type: "connect".into(), ..join_of("d", true) };
    assert_eq!(answer(bench.join(other_type)), Err(ResponseError::InconsistentGroupProtocol));
}
