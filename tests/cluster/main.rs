//! Waxwing from the outside: real processes on loopback, driven over HTTP and by the command line.

// Tests are outside the node, and use real time, files and sockets.
#![allow(clippy::disallowed_methods)]

mod access;
mod chaos;
mod commands;
mod failover;
mod fixture;
mod formats;
mod groups;
mod guide;
mod healing;
mod inspect;
mod limits;
mod local;
mod operating;
mod pipeline;
mod pipes;
mod produce;
mod read;
mod releases;
mod shippers;
mod shipping;
mod sickness;
mod topics;
