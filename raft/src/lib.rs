//! Waxwing's control plane: the cluster's metadata, and the Raft group that agrees on it.
//!
//! This crate is internal to Waxwing. Its interface may change in any release.

pub mod codec;
mod consensus;
mod format;
mod metadata;

#[cfg(fuzzing)]
pub use consensus::fuzz;
pub use consensus::{Applied, Consensus, Error, FEW_MEMBERS, OpenError, Options, Status, Transport, Watch, offline};
pub use format::Format;
pub use metadata::*;
