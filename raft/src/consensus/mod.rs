//! The Raft group that agrees on the metadata. No openraft type leaves this module, and none is
//! sent or stored: [`wire`] has those types.
//!
//! A proposal is appended to the [`store`], sent by [`outbound`] to the other nodes' [`inbound`], and
//! once a quorum of voters has synced it, applied by every node's [`machine`]. The timers that keep
//! or replace a leader are in [`heartbeats`] and [`election`].
//!
//! A node applies only committed entries, but it may restart from an earlier one than it had reached,
//! and it may lag at any time. What must be current waits for a proposal's index or a read index.

mod arriving;
mod contact;
mod election;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod heartbeats;
mod image;
mod inbound;
mod machine;
mod membership;
mod options;
mod outbound;
mod status;
mod store;
mod transport;
mod types;
mod watchers;
mod wire;

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use openraft::LinearizerOption;
use openraft::async_runtime::WatchReceiver;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use waxwing_storage::disk::Disk;
use waxwing_storage::{Executor, Millis};

use self::arriving::Arriving;
use self::contact::Contact;
pub use self::error::{Error, OpenError};
use self::inbound::MAX_UNANSWERED;
use self::machine::{Machine, Raft};
pub use self::options::Options;
use self::outbound::Network;
pub use self::status::{FEW_MEMBERS, Status};
pub use self::store::offline;
use self::store::{Opened, Reader, Snapshots};
pub use self::transport::Transport;
use self::types::{Proposal, Runtime};
pub use self::watchers::Watch;
use self::watchers::Watchers;
use crate::{Command, CommandResult, Metadata, Subject};

/// A leader that has lost its quorum cannot commit or fail an entry. After this long, the result is unknown.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// A larger proposal is refused, since every entry must fit in a message.
const MAX_PROPOSAL_BYTES: usize = 8 << 20;

/// A committed proposal: its log index, and a result for each command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub index: u64,
    pub outcomes: Vec<CommandResult>,
}

/// This node's part in the group. Clones share it, and it runs until [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct Consensus {
    raft: Raft,
    options: Options,
    log: Reader,
    contact: Arc<Contact>,
    network: Network,
    /// A permit for each request that Raft has been given and has not answered.
    unanswered: Arc<Semaphore>,
    executor: Executor,
    metadata: Arc<RwLock<Metadata>>,
    /// Senders, so that the channels stay open after Raft has stopped.
    applied: watch::Sender<u64>,
    status: watch::Sender<Status>,
    watchers: Watchers,
    arriving: Arc<Mutex<Arriving>>,
    /// Weak, so that a clone does not hold the disk after shutdown.
    snapshots: Weak<Snapshots>,
    /// Closed once nothing holds the disk.
    in_use: watch::Sender<()>,
}

impl Consensus {
    /// Durably makes an empty store under `raft/`, replacing any.
    pub async fn format(disk: Arc<dyn Disk>, executor: &Executor) -> io::Result<()> {
        executor.run(move || store::format(&*disk)).await
    }

