//! Faults that never end, on a minority. Writes must go on, with few pauses and few rolls.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::stage::{A_MOMENT, A_WHILE, Stage, play, play_with};
use crate::api::{Code, Poll, TopicSettings};
use crate::peer::Method;
use crate::sim::host::{STALLED, name};
use crate::sim::workload::TOPIC;
use crate::sim::{Dice, trace};

/// A wait for an ack that counts as a pause.
const PAUSE: Duration = Duration::from_secs(1);
/// The longest that one fault may hold writes up.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Longer than a sick node's first back-off and the wait after it, so that a relapse would show.
const LONG: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lasting {
    HungDisk,
    /// Each job on the disk takes this many milliseconds.
    SlowDisk(u64),
    FullDisk,
    LaggingMetadata,
    /// The link to this other node is down.
    DeadLink(usize),
}

impl Stage {
    fn afflict(&mut self, node: usize, fault: Lasting) {
        tracing::debug!("{} has {fault:?} from now on", name(node));
        match fault {
            Lasting::HungDisk => self.machine(node).disk_delay.store(STALLED, Relaxed),
            Lasting::SlowDisk(millis) => self.machine(node).least_disk_delay.store(millis, Relaxed),
            Lasting::FullDisk => self.disk(node).limit_space(Some(0)),
            Lasting::LaggingMetadata => self.starve_of_metadata(node),
            Lasting::DeadLink(other) => self.cut(node, other),
        }
    }

