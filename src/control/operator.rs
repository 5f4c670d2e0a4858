//! Requests to the heal coordinator, which runs on the leader. A node that does not lead answers `None`.

use serde::{Deserialize, Serialize};
use waxwing_storage::SegmentId;

use crate::api::{Code, ForcedSeal, HealReport, Trouble};
use crate::peer::request;

/// Asks for a pass soon.
#[derive(Serialize, Deserialize)]
pub(crate) struct Nudge;
request!(Nudge on Control => ());

/// Asks for a pass now, and what it did.
#[derive(Serialize, Deserialize)]
pub(crate) struct HealNow;
request!(HealNow on Control => Option<HealReport>);

/// Asks how the copies are. Any node answers, from what it can reach; the leader knows most.
#[derive(Serialize, Deserialize)]
pub(crate) struct Survey;
request!(Survey on Control => SurveyReport);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SurveyReport {
    pub under_replicated: u64,
    pub unsettled: u64,
    pub blocked: Vec<Trouble>,
    pub repairs: Vec<Trouble>,
}

/// Without `confirm`, only asks what would be lost.
#[derive(Serialize, Deserialize)]
pub(crate) struct ForceSeal {
    pub segment: SegmentId,
    pub confirm: bool,
}
request!(ForceSeal on Control => Option<Result<ForcedSeal, (Code, String)>>);
