//! Waxwing from the outside: real processes on loopback, driven over HTTP and by the command line.

// Tests are outside the node, and use real time, files and sockets.
#![allow(clippy::disallowed_methods)]
// Part of the fixture serves only the tests that need Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod access;
#[cfg(all(target_os = "linux", feature = "kafka"))]
mod chaos;
mod commands;
mod compaction;
mod copies;
mod failover;
mod fixture;
mod formats;
mod groups;
mod guide;
mod healing;
mod inspect;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
#[path = "../kafka_client/mod.rs"]
mod kafka_client;
mod keys;
mod limits;
mod local;
mod operating;
mod overview;
mod pipeline;
mod pipes;
mod produce;
mod read;
mod recovery;
mod releases;
mod reloading;
mod shippers;
mod shipping;
// It needs the library that `LD_PRELOAD` puts under a node.
#[cfg(target_os = "linux")]
mod sickness;
mod topics;
#[cfg(all(target_os = "linux", feature = "kafka"))]
mod zones;
