//! Random runs: a seed picks the cluster, its settings, the workload and the faults.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;

use super::cluster::Cluster;
use super::nemesis::{Harm, Nemesis};
use super::scenarios::{lasting, losses, recovery};
use super::workload::{TOPIC, Workload};
use super::{Dice, keys, trace};
use crate::api::TopicSettings;

/// The seeds that the ordinary tests run.
const FIXED_SEEDS: Range<u64> = 0..24;
const FEW_FIXED_SEEDS: Range<u64> = 0..8;
/// Paths that are easy never to reach. A run of this many seeds must reach each.
const RARE_PATHS: [&str; 11] = [
    "thin seal",
    "seal at the commit point",
    "gave up",
    "relay",
    "orphaned fence",
    "overrun cut",
    "uncertain copy",
    "blocked range",
    "torn file",
    "salvage",
    "superseded merge",
];
const SEEDS_TO_REACH_ALL: u64 = 500;
/// Only a wrong clock could make a record this old.
const LONGER_THAN_A_RUN: Duration = Duration::from_secs(1800);
const LONGER_THAN_ANY_JUMP: Duration = Duration::from_secs(3650 * 86_400);
/// In real time.
const LONGER_THAN_ANY_SEED: Duration = Duration::from_secs(120);
/// A long run stops after this many failures.
const MAX_FAILURES: usize = 8;

type Counts = BTreeMap<String, u64>;

fn any_run(seed: u64) {
    match seed % 10 {
        6 if seed % 20 == 6 => recovery::random_run(seed),
        7 | 8 => lasting::random_run(seed),
        9 => losses::random_run(seed),
        _ => run_under_nemesis(seed),
    }
}

/// Returns the run's fingerprint, and how often things happened in it.
fn run(play: fn(u64), seed: u64) -> (u64, Counts) {
    play(seed);
    trace::with(|trace| {
        trace.counts.insert("simulated seconds".into(), trace.now.as_secs());
        (trace.fingerprint, std::mem::take(&mut trace.counts))
    })
}

fn run_under_nemesis(seed: u64) {
    let dice = Dice::new(!seed);
    let usual_size = dice.among([(1, 0), (1, 1), (3, 0), (3, 0), (3, 0), (3, 0), (3, 1), (5, 0), (5, 0)]);
    // A few clusters are large enough to send their heartbeats sparingly.
    let (founders, spares) = if seed % 25 == 24 { (9, 0) } else { usual_size };
    let replicas = if founders >= 5 { dice.among([2, 3, 3, 3, 5]) } else { dice.among([1, 2, 2, 3, 3, 3, 3, 3]) };
    let retention = dice.within(0..8);
    let settings = TopicSettings {
        ranges: Some(dice.among([1, 1, 2, 3])),
        replicas: Some(replicas),
        segment_bytes: Some(dice.among([4 << 10, 16 << 10, 1 << 20])),
        segment_age: Some(Duration::from_millis(dice.among([700, 3_600_000, 3_600_000]))),
        retention_bytes: (retention == 0).then_some(Some(10_000)),
        retention_age: match retention {
            1 => Some(Some(Duration::from_secs(2))),
            2 | 3 => Some(Some(LONGER_THAN_A_RUN)),
            _ => None,
        },
        ..TopicSettings::default()
    };
    let victim = Harm::Victim(dice.within(0..founders));
    let harm = if founders > 1 && replicas > 1 {
        dice.among([Harm::Nothing, Harm::EveryCopy, victim, victim])
    } else {
        Harm::Nothing
    };
    let snapshot_every = dice.among([8, 40, 5000]);
    let grace = dice.among([500, 30_000]);
    let interval = dice.among([100, 1000, 5000]);
    // A majority can overrule one wrong clock only among three nodes or more. Without one named, any may jump.
    let wrong_clock = (founders >= 3 && !dice.one_in(4)).then(|| dice.within(0..founders));
    let mut cluster = Cluster::new(seed, founders, spares, |config| {
        if wrong_clock.is_none() {
            config.producer_expiry = LONGER_THAN_ANY_JUMP;
        }
        config.snapshot_every = snapshot_every;
        (config.repair_grace, config.heal_interval) = (Duration::from_millis(grace), Duration::from_millis(interval));
    });
    let round_trip = dice.among([0, 0, 0, 0, 0, 0, 60, 200]);
    cluster.set_round_trip(Duration::from_millis(round_trip));
    tracing::debug!(founders, spares, ?settings, ?harm, snapshot_every, grace, interval, round_trip, "seed {seed}");

    let workload = Rc::new(Workload::new(cluster.machines.clone(), Dice::new(dice.seed()), settings));
    workload.model.borrow_mut().clocks_are_wrong = wrong_clock.is_none();
    let mut nemesis = Nemesis::new(&cluster, harm, wrong_clock);
    nemesis.storm(&mut cluster, dice.millis(3000..8000), workload.clone().run(), &workload.is_ending);
    for node in cluster.machines.up() {
        cluster.read_back(node, TOPIC, &mut workload.model.borrow_mut());
    }
    workload.check_group();
    workload.check_counts();
    if wrong_clock.is_some() && workload.settings.retention_age == Some(Some(LONGER_THAN_A_RUN)) {
        let model = workload.model.borrow();
        assert!(model.ends.keys().all(|range| workload.start_of(*range) == 0), "fresh records have expired");
    }
    trace::count("records acknowledged", workload.model.borrow().acknowledged.len() as u64);
}

