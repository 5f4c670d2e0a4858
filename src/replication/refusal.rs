//! Why a node did not serve a request about a segment.

use serde::{Deserialize, Serialize};
use waxwing_storage as storage;

/// A refused request has changed nothing. The caller should look at the metadata again, and retry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("its segment is being replaced")]
    Moved,
    #[error("its primary cannot reach enough replicas")]
    NoQuorum,
    #[error("its primary is waiting for a copy of the segment before")]
    Opening,
    #[error("its primary has too many unacknowledged bytes")]
    Busy,
    #[error("a node that it needs does not answer")]
    Unreachable,
    #[error(transparent)]
    Storage(#[from] storage::Error),

    // Format 2 adds the rest.
    #[error("{}", crate::clock::DISPUTED)]
    NoTime,
    /// The primary did not take the part that this one is [linked](super::part::Link) to.
    #[error("its primary did not take the records before these")]
    OutOfOrder,
}
