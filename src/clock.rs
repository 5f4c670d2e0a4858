//! The cluster's time, which stamps records, expires them and forgets producers.
//!
//! No single wall clock is trusted with that. Heartbeats carry each node's reading, and a node works
//! from a time that a majority of the voters bears out. While it hears no such majority, it carries
//! the last agreed time on by its monotonic clock. So if one of three clocks jumps a month ahead, that
//! node goes on with the time of the other two, even if it is then cut off from them.
//!
//! One case is left: every node has restarted, and those that are up disagree. The time is then a
//! guess. Records are stamped with it, but nothing is expired or forgotten by it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_storage::Millis;

/// Clocks that are this close agree.
pub(crate) const TOLERANCE: Duration = Duration::from_secs(2);

/// What a node can see of the cluster's clocks at one moment.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    /// The wall clock of each voter that answers, this node's included if it votes.
    pub of_voters: Vec<Millis>,
    pub majority: usize,
    /// The agreed time of another node, if any has one.
    pub agreed_elsewhere: Option<Millis>,
    /// A time that is known to have passed.
    pub floor: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    /// Too few clocks have been heard since the start.
    Unheard,
    Guessed(Anchor),
    Agreed(Anchor),
    /// A cluster of format 1 compares no clocks.
    OwnClock,
}

/// A time, and the monotonic instant at which it held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    time: Millis,
    at: Instant,
}

impl Anchor {
    pub fn new(time: Millis) -> Self {
        Self { time, at: Instant::now() }
    }

    pub fn now(self) -> Millis {
        Millis(self.time.0.saturating_add(self.at.elapsed().as_millis() as i64))
    }
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Clock {
    wall: Arc<dyn Fn() -> Millis + Send + Sync>,
    basis: Arc<Mutex<Basis>>,
}

impl Clock {
    pub fn new(wall: Arc<dyn Fn() -> Millis + Send + Sync>) -> Self {
        Self { wall, basis: Arc::new(Mutex::new(Basis::Unheard)) }
    }

    /// This node's own wall clock, which may jump either way.
    pub fn wall(&self) -> Millis {
        (self.wall)()
    }

    /// The best time that this node has.
    pub fn now(&self) -> Millis {
        match *self.basis.lock() {
            Basis::Agreed(anchor) | Basis::Guessed(anchor) => anchor.now(),
            Basis::Unheard | Basis::OwnClock => self.wall(),
        }
    }

    /// The time, if it is sure enough to delete something by.
    pub fn trusted(&self) -> Option<Millis> {
        let basis = *self.basis.lock();
        if basis == Basis::OwnClock { Some(self.wall()) } else { self.agreed() }
    }

    /// The time, if a majority has borne it out.
    pub fn agreed(&self) -> Option<Millis> {
        match *self.basis.lock() {
            Basis::Agreed(anchor) => Some(anchor.now()),
            Basis::Unheard | Basis::Guessed(_) | Basis::OwnClock => None,
        }
    }

    /// Whether there is a time to stamp things with.
    pub fn is_set(&self) -> bool {
        *self.basis.lock() != Basis::Unheard
    }

    pub fn follow_own(&self) {
        *self.basis.lock() = Basis::OwnClock;
    }

    /// Sets the time from what the node sees now.
    pub fn compare(&self, readings: &Readings) {
        let own = self.wall();
        let mut basis = self.basis.lock();
        if let Some(time) = readings.borne_out(own) {
            *basis = Basis::Agreed(Anchor::new(time));
        } else if let Basis::Agreed(_) = *basis {
            // The monotonic clock carries it on.
        } else if let Some(time) = readings.agreed_elsewhere {
            *basis = Basis::Agreed(Anchor::new(time));
        } else if readings.of_voters.len() >= readings.majority {
            if !matches!(*basis, Basis::Guessed(_)) {
                tracing::warn!(step = "clock guessed", "the nodes' clocks disagree, so nothing expires by age for now");
            }
            *basis = Basis::Guessed(Anchor::new(readings.guess()));
        }
    }
}

/// How far apart two times are.
pub(crate) fn distance(a: Millis, b: Millis) -> Duration {
    a.since(b).max(b.since(a))
}

impl Readings {
    /// A time that a majority agrees with: this node's own if possible, since that took no time to arrive.
    fn borne_out(&self, own: Millis) -> Option<Millis> {
        let support = |time: Millis| self.of_voters.iter().filter(|other| distance(time, **other) <= TOLERANCE).count();
        let mut candidates = std::iter::once(own).chain(self.of_voters.iter().copied());
        candidates.find(|time| support(*time) >= self.majority)
    }

    /// The earliest reading that is not known to be wrong. Too early is the lesser evil: append times
    /// never go back, so one that is too late would stay with its range.
    fn guess(&self) -> Millis {
        let readings = || self.of_voters.iter().copied();
        let plausible = readings().filter(|time| self.floor.since(*time) <= TOLERANCE);
        plausible.min().unwrap_or(self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRUE: i64 = 1_000_000;

    fn clock(own: i64) -> Clock {
        Clock::new(Arc::new(move || Millis(own)))
    }

    fn of_three(voters: &[i64]) -> Readings {
        Readings { of_voters: voters.iter().copied().map(Millis).collect(), majority: 2, ..Readings::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_clock_is_overruled_and_the_time_is_carried_on_when_the_others_fall_silent() {
        let clock = clock(5);
        clock.compare(&of_three(&[5]));
        assert!(!clock.is_set());
        clock.compare(&of_three(&[5, TRUE, TRUE + 10]));
        tokio::time::advance(Duration::from_secs(60)).await;
        clock.compare(&of_three(&[5]));
        assert_eq!(clock.trusted(), Some(Millis(TRUE + 60_000)));
    }

    #[tokio::test(start_paused = true)]
    async fn two_clocks_that_disagree_give_a_guess_that_nothing_is_deleted_by() {
        for wrong in [5, 9 * TRUE] {
            let clock = clock(wrong);
            clock.compare(&Readings { floor: Millis(TRUE - 100), ..of_three(&[wrong, TRUE]) });
            assert_eq!((clock.now(), clock.trusted()), (Millis(TRUE), None));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_restarts_takes_the_time_that_another_has_carried() {
        let clock = clock(5);
        clock.compare(&Readings { agreed_elsewhere: Some(Millis(TRUE)), ..of_three(&[5, TRUE]) });
        assert_eq!(clock.trusted(), Some(Millis(TRUE)));
    }
}
