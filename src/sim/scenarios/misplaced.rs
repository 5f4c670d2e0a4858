//! Settled copies whose frames pass their checksums, and are the wrong ones.

use waxwing_storage::disk::SimDisk;
use waxwing_storage::{Batch, Header, Record, SegmentId};

use super::stage::{Change, Stage, play};
use crate::api::{ProduceOptions, TopicSettings};
use crate::sim::damage::path;

const RECORDS: usize = 6;
/// The size of a value from `Stage::write`, with the id that the model puts in it.
const RECORD_BYTES: usize = 28;
const TWIN_TOPIC: &str = "twin";

/// Settles a segment of frames that all have one size, harms its first replica's copy, and reads through that node.
///
/// `harm` is given the segment and a twin of it in another topic, with the same range id, offsets and sizes.
fn readers_get_the_right_records_and_the_copy_is_repaired(harm: impl Fn(&SimDisk, SegmentId, SegmentId)) {
    for restarts in [false, true] {
        play(3, |stage| {
            let (segment, [p, ..]) = stage.cast();
            (0..RECORDS).for_each(|_| drop(stage.write(p)));
            stage.change(p, 0, Change::Roll);
            let twin = write_twin(stage, p);
            stage.heal();
            let log = |stage: &Stage, segment| stage.disk(p).contents(&path(segment, "log")).unwrap();
            let sound = log(stage, segment);
            assert_eq!(log(stage, twin).len(), sound.len());

            harm(&stage.disk(p), segment, twin);
            assert_ne!(log(stage, segment), sound);
            if restarts {
                stage.kill(p);
                // A killed node's last state stays on view, and would pass for that of the new process.
                stage.machine(p).insides = None;
                stage.start(p);
                stage.until("the node serves again", |cluster| cluster.insides(p).is_some());
            }
            assert_eq!(stage.count_records(p), RECORDS);
            stage.heal();
            assert_eq!(log(stage, segment), sound);
        });
    }
}

fn write_twin(stage: &mut Stage, node: usize) -> SegmentId {
    let create = async |broker: crate::broker::Broker| broker.topics.create(TWIN_TOPIC, TopicSettings::default()).await;
    stage.call(node, create).unwrap().unwrap();
    for _ in 0..RECORDS {
        let batch: Batch = [Record { value: Some(&[0xff; RECORD_BYTES]), ..Record::default() }].into_iter().collect();
        let produced =
            stage.call(node, async |broker| broker.writes.produce(TWIN_TOPIC, batch, &ProduceOptions::default()).await);
        produced.unwrap().unwrap();
    }
    stage.call(node, async |broker| broker.ranges.seal(TWIN_TOPIC, 0).await).unwrap().unwrap();
    stage.metadata(|metadata| metadata.topic_named(TWIN_TOPIC).unwrap().ranges[0].segments[0])
}

#[test]
fn a_frame_that_lies_over_another_or_over_the_last_reaches_no_reader_and_is_repaired() {
    for over in [3, RECORDS - 1] {
        readers_get_the_right_records_and_the_copy_is_repaired(|disk, segment, _| {
            let log = disk.contents(&path(segment, "log")).unwrap();
            let table_bytes = Header::decode(&log).unwrap().frame_bytes();
            let frame_bytes = (log.len() - table_bytes) / RECORDS;
            let first = &log[table_bytes..][..frame_bytes];
            disk.overwrite(&path(segment, "log"), table_bytes + over * frame_bytes, first);
        });
    }
}

#[test]
fn another_topics_file_reaches_no_reader_and_is_repaired() {
    for extensions in [&["log"][..], &["log", "idx"], &["log", "idx", "sealed", "settled"]] {
        readers_get_the_right_records_and_the_copy_is_repaired(|disk, segment, twin| {
            for extension in extensions {
                disk.copy_over(&path(twin, extension), &path(segment, extension));
            }
        });
    }
}
