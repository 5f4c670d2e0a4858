//! How much work is left waiting, and how much is done, when there are many segments.

use std::ops::Range;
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

/// The most sealed copies that any node has had left to settle, in a thousand seals of tiny segments.
fn longest_backlog(disk_delays_ms: [u64; 3]) -> usize {
    const SEGMENT_BYTES: usize = 4 << 10;
    const SEALS: u64 = 1000;
    let segment_bytes = Some(SEGMENT_BYTES as u64);
    let settings = TopicSettings { ranges: Some(64), segment_bytes, ..TopicSettings::default() };
    let mut stage = Stage::new(0, 3, settings, |_| {});
    for (node, delay) in disk_delays_ms.into_iter().enumerate() {
        stage.machine(node).least_disk_delay.store(delay, Relaxed);
    }

    let mut longest = 0;
    while stage.metadata(|metadata| metadata.next_segment().0) < SEALS {
        write_to_every_range(&mut stage, 0, SEGMENT_BYTES);
        for node in 0..3 {
            longest = longest.max(sealed_and_unsettled(&stage, node));
        }
    }
    stage.finish();
    longest
}

/// Rolls pause at a backlog of 256. Some more begin before the next heartbeat, and those under way still finish.
const BOUNDED: Range<usize> = 256..512;

#[test]
fn segments_that_fill_faster_than_they_settle_build_no_growing_backlog() {
    let backlog = longest_backlog([5, 5, 5]);
    assert!(BOUNDED.contains(&backlog), "{backlog}");
}

#[test]
fn a_node_that_settles_more_slowly_than_the_others_builds_no_growing_backlog_as_their_follower() {
    let backlog = longest_backlog([1, 1, 15]);
    assert!(BOUNDED.contains(&backlog), "{backlog}");
}

#[test]
fn the_segments_of_a_node_that_dies_and_returns_share_their_writes_to_the_control_plane() {
    const RANGES: u32 = 255;
    const LED: u64 = RANGES as u64 / 3;
    let mut stage = Stage::new(0, 3, TopicSettings { ranges: Some(RANGES), ..TopicSettings::default() }, |_| {});
    write_to_every_range(&mut stage, 0, 20);
    let victim = stage.leader_now();
    let victim_disk = stage.insides(victim).unwrap().control.me;
    let survivor = (victim + 1) % 3;
    let writes = |stage: &Stage| *stage.insides(survivor).unwrap().control.applied().borrow();
    assert_eq!(stage.metadata(|metadata| metadata.unsealed_load(victim_disk).primaries), LED);
    let before = writes(&stage);

    stage.kill(victim);
    stage.until("its segments are failed over", |cluster| {
        cluster.metadata(|metadata| metadata.unsealed_load(victim_disk).primaries == 0)
    });
    write_to_every_range(&mut stage, survivor, 20);
    stage.heal();

    // Each of its segments was failed over, and each successor was widened and then repaired.
    assert_eq!(stage.metadata(|metadata| metadata.next_segment().0), u64::from(RANGES) + 2 * LED);
    let taken = writes(&stage) - before;
    assert!(taken < LED / 2, "{taken}");
    stage.finish();
}
