//! Failures, named for what the caller may conclude from them.

use std::io;

use openraft::errors::{ClientWriteError, Fatal, LinearizableReadError, RaftError};
use serde::{Deserialize, Serialize};

use super::types::Types;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// Nothing was proposed. This node does not lead, is handing over, or has not heard a quorum lately.
    #[error("this node does not lead the control plane")]
    NotLeader,
    /// The entry is in a log, and may or may not commit.
    #[error("the control plane did not confirm the change, which may still take effect")]
    Unknown,
    /// Raft has ended on this node, by shutdown or by a storage failure. A proposal may still commit.
    #[error("the control plane has stopped on this node: {0}")]
    Stopped(String),
    /// Nothing was done: the request is invalid, or another membership change is under way.
    #[error("the control plane refused: {0}")]
    Refused(String),
}

impl Error {
    pub(super) fn refused(reason: impl ToString) -> Self {
        Self::Refused(reason.to_string())
    }
}

impl From<Fatal<Types>> for Error {
    fn from(fatal: Fatal<Types>) -> Self {
        Self::Stopped(fatal.to_string())
    }
}

impl<E: Into<Error>> From<RaftError<Types, E>> for Error {
    fn from(error: RaftError<Types, E>) -> Self {
        match error {
            RaftError::APIError(error) => error.into(),
            RaftError::Fatal(fatal) => fatal.into(),
        }
    }
}

impl From<openraft::errors::Infallible> for Error {
    fn from(never: openraft::errors::Infallible) -> Self {
        match never {}
    }
}

impl From<ClientWriteError<Types>> for Error {
    fn from(error: ClientWriteError<Types>) -> Self {
        match error {
            ClientWriteError::ForwardToLeader(_) => Self::NotLeader,
            // Gone from this node's log, but perhaps not from another's.
            ClientWriteError::LogEntryDiscarded(_) => Self::Unknown,
            ClientWriteError::ChangeMembershipError(error) => Self::refused(error),
            ClientWriteError::PreconditionFailed(error) => Self::refused(error),
        }
    }
}

impl From<LinearizableReadError<Types>> for Error {
    fn from(_: LinearizableReadError<Types>) -> Self {
        Self::NotLeader
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The node may have forgotten a vote or an entry, so it must never take part under this id again.
    #[error("the Raft state is lost: {0}")]
    Lost(String),
    /// The state may be sound: the disk failed, a newer version wrote it, or an option is invalid.
    #[error("cannot open the Raft state: {0}")]
    Io(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        match error.kind() {
            NotFound | UnexpectedEof | InvalidData => Self::Lost(error.to_string()),
            _ => Self::Io(error),
        }
    }
}
