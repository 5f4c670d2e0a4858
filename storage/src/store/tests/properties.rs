//! What holds for any sequence of operations and faults, any page budget and any flipped bit.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Append(u64, Vec<usize>),
    Fence(u64),
    Fill(u64, usize),
    /// Settles, this many frames short of the end.
    Settle(u64, usize),
    Delete(u64),
    Inject(Fault, u64),
    Restart,
    PowerCut,
    /// It lasts until the next start.
    RaiseFormat,
}

fn step() -> impl Strategy<Value = Step> {
    let segment = 0..4u64;
    let size = prop_oneof![4 => 0..300usize, 1 => 0..20_000usize];
    let fault = prop_oneof![Just(Fault::Write), Just(Fault::Sync), Just(Fault::Halt), Just(Fault::Halt)];
    prop_oneof![
        30 => (segment.clone(), prop::collection::vec(size.clone(), 1..4)).prop_map(|(id, sizes)| Step::Append(id, sizes)),
        1 => segment.clone().prop_map(Step::Fence),
        1 => (segment.clone(), size).prop_map(|(id, size)| Step::Fill(id, size)),
        1 => (segment.clone(), 0..3usize).prop_map(|(id, short)| Step::Settle(id, short)),
        1 => segment.prop_map(Step::Delete),
        3 => (fault, 0..8u64).prop_map(|(fault, after)| Step::Inject(fault, after)),
        1 => Just(Step::Restart),
        2 => Just(Step::PowerCut),
        6 => Just(Step::RaiseFormat),
    ]
}

/// What the store has promised about one copy.
#[derive(Default)]
struct Promised {
    ends: Vec<End>,
    fenced: bool,
    seal: Option<End>,
    settled: bool,
}

/// Whatever was reported done must be there after any crash, and no crash may look like damage.
async fn keeps_its_promises(seed: u64, steps: Vec<Step>) {
    let mut node = Node::new(seed);
    let (mut promises, mut deleted) = (BTreeMap::<u64, Promised>::new(), [0; 4]);
    for step in steps.into_iter().chain([Step::PowerCut]) {
        let id = |slot: u64| SegmentId(slot + 4 * deleted[slot as usize]);
        let end_of = |slot| node.store.status(id(slot)).unwrap_or_default().end;
        match step {
            Step::Append(slot, sizes) => {
                if let Ok(end) = node.append(id(slot), run(end_of(slot), &sizes)).await {
                    let promised = promises.entry(slot).or_default();
                    assert!(!promised.fenced, "a fenced copy took an append");
                    promised.ends.push(end);
                }
            }
            Step::Fence(slot) => {
                if let Ok(status) = node.store.fence(id(slot)).await {
                    let promised = promises.entry(slot).or_default();
                    assert!(promised.seal.is_some() || promised.ends.last().is_none_or(|end| *end <= status.end));
                    promised.ends.push(status.end);
                    promised.fenced = true;
                }
            }
            Step::Fill(slot, size) => {
                let promised = promises.entry(slot).or_default();
                if promised.seal.is_none() {
                    promised.ends.extend(node.store.fill(id(slot), run(end_of(slot), &[size])).await);
                }
            }
            Step::Settle(slot, short) => {
                let promised = promises.entry(slot).or_default();
                let seal =
                    *promised.seal.get_or_insert(promised.ends.iter().nth_back(short).copied().unwrap_or_default());
                promised.settled |= node.store.settle(id(slot), seal).await.is_ok();
            }
            Step::Delete(slot) => {
                if node.store.delete(id(slot)).await.is_ok() {
                    assert!(!node.disk.paths().contains(&FileKind::Log.path(id(slot))));
                }
                promises.remove(&slot);
                deleted[slot as usize] += 1;
            }
            Step::RaiseFormat => node.store.raise_format(),
            Step::Inject(fault, after) => node.disk.inject(fault, after),
            Step::Restart | Step::PowerCut => {
                node.disk.clear_faults();
                node =
                    Node::open(if matches!(step, Step::Restart) { node.disk.restart() } else { node.disk.power_cut() });
                for (slot, promised) in &promises {
                    let status = node.store.status(id(*slot));
                    assert!(status.is_none_or(|status| status.health != Health::Damaged && !promised.settled));
                    assert!(status.is_none_or(|status| status.fenced || !promised.fenced));
                    node.assert_holds(id(*slot), promised.seal.or(promised.ends.last().copied()).unwrap_or_default())
                        .await;
                }
            }
        }
    }
}

fn on_one_thread(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test);
}

fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn what_was_reported_done_survives_crashes_torn_writes_and_failed_syncs(
        seed: u64,
        steps in prop::collection::vec(step(), 1..120),
    ) {
        on_one_thread(keeps_its_promises(seed, steps));
    }

    #[test]
    fn paging_with_any_budget_has_no_gap_and_no_stall(
        frames in prop::collection::vec(prop::collection::vec(0..9000usize, 1..6), 1..30),
        records in 1..9u32,
        bytes in 1..50_000usize,
        settle: bool,
    ) {
        on_one_thread(async {
            let node = Node::new(1);
            let mut ends = vec![End::EMPTY];
            for sizes in &frames {
                ends.push(node.append(ONE, run(node.status().end, sizes)).await.unwrap());
            }
            let end = node.status().end;
            if settle {
                node.store.settle(ONE, end).await.unwrap();
            }
            let mut next = 0;
            let budget = Budget { records, bytes };
            while next < end.offset.0 {
                let page = node.read(ONE, end, Seek::Offset(Offset(next)), budget).await.unwrap();
                assert!((1..=records as usize).contains(&page.len()));
                assert_eq!(page, (next..next + page.len() as u64).collect::<Vec<_>>());
                next += page.len() as u64;
            }
            for pair in ends.windows(2) {
                let page = node.read(ONE, end, Seek::Time(Millis(pair[1].time.0 - 1)), budget).await.unwrap();
                assert_eq!(page[0], pair[0].offset.0);
            }
        });
    }

    #[test]
    fn a_flipped_bit_anywhere_gives_the_right_records_or_an_error_never_a_short_success(
        sizes in prop::collection::vec(prop_oneof![0..300usize, 0..20_000usize], 1..12),
        stage in 0..3,
        has_format_2: bool,
        file: prop::sample::Index,
        position: prop::sample::Index,
    ) {
        on_one_thread(async {
            let node = if has_format_2 { Node::new(1).in_format_2() } else { Node::new(1) };
            let end = node.write(&sizes).await;
            match stage {
                0 => {}
                1 => drop(node.store.fence(ONE).await.unwrap()),
                _ => node.store.settle(ONE, end).await.unwrap(),
            }
            let path = file.get(&node.disk.paths()).clone();
            let used = node.disk.contents(&path).unwrap().iter().rposition(|byte| *byte != 0).unwrap_or(0);
            node.disk.flip_bit(&path, position.index(used + 1));
            let node = node.after_power_cut();
            // A copy that was cut gives what it has, and then an error: never the empty page that means the end.
            let mut next = 0;
            while let Ok(page) = node.read(ONE, end, Seek::Offset(Offset(next)), ALL).await {
                assert_eq!(page.first().copied(), (next < end.offset.0).then_some(next));
                if page.is_empty() {
                    break;
                }
                next += page.len() as u64;
            }
            if let Ok(status) = node.store.fence(ONE).await {
                assert!(status.end == end || status.health == Health::Uncertain);
            }
        });
    }
}
