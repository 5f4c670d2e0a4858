//! How requests reach other nodes.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::DiskId;

/// Carries a request to another node's [`Consensus::receive`](super::Consensus::receive).
pub trait Transport: Send + Sync + 'static {
    /// One request, one reply. `address` is the peer address recorded in Raft membership, and `bulk`
    /// is true for the parts of a snapshot. The caller applies timeouts by dropping the future.
    fn call(&self, to: DiskId, address: &str, request: Bytes, bulk: bool) -> BoxFuture<'static, io::Result<Bytes>>;
}
