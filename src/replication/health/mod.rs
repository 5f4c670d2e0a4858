//! How this node is, and what it tells the others about that.
//!
//! The [`checkup`] measures the node, [`sickness`] judges the measurements, and the [`announcer`] says
//! whether the node takes new copies.

mod announcer;
mod checkup;
mod sickness;

pub(super) use self::announcer::Announcer;
pub(super) use self::checkup::Checkup;
