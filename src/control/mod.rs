//! The control plane as the rest of a node sees it: local metadata, and commands that find the leader.
//!
//! Records never pass through here, so active segments go on taking writes while it has no quorum.

mod enter;
mod identity;
pub(crate) mod operator;
mod placement;
mod succession;
mod timekeeping;
mod transport;
mod voters;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{timeout, timeout_at};
use waxwing_raft::{self as raft, Applied, BootId, Command, CommandResult, Consensus, DiskId, Metadata};

pub(crate) use self::identity::Identity;
pub(crate) use self::placement::Placer;
use crate::Config;
use crate::clock::Clock;
use crate::env::Env;
use crate::peer::{Liveness, Peers, Request, request};
use crate::tasks::Tasks;

/// How long a request looks for a leader. It covers a few elections.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// The most commands that share one write.
const MAX_SHARED: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Propose(Vec<Command>);
request!(Propose on Control => Option<Applied>);

#[derive(Serialize, Deserialize)]
struct ReadIndex;
request!(ReadIndex on Control => Option<u64>);

/// A command that fails with this may still take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the control plane has no leader: a majority of the voting nodes must be up and connected")]
pub(crate) struct NoLeader;

type SharedWrite = (Command, oneshot::Sender<Result<CommandResult, NoLeader>>);

pub(crate) struct Control {
    pub config: Config,
    pub env: Env,
    pub tasks: Tasks,
    pub peers: Peers,
    pub liveness: Liveness,
    pub clock: Clock,
    pub me: DiskId,
    pub boot: BootId,
    consensus: Consensus,
    status: watch::Receiver<raft::Status>,
    layout: watch::Sender<u64>,
    shared_writes: mpsc::Sender<SharedWrite>,
}

impl Control {
    /// Opens the Raft store and starts answering for it. The node is no member until it has [entered](Self::enter).
    pub async fn start(config: Config, env: Env, tasks: Tasks, peers: Peers) -> Result<Arc<Self>, raft::OpenError> {
        let (me, boot) = (peers.me(), BootId(env.random()));
        let options = raft::Options {
            id: me,
            seed: env.random(),
            heartbeat: config.election_timeout / 6,
            election_timeout: config.election_timeout,
            snapshot_every: config.snapshot_every,
        };
        let consensus =
            Consensus::open(env.disk.clone(), env.executor.clone(), Arc::new(peers.clone()), options).await?;
        transport::register(&peers, &consensus);
        let clock = Clock::new(env.wall_clock.clone());
        let liveness = Liveness::new(peers.clone(), clock.clone(), config.suspect_after);
        let (status, layout, (shared_writes, queued)) =
            (consensus.status(), watch::Sender::new(0), mpsc::channel(MAX_SHARED));
        let control = Arc::new(Self {
            config,
            env,
            tasks,
            peers,
            liveness,
            clock,
            me,
            boot,
            consensus,
            status,
            layout,
            shared_writes,
        });

        control.peers.handle(&control, |control, Propose(commands)| async move {
            let now = (control.clock.is_set() || control.set_clock()).then(|| control.clock.now())?;
            control.consensus.propose(now, commands).await.ok()
        });
        control.peers.handle(&control, |control, ReadIndex| async move { control.consensus.read_index().await.ok() });
        control.tasks.spawn(control.clone().follow_metadata());
        control.tasks.spawn(control.clone().share_writes(queued));
        control.tasks.spawn(control.clone().keep_voters());
        control.tasks.spawn(control.clone().keep_time());
        control.tasks.spawn(control.clone().replace_dead_leaders());
        Ok(control)
    }

