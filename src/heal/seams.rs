//! All that the coordinator can see or do. A call answers `None` if its node cannot be reached.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use waxwing_raft::{Closing, Command, CommandResult, DiskId, Format, Metadata};
use waxwing_storage::{End, Millis, SegmentId};

use crate::peer::{Live, Request};
use crate::replication::fencing::{Fence, Probe};
use crate::replication::relinquish::{Ended, Relinquish};
use crate::replication::repair::{Confirm, Cut, Fill, Order, Rebuild};
use crate::replication::report::{Inquire, Report};
use crate::replication::{QuorumCheck, Refusal, Replication, roll};

/// A call to another node.
pub(super) trait Call<T>: Future<Output = Option<T>> + Send {}

impl<T, F: Future<Output = Option<T>> + Send> Call<T> for F {}

type Reply<R> = <R as Request>::Reply;

pub(super) trait Seams: Send + Sync + 'static {
    fn metadata(&self) -> impl Deref<Target = Metadata>;
    /// How much of the control plane's log the metadata reflects, at least.
    fn applied(&self) -> u64;
    /// A place in that log which is no earlier than any metadata read so far. `None` unless this node leads.
    fn caught_up(&self) -> impl Call<u64>;
    fn live(&self) -> Live;
    /// `None` while the cluster's time is not sure.
    fn now(&self) -> Option<Millis>;
    /// Stretches a time limit by what a few syncs take on most nodes.
    fn allowing_for_disks(&self, limit: Duration) -> Duration;
    /// Makes a node the last choice for new segments, for a while.
    fn blame(&self, disk: DiskId);
    fn apply(&self, commands: Vec<Command>) -> impl Call<Vec<CommandResult>>;

    fn ping(&self, disk: DiskId) -> impl Call<()>;
    fn report(&self, disk: DiskId, applied: u64) -> impl Call<Report>;
    fn probe(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Probe>>;
    fn fence(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Fence>>;
    fn fill(&self, disk: DiskId, fill: Fill) -> impl Call<Reply<Fill>>;
    fn cut(&self, disk: DiskId, order: Order) -> impl Call<Reply<Cut>>;
    fn confirm(&self, disk: DiskId, order: Order) -> impl Call<Reply<Confirm>>;
    fn rebuild(&self, disk: DiskId, order: Order, sources: Vec<DiskId>) -> impl Call<Reply<Rebuild>>;
    /// Empty where the primary cannot say.
    fn commit_points(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<End>>;
    fn leads(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<bool>>;
    fn relinquish(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Relinquish>>;
    /// Does not wait for the primary to hear it.
    fn tell_ended(&self, primary: DiskId, closings: Vec<Closing>);
    /// Stops a primary for a roll, and gives the end to seal its segment at.
    fn halt(&self, segment: SegmentId) -> impl Call<Closing>;
}

async fn call<R: Request>(node: &Replication, disk: DiskId, request: R) -> Option<R::Reply> {
    node.control.peers.call(disk, &request).await.ok()
}

/// Gives a call up once its node is not live. One that has frozen would otherwise hold up its own failover.
async fn while_live<T>(node: &Replication, disk: DiskId, call: impl Call<T>) -> Option<T> {
    let mut live = node.control.liveness.subscribe();
    tokio::select! {
        biased;
        _ = async { live.wait_for(|live| !live.contains_key(&disk)).await.map(drop) } => None,
        answer = call => answer,
    }
}

impl Seams for Arc<Replication> {
    fn metadata(&self) -> impl Deref<Target = Metadata> {
        self.control.metadata()
    }

    fn applied(&self) -> u64 {
        *self.control.applied().borrow()
    }

    fn caught_up(&self) -> impl Call<u64> {
        async { self.control.catch_up_as_leader().await.map(|_| self.applied()) }
    }

    fn live(&self) -> Live {
        self.control.liveness.for_placement()
    }

    fn now(&self) -> Option<Millis> {
        self.control.clock.trusted()
    }

    fn allowing_for_disks(&self, limit: Duration) -> Duration {
        self.control.liveness.allowing_for_disks(limit)
    }

    fn blame(&self, disk: DiskId) {
        self.control.liveness.blame(disk);
    }

    fn apply(&self, commands: Vec<Command>) -> impl Call<Vec<CommandResult>> {
        async { self.control.propose_all(commands).await.ok() }
    }

    fn ping(&self, disk: DiskId) -> impl Call<()> {
        async move { self.control.liveness.ask_again(disk).await.then_some(()) }
    }

    fn report(&self, disk: DiskId, applied: u64) -> impl Call<Report> {
        while_live(self, disk, async move {
            let liveness = &self.control.liveness;
            let is_behind = liveness.pulse_of(disk).is_some_and(|pulse| pulse.condition.applied < applied);
            if is_behind && liveness.stands_still(disk) {
                return None;
            }
            call(self, disk, Inquire { applied }).await?
        })
    }

    fn probe(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Probe>> {
        call(self, disk, Probe(segments))
    }

    fn fence(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Fence>> {
        call(self, disk, Fence(segments))
    }

    fn fill(&self, disk: DiskId, fill: Fill) -> impl Call<Reply<Fill>> {
        call(self, disk, fill)
    }

    fn cut(&self, disk: DiskId, order: Order) -> impl Call<Reply<Cut>> {
        call(self, disk, Cut(order))
    }

    fn confirm(&self, disk: DiskId, order: Order) -> impl Call<Reply<Confirm>> {
        call(self, disk, Confirm(order))
    }

    fn rebuild(&self, disk: DiskId, order: Order, sources: Vec<DiskId>) -> impl Call<Reply<Rebuild>> {
        call(self, disk, Rebuild(order, sources))
    }

    fn commit_points(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<End>> {
        async move {
            let commits = self.reads.commit_points(primary, segments, QuorumCheck::Skipped).await;
            Some(commits.into_iter().map(Result::unwrap_or_default).collect())
        }
    }

    fn leads(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<bool>> {
        while_live(self, primary, async move {
            let is_led = |end| match end {
                Ok(_) => Some(true),
                Err(Refusal::Moved) => Some(false),
                Err(_) => None,
            };
            let commits = self.reads.commit_points(primary, segments, QuorumCheck::Skipped).await;
            commits.into_iter().map(is_led).collect()
        })
    }

    fn relinquish(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Reply<Relinquish>> {
        let is_in_format = self.control.metadata().format() >= Format::TWO;
        while_live(self, primary, async move {
            if is_in_format { call(self, primary, Relinquish(segments)).await } else { None }
        })
    }

    fn tell_ended(&self, primary: DiskId, closings: Vec<Closing>) {
        self.control.peers.send(primary, &Ended(closings), bytes::Bytes::new(), drop);
    }

    fn halt(&self, segment: SegmentId) -> impl Call<Closing> {
        async move { roll::halt(&self.control, segment).await.ok() }
    }
}
