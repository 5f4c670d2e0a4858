//! How many clients' connections a node takes, by either protocol, so that they can never use up its file descriptors.
//!
//! The process's limit on open files is shared out in advance, and clients get what is left. For example:
//!
//! | Of 1,024 descriptors | Are for |
//! |---|---|
//! | 192 | Storage, Raft, the runtime and connections to other nodes |
//! | 512 | Connections to the peer port that are in their handshake |
//! | 128 | HTTP connections past the limit, which are being told so |
//! | 192 | HTTP and Kafka connections |
//!
//! The limit is only read here. It is for the program that runs the node to raise.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::peer;

/// Storage runs at most 18 jobs, with two files each, and the journal, Raft and the runtime hold about 20
/// more. The rest is six connections for each of some 20 other nodes.
const MIN_RESERVE: usize = 192;
/// The reserve is this fraction of a large limit, which leaves room for a larger cluster.
const RESERVE_DIVISOR: usize = 8;
/// How many connections past the limit are held at once.
pub(crate) const MAX_OVERFLOW: usize = 128;
/// Under a limit too low for all the shares, a node still takes this many connections.
const MIN_CONNECTIONS: usize = 16;

/// The places for connections, which a node's listeners share.
#[derive(Clone)]
pub(crate) struct Places {
    pub capacity: Capacity,
    free: Arc<Semaphore>,
}

pub(crate) struct Place(OwnedSemaphorePermit);

impl Places {
    pub fn new(capacity: Capacity) -> Self {
        Self { capacity, free: Arc::new(Semaphore::new(capacity.connections())) }
    }

    pub fn try_take(&self) -> Option<Place> {
        self.free.clone().try_acquire_owned().ok().map(Place)
    }

    /// Whether more than three quarters are taken.
    pub fn are_crowded(&self) -> bool {
        self.free.available_permits() * 4 < self.capacity.connections()
    }
}

impl Place {
    pub async fn hold_during(self, connection: impl Future<Output = ()>) {
        connection.await;
        drop(self.0);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// The setting of `--max-connections`.
    configured: usize,
    /// The process's limit on open files.
    open_files: usize,
}

impl Capacity {
    pub fn of_this_process(configured: usize) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let open_files = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        Self { configured, open_files }
    }

    /// The most connections that are served at once.
    pub fn connections(self) -> usize {
        let reserve = MIN_RESERVE.max(self.open_files / RESERVE_DIVISOR);
        let left = self.open_files.saturating_sub(reserve + peer::MAX_HANDSHAKES + MAX_OVERFLOW);
        self.configured.min(left.max(MIN_CONNECTIONS))
    }

    /// Whether the limit on open files allows fewer connections than the setting does.
    pub fn is_short_of_files(self) -> bool {
        self.connections() < self.configured
    }

    /// What bounds the connections, and how to have more.
    pub fn explain(self) -> String {
        let connections = self.connections();
        if self.is_short_of_files() {
            return format!(
                "the node takes {connections} connections, which is all that its limit of {limit} open files leaves \
                 room for. Close idle ones, or restart it with a higher limit (`ulimit -n` in a shell, LimitNOFILE \
                 in systemd): {needed} is enough for {configured} connections",
                limit = self.open_files,
                needed = self.files_needed(),
                configured = self.configured,
            );
        }
        let room = Self { configured: usize::MAX, ..self }.connections();
        format!(
            "the node takes {connections} connections, which is --max-connections. Close idle ones, or restart it \
             with a higher value. Above {room} it also needs a higher limit on open files"
        )
    }

    /// A limit on open files that leaves room for all the configured connections.
    fn files_needed(self) -> usize {
        let sockets = self.configured + peer::MAX_HANDSHAKES + MAX_OVERFLOW;
        sockets + MIN_RESERVE.max(sockets.div_ceil(RESERVE_DIVISOR - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_what_the_reserves_leave_up_to_the_setting() {
        for (open_files, connections) in [(256, 16), (1024, 192), (4096, 2944), (65_536, 8192), (usize::MAX, 8192)] {
            assert_eq!(Capacity { configured: 8192, open_files }.connections(), connections);
        }
    }

    #[test]
    fn the_limit_that_a_refusal_advises_is_enough() {
        for configured in (200..20_000).step_by(7) {
            let short = Capacity { configured, open_files: 1024 };
            assert!(short.explain().contains(&format!("{} is enough", short.files_needed())));
            assert_eq!(Capacity { configured, open_files: short.files_needed() }.connections(), configured);
        }
    }
}
