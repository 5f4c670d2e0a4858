//! A node's watch on its own health: it probes its disk, has the result [judged](super::sickness), and says it.
//!
//! A sick node gives up Raft's leadership by itself. The heal coordinator then moves its segments away.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use waxwing_raft::Format;

use super::announcer::Announcer;
use super::sickness::{DiskProbe, Examiner, Signs};
use crate::control::Control;
use crate::replication::copies::Copies;

const EXAMINE_EVERY: Duration = Duration::from_millis(100);
const EXAMINATIONS_BETWEEN_PROBES: u32 = 3;
/// How soon a sick leader tries again to hand over.
const HAND_OVER_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Checkup {
    control: Arc<Control>,
    copies: Arc<Copies>,
    announcer: Arc<Announcer>,
    free_bytes: Mutex<Option<u64>>,
}

impl Checkup {
    pub(crate) fn start(control: Arc<Control>, copies: Arc<Copies>, announcer: Arc<Announcer>) -> Arc<Self> {
        let checkup = Arc::new(Self { control, copies, announcer, free_bytes: Mutex::default() });
        checkup.control.tasks.spawn(checkup.clone().watch_health());
        checkup.control.tasks.spawn(checkup.clone().never_lead_while_sick());
        checkup
    }

    /// The free space under the data directory at the last probe, if that could read it.
    pub fn free_bytes(&self) -> Option<u64> {
        *self.free_bytes.lock()
    }

    async fn watch_health(self: Arc<Self>) {
        let mut examiner = Examiner::new();
        loop {
            let began = Instant::now();
            let bytes_before = self.copies.written_bytes();
            let so_far = || DiskProbe { took: began.elapsed(), bytes: self.copies.written_bytes() - bytes_before };
            let mut probing = pin!(self.probe_disk());
            while timeout(EXAMINE_EVERY, &mut probing).await.is_err() {
                self.examine(&mut examiner, so_far());
            }
            examiner.record(so_far());
            for _ in 0..EXAMINATIONS_BETWEEN_PROBES {
                self.examine(&mut examiner, DiskProbe::default());
                self.control.tasks.tick(EXAMINE_EVERY).await;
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

    fn examine(&self, examiner: &mut Examiner, unfinished: DiskProbe) {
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
        liveness.describe(|condition| {
            condition.sickness = sickness;
            condition.sync_time = sync_time;
        });
        match sickness {
            Some(sickness) if !was_sick => tracing::warn!(step = "sick", "this node gives up its work: {sickness}"),
            None if was_sick => tracing::info!("this node is well again"),
            _ => return,
        }
        if is_serving {
            self.announcer.announce();
        }
    }

    async fn never_lead_while_sick(self: Arc<Self>) {
        let control = &self.control;
        let mut live = control.liveness.subscribe();
        while live.wait_for(|live| live.get(&control.me).is_some_and(|mine| mine.is_sick)).await.is_ok() {
            let next_try = Instant::now() + HAND_OVER_EVERY;
            _ = timeout_at(next_try, control.succession.hand_over()).await;
            sleep_until(next_try).await;
        }
    }
}
