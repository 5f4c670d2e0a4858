//! Why a command was not carried out.

use serde::{Deserialize, Serialize};
use waxwing_storage::End;

pub type CommandResult = Result<(), Rejection>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    #[error("what it names does not exist")]
    NotFound,
    #[error("the state that it expects has changed")]
    Superseded,
    #[error("the segment is already sealed")]
    AlreadySealed(End),
    #[error("the name is taken")]
    NameTaken,
    #[error("the disk was removed from the cluster")]
    Retired,
    #[error("a limit is reached")]
    Limit,
    #[error("the member no longer holds a range")]
    LeaseLost,
    #[error("it would break an invariant")]
    Invalid,
}

/// Rejects a command unless a condition `holds`.
pub(super) fn require(holds: bool, otherwise: Rejection) -> CommandResult {
    if holds { Ok(()) } else { Err(otherwise) }
}
