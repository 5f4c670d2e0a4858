//! Keeping away from something that has failed, for longer each time that it fails again.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) struct Backoff {
    lengths: RangeInclusive<Duration>,
    /// A failure this soon after the end of a back-off doubles the next.
    repeat_within: Duration,
    length: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub fn new(lengths: RangeInclusive<Duration>, repeat_within: Duration) -> Self {
        Self { length: *lengths.start(), lengths, repeat_within, until: None }
    }

    /// Counts a failure, and starts a back-off.
    pub fn strike(&mut self) {
        let is_repeat = self.until.is_some_and(|until| until.elapsed() < self.repeat_within);
        self.length = if is_repeat { (self.length * 2).min(*self.lengths.end()) } else { *self.lengths.start() };
        self.until = Some(Instant::now() + self.length);
    }

    /// Notes that something is failing. During a back-off that is the same failure still, which only prolongs it.
    pub fn prolong(&mut self) {
        if self.is_on() {
            self.until = Some(Instant::now() + self.length);
        } else {
            self.strike();
        }
    }

    pub fn is_on(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn seconds_until_it_ends(backoff: &Backoff) -> u64 {
        let began = Instant::now();
        while backoff.is_on() {
            tokio::time::advance(SECOND).await;
        }
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn it_doubles_with_each_relapse_up_to_its_bound_and_is_forgotten_in_time() {
        let mut backoff = Backoff::new(SECOND..=4 * SECOND, 10 * SECOND);
        for expected in [1, 2, 4, 4] {
            backoff.prolong();
            backoff.prolong();
            assert_eq!(seconds_until_it_ends(&backoff).await, expected);
        }
        tokio::time::advance(10 * SECOND).await;
        backoff.strike();
        assert_eq!(seconds_until_it_ends(&backoff).await, 1);
    }
}
