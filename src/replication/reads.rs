//! Reading a segment, wherever its copies are: a sealed one from any replica, an active one from its primary.
//!
//! A sealed segment is read up to its seal, and an active one up to its commit point. Every seal covers
//! the commit point, so a reader never sees a record that is later undone.
//!
//! An empty reply from a primary can promise more: that nothing acknowledged before the request lies past
//! it. Suppose that n1 is cut off at offset 500, and a successor on n2 has since acknowledged up to 600.
//! A reader at 500 that asked n1 would be told that it is caught up. So for a [`QuorumCheck::Required`],
//! n1 first finds an ack quorum of its copies unfenced. Here it cannot, and the reader gets a refusal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout, timeout_at};
use waxwing_raft::{DiskId, Format, Segment};
use waxwing_storage::{Budget, End, Error, Form, Frame, Seek, SegmentId};

use super::copies::Copies;
use super::primaries::Primaries;
use super::primary::Handle;
use super::refusal::Refusal;
use crate::control::Control;
use crate::peer::{Request, request};

/// How long a node is given to reply, beyond any wait that was asked for.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// Less than that, so that the caller hears why a check failed.
const QUORUM_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a primary must make sure that it still leads, before it says where its segment ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum QuorumCheck {
    Skipped,
    Required,
}

/// Reads from a sealed segment. Frames come as the payload.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Read {
    segment: SegmentId,
    seal: End,
    seek: Seek,
    budget: Budget,
}
request!(Read on Read => Result<(), Refusal>);

/// The same, for a reader that takes Kafka's batches as they are.
#[derive(Serialize, Deserialize)]
struct ReadAsStored(Read);
request!(ReadAsStored on Read => Result<(), Refusal>);

/// Reads committed records from active segments that share a primary, in the order given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReadActive {
    pub positions: Vec<(SegmentId, Seek)>,
    pub budget: Budget,
    /// How long to wait for a record if there is none.
    pub wait: Duration,
    /// It is made only before an empty reply.
    pub check: QuorumCheck,
}
request!(ReadActive on Read => Result<(), Refusal>);

/// Asks a primary for the commit points of its segments.
#[derive(Serialize, Deserialize)]
struct Ends {
    segments: Vec<SegmentId>,
    check: QuorumCheck,
}
request!(Ends on Control => Vec<Result<End, Refusal>>);

#[derive(Clone)]
pub(crate) struct Reads {
    pub(super) control: Arc<Control>,
    pub(super) copies: Arc<Copies>,
    pub(super) primaries: Arc<Primaries>,
}

/// The asking side.
impl Reads {
    pub(super) fn new(control: Arc<Control>, copies: Arc<Copies>, primaries: Arc<Primaries>) -> Self {
        Self { control, copies, primaries }
    }

    pub async fn sealed(
        &self,
        form: Form,
        segment: &Segment,
        seek: Seek,
        budget: Budget,
    ) -> Result<Vec<Frame>, Refusal> {
        let seal = segment.seal().ok_or(Refusal::Moved)?;
        let read = Read { segment: segment.id, seal, seek, budget };
        let read_here = || self.sealed_here(form, read);
        // A cluster of format 1 has no Kafka batches.
        if form == Form::AsStored && self.control.peers.format() >= Format::TWO {
            return self.ask_any_replica(segment, &ReadAsStored(read), read_here).await;
        }
        self.ask_any_replica(segment, &read, read_here).await
    }

    /// Tries each replica, the nearest first. A short or damaged copy is an error, never the segment's end.
    ///
    /// Every read of a sealed segment comes through here, so this alone knows where such a segment can lie.
    pub(super) async fn ask_any_replica<F: Future<Output = Result<Vec<Frame>, Refusal>>>(
        &self,
        segment: &Segment,
        request: &impl Request<Reply = Result<(), Refusal>>,
        read_here: impl Fn() -> F,
    ) -> Result<Vec<Frame>, Refusal> {
        let mut last_refusal = Refusal::Unreachable;
        for holder in self.control.liveness.nearest_first(&segment.replicas) {
            let frames = if holder == self.control.me {
                read_here().await
            } else {
                self.ask_for_frames(holder, request, REPLY_TIMEOUT).await
            };
            match frames {
                Ok(frames) => return Ok(frames),
                Err(refusal) => last_refusal = refusal,
            }
        }
        Err(last_refusal)
    }

