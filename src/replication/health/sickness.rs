//! Judging whether this node is sick: it answers heartbeats, but cannot do its share. No I/O happens here.
//!
//! A node is judged against the others, never against a fixed speed. If its syncs take 200 ms and
//! theirs take 1 ms, its work is better off with them. If every node's take 200 ms, moving the work
//! would gain nothing, and none is sick.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::peer::Sickness;

/// A disk is slow only if this many probes in a row were.
const PROBES_IN_A_ROW: usize = 4;
/// How many probes a node remembers. It tells the others its longest, which gives them the benefit of the doubt.
const PROBES_KEPT: usize = 8;
const TIMES_SLOWER: u32 = 8;
/// A sync this quick is never slow, however quick the others are.
const NEVER_SLOW: Duration = Duration::from_millis(50);
/// One sync that is unfinished for this long counts by itself.
const OVERDUE: Duration = Duration::from_millis(1500);
/// One that is unfinished for this long has hung, whatever the others do.
const HUNG: Duration = Duration::from_secs(10);
/// A disk that writes this many bytes a second while a probe waits is busy, not slow.
const BUSY_RATE: f64 = (32 << 20) as f64;
const MAX_METADATA_LAG: Duration = Duration::from_secs(2);
/// How long a node stays sick after its last symptom.
const CONVALESCENCE: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(30);
const RELAPSE_WITHIN: Duration = Duration::from_secs(60);

/// A probe of the disk, finished or not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DiskProbe {
    pub took: Duration,
    /// How much the node has written meanwhile.
    pub bytes: u64,
}

impl DiskProbe {
    /// The time that the node's own writes do not explain.
    fn unexplained(self) -> Duration {
        self.took.saturating_sub(Duration::from_secs_f64(self.bytes as f64 / BUSY_RATE))
    }
}

/// What a node knows at one moment, beside its finished probes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signs {
    pub unfinished: DiskProbe,
    pub applied: u64,
    /// The most that another node has applied.
    pub applied_elsewhere: u64,
    /// The node is starting, or waits for a relay around a dead link. It is then expected to be behind.
    pub may_be_behind: bool,
    /// `None` if no other node says.
    pub usual_sync_time: Option<Duration>,
}

pub(super) struct Examiner {
    /// The newest first.
    probes: VecDeque<DiskProbe>,
    /// A place in the control plane's log, and since when it is known that another node has applied it.
    awaited: Option<(u64, Instant)>,
    convalescence: Backoff,
}

impl Examiner {
    pub fn new() -> Self {
        Self { probes: VecDeque::new(), awaited: None, convalescence: Backoff::new(CONVALESCENCE, RELAPSE_WITHIN) }
    }

    pub fn record(&mut self, probe: DiskProbe) {
        self.probes.push_front(probe);
        self.probes.truncate(PROBES_KEPT);
    }

    /// What to tell the other nodes that a sync takes here.
    pub fn sync_time(&self, unfinished: DiskProbe) -> Duration {
        self.probes.iter().map(|probe| probe.took).fold(unfinished.took, Duration::max)
    }

    pub fn examine(&mut self, signs: &Signs) -> Option<Sickness> {
        let lag = self.metadata_lag(signs);
        let symptom = self.disk_symptom(signs).or(lag);
        if symptom.is_some() {
            self.convalescence.prolong();
        }
        symptom.or(self.convalescence.is_on().then_some(Sickness::Recovering))
    }

    fn disk_symptom(&self, signs: &Signs) -> Option<Sickness> {
        let hung = Sickness::HungDisk { waited: signs.unfinished.took };
        if signs.unfinished.took >= HUNG {
            return Some(hung);
        }
        let usual = signs.usual_sync_time?;
        let limit = NEVER_SLOW.max(usual * TIMES_SLOWER);
        if signs.unfinished.unexplained() > limit.max(OVERDUE) {
            return Some(hung);
        }
        let quickest = self.probes.iter().take(PROBES_IN_A_ROW).min_by_key(|probe| probe.unexplained())?;
        let is_slow = self.probes.len() >= PROBES_IN_A_ROW && quickest.unexplained() > limit;
        is_slow.then_some(Sickness::SlowDisk { takes: quickest.took, usual })
    }

    fn metadata_lag(&mut self, signs: &Signs) -> Option<Sickness> {
        self.awaited.take_if(|(index, _)| *index <= signs.applied || signs.may_be_behind);
        if signs.applied_elsewhere > signs.applied && !signs.may_be_behind {
            self.awaited.get_or_insert((signs.applied_elsewhere, Instant::now()));
        }
        let behind = self.awaited?.1.elapsed();
        // Applying an entry may have to wait for a few syncs.
        let limit = MAX_METADATA_LAG + 4 * signs.usual_sync_time.unwrap_or_default();
        (behind > limit).then_some(Sickness::LaggingMetadata { behind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(millis: u64, bytes: u64) -> DiskProbe {
        DiskProbe { took: Duration::from_millis(millis), bytes }
    }

    fn is_sick(probes: &[DiskProbe], unfinished: DiskProbe, usual_millis: u64) -> bool {
        let mut examiner = Examiner::new();
        probes.iter().for_each(|probe| examiner.record(*probe));
        let usual_sync_time = Some(Duration::from_millis(usual_millis));
        examiner.examine(&Signs { unfinished, usual_sync_time, ..Signs::default() }).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_disk_is_slow_only_if_it_stays_so_and_the_others_are_not() {
        let slow = probe(200, 0);
        let quick = probe(1, 0);
        assert!(is_sick(&[slow; 4], quick, 1));
        assert!(!is_sick(&[slow, slow, quick, slow], quick, 1));
        assert!(!is_sick(&[slow; 4], quick, 100));
        assert!(!is_sick(&[probe(40, 0); 4], quick, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_disk_is_not_a_slow_one() {
        assert!(!is_sick(&[probe(200, 20 << 20); 4], probe(2000, 200 << 20), 1));
    }

    #[tokio::test(start_paused = true)]
    async fn one_overdue_sync_is_enough_and_a_hung_one_counts_even_if_all_have_hung() {
        assert!(is_sick(&[], probe(1600, 0), 1));
        assert!(!is_sick(&[], probe(1600, 0), 1200));
        assert!(is_sick(&[], probe(10_000, 0), 10_000));
    }

    #[tokio::test(start_paused = true)]
    async fn time_spent_waiting_for_a_relay_does_not_count_as_lag() {
        let mut examiner = Examiner::new();
        for may_be_behind in [false, true, true, true, false, false] {
            assert_eq!(examiner.examine(&Signs { applied_elsewhere: 1, may_be_behind, ..Signs::default() }), None);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn metadata_that_is_always_a_little_behind_does_not_lag_and_metadata_that_stands_still_does() {
        let mut examiner = Examiner::new();
        let mut after_a_second = async |applied, applied_elsewhere| {
            tokio::time::advance(Duration::from_secs(1)).await;
            examiner.examine(&Signs { applied, applied_elsewhere, ..Signs::default() })
        };
        for applied in 0..10 {
            assert_eq!(after_a_second(applied, applied + 1).await, None);
        }
        after_a_second(9, 10).await;
        after_a_second(9, 10).await;
        assert!(matches!(after_a_second(9, 10).await, Some(Sickness::LaggingMetadata { .. })));
        assert_eq!(after_a_second(10, 10).await, Some(Sickness::Recovering));
        assert_eq!(after_a_second(10, 10).await, None);
    }
}
