//! Records that too few disks hold, and the operator's commands that give records up.

use std::collections::BTreeSet;
use std::time::Duration;

use super::stage::{A_MOMENT, A_WHILE, Change, Stage, play, play_with};
use crate::api::{Code, Error, Poll, ReadOptions, Start, TopicSettings};
use crate::broker::FramePage;
use crate::sim::damage::path;
use crate::sim::host::name;
use crate::sim::model::Position;
use crate::sim::workload::TOPIC;
use crate::sim::{Dice, trace};

fn two_replicas() -> TopicSettings {
    TopicSettings { replicas: Some(2), ..TopicSettings::default() }
}

/// The nodes of a segment of two replicas in a cluster of three, and then the third, which leads.
fn cast_of_two(stage: &mut Stage) -> [usize; 3] {
    let [p, f1] = [0, 1].map(|rank| stage.node_of(stage.head(0).replicas[rank]).unwrap());
    stage.make_leader(3 - p - f1);
    [p, f1, 3 - p - f1]
}

// In the next three, the count of copies that the simulator makes at every ack is the main check.

#[test]
fn a_record_that_a_frozen_follower_never_took_is_acknowledged_only_in_the_successor() {
    play_with(3, two_replicas(), |stage| {
        let segment = stage.head(0).id;
        let [p, f1, _] = cast_of_two(stage);
        stage.write(p);
        stage.pause(f1);
        assert_eq!(stage.write(p).appended[0].first_offset, 1);
        assert_eq!(stage.seal_of(segment).unwrap().offset.0, 1);
    });
}

#[test]
fn a_record_and_its_retry_are_not_acknowledged_while_both_followers_are_full() {
    for restarts in [false, true] {
        play(3, |stage| {
            let (segment, [p, f1, f2]) = stage.cast();
            stage.write(p);
            stage.hold(p, f1);
            stage.hold(p, f2);
            let write = stage.named();
            let sent = stage.send(p, &write);
            stage.run_for(A_MOMENT);
            [f1, f2].into_iter().for_each(|node| stage.disk(node).limit_space(Some(0)));
            stage.until("they know", |cluster| {
                [f1, f2].iter().all(|f| cluster.insides(*f).unwrap().copies.store().is_full())
            });
            if restarts {
                stage.kill(p);
                stage.start(p);
            }
            stage.others(p).for_each(|other| stage.reconnect(p, other));
            stage.await_seal(segment);
            assert!(stage.outcome(sent).is_none_or(|outcome| outcome.is_err()));
            assert!(stage.attempt(p, &write).is_err());

            stage.heal();
            stage.attempt(f1, &write).unwrap();
            assert_eq!(stage.count_records(f2), 13);
        });
    }
}

#[test]
fn a_retry_of_a_record_in_a_thin_seal_waits_for_a_repair_that_gets_no_grace() {
    play_with(3, two_replicas(), |stage| {
        let segment = stage.head(0).id;
        let [p, f1, _] = cast_of_two(stage);
        stage.write(p);
        stage.pause(f1);
        let write = stage.named();
        stage.send(p, &write);
        stage.run_for(A_MOMENT);
        stage.kill(p);
        stage.kill(f1);
        stage.end_faults();
        stage.start(p);
        assert_eq!(stage.await_seal(segment).offset.0, 13);
        assert!(stage.attempt(p, &write).unwrap().duplicate);
    });
}

#[test]
fn a_range_recovers_unaided_when_only_its_live_primarys_copy_is_left() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.write(p);
        stage.run_for(A_MOMENT);
        for follower in [f1, f2] {
            stage.kill(follower);
            stage.disk(follower).lose_file(&path(segment, "log"));
            stage.start(follower);
        }
        assert_eq!(stage.await_seal(segment).offset.0, 1);
    });
}

#[test]
fn a_spare_node_gets_a_copy_that_a_full_follower_has_no_room_for() {
    play(4, |stage| {
        let (segment, [p, _, f2]) = stage.cast();
        stage.write(p);
        stage.disk(f2).limit_space(Some(0));
        stage.run_for(A_WHILE / 4);
        stage.write(p);
        stage.change(p, 0, Change::Roll);
        let spare = stage.leader_now();
        let full = stage.insides(f2).unwrap().control.me;
        stage.until("the spare node has taken its place", |cluster| {
            let is_replaced = cluster.metadata(|metadata| !metadata.segment(segment).unwrap().involves(full));
            is_replaced && cluster.disk(spare).contents(&path(segment, "settled")).is_some()
        });
    });
}

#[test]
fn removing_the_node_that_a_blocked_range_waits_for_is_refused_and_forcing_that_seals_nothing() {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.cut(p, f2);
        (0..3).for_each(|_| drop(stage.write(p)));
        stage.kill(p);
        stage.kill(f1);
        let journal = stage.disk(f1).contents("journal/log").unwrap();
        let last_record = journal.windows(20).position(|bytes| bytes == [2; 20]).unwrap();
        stage.disk(f1).flip_bit("journal/log", last_record);
        stage.start(f1);
        stage.run_for(A_WHILE);

        let refusal = stage.remove_with(p, false).unwrap_err();
        assert!(refusal.code == Code::LastCopy && refusal.detail.contains(TOPIC), "{refusal}");
        stage.remove_with(p, true).unwrap();
        stage.run_for(A_WHILE);
        assert_eq!(stage.seal_of(segment), None);

        let forced =
            stage.call(f1, async move |broker| broker.cluster.force_seal(segment.0, true).await).unwrap().unwrap();
        stage.model.give_up(0, forced.end_offset);
        stage.wipe(p);
    });
}

