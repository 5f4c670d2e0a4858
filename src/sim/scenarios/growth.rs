//! How much work is left waiting, and how much is done, when there are many segments.

use std::sync::atomic::Ordering::Relaxed;

use super::stage::Stage;
use crate::api::TopicSettings;

/// Writes one record to each range, all at the same time.
fn write_to_every_range(stage: &mut Stage, node: usize, size: usize) {
    let mut sent = Vec::new();
    for range in stage.open_ranges() {
        let mut write = stage.anonymous(size);
        write.options.range = Some(range);
        sent.push(stage.send(node, &write));
    }
    for sent in sent {
        stage.outcome(sent).unwrap().unwrap();
    }
}

fn sealed_and_unsettled(stage: &Stage, node: usize) -> usize {
    let unsettled = stage.insides(node).unwrap().copies.store().unsettled();
    stage.metadata(|metadata| unsettled.iter().filter(|id| !metadata.unsealed_ids().contains(id)).count())
}

#[test]
fn segments_that_fill_faster_than_they_settle_build_no_growing_backlog() {
    const SEGMENT_BYTES: usize = 4 << 10;
    const SEALS: u64 = 1000;
    let segment_bytes = Some(SEGMENT_BYTES as u64);
    let settings = TopicSettings { ranges: Some(64), segment_bytes, ..TopicSettings::default() };
    let mut stage = Stage::new(0, 3, settings, |_| {});
    for node in 0..3 {
        stage.machine(node).least_disk_delay.store(5, Relaxed);
    }

    let mut longest_backlog = 0;
    while stage.metadata(|metadata| metadata.next_segment().0) < SEALS {
        write_to_every_range(&mut stage, 0, SEGMENT_BYTES);
        for node in 0..3 {
            longest_backlog = longest_backlog.max(sealed_and_unsettled(&stage, node));
        }
    }
    // Rolls pause at a backlog of 256, and those under way still finish.
    assert!((256..512).contains(&longest_backlog), "{longest_backlog}");
    stage.finish();
}
