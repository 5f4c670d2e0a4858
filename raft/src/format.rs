//! The cluster's format: which commands, peer messages and files its nodes may use.
//!
//! No node writes or sends anything of a later format than the cluster's. So nodes of two releases
//! can share a cluster, and the older binary can be put back, until the operator raises the format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Format(pub u8);

impl Format {
    pub const ONE: Self = Self(1);
    pub const TWO: Self = Self(2);
    /// The latest that this release knows.
    pub const LATEST: Self = Self::TWO;
}

impl Default for Format {
    fn default() -> Self {
        Self::ONE
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
