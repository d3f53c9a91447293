//! Finds what a reader must know before trusting a run's numbers.

mod carried;
mod of_cell;
mod of_run;

pub use carried::carry_warnings;
pub use of_run::warnings_of_run;
