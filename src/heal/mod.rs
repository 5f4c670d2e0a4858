//! The heal coordinator: it ends segments that can take no more writes, and restores lost copies.
//!
//! It runs on the control plane's leader, as two kinds of pass. Each kind has a task of its own, so
//! that producers who wait for a seal never wait for a repair as well.
//!
//! - The **sealing pass** gets writes going again after a fault.
//! - The **maintenance pass** does what no producer is waiting for, such as retention and repair.
//!
//! Every pass looks at the cluster afresh, plans from what it sees, and acts. What is remembered
//! between passes only paces the work and keeps it fair. So a new leader needs nothing from the old
//! one, and two nodes that both believe they lead do no harm.
//!
//! To follow a failover, read these in order:
//!
//! | File | Its part |
//! |---|---|
//! | `service` | Wakes the coordinator when a node is lost. |
//! | `sealing` | Runs the steps of a failover. It opens with a worked example. |
//! | `cases` | Finds the segments that must end, and probes and fences their copies. |
//! | `failover` | Decides whether a segment must end and where it may, and says why that is safe. |
//! | `filling` | Brings enough copies up to that end before it is recorded. |
//!
//! The other pass starts in `maintenance`, and the operator's requests in `health`, `force` and
//! `removal`. All of them reach the cluster only through `seams`, which the tests replace with pretend
//! nodes. docs/healing.md describes the same behaviour for operators.

mod blocked;
mod cases;
mod census;
mod cluster;
mod coordinator;
mod failover;
mod filling;
mod force;
mod health;
mod historian;
mod maintenance;
mod observation;
mod pass;
mod progress;
mod removal;
mod sealing;
mod seams;
mod service;
mod successors;
#[cfg(test)]
mod tests;

pub(crate) use self::service::{at_risk_without, start};
