//! Raft's settings.

use std::io;
use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

use crate::DiskId;

/// The most entries kept behind a snapshot, so that a member that lags a little does not need it.
const KEPT_ENTRIES: u64 = 1000;

#[derive(Clone, Debug)]
pub struct Options {
    pub id: DiskId,
    /// Decides the election timeouts.
    pub seed: u64,
    /// A heartbeat's reply counts only within this time too, so it must exceed the round trip.
    pub heartbeat: Duration,
    /// A follower stands by a silent leader for this long, then waits between half and all of it
    /// again before it campaigns.
    pub election_timeout: Duration,
    /// Entries between snapshots. The log since the last one is held in memory.
    pub snapshot_every: u64,
}

impl Options {
    pub(super) fn config(&self) -> io::Result<Config> {
        let election_timeout = self.election_timeout.as_millis() as u64;
        let config = Config {
            cluster_name: "waxwing".to_owned(),
            heartbeat_interval: self.heartbeat.as_millis() as u64,
            election_timeout_min: election_timeout / 2,
            election_timeout_max: election_timeout,
            // A node that was cut off must not depose a sound leader when it returns.
            enable_pre_vote: Some(true),
            // The stored commit point lags, so a leader restored without an election could serve old reads.
            enable_leader_restore: Some(false),
            // The followers' fsyncs then run beside the leader's.
            broadcast_submitted_on_append: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_every),
            max_in_snapshot_log_to_keep: KEPT_ENTRIES.min(self.snapshot_every / 2),
            install_snapshot_timeout: super::outbound::INSTALL_TIMEOUT.as_millis() as u64,
            ..Config::default()
        };
        config.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
    }
}
