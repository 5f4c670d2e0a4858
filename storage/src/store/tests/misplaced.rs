//! Frames that pass their checksums and lie in the wrong place, or in the wrong segment's file.

use super::*;
use crate::{Header, ProducerTable};

const OTHER: SegmentId = SegmentId(2);
const FRAMES: usize = 8;
/// Records of this size make a copy with three index points, which is read whole to be indexed.
const SMALL_COPY: usize = 12_000;
/// These make one that is read by its stored index.
const LARGE_COPY: usize = 150_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    Fenced,
    Settled,
    /// Settled, with its index in memory.
    Read,
}

/// A node with two segments that have the same range, offsets and sizes, and different records.
struct Twins {
    node: Node,
    /// The ends of `ONE`: empty, after its producer table, and after each record.
    ends: Vec<End>,
    seal: End,
}

impl Twins {
    /// The other segment's records are appended `lag` milliseconds after this one's.
    async fn new(state: State, size: usize, lag: i64) -> Self {
        let node = Node::new(1);
        let mut ends = vec![End::EMPTY];
        for (segment, lag) in [(ONE, 0), (OTHER, lag)] {
            let mut builder = RunBuilder::new(End::EMPTY);
            builder.push_producers(Label::default(), &ProducerTable::default());
            let mut runs = vec![builder.take()];
            for offset in 0..FRAMES as u64 {
                let value = value(offset + segment.0 - ONE.0, size);
                let batch = [Record { value: Some(&value), ..Record::default() }].into_iter().collect();
                let append_time = Millis(10 * offset as i64 + lag);
                builder.push(Label { first: Offset(offset), append_time, ..Label::default() }, &batch);
                runs.push(builder.take());
            }
            if segment == ONE {
                ends.extend(runs.iter().map(Run::to));
            }
            for run in runs {
                node.append(segment, run).await.unwrap();
            }
            match state {
                State::Open => {}
                State::Fenced => drop(node.store.fence(segment).await.unwrap()),
                State::Settled | State::Read => node.store.settle(segment, builder.end()).await.unwrap(),
            }
        }
        let seal = ends[FRAMES + 1];
        if state == State::Read {
            node.assert_holds(ONE, seal).await;
        }
        Self { node, ends, seal }
    }

    /// Lays the frame with one offset, from `source`, over the frame of `ONE` with another.
    fn misplace(&self, source: SegmentId, offset: usize, over: usize) {
        let log = self.node.disk.contents(&FileKind::Log.path(source)).unwrap();
        let start_of = |offset: usize| self.ends[offset + 1].bytes as usize;
        self.node.disk.overwrite(
            &FileKind::Log.path(ONE),
            start_of(over),
            &log[start_of(offset)..start_of(offset + 1)],
        );
    }

    fn swap(&self, parts: &[FileKind]) {
        for part in parts {
            self.node.disk.copy_over(&part.path(OTHER), &part.path(ONE));
        }
    }

