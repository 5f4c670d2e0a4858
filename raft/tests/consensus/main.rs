//! The Raft group, through its public interface.

mod cluster;
mod disk;
mod faults;
mod leadership;
mod membership;
mod shortages;
mod slowness;
mod watching;
