//! Raft's settings.

use std::io;
use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

use super::outbound::{INSTALL_TIMEOUT, STORE_TIMEOUT};
use crate::DiskId;

/// The most entries kept behind a snapshot, so that a member that lags a little does not need it.
const KEPT_ENTRIES: u64 = 1000;

#[derive(Clone, Debug)]
pub struct Options {
    pub id: DiskId,
    /// Decides the election timeouts.
    pub seed: u64,
    /// The time between a leader's heartbeats. It must be less than half of the election timeout.
    pub heartbeat: Duration,
    /// A follower stands by a silent leader for this long, then waits between half and all of it
    /// again before it campaigns. It must exceed the round trip between nodes.
    pub election_timeout: Duration,
    /// Entries between snapshots. The log since the last one is held in memory.
    pub snapshot_every: u64,
}

impl Options {
    pub(super) fn config(&self) -> io::Result<Config> {
        if self.heartbeat.is_zero() || self.heartbeat >= self.election_timeout / 2 {
            let advice = "the heartbeat must be more than zero, and less than half of the election timeout";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, advice));
        }
        let vote_timeout = (STORE_TIMEOUT + self.election_timeout).as_millis() as u64;
        let config = Config {
            cluster_name: "waxwing".to_owned(),
            // The timers are in `election.rs`, so openraft's three intervals only limit how long it waits for replies.
            enable_tick: false,
            heartbeat_interval: self.election_timeout.as_millis() as u64,
            election_timeout_min: vote_timeout,
            election_timeout_max: vote_timeout + 1,
            // The stored commit point lags, so a leader restored without an election could serve old reads.
            enable_leader_restore: Some(false),
            // The followers' fsyncs then run beside the leader's.
            broadcast_submitted_on_append: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_every),
            max_in_snapshot_log_to_keep: KEPT_ENTRIES.min(self.snapshot_every / 2),
            install_snapshot_timeout: INSTALL_TIMEOUT.as_millis() as u64,
            ..Config::default()
        };
        config.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
    }
}
