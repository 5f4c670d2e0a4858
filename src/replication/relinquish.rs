//! Ending a segment at its commit point, without waiting for any disk.
//!
//! A primary acknowledges and serves nothing past its commit point. Once it has promised never to
//! move that point again, a seal there covers every ack, and an ack quorum of disks holds all of it.
//! The promise needs no fence: it lasts as long as the process, and no later boot leads the segment.
//! So this works on a primary whose disk has hung, and on one whose followers cannot be filled.
//!
//! Suppose that the commit point is 500, and offsets 500 to 520 have reached one follower while the
//! primary's own sync hangs. The seal is 500. The producers of those 20 records are told that they are
//! not stored, and send them to the successor. The follower's copy is cut back.

use serde::{Deserialize, Serialize};
use waxwing_raft::Closing;
use waxwing_storage::{End, SegmentId};

use crate::peer::request;

/// Has a primary stop for good, and asks for its commit points. `None` for a segment that this boot does not lead.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relinquish(pub Vec<SegmentId>);
request!(Relinquish on Control => Vec<Option<End>>);

/// Tells a primary of seals recorded at its commit points. A sick node may not get to apply them, and
/// its producers wait to hear that their last records are not stored and can be sent again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ended(pub Vec<Closing>);
request!(Ended on Control => ());
