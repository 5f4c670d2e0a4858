//! A copy's states: what the journal keeps of each, and which transitions are refused.

use super::*;
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::store::copy::{Copy, Fencing, LastWrite};

fn open_copy() -> Copy {
    Copy::recovered(Witness::default(), Vec::new(), Index::default())
}

#[test]
fn a_recovered_copy_gives_the_journal_back_the_witness_that_it_came_from() {
    let end = End { bytes: 5000, ..End::EMPTY };
    for flags in 0..8 {
        let fenced = flags & 1 != 0;
        let filed = if fenced { end.bytes } else { 4096 };
        let witness = Witness { end, filed, fenced, uncertain: flags & 2 != 0, damaged: flags & 4 != 0 };
        let copy = Copy::recovered(witness, vec![0; (end.bytes - filed) as usize], Index::default());
        assert_eq!(copy.witness(), Some(witness));
        let closed = copy.close();
        assert_eq!(closed.witness(), Some(witness));
        assert_eq!(closed.condemn().witness(), Some(Witness { damaged: true, ..witness }));
    }
}

#[test]
fn a_failure_shows_until_a_fence_is_completed() {
    let copy = open_copy().fail().close().interrupt(LastWrite::Refused);
    assert_eq!(copy.status().health, Health::Failed);
    assert_eq!(copy.fence(&Fencing::AtEnd).status(), Status { end: End::EMPTY, fenced: true, health: Health::Sound });
}

#[test]
#[should_panic(expected = "this one is open")]
fn a_copy_cannot_be_fenced_while_the_writer_has_it() {
    open_copy().fence(&Fencing::AtEnd);
}

#[test]
#[should_panic(expected = "this one is damaged")]
fn a_fence_cannot_make_a_damaged_copy_sound() {
    open_copy().close().condemn().fence(&Fencing::AtEnd);
}
