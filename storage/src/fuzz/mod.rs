//! The bodies of the fuzz targets for this crate's parsers.
//!
//! Each module has `samples`, which are sound inputs, and `check`, which panics on a broken property and returns
//! whether its input was accepted. A `check` corrects the input's checksums, so that the parser behind them is reached.

pub mod frames;
pub mod markers;

pub use crate::journal::fuzz as journal;

#[cfg(test)]
mod tests;