fn chosen_seeds(fixed: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("WAXWING_SIM_SEEDS") else { return fixed };
    let bounds = text.trim().split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    bounds.expect("WAXWING_SIM_SEEDS reads like 0..100")
}

#[test]
fn nothing_acknowledged_is_lost_and_the_cluster_heals() {
    run_all("nothing", any_run, chosen_seeds(FIXED_SEEDS), &RARE_PATHS);
}

/// This seed has two distant nodes go back to their direct link while a heartbeat is still on its way through the relay.
#[test]
fn a_direct_link_that_is_back_is_not_given_up_before_it_has_been_dialled() {
    let (_, counts) = run(any_run, 51_950);
    assert!(counts["relay"] > 0);
}

#[test]
fn keys_are_found_guarded_and_compacted() {
    run_all("keys", keys::random_run, chosen_seeds(FEW_FIXED_SEEDS), &keys::RARE_PATHS);
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_clients_lose_repeat_and_skip_nothing() {
    run_all("kafka", super::kafka::random_run, chosen_seeds(FEW_FIXED_SEEDS), &super::kafka::RARE_PATHS);
}

#[cfg(feature = "kafka")]
#[test]
fn a_seed_with_kafka_clients_gives_the_same_trace_twice() {
    assert_eq!(run(super::kafka::random_run, 1), run(super::kafka::random_run, 1));
}

/// Names the seed if its run is still going after `LONGER_THAN_ANY_SEED`. A run that spins without letting simulated
/// time pass trips no other check, and a thread cannot be stopped from outside.
fn run_watched(play: fn(u64), seed: u64, replay: &str) -> Counts {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(LONGER_THAN_ANY_SEED) == Err(RecvTimeoutError::Timeout) {
                println!("seed {seed} seems to hang; replay it with: {replay}");
            }
        });
        let (_, counts) = run(play, seed);
        drop(running);
        counts
    })
}

/// `test` is how the calling test's name starts.
#[allow(clippy::disallowed_methods)]
fn run_all(test: &str, play: fn(u64), seeds: Range<u64>, rare_paths: &[&str]) {
    let started = std::time::Instant::now();
    let next = AtomicU64::new(seeds.start);
    let totals = Mutex::new(Counts::new());
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Relaxed)).filter(|seed| *seed < seeds.end && failures.lock().len() < MAX_FAILURES)
        {
            let replay = format!(
                "WAXWING_SIM_LOG=1 WAXWING_SIM_SEEDS={seed}..{} cargo test --release --lib sim::seeds::{test}",
                seed + 1
            );
            match catch_unwind(|| run_watched(play, seed, &replay)) {
                Ok(counts) => {
                    counts.into_iter().for_each(|(name, count)| *totals.lock().entry(name).or_default() += count)
                }
                Err(_) => {
                    println!("seed {seed} failed; replay it with: {replay}");
                    failures.lock().push(seed);
                }
            }
        }
    };
    // Each run is on one thread; several run side by side.
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });

    let totals = totals.into_inner();
    let failures = failures.into_inner();
    let count = seeds.end - seeds.start;
    totals.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    println!("{count} seeds passed, {:.0} a minute", count as f64 * 60.0 / started.elapsed().as_secs_f64());
    let unreached: Vec<_> = rare_paths.iter().filter(|path| !totals.contains_key(**path)).collect();
    println!("rare paths not reached: {unreached:?}");
    assert!(count < SEEDS_TO_REACH_ALL || unreached.is_empty());
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    let run_both = || [run(any_run, 2), run(keys::random_run, 3)];
    let runs = run_both();
    assert_eq!(run_both(), runs);
    assert_ne!(runs[0].0, runs[1].0);
}
