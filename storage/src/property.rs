//! The property test that every parser gets: the body of its fuzz target, run on seeded edits of sound inputs.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CASES: u32 = 2_000;

/// `check` panics on a broken property, and returns whether the input was accepted.
///
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` run more cases, or others.
pub fn survives_edits(samples: Vec<Vec<u8>>, check: fn(&[u8]) -> bool) {
    for sample in &samples {
        assert!(check(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let mut config = Config { failure_persistence: None, ..Config::default() };
    config.cases = config.cases.max(CASES);
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xFF), b'0'..=b'9'];
    let edits = prop::collection::vec((0..6u8, any::<Index>(), byte, 1..=9usize), 1..4);
    let inputs = (select(samples), edits).prop_map(|(sample, edits)| edits.into_iter().fold(sample, edit));
    let cases = config.cases;
    let accepted = Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        accepted.update(|count| count + u32::from(check(&input)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    // Edits that all die at a checksum would test nothing behind it.
    let accepted = accepted.get();
    assert!((cases / 100..cases).contains(&accepted), "{accepted} of {cases} edited inputs were accepted");
}

fn edit(mut input: Vec<u8>, (kind, at, byte, length): (u8, Index, u8, usize)) -> Vec<u8> {
    let start = at.index(input.len() + 1);
    let span = start..input.len().min(start + length);
    match kind {
        0 => input[span].fill(byte),
        1 => drop(input.splice(start..start, vec![byte; length])),
        2 => drop(input.drain(span)),
        3 => input.truncate(start),
        _ => input[span].iter_mut().take(1).for_each(|old| *old = byte),
    }
    input
}
