//! Random runs of a topic with keys: reads by key, conditional appends and compaction, under the usual faults.

mod clients;
mod history;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use waxwing_raft::Metadata;

use self::clients::{Clients, ROWS_PER_EDITOR};
use self::history::{History, Versions};
use super::Dice;
use super::caller::Caller;
use super::cluster::Cluster;
use super::nemesis::{Harm, Nemesis};
use super::workload::TOPIC;
use crate::api::{ReadOptions, Start, TopicSettings};

pub(super) const RARE_PATHS: [&str; 9] = [
    "conflicts",
    "sieve full",
    "fault: power cut at compaction begun",
    "fault: power cut at staged",
    "fault: power cut at replacement written",
    "fault: power cut at replacement copied",
    "fault: power cut at swapped",
    "fault: power cut at all swapped",
    "thin seal",
];
const LONGER_THAN_A_RUN: Duration = Duration::from_secs(86_400);

pub(super) fn random_run(seed: u64) {
    let dice = Dice::new(!seed);
    let (founders, spares) = dice.among([(3, 0), (3, 0), (3, 1), (5, 0)]);
    let mut history = History::default();
    history.is_compacted = !dice.one_in(4);
    history.sweeps = history.is_compacted && dice.one_in(2);
    let settings = TopicSettings {
        ranges: Some(dice.among([1, 1, 2, 3])),
        replicas: Some(dice.among([2, 3, 3])),
        segment_bytes: Some(dice.among([4 << 10, 4 << 10, 1 << 20])),
        compact: Some(history.is_compacted),
        compact_after: Some(Duration::from_millis(dice.among([0, 300]))),
        tombstone_age: Some(if history.sweeps { dice.millis(0..600) } else { LONGER_THAN_A_RUN }),
        ..TopicSettings::default()
    };
    let compact_keys = dice.among([2 * ROWS_PER_EDITOR - 2, 1000]);
    let compact_rate = dice.among([200 << 10, 1 << 30]);
    let snapshot_every = dice.among([8, 40, 5000]);
    let repair_grace = Duration::from_millis(dice.among([500, 30_000]));
    let mut cluster = Cluster::new(seed, founders, spares, |config| {
        config.compact_keys = compact_keys;
        config.compact_rate = compact_rate;
        config.snapshot_every = snapshot_every;
        config.repair_grace = repair_grace;
        config.heal_interval = Duration::from_millis(500);
    });
    let harm = dice.among([Harm::Nothing, Harm::EveryCopy, Harm::Victim(dice.within(0..founders))]);
    tracing::debug!(founders, spares, ?settings, ?harm, compact_keys, "seed {seed}");

    let caller = Caller { machines: cluster.machines.clone(), dice: Dice::new(dice.seed()) };
    let clients = Rc::new(Clients { caller, history: RefCell::new(history), is_ending: false.into() });
    let mut nemesis = Nemesis::new(&cluster, harm, Some(dice.within(0..founders)));
    nemesis.also_aim_at_compaction();
    nemesis.storm(&mut cluster, dice.millis(4000..9000), clients.clone().run(settings), &clients.is_ending);

    let history = &mut *clients.history.borrow_mut();
    if history.is_compacted {
        cluster.until("all is compacted", |cluster| is_all_compacted(cluster, history.sweeps));
        cluster.await_healed(|cluster| {
            cluster.step();
            true
        });
    }
    for node in cluster.machines.up() {
        check_contents(&mut cluster, node, history);
    }
}

fn is_all_compacted(cluster: &mut Cluster, sweeps: bool) -> bool {
    cluster.run_for(Duration::from_millis(200));
    let has_nothing_to_do = |metadata: &Metadata| {
        let compaction = metadata.compactions().next().unwrap().1;
        compaction.running.is_none() && (compaction.tombstones.is_none() || !sweeps)
    };
    let node = cluster.machines.up()[0];
    let Some(Ok(topic)) = cluster.call(node, async |broker| broker.topics.describe(TOPIC).await) else { return false };
    let is_clean = |metadata: &Metadata| {
        let clean = &metadata.compactions().next().unwrap().1.clean;
        topic.ranges.iter().all(|range| clean.get(waxwing_storage::RangeId(range.id)).0 == range.end_offset)
    };
    topic.complete && cluster.metadata(|metadata| has_nothing_to_do(metadata) && is_clean(metadata))
}

/// A compacted topic has exactly each key's last record. A read by key gives what the full read has of that key.
fn check_contents(cluster: &mut Cluster, node: usize, history: &mut History) {
    let all = read_to_end(cluster, node, history, None);
    if history.is_compacted {
        assert_eq!(all.iter().copied().collect::<BTreeSet<_>>(), history.survivors());
    }
    let topic = cluster.call(node, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap();
    assert_eq!(topic.ranges.iter().map(|range| range.record_count()).sum::<u64>(), all.len() as u64);
    for key in history.acknowledged.clone().into_keys() {
        let filtered: Vec<_> = all.iter().copied().filter(|number| history.key_of(*number) == key).collect();
        assert_eq!(read_to_end(cluster, node, history, Some(key.clone())), filtered, "the read of {key} differs");
    }
}

fn read_to_end(cluster: &mut Cluster, node: usize, history: &mut History, key: Option<String>) -> Vec<usize> {
    let mut options = ReadOptions { key: key.map(Into::into), ..ReadOptions::default() };
    let mut seen = Versions::new();
    let mut numbers = Vec::new();
    loop {
        let asked = options.clone();
        let page = cluster.call(node, async move |broker| broker.pages.read(TOPIC, &asked).await).unwrap();
        let page = page.expect("a healed cluster serves a read");
        numbers.extend(history.follow(&mut seen, &page.frames));
        if page.frames.is_empty() && !page.more {
            break;
        }
        options.start = Start::Cursor(page.cursor);
    }
    if options.key.is_none() {
        history.check_caught_up(&seen, &history.acknowledged);
    }
    numbers
}