    /// Has a group read and commit through `node` all the time, until the flag is set.
    fn keep_a_group_committing(&self, node: usize) -> Rc<Cell<bool>> {
        let is_over = Rc::new(Cell::new(false));
        let flag = is_over.clone();
        self.machines.call(node, async move |broker| {
            let mut poll = Poll { commit: true, wait: A_MOMENT, lease: Duration::from_secs(1), ..Poll::new("m") };
            while !is_over.get() {
                poll.cursor = broker.groups.poll(TOPIC, "g", &poll).await.map(|page| page.cursor).ok().or(poll.cursor);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        flag
    }

    /// Writes through each of `nodes` in turn for some time. Returns how long each write took.
    fn write_for(&mut self, time: Duration, nodes: &[usize]) -> Vec<Duration> {
        let end = self.now() + time;
        let mut waits = Vec::new();
        for node in nodes.iter().cycle() {
            let began = self.now();
            if began >= end {
                break;
            }
            self.write_named(*node);
            waits.push(self.now() - began);
            self.run_for(A_MOMENT / 3);
        }
        waits
    }

    fn segments(&self) -> u64 {
        self.metadata(|metadata| metadata.next_segment().0)
    }

    /// What the cluster, asked through a node, says is wrong with each node.
    pub(super) fn troubles(&mut self, through: usize) -> Vec<String> {
        let status = self.call(through, async |broker| broker.cluster.status().await).unwrap().unwrap();
        status.nodes.iter().map(|node| node.trouble.join(" ")).collect()
    }

    pub(super) fn is_ready(&mut self, node: usize) -> bool {
        self.call(node, async |broker| broker.readiness().is_ok()).unwrap()
    }
}

/// Afflicts one node for good, under a producer and a group, and checks all that must hold meanwhile.
fn writes_go_on(stage: &mut Stage, victim: usize, fault: Lasting) {
    let is_link = matches!(fault, Lasting::DeadLink(_));
    let well: Vec<_> = (0..stage.size()).filter(|node| *node != victim || is_link).collect();
    let group_is_over = stage.keep_a_group_committing(well[0]);
    stage.write_for(A_MOMENT, &well);
    let before = stage.segments();
    let ranges = stage.open_ranges().len() as u64;

    stage.afflict(victim, fault);
    let mut pauses = stage.write_for(LONG, &well);
    pauses.retain(|wait| *wait >= PAUSE);
    assert!(pauses.len() <= 1 && pauses.iter().all(|pause| *pause < LONGEST_PAUSE), "{fault:?}: paused for {pauses:?}");
    let rolls = stage.segments() - before;
    assert!(rolls <= 2 * ranges, "{fault:?}: {rolls} segments were opened for {ranges} ranges");

    let troubles = stage.troubles(well[0]);
    for &node in &well {
        assert!(stage.is_ready(node), "{fault:?}: {} is well, and not ready", name(node));
        assert!(is_link || troubles[node].is_empty(), "{fault:?}: {troubles:?}");
        let ends = stage.model.ends.clone();
        let topic = stage.call(node, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap();
        assert!(topic.complete && topic.ranges.iter().all(|range| ends.get(&range.id) == Some(&range.end_offset)));
    }
    let (named, is_ready) = match fault {
        Lasting::HungDisk | Lasting::SlowDisk(_) => ("disk", false),
        Lasting::FullDisk => ("full", true),
        // The leader's metadata comes from no other node.
        Lasting::LaggingMetadata if stage.leader() == Some(victim) => ("", true),
        Lasting::LaggingMetadata => ("metadata", false),
        Lasting::DeadLink(_) => ("through", true),
    };
    assert!(troubles[victim].contains(named), "{fault:?}: {troubles:?}");
    assert_eq!(stage.is_ready(victim), is_ready, "{fault:?}");
    group_is_over.set(true);
}

/// One run, with a cluster, a victim and a fault that the seed picks.
pub(in crate::sim) fn random_run(seed: u64) {
    let dice = Dice::new(!seed);
    let nodes = dice.among([3, 3, 5]);
    let replicas = dice.among([2, 3, 3]);
    let ranges = dice.among([1, 2]);
    let settings = TopicSettings { replicas: Some(replicas), ranges: Some(ranges), ..TopicSettings::default() };
    let victim = dice.within(0..nodes);
    let other = (victim + dice.within(1..nodes)) % nodes;
    let slow = Lasting::SlowDisk(dice.among([200, 2000]));
    let fault =
        dice.among([Lasting::HungDisk, slow, Lasting::FullDisk, Lasting::LaggingMetadata, Lasting::DeadLink(other)]);

    let mut stage = Stage::new(seed, nodes, settings, |_| {});
    stage.make_leader(dice.among([victim, other]));
    stage.run_for(dice.millis(0..500));
    writes_go_on(&mut stage, victim, fault);
    stage.finish();
    trace::count(&format!("lasting fault: {}", format!("{fault:?}").split('(').next().unwrap()), 1);
}

/// Plays a fault on the primary and on a follower, each as the Raft leader and not.
fn on_each_part(fault: Lasting) {
    for (part, leader) in [(0, 0), (0, 1), (1, 1), (1, 0)] {
        play(3, |stage| {
            let (_, cast) = stage.cast();
            stage.make_leader(cast[leader]);
            writes_go_on(stage, cast[part], fault);
        });
    }
}

#[test]
fn a_hung_disk_causes_one_short_pause_and_its_node_is_unready_and_named() {
    on_each_part(Lasting::HungDisk);
}

#[test]
fn a_follower_whose_disk_hangs_is_replaced_when_every_ack_needs_it() {
    play_with(3, TopicSettings { replicas: Some(2), ..TopicSettings::default() }, |stage| {
        let follower = stage.node_of(stage.head(0).replicas[1]).unwrap();
        writes_go_on(stage, follower, Lasting::HungDisk);
    });
}

#[test]
fn a_successor_does_not_wait_for_the_coordinator_to_cut_copies_that_are_past_the_commit_point() {
    play(3, |stage| {
        let (segment, [p, f1, _]) = stage.cast();
        stage.write_named(f1);
        (0..3).for_each(|node| stage.insides(node).unwrap().control.peers.ignore(&[Method::Cut]));
        stage.afflict(p, Lasting::HungDisk);
        stage.write_named(f1);
        assert_eq!(stage.seal_of(segment).unwrap().offset.0, 12);
    });
}

#[test]
fn a_primary_whose_metadata_lags_is_given_no_more_segments() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        stage.make_leader(f1);
        stage.afflict(p, Lasting::LaggingMetadata);
        stage.change(f1, 0, super::stage::Change::Roll);
        let waits = stage.write_for(LONG, &[f1]);
        assert!(waits[0] < LONGEST_PAUSE && waits[1..].iter().all(|wait| *wait < PAUSE), "{waits:?}");
        assert_ne!(stage.primary_of(0), p);
    });
}

#[test]
fn ranges_move_away_from_a_slow_disk() {
    for millis in [200, 2000] {
        play(3, |stage| {
            let (_, [p, f1, _]) = stage.cast();
            writes_go_on(stage, p, Lasting::SlowDisk(millis));
            assert_ne!(stage.primary_of(0), p);
            assert!(stage.write_for(A_WHILE, &[f1]).iter().all(|wait| *wait < A_MOMENT));
        });
    }
}

#[test]
fn nothing_moves_when_every_disk_is_equally_slow() {
    for millis in [200, 2000] {
        play(3, |stage| {
            let segment = stage.head(0);
            let leader = stage.leader();
            let group_is_over = stage.keep_a_group_committing(0);
            (0..3).for_each(|node| stage.afflict(node, Lasting::SlowDisk(millis)));
            stage.write_for(LONG, &[0, 1, 2]);
            assert_eq!((stage.head(0), stage.leader()), (segment, leader));
            assert_eq!([0, 1, 2].map(|node| stage.is_ready(node)), [true; 3]);
            group_is_over.set(true);
        });
    }
}

#[test]
fn a_node_at_a_standstill_sends_clients_elsewhere_and_still_describes_the_cluster() {
    for fault in [Lasting::HungDisk, Lasting::LaggingMetadata] {
        play(3, |stage| {
            let (_, [p, f1, _]) = stage.cast();
            stage.make_leader(f1);
            stage.afflict(p, fault);
            let group_is_over = stage.keep_a_group_committing(f1);
            stage.run_for(A_WHILE);
            group_is_over.set(true);
            let refusal = stage.call(p, async |broker| broker.topics.list().await).unwrap().unwrap_err();
            assert!(refusal.code == Code::NotReady && refusal.detail.contains("sick"), "{refusal}");
            assert!(!stage.troubles(p)[p].is_empty());
        });
    }
}

#[test]
fn with_two_disks_of_three_hung_the_range_shows_as_blocked_and_no_node_is_ready() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        stage.make_leader(p);
        [f1, f2].into_iter().for_each(|node| stage.afflict(node, Lasting::HungDisk));
        stage.run_for(3 * A_WHILE);
        assert_eq!([p, f1, f2].map(|node| stage.is_ready(node)), [false; 3]);
        assert_eq!(stage.call(p, async |broker| broker.cluster.status().await).unwrap().unwrap().blocked.len(), 1);
    });
}

