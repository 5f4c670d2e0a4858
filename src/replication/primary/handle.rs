//! What can be asked of a primary's task, and what it shows of itself.

use tokio::sync::{mpsc, oneshot, watch};
use waxwing_storage::{End, Error, Run};

use super::quorum::Tag;
use super::sequencer::Sequencer;
use crate::replication::part::{Link, Part, ProduceReply};
use crate::replication::refusal::Refusal;

/// A part on its way to the sequencer.
pub(crate) struct Submission {
    pub part: Part,
    pub link: Option<Link>,
    /// If this is dropped unused, the part counts as [unanswered](ProduceReply::Unanswered).
    pub reply: oneshot::Sender<ProduceReply>,
}

impl Submission {
    pub fn refuse(self, refusal: Refusal) {
        _ = self.reply.send(ProduceReply::Refused(refusal));
    }
}

/// How a segment came to be over.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Over {
    Sealed(End),
    /// It was deleted before this node saw its seal.
    Deleted,
}

/// Everything that happens to a primary.
pub(super) enum Event {
    // What the rest of the node asks. The methods of `Handle` describe these.
    Produce(Submission),
    CheckQuorum(oneshot::Sender<()>),
    Halt(oneshot::Sender<End>),
    Relinquish(oneshot::Sender<End>),
    Ended(Over),

    // The results of work that the task itself started.
    Opened(Box<Sequencer>),
    Stored(Result<End, Error>),
    FollowerReplied(Tag, Result<End, Refusal>),
    Loaded(Tag, Result<Run, Error>),
}

/// It is bounded by the node's budget for bytes in flight, and by the followers' windows.
pub(super) type Inbox = mpsc::UnboundedSender<Event>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub commit: End,
    /// It cannot commit, and should be failed over.
    pub is_stalled: bool,
    /// How many committed bytes its slowest follower lacked at the last tick.
    pub lag: u64,
}

/// Each request is queued when its method is called. A future only waits for the reply.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(super) inbox: Inbox,
    /// Closes when the segment is over.
    pub(super) progress: watch::Receiver<Progress>,
}

impl Handle {
    pub fn submit(&self, submission: Submission) {
        if let Err(mpsc::error::SendError(Event::Produce(unsent))) = self.inbox.send(Event::Produce(submission)) {
            unsent.refuse(Refusal::Moved);
        }
    }

    /// Resolves once an ack quorum of copies has been found unfenced, later than this call.
    pub fn check_quorum(&self) -> impl Future<Output = Result<(), Refusal>> + use<> {
        self.ask(Event::CheckQuorum)
    }

    /// Has the primary take no more parts, and resolves to its end once an ack quorum holds that.
    pub fn halt(&self) -> impl Future<Output = Result<End, Refusal>> + use<> {
        self.ask(Event::Halt)
    }

    /// Holds the commit point where it is for good, and resolves to it. `None` if the segment is over.
    pub fn relinquish(&self) -> impl Future<Output = Option<End>> + use<> {
        let commit = self.ask(Event::Relinquish);
        async { commit.await.ok() }
    }

    /// Has the task give its last replies, and stop.
    pub fn end(&self, over: Over) {
        _ = self.inbox.send(Event::Ended(over));
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    /// The commit point. [`changed`](Self::changed) then waits for news after it.
    pub fn observe_commit(&mut self) -> End {
        self.progress.borrow_and_update().commit
    }

    /// Waits until there is progress that this handle has not observed, or the segment is over.
    pub async fn changed(&mut self) -> Result<(), Refusal> {
        self.progress.changed().await.map_err(|_| Refusal::Moved)
    }

    /// A task that has stopped drops the event, and with it the sender inside.
    fn ask<T>(&self, event: fn(oneshot::Sender<T>) -> Event) -> impl Future<Output = Result<T, Refusal>> + use<T> {
        let (reply, replied) = oneshot::channel();
        _ = self.inbox.send(event(reply));
        async { replied.await.map_err(|_| Refusal::Moved) }
    }
}
