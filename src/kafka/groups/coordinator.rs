//! Running groups on the Raft leader: a task for each, which takes one request at a time.
//!
//! A task starts from the stored generation, so a new leader forces no rebalance. It ends when its node stops leading, or
//! when a generation cannot be stored. Whoever still waits for it is then told to look for the coordinator again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use waxwing_raft::{Command, CommandResult, Generation, KafkaCommand, KafkaGroupCommand, MAX_KAFKA_GROUPS, Rejection};
use waxwing_storage::Millis;

use super::group::Group;
use super::member::{Answer, Share};
use crate::control::{Control, NoLeader};

/// A group that has had no member and no commit for this long is forgotten, as by Kafka's default.
pub(in crate::kafka) const OFFSET_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// The most memory for what members have joined with, in all groups together.
const MAX_JOINED_BYTES: usize = 64 << 20;
const TEND_EVERY: Duration = Duration::from_secs(1);
/// A task whose group has no members ends after this long without a request.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// Something to do to a group, at a time. A connection has one of these at most, which bounds a task's inbox.
type Step = Box<dyn FnOnce(&mut Group, Instant) + Send>;

/// A group's generation and its revision, as they were at one moment.
#[derive(Default)]
struct Stored {
    revision: u64,
    generation: Generation,
}

#[derive(Clone)]
pub(in crate::kafka) struct Coordinator {
    control: Arc<Control>,
    inboxes: Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<Step>>>>,
    room: Arc<Semaphore>,
}

impl Coordinator {
    pub fn start(control: Arc<Control>) -> Self {
        let coordinator = Self { control, inboxes: Arc::default(), room: Arc::new(Semaphore::new(MAX_JOINED_BYTES)) };
        coordinator.control.tasks.spawn(coordinator.clone().tend());
        coordinator
    }

    /// A leader that is cut off must not go on telling members that all is well.
    pub(super) fn check_leads(&self) -> Result<(), ResponseError> {
        let leads = self.control.leader() == Some(self.control.me) && self.control.has_quorum();
        if leads { Ok(()) } else { Err(ResponseError::NotCoordinator) }
    }

    /// Afterwards the metadata has every commit that any coordinator has acknowledged.
    pub(super) async fn catch_up(&self) -> Result<(), ResponseError> {
        self.control.catch_up_as_leader().await.ok_or(ResponseError::NotCoordinator)
    }

    pub(super) fn make_room(&self, bytes: usize) -> Result<Share, ResponseError> {
        let share = self.room.clone().try_acquire_many_owned(bytes as u32);
        share.map(|share| Some(Arc::new(share))).map_err(|_| ResponseError::CoordinatorNotAvailable)
    }