    /// Starts from the stored state, which it never creates.
    pub async fn open(
        disk: Arc<dyn Disk>,
        executor: Executor,
        transport: Arc<dyn Transport>,
        options: Options,
    ) -> Result<Self, OpenError> {
        let config = Arc::new(options.config()?);
        let in_use = watch::Sender::new(());
        let Opened { log, snapshots, metadata } = store::open(disk, &executor, in_use.subscribe()).await?;
        let machine = Machine::new(snapshots, metadata, executor.clone());

        // openraft takes the log and the machine for its own. These are the ways to look into them afterwards.
        let reader = log.reader();
        let metadata = machine.metadata.clone();
        let applied = machine.applied.clone();
        let watchers = machine.watchers.clone();
        let snapshots = Arc::downgrade(&machine.snapshots);

        let status = watch::Sender::new(Status::default());
        let contact = Arc::new(Contact::default());
        let network =
            Network { transport, executor: executor.clone(), status: status.subscribe(), contact: contact.clone() };

        // The store has been verified, so a failure from here on is no sign of loss.
        let starting = Runtime::scope(options.seed, Raft::new(options.id, config, network.clone(), log, machine));
        let raft = starting.await.map_err(io::Error::other)?;
        // A round trip through Raft, after which its metrics show the stored membership.
        raft.is_initialized().await.map_err(io::Error::other)?;
        let is_only_voter = raft.voter_ids().eq([options.id]);
        if is_only_voter {
            let pre_vote = false;
            raft.trigger().elect(pre_vote).await.map_err(io::Error::other)?;
        }
        status.send_replace(Status::of(&raft.server_metrics().borrow_watched()));
        tokio::spawn(status::publish(raft.clone(), contact.watch_leader(), status.clone()));
        let consensus = Self {
            raft,
            options,
            log: reader,
            contact,
            network,
            unanswered: Arc::new(Semaphore::new(MAX_UNANSWERED)),
            executor,
            metadata,
            applied,
            status,
            watchers,
            arriving: Arc::default(),
            snapshots,
            in_use,
        };
        tokio::spawn(consensus.clone().run_timers());
        Ok(consensus)
    }

    /// On the leader, commits `commands` as one entry and applies them.
    pub async fn propose(&self, now: Millis, commands: Vec<Command>) -> Result<Applied, Error> {
        let proposal = Proposal::new(now, &commands);
        if proposal.size() > MAX_PROPOSAL_BYTES {
            return Err(Error::refused(format_args!("{proposal} exceed the limit of {MAX_PROPOSAL_BYTES}")));
        }
        self.check_can_commit()?;
        let response = await_commit(self.raft.client_write(proposal)).await?;
        Ok(Applied { index: response.log_id.index, outcomes: response.data })
    }

    /// On the leader, checks with a quorum that it still leads. A node that has applied the
    /// returned index has seen everything committed before this call.
    pub async fn read_index(&self) -> Result<u64, Error> {
        self.check_running()?;
        if self.leadership().is_none() {
            return Err(Error::NotLeader);
        }
        // The heartbeat for this check may wait for the reply to the one before it.
        let patience = 2 * self.options.election_timeout;
        let max_ack_age = Some(Duration::ZERO);
        let send_heartbeat = true;
        let fresh_quorum = LinearizerOption::new(max_ack_age, send_heartbeat).with_wait_timeout(patience);
        // openraft's own limit does not run while it waits for the disk.
        let Ok(checked) = timeout(patience, self.raft.get_read_linearizer(fresh_quorum)).await else {
            return Err(Error::NotLeader);
        };
        Ok(checked?.read_log_id().index())
    }

    /// The applied state. Entries wait while the guard is held.
    pub fn metadata(&self) -> RwLockReadGuard<'_, Metadata> {
        self.metadata.read()
    }

    /// The applied index, published after the metadata has changed.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.applied.subscribe()
    }

    /// Tells of the changes to one topic or group, each after the metadata has it.
    pub fn watch(&self, subject: Subject) -> Watch {
        self.watchers.watch(subject)
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Stops Raft, and waits until nothing holds the disk.
    pub async fn shutdown(&self) {
        // Raft may be waiting for a write that is waiting out a shortage.
        self.in_use.send_replace(());
        if let Err(error) = self.raft.shutdown().await {
            tracing::error!(%error, "Raft did not stop cleanly");
        }
        self.in_use.closed().await;
    }

    fn check_running(&self) -> Result<(), Error> {
        Ok(self.raft.metrics().borrow_watched().running_state.clone()?)
    }

    /// A leader that is cut off turns a proposal away, since it could only leave the result unknown.
    fn check_can_commit(&self) -> Result<(), Error> {
        self.check_running()?;
        if self.hears_quorum() { Ok(()) } else { Err(Error::NotLeader) }
    }
}

async fn await_commit<T, E: Into<Error>>(write: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    match timeout(COMMIT_TIMEOUT, write).await {
        Ok(result) => result.map_err(Into::into),
        Err(_elapsed) => Err(Error::Unknown),
    }
}
