//! [`Control`]: reading this node's metadata, and getting commands to the leader.
//!
//! Every node applies the same commands in the same order, but each in its own time. So the local metadata
//! is always a true past state, and may not be the present one. Most code routes by it anyway, since acting
//! on a stale state costs only a refusal and a retry. Code that must not be stale, such as the answer that a
//! topic does not exist, calls [`catch_up`](Control::catch_up) first.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use waxwing_raft::{
    self as raft, Applied, BootId, Command, CommandResult, Consensus, DiskId, Format, Metadata, Subject, Watch, codec,
};
use waxwing_storage::SegmentId;

use super::notes;
use super::operator::Nudge;
use super::placement::Placer;
use super::succession::Succession;
use super::timekeeping::Timekeeper;
use crate::Config;
use crate::clock::Clock;
use crate::env::Env;
use crate::peer::{Liveness, Peers, Request, request};
use crate::tasks::Tasks;

/// How long a request looks for a leader. It covers a few elections.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How long a node waits to hear of a segment that another node has named.
const METADATA_PATIENCE: Duration = Duration::from_secs(1);
/// The most commands that share one write.
const MAX_SHARED: usize = 1024;
const MAX_SHARED_BYTES: usize = 1 << 20;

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

/// A command that waits to share a write. If that fails, `done` is dropped.
struct SharedWrite {
    command: Command,
    done: oneshot::Sender<CommandResult>,
}

/// The public fields are handles that every part of a node shares, and none of them ever changes.
pub(crate) struct Control {
    pub config: Config,
    pub env: Env,
    pub tasks: Tasks,
    pub peers: Peers,
    pub liveness: Liveness,
    pub clock: Clock,
    pub me: DiskId,
    pub boot: BootId,
    pub succession: Succession,
    /// The format that the identity file names. It follows the cluster's.
    pub stored_format: watch::Sender<Format>,
    timekeeper: Timekeeper,
    consensus: Consensus,
    status: watch::Receiver<raft::Status>,
    layout: watch::Sender<u64>,
    shared_writes: mpsc::Sender<SharedWrite>,
    pub(super) notes: mpsc::Sender<notes::Timed>,
}

impl Control {
    pub(super) fn start(
        config: Config,
        env: Env,
        tasks: Tasks,
        peers: Peers,
        boot: BootId,
        consensus: Consensus,
    ) -> Arc<Self> {
        let me = peers.me();
        let clock = Clock::new(env.wall_clock.clone());
        let liveness = Liveness::new(peers.clone(), clock.clone(), config.suspect_after);
        let succession = Succession::new(me, consensus.clone(), liveness.clone());
        let timekeeper = Timekeeper {
            clock: clock.clone(),
            consensus: consensus.clone(),
            liveness: liveness.clone(),
            peers: peers.clone(),
        };
        let (shared_writes, queued_writes) = mpsc::channel(MAX_SHARED);
        let (notes, waiting_notes) = mpsc::channel(notes::MAX_WAITING);
        let control = Arc::new(Self {
            config,
            env,
            tasks,
            peers,
            liveness,
            clock,
            me,
            boot,
            succession,
            stored_format: watch::Sender::new(Format::ONE),
            timekeeper,
            status: consensus.status(),
            consensus,
            layout: watch::Sender::new(0),
            shared_writes,
            notes,
        });

        control.peers.handle(&control, |control, Propose(commands)| async move {
            if !control.clock.is_set() && !control.set_clock() {
                return None;
            }
            control.consensus.propose(control.clock.now(), commands).await.ok()
        });
        control.peers.handle(&control, |control, ReadIndex| async move { control.consensus.read_index().await.ok() });
        control.tasks.spawn(control.clone().follow_metadata());
        control.tasks.spawn(control.clone().share_writes(queued_writes));
        control.tasks.spawn(control.clone().write_notes(waiting_notes));
        control.tasks.spawn(control.timekeeper.clone().run(control.tasks.clone()));
        control.tasks.spawn(control.succession.clone().replace_dead_leaders());
        control
    }