    /// Has a group's task run `step`, which gives its answer then or later.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        name: &str,
        step: impl FnOnce(&mut Group, Answer<T>, Instant) + Send + 'static,
    ) -> Result<T, ResponseError> {
        let (answer, answered) = oneshot::channel();
        self.send(name, Box::new(|group, now| step(group, answer, now)))?;
        answered.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The same for a step that answers at once.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        name: &str,
        step: impl FnOnce(&mut Group, Instant) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.ask(name, |group, answer, now| _ = answer.send(step(group, now))).await
    }

    /// The groups that have a task. Some may not have been stored yet.
    pub(super) fn running(&self) -> Vec<String> {
        self.inboxes.lock().keys().cloned().collect()
    }

    pub(super) fn is_running(&self, name: &str) -> bool {
        self.inboxes.lock().contains_key(name)
    }

    /// Many groups' commands share one Raft entry, and only one such entry is in flight, so a seal never queues behind them.
    pub(super) async fn propose(&self, name: &str, command: KafkaGroupCommand) -> Result<CommandResult, ResponseError> {
        let term = self.term()?;
        let command = Command::Kafka(KafkaCommand::Group { name: name.to_owned(), term, command });
        let proposed = self.control.propose_shared(command).await;
        let result = proposed.map_err(|NoLeader| ResponseError::CoordinatorNotAvailable)?;
        let is_deposed = self.term() != Ok(term);
        if result.is_err() && is_deposed {
            return Err(ResponseError::NotCoordinator);
        }
        Ok(result)
    }

    /// The Raft term in which this node leads.
    fn term(&self) -> Result<u64, ResponseError> {
        let status = self.control.status();
        let status = status.borrow();
        if status.leader == Some(self.control.me) { Ok(status.term) } else { Err(ResponseError::NotCoordinator) }
    }

    fn send(&self, name: &str, step: Step) -> Result<(), ResponseError> {
        // It is sent under the lock, so that it cannot reach a task that has decided to end for being idle.
        let mut inboxes = self.inboxes.lock();
        if !inboxes.contains_key(name) {
            if inboxes.len() >= 2 * MAX_KAFKA_GROUPS {
                return Err(ResponseError::CoordinatorNotAvailable);
            }
            let (inbox, steps) = mpsc::unbounded_channel();
            inboxes.insert(name.to_owned(), inbox);
            self.control.tasks.spawn(self.clone().run(name.to_owned(), steps));
        }
        _ = inboxes[name].send(step);
        Ok(())
    }

    async fn run(self, name: String, mut steps: mpsc::UnboundedReceiver<Step>) {
        let mut status = self.control.status();
        let term = status.borrow().term;
        let me = self.control.me;
        let deposed =
            async { status.wait_for(|status| status.leader != Some(me) || status.term != term).await.is_ok() };
        let ended = tokio::select! {
            biased;
            true = deposed => Err(ResponseError::NotCoordinator),
            ended = self.coordinate(&name, &mut steps) => ended,
        };
        if ended.is_err() {
            self.inboxes.lock().remove(&name);
        }
    }

    /// If it ends without an error, it has given its inbox up.
    async fn coordinate(&self, name: &str, steps: &mut mpsc::UnboundedReceiver<Step>) -> Result<(), ResponseError> {
        self.catch_up().await?;
        let stored = self.stored(name);
        let mut group = Group::restore(&stored.generation, Instant::now());
        let mut revision = stored.revision;
        loop {
            let deadline = group.next_deadline().unwrap_or_else(|| Instant::now() + IDLE_AFTER);
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    if group.is_idle() && self.retire(name, steps) {
                        return Ok(());
                    }
                    group.expire(Instant::now());
                }
                Some(step) = steps.recv() => {
                    // A forced seal has ended the generation. The next request's task starts from what is stored.
                    if ![0, revision].contains(&self.revision_of(name)) {
                        return Err(ResponseError::NotCoordinator);
                    }
                    step(&mut group, Instant::now());
                }
            }
            if std::mem::take(&mut group.is_unstored) {
                revision = self.store(name, revision, &group).await?;
            }
            group.release_answers();
        }
    }

    /// Returns the stored group's new revision.
    async fn store(&self, name: &str, revision: u64, group: &Group) -> Result<u64, ResponseError> {
        // An empty group may have been deleted meanwhile, or have expired.
        let revision = if self.revision_of(name) == 0 { 0 } else { revision };
        let generation = group.to_stored();
        let number = generation.number;
        let command = KafkaGroupCommand::Store { revision, generation };
        let command = KafkaCommand::Group { name: name.to_owned(), term: self.term()?, command };
        let proposed = self.control.propose(Command::Kafka(command)).await;
        let stored = proposed.map_err(|NoLeader| ResponseError::NotCoordinator)?;
        if stored == Err(Rejection::Limit) {
            tracing::warn!(
                group = name,
                "a Kafka group cannot be stored, since the groups are too many or too large; delete some"
            );
        }
        stored.map_err(|_| ResponseError::NotCoordinator)?;

        // A forced seal may have come straight after it, and its revision must not pass for this task's own.
        let latest = self.stored(name);
        if latest.generation.number == number { Ok(latest.revision) } else { Err(ResponseError::NotCoordinator) }
    }

    fn stored(&self, name: &str) -> Stored {
        let metadata = self.control.metadata();
        let Some(group) = metadata.kafka_groups().get(name) else { return Stored::default() };
        Stored { revision: group.revision, generation: group.generation.clone() }
    }

    fn revision_of(&self, name: &str) -> u64 {
        self.control.metadata().kafka_groups().get(name).map_or(0, |group| group.revision)
    }

    fn retire(&self, name: &str, steps: &mpsc::UnboundedReceiver<Step>) -> bool {
        let mut inboxes = self.inboxes.lock();
        steps.is_empty() && inboxes.remove(name).is_some()
    }

    /// Sees to it that dead members and old groups go, even if no request ever names them again.
    async fn tend(self) {
        loop {
            sleep(TEND_EVERY).await;
            if self.check_leads().is_err() {
                continue;
            }
            for name in self.unattended() {
                _ = self.send(&name, Box::new(|_, _| {}));
            }
            let Some(now) = self.control.clock.trusted() else { continue };
            let idle_since = Millis(now.0 - OFFSET_RETENTION.as_millis() as i64);
            let has_old = self.control.metadata().kafka_groups().values().any(|group| group.is_idle_since(idle_since));
            if has_old {
                // If this fails, the next round finds them again.
                _ = self.control.propose_shared(Command::Kafka(KafkaCommand::ExpireGroups { idle_since })).await;
            }
        }
    }

    fn unattended(&self) -> Vec<String> {
        let metadata = self.control.metadata();
        let with_members = metadata.kafka_groups().iter().filter(|(_, group)| group.has_members());
        with_members.map(|(name, _)| name).filter(|name| !self.is_running(name)).cloned().collect()
    }
}
