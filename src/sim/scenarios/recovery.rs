//! A majority is lost for good, and a cluster of one is made from a survivor. Its report must be true.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use waxwing_storage::disk::{Fault, SimDisk};
use waxwing_storage::{Executor, SegmentId};

use super::stage::{A_MOMENT, A_WHILE, Change, Stage};
use crate::api::{Code, Error, Poll, ReadOptions, Start, TopicSettings};
use crate::peer::ClusterId;
use crate::recovery::{self, Consent, Report, TopicReport};
use crate::sim::damage::path;
use crate::sim::host::name;
use crate::sim::model::{Position, RecordId};
use crate::sim::workload::TOPIC;
use crate::sim::{Dice, trace};

const GROUP: &str = "workers";

type Records = BTreeMap<Position, RecordId>;

#[test]
fn a_survivor_gives_back_what_it_reports_and_no_reader_passes_over_a_new_record() {
    (0..8).for_each(random_run);
}

pub(in crate::sim) fn random_run(seed: u64) {
    println!("seed {seed}");
    let dice = Dice::new(!seed);
    let nodes = dice.among([3, 3, 5]);
    let settings = TopicSettings {
        ranges: Some(dice.among([1, 2])),
        replicas: Some(dice.among([2, 3, 3])),
        segment_bytes: Some(4 << 10),
        ..TopicSettings::default()
    };
    let snapshot_every = dice.among([8, 5000]);
    let prepare = |cluster: &mut crate::sim::cluster::Cluster| {
        (0..nodes).for_each(|node| cluster.machine(node).config.snapshot_every = snapshot_every);
    };
    let mut stage = Stage::new(seed, nodes, settings, prepare);
    let survivor = dice.within(0..nodes);
    let other = (survivor + 1) % nodes;

    let mut cursors = work(&mut stage, &dice, other);
    // The survivor may miss only records, or all that the others go on to do.
    match dice.within(0..3) {
        0 => {}
        1 => stage.cut(survivor, (other + 1) % nodes),
        _ => {
            stage.isolate(survivor);
            stage.run_for(A_WHILE);
        }
    }
    cursors.extend(work(&mut stage, &dice, other));
    let heard_of = stage.insides(survivor).unwrap().control.metadata().next_segment();
    let segments = segment_of_each_ack(&stage);
    (0..nodes).for_each(|node| stage.power_cut(node));
    if dice.one_in(3) {
        rot_a_copy(&stage, &dice, survivor);
    }
    stage.end_faults();

    let report = recover_through_power_cuts(&mut stage, &dice, survivor);
    (0..nodes).for_each(|node| stage.machine(node).insides = None);
    stage.start(survivor);
    stage.until("the survivor serves", |cluster| cluster.leader() == Some(survivor));
    let held = check_report(&mut stage, survivor, &report.topics[0]);
    for (position, request) in &stage.model.acknowledged {
        let is_kept = held.get(position).is_some_and(|id| id.request == *request);
        let was_unheard_of = segments[position] >= heard_of;
        assert!(is_kept || was_unheard_of || is_given_up(&report.topics[0], *position), "{position:?}: {report:#?}");
    }

    stage.model.keep_only(&held);
    old_members_stay_out_and_new_ones_join(&mut stage, survivor);
    check_old_readers(&mut stage, survivor, cursors);
    trace::count("recoveries checked", 1);
}

/// Writes, reshapes the topic and reads. Returns the cursors that a reader had on the way.
fn work(stage: &mut Stage, dice: &Dice, node: usize) -> Vec<String> {
    let mut cursors = Vec::new();
    for _ in 0..dice.within(1..14) {
        let range = dice.pick(stage.open_ranges()).unwrap();
        if dice.one_in(4) {
            let changed = stage.begin_change(node, range, dice.among([Change::Roll, Change::Split, Change::Merge]));
            stage.wait(changed);
        }
        let write = if dice.one_in(2) { stage.named() } else { stage.anonymous(dice.within(0..2000)) };
        _ = stage.attempt(node, &write);
        cursors.extend(stage.read(node, Start::Latest.into()).map(|page| page.cursor));
    }
    let mut poll = Poll { commit: true, ..Poll::new("m") };
    for _ in 0..3 {
        poll.cursor = poll_group(stage, node, &poll).ok().map(|page| page.cursor);
    }
    cursors
}

fn poll_group(stage: &mut Stage, node: usize, poll: &Poll) -> Result<crate::broker::FramePage, Error> {
    let poll = poll.clone();
    stage.call(node, async move |broker| broker.groups.poll(TOPIC, GROUP, &poll).await).unwrap()
}

fn segment_of_each_ack(stage: &Stage) -> BTreeMap<Position, SegmentId> {
    stage.metadata(|metadata| {
        let topic = metadata.topic_named(TOPIC).unwrap();
        let segment_of = |&(range, offset): &Position| {
            let segment = metadata.chain(&topic.ranges[range as usize]).rfind(|segment| segment.base.0 <= offset);
            ((range, offset), segment.unwrap().id)
        };
        stage.model.acknowledged.keys().map(segment_of).collect()
    })
}

fn rot_a_copy(stage: &Stage, dice: &Dice, node: usize) {
    let disk = stage.disk(node);
    let logs = (0..40).map(|id| path(SegmentId(id), "log"));
    let sizes = logs.filter_map(|log| Some((disk.contents(&log)?.len(), log)));
    if let Some((size, log)) = dice.pick(sizes.filter(|(size, _)| *size > 0)) {
        disk.flip_bit(&log, dice.within(0..size));
    }
}