    /// Reads every record in one way. Each answer must be right or an error, and the damage must be found.
    async fn assert_caught(&self, way: Way) {
        for offset in 0..FRAMES as u64 {
            let seek = match way {
                Way::ByOffset => Seek::Offset(Offset(offset)),
                Way::ByTime => Seek::Time(Millis(10 * offset as i64)),
                Way::AsRuns => {
                    let from = self.ends[offset as usize + 1];
                    if let Ok(run) = self.node.store.read_run(ONE, from, self.seal.bytes, 1).await {
                        assert_eq!(run.to(), self.ends[offset as usize + 2]);
                    }
                    continue;
                }
            };
            if let Ok(page) = self.node.read(ONE, self.seal, seek, Budget { records: 1, ..ALL }).await {
                assert_eq!(page, [offset]);
            }
        }
        assert_eq!(self.node.store.status(ONE).map(|status| status.health), Some(Health::Damaged));
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    ByOffset,
    ByTime,
    AsRuns,
}

/// Every state of a copy, with every way to read it.
fn cases() -> impl Iterator<Item = (State, Way)> {
    let states = [State::Open, State::Fenced, State::Settled, State::Read];
    let cases = states.into_iter().flat_map(|state| [Way::ByOffset, Way::ByTime, Way::AsRuns].map(|way| (state, way)));
    cases.inspect(|case| println!("{case:?}"))
}

#[tokio::test]
async fn a_frame_that_lies_over_another_or_over_the_last_is_never_read_and_damages_the_copy() {
    for (state, way) in cases() {
        for (size, offset, over) in [(SMALL_COPY, 1, 4), (SMALL_COPY, 5, 1), (SMALL_COPY, 2, 7), (LARGE_COPY, 2, 7)] {
            let twins = Twins::new(state, size, 0).await;
            twins.misplace(ONE, offset, over);
            twins.assert_caught(way).await;
        }
    }
}

#[tokio::test]
async fn another_segments_frame_with_the_same_offset_size_and_time_is_never_read() {
    for (state, way) in cases() {
        let twins = Twins::new(state, SMALL_COPY, 0).await;
        twins.misplace(OTHER, 4, 4);
        twins.assert_caught(way).await;
    }
}

#[tokio::test]
async fn another_segments_file_is_never_read_whatever_came_along_with_it() {
    let along: [&[FileKind]; 4] = [
        &[FileKind::Log],
        &[FileKind::Log, FileKind::Index],
        &[FileKind::Log, FileKind::Sealed, FileKind::Settled],
        &FileKind::ALL,
    ];
    for (state, way) in cases() {
        for parts in along {
            // A stored index has no checksums, so a large settled copy is told from another by its times.
            let has_checksums = matches!(state, State::Open | State::Fenced);
            for (size, lag) in [(SMALL_COPY, 0), (LARGE_COPY, if has_checksums { 0 } else { 1 })] {
                let twins = Twins::new(state, size, lag).await;
                twins.swap(parts);
                twins.assert_caught(way).await;
            }
        }
    }
}

#[tokio::test]
async fn another_segments_file_gives_no_frames_to_a_repair_even_after_a_restart() {
    for state in [State::Open, State::Fenced, State::Settled] {
        for parts in [&[FileKind::Log][..], &FileKind::ALL] {
            let twins = Twins::new(state, SMALL_COPY, 0).await;
            twins.swap(parts);
            twins.assert_caught(Way::ByOffset).await;
            let node = twins.node.after_power_cut();
            assert_eq!(node.store.read_run(ONE, End::EMPTY, twins.seal.bytes, 1 << 20).await, Err(Error::Damaged));
        }
    }
}

#[tokio::test]
async fn a_damaged_copy_still_gives_the_frames_before_a_misplaced_one_or_a_cut() {
    for is_cut in [false, true] {
        let twins = Twins::new(State::Settled, SMALL_COPY, 0).await;
        let sound = twins.ends[5];
        match is_cut {
            true => twins.node.disk.cut_file(&FileKind::Log.path(ONE), sound.bytes as usize),
            false => twins.misplace(ONE, 1, 4),
        }
        twins.assert_caught(Way::ByOffset).await;
        let salvaged = twins.node.store.read_run(ONE, End::EMPTY, twins.seal.bytes, 1 << 20).await;
        assert_eq!(salvaged.map(|run| run.to()), Ok(sound));
    }
}

#[tokio::test]
async fn another_segments_index_beside_a_sound_log_is_derived_again() {
    let twins = Twins::new(State::Settled, LARGE_COPY, 1).await;
    twins.swap(&[FileKind::Index]);
    assert!(twins.node.store.producers(ONE, twins.seal).await.is_ok());
    twins.node.assert_holds(ONE, twins.seal).await;
}

#[tokio::test]
async fn a_settled_copy_that_agrees_with_its_marker_and_not_with_the_seal_is_damaged() {
    // As when the files come from another cluster, where a segment had the same id.
    for finder in ["read", "producers", "scrub"] {
        let twins = Twins::new(State::Settled, SMALL_COPY, 0).await;
        let store = &twins.node.store;
        let found = match finder {
            "read" => store.read(OTHER, twins.seal, Seek::Offset(Offset(0)), ALL).await.map(drop),
            "producers" => store.producers(OTHER, twins.seal).await.map(drop),
            _ => store.scrub(OTHER, twins.seal, |_| async {}).await,
        };
        assert_eq!(found, Err(Error::Damaged), "{finder}");
    }
}

#[tokio::test]
async fn another_segments_settled_marker_does_not_settle_an_open_copy() {
    let node = Node::new(1);
    let end = node.write(&[10]).await;
    node.store.settle(OTHER, End::EMPTY).await.unwrap();
    node.disk.rename(&FileKind::Settled.path(OTHER), &FileKind::Settled.path(ONE)).unwrap();
    let node = Node::open(node.disk.restart());
    assert_eq!(node.store.status(ONE), Some(Status { end, fenced: false, health: Health::Sound }));
}

#[tokio::test]
async fn a_rebuild_that_took_wrong_frames_and_cannot_go_on_starts_again() {
    let node = Node::new(1);
    let source = Node::new(2);
    let seal = source.write(&[100, 100]).await;
    let wrong = run(End::EMPTY, &[Header::MAX_BYTES]);
    node.store.rebuild(ONE).await.unwrap().extend(wrong).await.unwrap();
    for _ in 0..10 {
        let mut rebuild = node.store.rebuild(ONE).await.unwrap();
        if let Ok(run) = source.store.read_run(ONE, rebuild.end(), seal.bytes, seal.bytes).await {
            rebuild.extend(run).await.unwrap();
            rebuild.finish(seal).await.unwrap();
            break;
        }
    }
    node.assert_holds(ONE, seal).await;
}
