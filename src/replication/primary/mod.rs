//! Leading one segment: giving parts their offsets, replicating them, and saying when they are safe.
//!
//! One [`task`] owns all of a segment's state, and does the I/O for three machines that do none. The
//! [`sequencer`] gives out offsets, the [`quorum`] tracks what each replica holds, and the [`waiters`]
//! are the replies that cannot be given yet. The rest of the node talks to the task through a [`Handle`].
//!
//! Suppose that the segment has three replicas, and all of them end at offset 100.
//!
//! 1. Parts of 3 and 2 records arrive together. The sequencer gives them offsets 100 and 103, and frames
//!    them as one **run**. Their acks wait.
//! 2. The run goes to the local store and to both followers at once.
//! 3. One follower replies that it has synced up to 105. Nothing commits, because every ack needs the
//!    primary's own copy. That is what lets a failover seal at the primary's fence alone.
//! 4. The local sync returns. Two of three copies now hold offset 105, so that is the commit point. Both
//!    acks go out, and parked readers wake. The other follower's reply changes nothing.
//!
//! A primary that has been replaced does not know it. So before it says where the log ends, in an empty
//! page or a rejection, it makes a **quorum check**: it finds an ack quorum of copies still unfenced. A
//! successor needs a fence on one of those copies, so there was no successor when the check began.

mod handle;
mod inherit;
mod quorum;
mod recent_keys;
mod sequencer;
mod stall;
mod task;
mod thin;
mod waiters;

pub(crate) use self::handle::Handle;
pub(super) use self::handle::{Over, Submission};
pub(crate) use self::inherit::fetch_table;
pub(super) use self::inherit::serve_producer_tables;
pub(super) use self::task::spawn;
