//! A node's watch on its own health: it probes its disk, has the result [judged](super::sickness), and says it.
//!
//! A sick node gives up Raft's leadership by itself. The heal coordinator then moves its segments away.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use waxwing_raft::Format;

use super::Replication;
use super::sickness::{Examiner, Probe, Signs};

const EXAMINE_EVERY: Duration = Duration::from_millis(125);
const EXAMINATIONS_BETWEEN_PROBES: u32 = 2;
/// How soon a sick leader tries again to hand over.
const HAND_OVER_EVERY: Duration = Duration::from_millis(500);

impl Replication {
    pub(super) fn start_checkups(self: &Arc<Self>) {
        self.control.tasks.spawn(self.clone().watch_health());
        self.control.tasks.spawn(self.clone().never_lead_while_sick());
    }

    /// The free space under the data directory at the last probe, if that could read it.
    pub fn free_bytes(&self) -> Option<u64> {
        *self.free_bytes.lock()
    }

    async fn watch_health(self: Arc<Self>) {
        let mut examiner = Examiner::new();
        loop {
            let began = Instant::now();
            let bytes_before = self.written_bytes.load(Relaxed);
            let so_far = || Probe { took: began.elapsed(), bytes: self.written_bytes.load(Relaxed) - bytes_before };
            let mut probing = pin!(self.probe_disk());
            while timeout(EXAMINE_EVERY, &mut probing).await.is_err() {
                self.examine(&mut examiner, so_far());
            }
            examiner.record(so_far());
            for _ in 0..EXAMINATIONS_BETWEEN_PROBES {
                self.examine(&mut examiner, Probe::default());
                sleep(EXAMINE_EVERY).await;
            }
        }
    }

    async fn probe_disk(&self) {
        let disk = self.control.env.disk.clone();
        // Format 1 has no file for it.
        let may_write = self.control.peers.format() >= Format::TWO;
        let probe = move || {
            // Only its time matters. A disk that fails writes is found by the copies on it.
            if may_write && let Err(error) = disk.probe() {
                tracing::debug!(%error, "a probe of the disk failed");
            }
            disk.free_bytes().ok()
        };
        let free_bytes = self.control.env.executor.run(probe).await;
        *self.free_bytes.lock() = free_bytes;
    }

    fn examine(&self, examiner: &mut Examiner, unfinished: Probe) {
        let liveness = &self.control.liveness;
        let applied = *self.control.applied().borrow();
        let applied_elsewhere = liveness.heard().values().map(|heard| heard.pulse.condition.applied).max().unwrap_or(0);
        let is_serving = liveness.is_live(self.control.me);
        let signs = Signs {
            unfinished,
            applied,
            applied_elsewhere,
            may_be_behind: !is_serving || liveness.has_dead_link(),
            usual_sync_time: liveness.usual_sync_time(),
        };
        let sickness = examiner.examine(&signs);
        let sync_time = examiner.sync_time(unfinished);
        let was_sick = liveness.sickness().is_some();
        liveness.describe(|condition| (condition.sickness, condition.sync_time) = (sickness, sync_time));
        match sickness {
            Some(sickness) if !was_sick => tracing::warn!(step = "sick", "this node gives up its work: {sickness}"),
            None if was_sick => tracing::info!("this node is well again"),
            _ => return,
        }
        if is_serving {
            self.announce();
        }
    }

    async fn never_lead_while_sick(self: Arc<Self>) {
        let control = &self.control;
        let mut live = control.liveness.subscribe();
        while live.wait_for(|live| live.get(&control.me).is_some_and(|mine| mine.is_sick)).await.is_ok() {
            let next_try = Instant::now() + HAND_OVER_EVERY;
            _ = timeout_at(next_try, control.hand_over()).await;
            sleep_until(next_try).await;
        }
    }
}