    /// Only the primary's own node can read an active segment as it is stored.
    pub async fn active(&self, form: Form, primary: DiskId, read: &ReadActive) -> Result<Vec<Frame>, Refusal> {
        if primary == self.control.me {
            return self.active_here(form, read).await;
        }
        if form == Form::AsStored {
            return Err(Refusal::Moved);
        }
        if !self.control.liveness.is_live(primary) {
            return Err(Refusal::Unreachable);
        }
        self.ask_for_frames(primary, read, read.wait + REPLY_TIMEOUT).await
    }

    /// The commit points of active segments that share a primary, in the order given.
    pub async fn commit_points(
        &self,
        primary: DiskId,
        segments: Vec<SegmentId>,
        check: QuorumCheck,
    ) -> Vec<Result<End, Refusal>> {
        let count = segments.len();
        if self.control.liveness.is_live(primary)
            && let Some(ends) = self.control.peers.call_within(REPLY_TIMEOUT, primary, &Ends { segments, check }).await
            && ends.len() == count
        {
            return ends;
        }
        vec![Err(Refusal::Unreachable); count]
    }

    /// The primary of a segment that is led here, once it has started.
    #[cfg(feature = "kafka")]
    pub fn local_primary(&self, segment: SegmentId) -> Option<Handle> {
        self.primaries.running(segment)
    }

    pub(super) async fn ask_for_frames<R>(
        &self,
        node: DiskId,
        request: &R,
        limit: Duration,
    ) -> Result<Vec<Frame>, Refusal>
    where
        R: Request<Reply = Result<(), Refusal>>,
    {
        let exchanged = self.control.peers.exchange_within(limit, node, request, Bytes::new()).await;
        let (reply, payload) = exchanged.ok_or(Refusal::Unreachable)?;
        reply?;
        let sender = self.control.metadata().name_of(node).to_owned();
        decode_from(&sender, payload)
    }
}

/// One of the segments in a [`ReadActive`], on its primary's node.
struct Watched {
    segment: SegmentId,
    seek: Seek,
    primary: Result<Handle, Refusal>,
}

/// The answering side.
impl Reads {
    pub(super) fn serve(&self) {
        let peers = &self.control.peers;
        peers.handle_with_payload(self, |reads, read: Read, _| async move {
            encode(reads.sealed_here(Form::Native, read).await)
        });
        peers.handle_with_payload(self, |reads, ReadAsStored(read), _| async move {
            encode(reads.sealed_here(Form::AsStored, read).await)
        });
        peers.handle_with_payload(self, |reads, read: ReadActive, _| async move {
            encode(reads.active_here(Form::Native, &read).await)
        });
        peers.handle(self, |reads, Ends { segments, check }| async move {
            join_all(segments.into_iter().map(|segment| reads.commit_point_here(segment, check))).await
        });
    }

    async fn sealed_here(&self, form: Form, read: Read) -> Result<Vec<Frame>, Refusal> {
        Ok(self.copies.read(form, read.segment, read.seal, read.seek, read.budget).await?)
    }

    async fn commit_point_here(&self, segment: SegmentId, check: QuorumCheck) -> Result<End, Refusal> {
        let primary = self.primaries.find(segment).await?;
        if check == QuorumCheck::Required {
            check_quorums(vec![&primary]).await?;
        }
        Ok(primary.progress().commit)
    }

    async fn active_here(&self, form: Form, read: &ReadActive) -> Result<Vec<Frame>, Refusal> {
        let find = async |&(segment, seek): &(SegmentId, Seek)| Watched {
            segment,
            seek,
            primary: self.primaries.find(segment).await,
        };
        let mut segments = join_all(read.positions.iter().map(find)).await;
        let deadline = Instant::now() + read.wait;
        loop {
            let frames = self.read_committed(form, &mut segments, read.budget).await?;
            if !frames.is_empty() {
                return Ok(frames);
            }
            if read.wait.is_zero() || segments.is_empty() {
                break;
            }
            match timeout_at(deadline, any_change(&mut segments)).await {
                Ok(changed) => changed?,
                Err(_) => break,
            }
        }
        if read.check == QuorumCheck::Required {
            check_quorums(segments.iter().flat_map(|watched| &watched.primary).collect()).await?;
        }
        // A record may have been acknowledged while the check was under way.
        self.read_committed(form, &mut segments, read.budget).await
    }

