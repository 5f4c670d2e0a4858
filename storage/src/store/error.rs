//! Why a copy did not do what was asked. Peers exchange these by position, so only append variants.

use std::io;

use serde::{Deserialize, Serialize};

use crate::End;
use crate::disk::{is_out_of_space, is_shortage};

/// Why a copy did not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// A run starts elsewhere, or a read or a seal goes further.
    #[error("the copy ends at byte {}", .0.bytes)]
    EndsAt(End),
    #[error("the copy is fenced")]
    Fenced,
    #[error("the copy is damaged")]
    Damaged,
    /// A write or a sync failed. The copy takes no more appends.
    #[error("the copy has failed: {0}")]
    Failed(String),
    /// Nothing changed, and the same request may succeed later.
    #[error("{0}")]
    Refused(String),
    #[error("the disk is full")]
    Full,
}

impl From<&io::Error> for Error {
    fn from(error: &io::Error) -> Self {
        if is_out_of_space(error) {
            Self::Full
        } else if is_shortage(error) {
            Self::Refused(error.to_string())
        } else {
            // This includes a disk that has become read-only, so that the node's work moves elsewhere.
            Self::Failed(error.to_string())
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}
