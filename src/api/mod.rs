//! What requests carry and answers hold. The broker, the HTTP routes and the client share these types.

mod cluster;
mod error;
mod group;
mod history;
pub(crate) mod json;
pub(crate) mod json_record;
pub mod lines;
pub(crate) mod names;
mod produce;
mod read;
mod record;
mod summary;
mod token;
mod topic;
pub(crate) mod units;

pub use cluster::{Cluster, ForcedSeal, HealAction, HealReport, LatencyBucket, NodeStatus, Traffic, Trouble};
pub use error::{Code, Error, Outcome};
pub use group::{Group, GroupMember, Poll, Position};
pub use history::{History, HistoryEvent};
pub use produce::{Appended, ProduceOptions, Produced};
pub use read::{ReadOptions, Start};
pub use record::{Page, Record, StoredRecord};
pub use summary::{GroupSummaries, GroupSummary, ListOptions, TopicOrder, TopicSummaries, TopicSummary};
pub use token::{Access, Role, Token};
pub use topic::{
    Checkpoint, CompactionStatus, Range, RangeState, Segment, SegmentPage, SegmentState, Topic, TopicSettings,
};

pub(crate) use group::{GroupList, NewPosition};
pub(crate) use {produce::KnownProducer, read::Place, token::IssuedToken, token::TokenList, topic::TopicList};

/// The media type of the binary form: whole frames, one after another.
pub(crate) const BATCH_MEDIA_TYPE: &str = "application/vnd.waxwing.batch";
/// How the `User-Agent` of [`Client`](crate::Client) starts.
pub(crate) const OWN_AGENT: &str = "waxwing/";
/// On a binary page: the cursor after it.
pub(crate) const CURSOR_HEADER: &str = "waxwing-cursor";
/// On a binary page that is empty, though its reader has not caught up.
pub(crate) const MORE_HEADER: &str = "waxwing-more";
/// On a binary page of a group: the ranges leased to the member, separated by commas.
pub(crate) const RANGES_HEADER: &str = "waxwing-ranges";
/// On a produce that was forwarded whole: the HTTP address that would have saved the hop.
pub(crate) const PRIMARY_HEADER: &str = "waxwing-primary";

/// The default of `complete`, for an answer from a release that does not say.
fn yes() -> bool {
    true
}
