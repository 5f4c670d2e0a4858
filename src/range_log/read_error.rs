//! Why a range could not be read.

use waxwing_storage::RangeId;

use crate::control::NoLeader;
use crate::replication::Refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    TopicDeleted,
    /// Only the control plane's leader could have said whether the range has more.
    NoLeader,
    /// The range did not answer in time. This was its last refusal.
    Unavailable {
        range: RangeId,
        refusal: Refusal,
    },
}

impl From<NoLeader> for ReadError {
    fn from(_: NoLeader) -> Self {
        Self::NoLeader
    }
}
