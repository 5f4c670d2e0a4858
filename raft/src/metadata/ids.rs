//! The numbers that name nodes, their boots and topics. None is ever reused.

use waxwing_storage::number;

number! {
    /// A node. It is the identity of its data directory, so a wiped node is a different one.
    DiskId(u64)
}
number! {
    /// One run of a node's process.
    BootId(u64)
}
number! {
    /// A topic. One made again under the same name gets a new id.
    TopicId(u64)
}
