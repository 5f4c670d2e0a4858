//! Waxwing is a replicated log broker: a write is acknowledged once a quorum has fsynced it.

mod api;

pub use api::{
    Appended, Cluster, Code, Error, ForcedSeal, Group, GroupMember, HealAction, HealReport, NodeStatus, Outcome, Page,
    Poll, Position, ProduceOptions, Produced, Range, RangeState, ReadOptions, Record, Segment, SegmentPage,
    SegmentState, Start, StoredRecord, Topic, TopicSettings, Trouble,
};
