//! The cluster's time, which stamps records, expires them and forgets producers.
//!
//! No single wall clock is trusted with that. Heartbeats carry each node's reading, and a node works
//! from a time that a majority of the voters bears out. While it hears no such majority, it carries
//! the last agreed time on by its monotonic clock. So if one of three clocks jumps a month ahead, that
//! node goes on with the time of the other two, even if it is then cut off from them.
//!
//! One case is left: every node has restarted, and those that are up disagree. None can tell which is
//! right, and a record stamped too early would expire too early. So they take no records until they agree.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_storage::Millis;

/// Clocks that are this close agree.
pub(crate) const TOLERANCE: Duration = Duration::from_secs(2);
/// With no better time to be had, clocks that are this close will do.
const ROUGH_TOLERANCE: Duration = Duration::from_secs(60);

/// What is wrong while no time can be trusted, and what to do.
pub(crate) const DISPUTED: &str = "the clocks of the nodes that are up disagree, so no record can be given a time; \
                                   set them right, or start the other nodes";

/// What a node can see of the cluster's clocks at one moment.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    /// The wall clock of each voter that answers, this node's included if it votes.
    pub of_voters: Vec<Millis>,
    pub majority: usize,
    /// The agreed time of another node, if any has one.
    pub agreed_elsewhere: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    /// Too few clocks have been heard since the start.
    Unheard,
    /// The clocks disagree. This is the earliest, which is good enough for leases.
    Disputed(Anchor),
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
            Basis::Agreed(anchor) | Basis::Disputed(anchor) => anchor.now(),
            Basis::Unheard | Basis::OwnClock => self.wall(),
        }
    }

    /// The time, if it is sure enough to stamp a record with, or to delete one by.
    pub fn trusted(&self) -> Option<Millis> {
        let basis = *self.basis.lock();
        if basis == Basis::OwnClock { Some(self.wall()) } else { self.agreed() }
    }

    /// The time, if a majority has borne it out.
    pub fn agreed(&self) -> Option<Millis> {
        match *self.basis.lock() {
            Basis::Agreed(anchor) => Some(anchor.now()),
            Basis::Unheard | Basis::Disputed(_) | Basis::OwnClock => None,
        }
    }

    /// How far this node's own clock is from the agreed time, if there is one.
    pub fn error(&self) -> Option<Duration> {
        self.agreed().map(|agreed| distance(agreed, self.wall()))
    }

    /// Whether there is a time at all, trusted or not.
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
        let carried = if let Basis::Agreed(anchor) = *basis { Some(anchor) } else { None };
        let agreed = (readings.borne_out(own, TOLERANCE).map(Anchor::new))
            .or(carried)
            .or(readings.agreed_elsewhere.map(Anchor::new))
            .or(readings.borne_out(own, ROUGH_TOLERANCE).map(Anchor::new));
        let has_heard_enough = readings.of_voters.len() >= readings.majority;
        let earliest = readings.of_voters.iter().min().filter(|_| has_heard_enough);
        let was_disputed = matches!(*basis, Basis::Disputed(_));
        *basis = match (agreed, earliest) {
            (Some(anchor), _) => Basis::Agreed(anchor),
            (None, Some(earliest)) => Basis::Disputed(Anchor::new(*earliest)),
            (None, None) if was_disputed => *basis,
            (None, None) => Basis::Unheard,
        };
        if matches!(*basis, Basis::Disputed(_)) && !was_disputed {
            tracing::warn!(step = "clocks disputed", "{DISPUTED}");
        }
    }
}

/// How far apart two times are.
pub(crate) fn distance(a: Millis, b: Millis) -> Duration {
    a.since(b).max(b.since(a))
}

impl Readings {
    /// A time that a majority agrees with: this node's own if possible, since that took no time to arrive.
    fn borne_out(&self, own: Millis, tolerance: Duration) -> Option<Millis> {
        let support = |time: Millis| self.of_voters.iter().filter(|other| distance(time, **other) <= tolerance).count();
        let mut candidates = std::iter::once(own).chain(self.of_voters.iter().copied());
        candidates.find(|time| support(*time) >= self.majority)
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
    async fn two_clocks_are_trusted_if_they_are_roughly_alike_and_not_otherwise() {
        for (own, trusted) in [(5, None), (9 * TRUE, None), (TRUE + 30_000, Some(TRUE + 30_000))] {
            let clock = clock(own);
            clock.compare(&of_three(&[own, TRUE]));
            assert!(clock.is_set());
            assert_eq!(clock.trusted(), trusted.map(Millis));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_finds_itself_in_format_2_stops_trusting_its_own_clock_at_once() {
        let clock = clock(5);
        clock.follow_own();
        clock.compare(&of_three(&[5]));
        assert_eq!(clock.trusted(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_restarts_takes_the_time_that_another_has_carried() {
        let clock = clock(5);
        clock.compare(&Readings { agreed_elsewhere: Some(Millis(TRUE)), ..of_three(&[5, TRUE]) });
        assert_eq!(clock.trusted(), Some(Millis(TRUE)));
    }
}