fn run_recover(disk: SimDisk, new_id: u64, consent: Consent) -> io::Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        recovery::recover_disk(Arc::new(disk), Executor::tasks(), ClusterId(new_id), consent, |_| {}).await
    })
}

/// Returns the report that the operator saw first. No interruption may change what it says.
fn recover_through_power_cuts(stage: &mut Stage, dice: &Dice, node: usize) -> Report {
    let files = |disk: SimDisk| disk.paths().iter().map(|path| disk.contents(path)).collect::<Vec<_>>();
    let before = files(stage.disk(node));
    let report = run_recover(stage.disk(node), 1, Consent::NotYet).unwrap();
    assert!(files(stage.disk(node)) == before, "a report has changed the directory");

    for operations in (0..).step_by(dice.within(1..8)) {
        stage.disk(node).inject(Fault::Halt, operations);
        let recovered = run_recover(stage.disk(node), dice.seed(), Consent::Given);
        let was_halted = stage.disk(node).is_halted();
        stage.power_cut(node);
        stage.disk(node).clear_faults();
        match recovered {
            Ok(done) => {
                assert_eq!(done.topics, report.topics);
                break;
            }
            Err(error) => assert!(was_halted, "{error}"),
        }
        let interrupted = run_recover(stage.disk(node), 1, Consent::NotYet).unwrap();
        if interrupted.stage == recovery::Stage::Interrupted && dice.one_in(4) {
            trace::count("interrupted recoveries", 1);
            stage.start(node);
            stage.until("it refuses to start", |cluster| !cluster.machine(node).is_up);
            assert!(stage.machine(node).exit.as_ref().unwrap().contains("run `waxwing recover` on it again"));
        }
    }
    report
}

fn is_given_up(report: &TopicReport, (range, offset): Position) -> bool {
    let range = &report.ranges[range as usize];
    (range.open && offset >= range.end_offset) || range.lost.iter().any(|gap| (gap.from..gap.to).contains(&offset))
}

/// Reads on past every gap. Returns the records, and how many gaps there were.
fn read_to_end(stage: &mut Stage, node: usize, start: Start) -> (Records, usize) {
    let mut options = ReadOptions::from(start);
    let mut records = Records::new();
    let mut gaps = 0;
    loop {
        let cursor = match stage.read(node, options.clone()) {
            Ok(page) if page.frames.is_empty() => return (records, gaps),
            Ok(page) => {
                records.extend(stage.model.identify(&page.frames));
                page.cursor
            }
            Err(Error { code: Code::RecordsLost, cursor: Some(cursor), .. }) => {
                gaps += 1;
                cursor
            }
            Err(error) => panic!("{error:?}"),
        };
        options.start = Start::Cursor(cursor);
    }
}

/// A reader gets exactly the offsets that the report calls held, and is told of those that it calls lost.
fn check_report(stage: &mut Stage, node: usize, report: &TopicReport) -> Records {
    let (held, gaps) = read_to_end(stage, node, Start::Earliest);
    let positions = report.ranges.iter().flat_map(|range| (0..range.end_offset).map(|offset| (range.range, offset)));
    let reported: Vec<_> = positions.filter(|position| !is_given_up(report, *position)).collect();
    assert_eq!(held.keys().copied().collect::<Vec<_>>(), reported);
    assert_eq!((held.len() as u64, gaps > 0), (report.records, report.lost_records > 0));

    let topic = stage.call(node, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap();
    assert_eq!(topic.ranges.iter().map(|range| range.record_count()).sum::<u64>(), report.records);
    trace::count("records that recoveries reported lost", report.lost_records);
    held
}

fn old_members_stay_out_and_new_ones_join(stage: &mut Stage, survivor: usize) {
    let others: Vec<_> = stage.others(survivor).collect();
    stage.start(others[0]);
    stage.run_for(A_WHILE);
    assert_eq!(stage.insides(survivor).unwrap().control.metadata().members().len(), 1);
    assert_ne!(stage.call(others[0], async |broker| broker.is_serving()), Some(true));
    for node in others {
        stage.wipe(node);
        stage.machine(node).config.bootstrap.clear();
        stage.machine(node).config.join = Some(format!("{}:7801", name(survivor)));
    }
    stage.heal();
}

/// Each old cursor, and the group, gets every record that is written from now on.
fn check_old_readers(stage: &mut Stage, node: usize, cursors: Vec<String>) {
    let before: BTreeSet<Position> = stage.model.acknowledged.keys().copied().collect();
    for round in 0..4 {
        stage.write_named(node);
        if round == 1 {
            // Its children may get the ids of ranges that the old cluster had.
            stage.change(node, stage.open_ranges()[0], Change::Split);
        }
    }
    let new: Vec<Position> = stage.model.acknowledged.keys().copied().filter(|at| !before.contains(at)).collect();
    for cursor in cursors {
        let (read, _) = read_to_end(stage, node, Start::Cursor(cursor));
        assert!(new.iter().all(|position| read.contains_key(position)), "an old cursor passed over a new record");
    }

    let mut poll = Poll { commit: true, wait: A_MOMENT, ..Poll::new("m") };
    let mut owed: BTreeSet<Position> = new.into_iter().collect();
    for _ in 0..200 {
        match poll_group(stage, node, &poll) {
            Ok(page) => {
                stage.model.identify(&page.frames).iter().for_each(|(position, _)| _ = owed.remove(position));
                poll.cursor = Some(page.cursor);
            }
            Err(Error { code: Code::RecordsLost, cursor, .. }) => poll.cursor = cursor,
            Err(error) => panic!("{error:?}"),
        }
        if owed.is_empty() {
            return;
        }
    }
    panic!("the group passed over {owed:?}");
}
