//! Searches by key, and copies with gaps.

use super::*;
use crate::{Frame, ProducerTable, RangeId, Search};

/// Over 2 MiB, so that it has a stored index with two filters.
const RECORDS: u64 = 30_000;

/// Every seventh record has no key, and the others share 100.
fn key_at(offset: u64) -> Option<Vec<u8>> {
    (!offset.is_multiple_of(7)).then(|| format!("key-{}", offset * 31 % 100).into_bytes())
}

fn batch_of(offsets: std::ops::Range<u64>) -> Batch {
    let fields: Vec<_> = offsets.map(|offset| (key_at(offset), value(offset, 70))).collect();
    fields.iter().map(|(key, value)| Record { key: key.as_deref(), value: Some(value), ..Record::default() }).collect()
}

impl Node {
    /// Frames of one record, and frames of several blocks.
    async fn write_keyed(&self, until: u64) -> End {
        let mut run = RunBuilder::new(self.status().end);
        for size in [1, 1, 3, 2000, 1, 40].into_iter().cycle() {
            let first = run.end().offset;
            if first.0 == until {
                break;
            }
            let label = Label { first, append_time: Millis(first.0 as i64), ..Label::default() };
            run.push(label, &batch_of(first.0..until.min(first.0 + size)));
        }
        self.append(ONE, run.take()).await.unwrap()
    }

    /// Compares a search, a few records at a time, with a full read.
    async fn assert_finds(&self, limit: End, key: &str, from: u64) {
        let described = |frames: &[Frame]| {
            let mut records = Vec::new();
            for frame in frames {
                let wanted = frame.records().filter(|(_, record)| record.key == Some(key.as_bytes()));
                records
                    .extend(wanted.map(|(at, record)| (at, frame.label.append_time, record.value.unwrap().to_vec())));
            }
            records
        };
        let mut expected = Vec::new();
        let mut next = Offset(from);
        while next < limit.offset {
            let frames = self.store.read(ONE, limit, Seek::Offset(next), ALL).await.unwrap();
            next = frames.last().unwrap().end();
            expected.extend(described(&frames));
        }

        let mut search = search_for(key, from);
        let mut found = Vec::new();
        while search.from < limit.offset {
            let frames = self.store.search(ONE, limit, search.clone()).await.unwrap();
            search.from = frames.last().unwrap().end();
            assert_eq!(described(&frames).len(), frames.iter().filter(|frame| frame.has_records()).count());
            found.extend(described(&frames));
        }
        assert!(found == expected, "{key} from {from}: {} records, not {}", found.len(), expected.len());
        assert_eq!(found.is_empty(), key == "absent");
    }
}

fn search_for(key: &str, from: u64) -> Search {
    Search { range: RangeId(0), key: key.to_owned().into(), from: Offset(from), budget: Budget { records: 50, ..ALL } }
}

async fn node_with_settled_copy() -> (Node, End) {
    let node = Node::new(1).in_format_2();
    let seal = node.write_keyed(RECORDS).await;
    node.store.settle(ONE, seal).await.unwrap();
    (node, seal)
}

#[tokio::test]
async fn a_search_of_a_growing_copy_gives_what_a_full_read_does_and_stops_at_its_limit() {
    let node = Node::new(1).in_format_2();
    let early = node.write_keyed(5000).await;
    node.assert_finds(early, "key-3", 0).await;
    let late = node.write_keyed(RECORDS).await;
    for (key, from) in [("key-3", 0), ("key-31", 4321), ("key-99", 29_000), ("absent", 0)] {
        node.assert_finds(late, key, from).await;
    }
    node.assert_finds(early, "key-3", 0).await;
}

#[tokio::test]
async fn a_short_copy_is_searched_as_far_as_it_goes() {
    let node = Node::new(1).in_format_2();
    let end = node.write_keyed(100).await;
    let seal = End { bytes: end.bytes + 500, offset: Offset(105), ..end };
    let found = node.store.search(ONE, seal, search_for("key-31", 0)).await.unwrap();
    assert_eq!(found.iter().map(|frame| frame.label.first.0).collect::<Vec<_>>(), [1, 100]);
    assert_eq!(node.store.search(ONE, seal, search_for("key-31", 100)).await, Err(Error::EndsAt(end)));
}

#[tokio::test]
async fn an_index_that_is_missing_or_damaged_is_made_again_and_takes_under_three_percent() {
    let (node, seal) = node_with_settled_copy().await;
    let path = FileKind::Keys.path(ONE);
    let sound = node.disk.contents(&path).unwrap();
    assert!(sound.len() as u64 * 100 < seal.bytes * 3, "{} of {}", sound.len(), seal.bytes);
    let harms: [&dyn Fn(); 4] =
        [&|| {}, &|| node.disk.flip_bit(&path, sound.len() / 2), &|| node.disk.cut_file(&path, 100), &|| {
            node.disk.lose_file(&path)
        }];
    for harm in harms {
        harm();
        node.store.parts.key_indexes.forget(ONE);
        node.assert_finds(seal, "key-3", 0).await;
        assert!(node.disk.contents(&path).as_ref() == Some(&sound));
    }
    node.store.delete(ONE).await.unwrap();
    assert_eq!(node.disk.contents(&path), None);
}

#[tokio::test]
async fn a_search_that_meets_a_flipped_bit_fails_and_condemns_the_copy() {
    let (node, seal) = node_with_settled_copy().await;
    node.disk.flip_bit(&FileKind::Log.path(ONE), 5000);
    assert_eq!(node.store.search(ONE, seal, search_for("key-3", 0)).await, Err(Error::Damaged));
}

#[tokio::test]
async fn a_store_of_format_1_writes_no_index_by_key() {
    let node = Node::new(1);
    let seal = node.write_keyed(RECORDS).await;
    node.store.settle(ONE, seal).await.unwrap();
    assert_eq!(node.disk.contents(&FileKind::Keys.path(ONE)), None);
}

#[tokio::test]
async fn a_read_from_any_offset_of_a_compacted_copy_gets_the_next_record_or_else_its_end() {
    let kept: Vec<u64> = (3..90_000).step_by(9).collect();
    let mut run = RunBuilder::new(End::EMPTY);
    run.push_producers(Label::default(), &ProducerTable::default());
    let at = |offset| Label { first: Offset(offset), append_time: Millis(offset as i64), ..Label::default() };
    kept.iter().for_each(|&offset| run.push_kept(at(offset), &batch_of(offset..offset + 1)));
    run.push_kept(at(100_000), &Batch::default());
    let seal = run.end();
    let node = Node::new(1).in_format_2();
    let mut copy = node.store.rebuild(ONE).await.unwrap();
    copy.extend(run.take()).await.unwrap();
    copy.finish(seal).await.unwrap();

    for from in (0..2500).chain(89_980..90_010).chain([99_999]) {
        let expected = kept.iter().copied().find(|offset| *offset >= from).unwrap_or(100_000);
        for seek in [Seek::Offset(Offset(from)), Seek::Time(Millis(from as i64))] {
            let frames = node.store.read(ONE, seal, seek, Budget { records: 1, ..ALL }).await.unwrap();
            assert_eq!(frames[0].label.first, Offset(expected), "{seek:?}");
            assert_eq!(frames[0].header()[5], 0, "a reader of the first release knows no gaps");
        }
    }
    node.assert_finds(seal, "key-3", 0).await;
}