    /// Compares the clocks now. Returns whether the node has a time.
    pub(super) fn set_clock(&self) -> bool {
        self.timekeeper.set_clock();
        self.clock.is_set()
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

    /// Changes only after the writes that concern one topic or group. It is for waits that may be many and long.
    pub fn watch(&self, subject: Subject) -> Watch {
        self.consensus.watch(subject)
    }

    /// Waits until the layout is later than `seen`, or for `limit`.
    pub async fn wait_for_layout_after(&self, seen: u64, limit: Duration) {
        _ = timeout(limit, self.layout().wait_for(|layout| *layout > seen)).await;
    }

    /// Whether the metadata has this segment, or had it once.
    pub fn has_heard_of(&self, segment: SegmentId) -> bool {
        segment < self.metadata().next_segment()
    }

    /// Waits a moment for the metadata to mention a segment that another node has already heard of.
    pub async fn wait_to_hear_of(&self, segment: SegmentId) {
        _ = timeout(METADATA_PATIENCE, self.layout().wait_for(|_| self.has_heard_of(segment))).await;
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

    /// Tells the heal coordinator that something needs it. If this is lost, its next tick finds the same.
    pub fn nudge(&self) {
        if let Some(leader) = self.leader() {
            self.peers.send(leader, &Nudge, bytes::Bytes::new(), drop);
        }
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
        let (done, result) = oneshot::channel();
        let write = async {
            self.shared_writes.send(SharedWrite { command, done }).await.map_err(|_| NoLeader)?;
            result.await.map_err(|_| NoLeader)
        };
        timeout(LEADER_TIMEOUT, write).await.unwrap_or(Err(NoLeader))
    }

    async fn share_writes(self: Arc<Self>, mut queued: mpsc::Receiver<SharedWrite>) {
        let mut writes = Vec::new();
        while queued.recv_many(&mut writes, MAX_SHARED).await > 0 {
            while !writes.is_empty() {
                let fitting = writes.drain(..count_fitting(&writes));
                let (commands, waiters): (Vec<_>, Vec<_>) = fitting.map(|write| (write.command, write.done)).unzip();
                let Ok(results) = self.propose_all(commands).await else { continue };
                for (done, result) in waiters.into_iter().zip(results) {
                    _ = done.send(result);
                }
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
        if reached.is_ok_and(|waited| waited.is_ok()) { Ok(()) } else { Err(NoLeader) }
    }

    /// Sends a request to the leader until one answers it. A node that does not lead answers `None`.
    pub async fn ask_leader<T, R>(&self, request: &R, limit: Duration) -> Result<T, NoLeader>
    where
        R: Request<Reply = Option<T>>,
    {
        let mut status = self.status();
        let ask_each_leader = async {
            loop {
                let leader = status.borrow_and_update().leader;
                let replaced = async { status.wait_for(|status| status.leader != leader).await.is_ok() };
                tokio::select! {
                    biased;
                    reply = self.ask_until_answered(leader, request) => return reply,
                    true = replaced => {}
                }
            }
        };
        timeout(limit, ask_each_leader).await.map_err(|_| NoLeader)
    }

    async fn ask_until_answered<T, R>(&self, leader: Option<DiskId>, request: &R) -> T
    where
        R: Request<Reply = Option<T>>,
    {
        let Some(leader) = leader else { return std::future::pending().await };
        loop {
            if let Ok(Some(reply)) = self.peers.call(leader, request).await {
                return reply;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Keeps the peer layer told of who the members are, and passes changes of layout on.
    async fn follow_metadata(self: Arc<Self>) {
        let mut applied = self.applied();
        let mut status = self.status();
        let mut last_layout = None;
        loop {
            let index = *applied.borrow_and_update();
            self.liveness.describe(|condition| condition.applied = index);
            let layout = self.metadata().layout();
            if last_layout != Some(layout) {
                last_layout = Some(layout);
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
        self.peers.set_voters(self.status.borrow().voters.clone());
        for (disk, member) in metadata.members() {
            self.peers.record_address(*disk, &member.profile.peer);
            self.liveness.watch(*disk);
        }
        // Raft may need a removed node's vote to let go of it, so it is shut out only after that.
        for disk in metadata.retired() {
            if !self.status.borrow().members.contains_key(&disk) {
                self.peers.retire(disk);
            }
        }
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

/// How many of these writes go into the next entry. The first always does.
fn count_fitting(writes: &[SharedWrite]) -> usize {
    let mut bytes = 0;
    let fits = |write: &&SharedWrite| {
        bytes += codec::encode(&write.command).len();
        bytes <= MAX_SHARED_BYTES
    };
    writes.iter().take_while(fits).count().max(1)
}
