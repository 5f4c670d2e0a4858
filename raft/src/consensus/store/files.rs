//! The names of the store's files, and errors about them.

use std::io;

pub(super) const DIR: &str = "raft";
pub(super) const LOG: &str = "raft/log";
pub(super) const LOG_DRAFT: &str = "raft/log.draft";
pub(super) const SNAPSHOT: &str = "raft/snapshot";
pub(super) const SNAPSHOT_DRAFT: &str = "raft/snapshot.draft";

/// An error which says that stored state is lost, and not merely out of reach.
pub(super) fn corrupt(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// Adds a path to an error's message, and keeps its kind.
pub(super) fn within(path: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path}: {error}"))
}
