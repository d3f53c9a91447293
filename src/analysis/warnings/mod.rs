//! Finds what a reader must know before trusting a run's numbers.

mod carried;
pub mod of_run;

pub use carried::carry_warnings;
