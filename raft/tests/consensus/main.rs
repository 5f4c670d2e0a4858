//! The Raft group, through its public interface.

mod cluster;
mod faults;
mod leadership;
mod membership;
