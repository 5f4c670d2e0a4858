//! The one error type, which is also the `application/problem+json` body.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct Error {
    /// The kind of failure, for programs.
    pub code: Code,
    /// The cause and what to do, for people.
    pub detail: String,
    /// For a produce: whether it may have written anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Where a reader can go on, after [`Code::CursorExpired`] or [`Code::RecordsLost`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// The producer's highest sequence in any range, after [`Code::StaleSequence`] or [`Code::SequenceReused`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seq: Option<u64>,
    /// The range's end, after [`Code::UnexpectedOffset`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_offset: Option<u64>,
}

impl Error {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), outcome: None, cursor: None, last_seq: None, end_offset: None }
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    /// Sets the outcome, unless one is known already.
    pub(crate) fn or_outcome(self, outcome: Outcome) -> Self {
        Self { outcome: self.outcome.or(Some(outcome)), ..self }
    }
}

/// What a failed produce did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It certainly wrote nothing.
    None,
    /// Some or all of its records may be stored.
    Unknown,
}

/// The stable name of a kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A name, parameter, body or record is malformed.
    InvalidRequest,
    /// The cursor is damaged, or belongs to another topic.
    InvalidCursor,
    /// A key belongs to a range other than the one named.
    WrongRange,
    /// The token is missing, unknown or revoked.
    Unauthorized,
    /// The token does not cover the request, or a page of another origin sent it.
    Forbidden,
    /// No token has this name.
    TokenNotFound,
    /// A token has this name.
    TokenExists,
    /// No route has this path.
    RouteNotFound,
    /// No topic has this name.
    TopicNotFound,
    /// The topic has no such range.
    RangeNotFound,
    /// The topic has no such group.
    GroupNotFound,
    /// No member of the cluster has this name.
    NodeNotFound,
    /// No segment has this id.
    SegmentNotFound,
    /// The route does not take this method.
    MethodNotAllowed,
    /// The request's body stopped arriving.
    RequestTimeout,
    /// The topic exists, with other settings.
    TopicExists,
    /// The name is not free until its topic's deletion ends.
    TopicDeleting,
    /// The range was split or merged, and takes no more records.
    RangeClosed,
    /// The range cannot be split.
    CannotSplit,
    /// The range has no open buddy.
    CannotMerge,
    /// The producer has already sent a later sequence.
    StaleSequence,
    /// The producer has already sent this sequence, with other records.
    SequenceReused,
    /// Some of the cursor's ranges now belong to other members of the group.
    LeaseLost,
    /// Only a blocked segment can be sealed by force.
    NotBlocked,
    /// The node holds the last copy of a segment.
    LastCopy,
    /// There are as many of these as the cluster allows.
    LimitReached,
    /// The operation may lose records, and was not confirmed.
    ConfirmationRequired,
    /// Retention has dropped the records at the cursor.
    CursorExpired,
    /// The records at the cursor were declared lost.
    RecordsLost,
    /// The range does not end at the expected offset.
    UnexpectedOffset,
    /// A record is over the size limit.
    RecordTooLarge,
    /// The request is over the size limit.
    RequestTooLarge,
    /// The node has not joined its cluster yet, or is stopping.
    NotReady,
    /// The control plane has no leader.
    NoLeader,
    /// Too few replicas can be reached.
    NoQuorum,
    /// The range waits for replicas to return, since going on could lose records.
    RangeBlocked,
    /// A node that the request needs did not answer in time.
    Unavailable,
    /// The node's budget for bytes in flight, or for connections, is spent.
    Overloaded,
    /// A disk is full.
    DiskFull,
    /// The client could reach no node, or lost the connection before the answer. No node sends this.
    Unreachable,
    /// The request needs a later format than the cluster has, or than one of its members knows.
    UpgradeRequired,
    /// The topic knows no producer of this name.
    ProducerNotFound,
    /// The body's `Content-Encoding` is neither gzip nor zstd.
    UnsupportedEncoding,
    /// Someone else has saved the checkpoint since it was read.
    CheckpointConflict,
    /// The key has a record past the cursor in `unchanged_since`.
    KeyChanged,
    /// A group of Kafka's clients can be changed only while it has no members.
    GroupInUse,
    /// A code from a later release, or an answer that is not Waxwing's.
    #[serde(other)]
    Other,
}

impl Code {
    /// Whether the same request may succeed later.
    pub fn is_transient(self) -> bool {
        self.status() == 503
    }

    /// As it is written on the wire.
    pub(crate) fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(str::to_owned)).expect("a code is a string")
    }

    pub(crate) fn status(self) -> u16 {
        use Code::*;
        match self {
            InvalidRequest | InvalidCursor | WrongRange => 400,
            Unauthorized => 401,
            Forbidden => 403,
            TokenNotFound | RouteNotFound | TopicNotFound | RangeNotFound | GroupNotFound | NodeNotFound
            | SegmentNotFound | ProducerNotFound => 404,
            MethodNotAllowed => 405,
            RequestTimeout => 408,
            TokenExists | TopicExists | TopicDeleting | RangeClosed | CannotSplit | CannotMerge | StaleSequence
            | SequenceReused | LeaseLost | NotBlocked | LastCopy | LimitReached | ConfirmationRequired
            | UpgradeRequired | CheckpointConflict | GroupInUse => 409,
            CursorExpired | RecordsLost => 410,
            UnexpectedOffset | KeyChanged => 412,
            RecordTooLarge | RequestTooLarge => 413,
            UnsupportedEncoding => 415,
            Other => 500,
            NotReady | NoLeader | NoQuorum | RangeBlocked | Unavailable | Overloaded | DiskFull | Unreachable => 503,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_from_a_later_release_keeps_its_detail() {
        let error: Error = serde_json::from_str(r#"{"code":"moon_phase","detail":"wait","status":418}"#).unwrap();
        assert_eq!(error, Error::new(Code::Other, "wait"));
    }
}