    /// What this node has applied. It may lag behind the leader.
    ///
    /// Lock it before borrowing the status or who is live, never while either is borrowed.
    pub fn metadata(&self) -> RwLockReadGuard<'_, Metadata> {
        self.consensus.metadata()
    }

    /// Changes after every write to the metadata.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.consensus.applied()
    }

    /// Changes after every write that concerns more than groups.
    pub fn layout(&self) -> watch::Receiver<u64> {
        self.layout.subscribe()
    }

    pub fn status(&self) -> watch::Receiver<raft::Status> {
        self.status.clone()
    }

    pub fn leader(&self) -> Option<DiskId> {
        self.status.borrow().leader
    }

    /// Whether a command would probably commit now.
    pub fn has_quorum(&self) -> bool {
        let status = self.status.borrow();
        let live = self.liveness.now();
        let voting = status.voters.iter().filter(|voter| live.contains_key(voter)).count();
        status.leader.is_some_and(|leader| live.contains_key(&leader)) && voting > status.voters.len() / 2
    }

    /// Whether a majority of the voters could take part in a write, with a leader or not.
    pub fn majority_works(&self) -> bool {
        let voters = self.status.borrow().voters.clone();
        voters.iter().filter(|voter| self.liveness.is_working(**voter)).count() > voters.len() / 2
    }

    /// A placer that sees the cluster as this node does now.
    pub fn placer(&self, metadata: &Metadata) -> Placer {
        Placer::new(metadata, &self.liveness.for_placement(), &self.config.spread_label)
    }

    /// Commits commands in one write, and returns once this node has applied them.
    ///
    /// Each is put in the nearest form that the cluster's format has.
    pub async fn propose_all(&self, commands: Vec<Command>) -> Result<Vec<CommandResult>, NoLeader> {
        let format = self.metadata().format();
        let commands = commands.into_iter().map(|command| command.in_format(format)).collect();
        let applied = self.ask_leader(&Propose(commands), LEADER_TIMEOUT).await?;
        self.catch_up_to(applied.index).await?;
        Ok(applied.outcomes)
    }

    pub async fn propose(&self, command: Command) -> Result<CommandResult, NoLeader> {
        Ok(self.propose_all(vec![command]).await?[0])
    }

    /// Like [`propose`](Self::propose), but in one write with whatever else queues during the last.
    pub async fn propose_shared(&self, command: Command) -> Result<CommandResult, NoLeader> {
        let (done, outcome) = oneshot::channel();
        let queue = async {
            self.shared_writes.send((command, done)).await.ok()?;
            outcome.await.ok()
        };
        timeout(LEADER_TIMEOUT, queue).await.ok().flatten().unwrap_or(Err(NoLeader))
    }

    async fn share_writes(self: Arc<Self>, mut queued: mpsc::Receiver<SharedWrite>) {
        let mut writes = Vec::new();
        while queued.recv_many(&mut writes, MAX_SHARED).await > 0 {
            let (commands, waiters): (Vec<_>, Vec<_>) = writes.drain(..).unzip();
            let outcomes = self.propose_all(commands).await;
            for (index, done) in waiters.into_iter().enumerate() {
                _ = done.send(outcomes.as_ref().map(|outcomes| outcomes[index]).map_err(|error| *error));
            }
        }
    }

    /// Returns once the local metadata holds every write that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), NoLeader> {
        self.catch_up_to(self.ask_leader(&ReadIndex, LEADER_TIMEOUT).await?).await
    }

    /// The same, but only if this node is the leader.
    pub async fn catch_up_as_leader(&self) -> Option<()> {
        self.catch_up_to(self.consensus.read_index().await.ok()?).await.ok()
    }

    pub async fn catch_up_to(&self, index: u64) -> Result<(), NoLeader> {
        let mut applied = self.applied();
        let reached = timeout(LEADER_TIMEOUT, applied.wait_for(|applied| *applied >= index)).await;
        reached.ok().and_then(Result::ok).map(drop).ok_or(NoLeader)
    }

    /// Sends a request to the leader until one answers it. A node that does not lead answers `None`.
    pub async fn ask_leader<T, R: Request<Reply = Option<T>>>(
        &self,
        request: &R,
        limit: Duration,
    ) -> Result<T, NoLeader> {
        let (mut status, deadline) = (self.status(), tokio::time::Instant::now() + limit);
        loop {
            let leader = status.borrow_and_update().leader;
            let attempt = async {
                let answer = match leader {
                    Some(leader) => self.peers.call(leader, request).await.ok().flatten(),
                    None => None,
                };
                if answer.is_none() {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                answer
            };
            tokio::select! {
                biased;
                answer = timeout_at(deadline, attempt) => if let Some(answer) = answer.map_err(|_| NoLeader)? {
                    return Ok(answer);
                },
                Ok(()) = async { status.wait_for(|status| status.leader != leader).await.map(drop) } => {}
            }
        }
    }

    /// Keeps the peer layer told of who the members are, and passes changes of layout on.
    async fn follow_metadata(self: Arc<Self>) {
        let (mut applied, mut status, mut seen) = (self.applied(), self.status(), None);
        loop {
            let index = *applied.borrow_and_update();
            self.liveness.describe(|condition| condition.applied = index);
            let layout = self.metadata().layout();
            if seen.replace(layout) != Some(layout) {
                self.introduce_members();
                self.layout.send_replace(layout);
            }
            tokio::select! {
                biased;
                Ok(()) = applied.changed() => {}
                Ok(()) = status.changed() => self.introduce_members(),
                else => return,
            }
        }
    }

    fn introduce_members(&self) {
        let metadata = self.metadata();
        self.peers.raise_format(metadata.format());
        for (disk, member) in metadata.members() {
            self.peers.record_address(*disk, &member.profile.peer);
            self.liveness.watch(*disk);
        }
        // Raft may need a removed node's vote to let go of it, so it is shut out only after that.
        metadata
            .retired()
            .filter(|disk| !self.status.borrow().members.contains_key(disk))
            .for_each(|disk| self.peers.retire(disk));
    }

    /// Resolves with the cause if this node can no longer take part in its cluster.
    pub async fn failure(&self) -> String {
        let mut status = self.status();
        let stopped = async { status.wait_for(|status| status.stopped.is_some()).await.ok()?.stopped.clone() };
        tokio::select! {
            Some(cause) = stopped => format!("the control plane has stopped: {cause}"),
            () = self.peers.expelled() => {
                "this node was removed from its cluster; to join again, start it with an empty data directory".into()
            }
        }
    }

    pub async fn shutdown(&self) {
        self.consensus.shutdown().await;
    }
}