#[test]
fn a_node_whose_disk_has_recovered_takes_work_again() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        writes_go_on(stage, p, Lasting::HungDisk);
        stage.heal();
        assert!(stage.is_ready(p) && stage.troubles(f1)[p].is_empty());
        assert_eq!(stage.head(0).replicas.len(), 3);
    });
}

#[test]
fn every_node_serves_every_range_while_the_link_between_two_is_down() {
    for (replicas, leader) in [(3, 0), (3, 2), (1, 0), (1, 2)] {
        let settings = TopicSettings { replicas: Some(replicas), ranges: Some(3), ..TopicSettings::default() };
        play_with(3, settings, |stage| {
            stage.make_leader(leader);
            stage.write_named(0);
            stage.cut(0, 1);
            stage.run_for(A_WHILE);
            assert!(stage.write_for(A_WHILE, &[0, 1, 2]).iter().all(|wait| *wait < PAUSE));
            for node in 0..3 {
                stage.change(node, node as u32, super::stage::Change::Roll);
                assert_eq!(stage.count_records(node), stage.model.acknowledged.len());
            }
            stage.reconnect(0, 1);
            assert!(stage.write_for(A_WHILE, &[0, 1, 2]).iter().all(|wait| *wait < PAUSE));
            assert_eq!(stage.troubles(2), [""; 3], "the direct link is used again");
        });
    }
}

#[test]
fn distant_nodes_create_topics_and_fail_over_with_the_default_settings() {
    for round_trip in [60, 200] {
        let mut stage = Stage::new(round_trip, 3, TopicSettings::default(), |cluster| {
            cluster.set_round_trip(Duration::from_millis(round_trip));
        });
        for victim in [Stage::leader_now, |stage: &Stage| stage.primary_of(0)] {
            let victim = victim(&stage);
            stage.write(victim);
            stage.kill(victim);
            stage.write_named((victim + 1) % 3);
            stage.heal();
        }
        stage.finish();
    }
}