    /// A segment that cannot be read does not hide the others' records. With no records, it fails the whole read.
    async fn read_committed(
        &self,
        form: Form,
        segments: &mut [Watched],
        mut budget: Budget,
    ) -> Result<Vec<Frame>, Refusal> {
        let mut frames = Vec::new();
        let mut last_refusal = None;
        for watched in segments {
            match self.read_one_committed(form, watched, budget).await {
                Ok(more) => {
                    let has_room = budget.take(&mut frames, more);
                    if !has_room {
                        break;
                    }
                }
                Err(refusal) => last_refusal = Some(refusal),
            }
        }
        match last_refusal {
            Some(refusal) if frames.is_empty() => Err(refusal),
            _ => Ok(frames),
        }
    }

    async fn read_one_committed(
        &self,
        form: Form,
        watched: &mut Watched,
        budget: Budget,
    ) -> Result<Vec<Frame>, Refusal> {
        let primary = watched.primary.as_mut().map_err(|refusal| refusal.clone())?;
        let commit = primary.observe_commit();
        Ok(self.copies.read(form, watched.segment, commit, watched.seek, budget).await?)
    }
}

/// Waits for any of the primaries to make progress. At least one must have been found.
async fn any_change(segments: &mut [Watched]) -> Result<(), Refusal> {
    let primaries = segments.iter_mut().flat_map(|watched| &mut watched.primary);
    let (changed, ..) = select_all(primaries.map(|primary| Box::pin(primary.changed()))).await;
    changed
}

pub(super) async fn check_quorums(primaries: Vec<&Handle>) -> Result<(), Refusal> {
    let checks = try_join_all(primaries.into_iter().map(Handle::check_quorum));
    match timeout(QUORUM_CHECK_TIMEOUT, checks).await {
        Ok(checked) => checked.map(drop),
        Err(_) => Err(Refusal::NoQuorum),
    }
}

/// A reply, with the frames as its payload.
pub(super) fn encode(read: Result<Vec<Frame>, Refusal>) -> (Result<(), Refusal>, Bytes) {
    let frames = match read {
        Ok(frames) => frames,
        Err(refusal) => return (Err(refusal), Bytes::new()),
    };
    let size = frames.iter().map(Frame::size).sum();
    let mut payload = Vec::with_capacity(size);
    for frame in &frames {
        frame.encode(&mut payload);
    }
    (Ok(()), payload.into())
}

/// The sender has checked these frames, so a bad one was damaged in its memory or on the way.
fn decode_from(sender: &str, payload: Bytes) -> Result<Vec<Frame>, Refusal> {
    Frame::decode_stored(payload).map_err(|error| {
        let cause = format!("the frames that {sender} sent arrived damaged ({error})");
        tracing::error!("{cause}; check that node's memory and the network");
        Error::Refused(cause).into()
    })
}

#[cfg(test)]
mod tests {
    use waxwing_raft::codec;
    use waxwing_storage::{Label, Record};

    use super::*;

    #[test]
    fn frames_that_fail_their_checksum_on_arrival_are_named_as_damage() {
        let frame = Frame::new(Label::default(), [Record::default()].into_iter().collect());
        let mut bytes = encode(Ok(vec![frame])).1.to_vec();
        assert_eq!(decode_from("n2", bytes.clone().into()).map(|frames| frames.len()), Ok(1));
        *bytes.last_mut().unwrap() ^= 1;
        assert!(decode_from("n2", bytes.into()).unwrap_err().to_string().contains("n2 sent arrived damaged"));
    }

    #[test]
    fn a_quorum_check_has_the_bytes_of_the_boolean_that_format_1_sends() {
        assert_eq!(codec::encode(&[QuorumCheck::Skipped, QuorumCheck::Required]), codec::encode(&[false, true]));
    }
}