#[test]
fn a_node_with_the_only_sound_copy_is_not_removed_however_many_are_listed() {
    play_with(3, two_replicas(), |stage| {
        let segment = stage.head(0).id;
        let [p, f1, _] = cast_of_two(stage);
        stage.write(p);
        stage.change(p, 0, Change::Roll);
        stage.heal();
        stage.kill(p);
        stage
            .call(f1, async move |broker| broker.replication.copies.store().condemn(segment, "a test").await)
            .unwrap()
            .unwrap();
        assert_eq!(stage.remove_with(p, false).unwrap_err().code, Code::LastCopy);
    });
}

/// A reader that follows every cursor that it is given, also those in errors.
struct Reader {
    is_in_group: bool,
    cursor: Option<String>,
    seen: BTreeSet<Position>,
}

impl Reader {
    fn new(is_in_group: bool) -> Self {
        Self { is_in_group, cursor: None, seen: BTreeSet::new() }
    }

    fn ask(
        &self,
        stage: &Stage,
        node: usize,
        wait: Duration,
    ) -> tokio::sync::oneshot::Receiver<Result<FramePage, Error>> {
        let cursor = self.cursor.clone();
        let is_in_group = self.is_in_group;
        stage.machines.call(node, async move |broker| match is_in_group {
            true => broker.groups.poll(TOPIC, "g", &Poll { cursor, wait, commit: true, ..Poll::new("m") }).await,
            false => {
                let start = cursor.map_or(Start::Earliest, Start::Cursor);
                broker.pages.read(TOPIC, &ReadOptions { wait, ..start.into() }).await
            }
        })
    }

    /// Returns whether the answer shows that the reader has caught up.
    fn take(&mut self, stage: &mut Stage, answer: Result<FramePage, Error>) -> bool {
        match answer {
            Ok(page) => {
                self.seen.extend(stage.model.observe(&page.frames).into_iter().map(|(position, _)| position));
                self.cursor = Some(page.cursor);
                return page.frames.is_empty();
            }
            Err(error) if error.code == Code::RecordsLost => self.cursor = error.cursor,
            Err(error) => assert!(error.code.is_transient(), "{error}"),
        }
        false
    }

    fn catch_up(&mut self, stage: &mut Stage, node: usize) {
        for _ in 0..100 {
            let asked = self.ask(stage, node, Duration::ZERO);
            let answer = stage.wait(asked).unwrap();
            if self.take(stage, answer) {
                return;
            }
        }
        panic!("a reader does not catch up");
    }
}

/// How a forced seal comes about, and what follows it.
struct Loss {
    /// How many records reach all three copies, how many more are read and then lost, and how many follow.
    kept: usize,
    lost: usize,
    later: usize,
    /// The readers are waiting for records when the seal is forced.
    are_parked: bool,
    /// The operator first removes one of the dead nodes.
    removes: bool,
}

fn readers_miss_no_new_record(stage: &mut Stage, loss: &Loss) {
    let (segment, [p, f1, f2]) = stage.cast();
    let node = stage.leader_now();
    (0..loss.kept).for_each(|_| drop(stage.write(p)));
    stage.run_for(A_MOMENT);
    stage.isolate(f2);
    (0..loss.lost).for_each(|_| drop(stage.write(p)));
    let mut readers = [false, true].map(Reader::new);
    readers.iter_mut().for_each(|reader| reader.catch_up(stage, node));

    stage.wipe(p);
    stage.wipe(f1);
    stage.end_faults();
    stage.run_for(A_WHILE);
    if loss.removes {
        stage.remove_with(p, true).unwrap();
    }
    let parked = readers.each_ref().map(|reader| loss.are_parked.then(|| reader.ask(stage, node, 10 * A_WHILE)));
    let forced =
        stage.call(node, async move |broker| broker.cluster.force_seal(segment.0, true).await).unwrap().unwrap();
    assert_eq!(forced.end_offset, loss.kept as u64);
    stage.model.give_up(0, forced.end_offset);
    (0..loss.later).for_each(|_| drop(stage.write(node)));

    for (reader, parked) in readers.iter_mut().zip(parked) {
        reader.seen.clear();
        if let Some(parked) = parked {
            let answer = stage.wait(parked).unwrap();
            reader.take(stage, answer);
        }
        reader.catch_up(stage, f2);
        let new = (loss.kept..loss.kept + loss.later).map(|offset| (0, offset as u64));
        assert_eq!(reader.seen, new.collect(), "in a group: {}", reader.is_in_group);
    }
    for dead in [p, f1] {
        if stage.metadata(|metadata| metadata.member_named(&name(dead)).is_some()) {
            stage.remove_with(dead, true).unwrap();
        }
    }
}

#[test]
fn after_a_forced_seal_neither_a_cursor_nor_a_group_takes_new_records_for_ones_it_has_read() {
    for are_parked in [false, true] {
        let loss = Loss { kept: 0, lost: 100, later: 105, are_parked, removes: false };
        play(5, |stage| readers_miss_no_new_record(stage, &loss));
    }
}

/// One forced seal, of a shape that the seed picks.
pub(in crate::sim) fn random_run(seed: u64) {
    let dice = Dice::new(!seed);
    let loss = Loss {
        kept: dice.within(0..5),
        lost: dice.within(0..12),
        later: dice.within(1..12),
        are_parked: dice.one_in(2),
        removes: dice.one_in(2),
    };
    let mut stage = Stage::new(seed, 5, TopicSettings::default(), |_| {});
    readers_miss_no_new_record(&mut stage, &loss);
    stage.finish();
    trace::count("fault: forced seal under readers", 1);
}
