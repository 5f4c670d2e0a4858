//! Particular faults, staged one a test. Each is played with several seeds, and ends with the checks
//! of a random run.
//!
//! The tests call a segment's primary `p`, and its followers `f1` and `f2`.

mod clocks;
mod disks;
mod failover;
mod growth;
pub(super) mod lasting;
pub(super) mod losses;
mod many;
mod members;
mod misplaced;
mod order;
mod parked;
mod range_log;
mod ranges;
mod readers;
pub(super) mod recovery;
mod reports;
mod retries;
mod stage;

use self::stage::play;

#[test]
fn three_nodes_elect_a_leader_commit_a_write_and_read_it_through_another() {
    play(3, |stage| {
        assert!(stage.leader().is_some());
        assert_eq!(stage.write(0).appended[0].first_offset, 0);
        assert_eq!(stage.count_records(1), 1);
    });
}
