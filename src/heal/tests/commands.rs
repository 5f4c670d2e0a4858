//! How a pass submits its commands, and what it logs.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use waxwing_raft::Closing;

use super::*;
use crate::heal::cluster::COMMANDS_PER_WRITE;
use crate::heal::pass::{Action, Planned};

fn planned(action: Action, command: Command) -> Planned {
    Planned { action, segment: None, detail: String::new(), command }
}

fn expire(segment: u64) -> Planned {
    planned(Action::Expire, Command::Expire { through: SegmentId(segment) })
}

/// Whether each command was applied.
async fn submit(leader: &Leader, plan: Vec<Planned>) -> Vec<bool> {
    let mut pass = Pass::default();
    leader.cluster.submit(&mut pass, plan).await;
    leader.cluster.conclude(&pass);
    pass.attempts.iter().map(|action| action.applied).collect()
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// Collects what this thread logs.
    fn capture(&self) -> (DefaultGuard, tracing::Dispatch) {
        // With only one subscriber, tracing lets another test's thread switch a message off for all.
        let second = tracing::Dispatch::new(NoSubscriber::new());
        let log = self.clone();
        (tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || log.clone()).finish()), second)
    }

    fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.0.lock()).matches(text).count()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn seals_go_ahead_of_other_commands() {
    let leader = cluster(3, &[5, 5, 5]);
    let seal = Command::Seal { closing: Closing { segment: FIRST, end: end(5) }, successor: None };
    // Only a sealed segment can expire.
    assert_eq!(submit(&leader, vec![expire(0), planned(Action::Seal, seal)]).await, [true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_on_past_a_rejection() {
    let leader = cluster_with_sealed(3, 3, 1);
    let plan = (0..COMMANDS_PER_WRITE).map(|_| expire(99)).chain([expire(0)]).collect();
    assert_eq!(submit(&leader, plan).await, [vec![false; COMMANDS_PER_WRITE], vec![true]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_abandoned_on_a_timeout() {
    const WRITE: u64 = COMMANDS_PER_WRITE as u64;
    let leader = cluster_with_sealed(3, 3, 3 * WRITE);
    leader.world().loses = Some(|command| *command == Command::Expire { through: SegmentId(WRITE) });
    let applied = submit(&leader, (0..3 * WRITE).map(expire).collect()).await;
    assert_eq!(applied, [vec![true; COMMANDS_PER_WRITE], vec![false; 2 * COMMANDS_PER_WRITE]].concat());
    assert_eq!(leader.world().called(Kind::Apply).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_kind_of_rejection_is_logged_once_until_a_pass_succeeds() {
    let leader = cluster_with_sealed(3, 3, 1);
    let log = Log::default();
    let _capture = log.capture();
    let missing = 99;
    let unsealed = 1;
    for (segment, logged) in [(missing, 1), (missing, 1), (unsealed, 2), (missing, 2), (0, 2), (missing, 3)] {
        submit(&leader, vec![expire(segment)]).await;
        assert_eq!(log.count("was rejected"), logged);
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_range_is_logged_on_every_pass() {
    let leader = cluster(1, &[5]);
    let log = Log::default();
    let _capture = log.capture();
    leader.world().kill(1);
    for passes in 1..=3 {
        leader.sealing_pass().await;
        assert_eq!(log.count("a range is blocked"), passes);
    }
}
