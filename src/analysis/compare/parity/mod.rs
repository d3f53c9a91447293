//! Whether two sides gave the same replies, and what `--max-diverged` makes of that.

mod alignment;
pub mod calls;
pub mod classes;
mod messages;
pub mod tokenization;

pub use calls::CallDoubts;
pub use classes::{Class, DifferingPair, FirstDifference, Note, Parity, first_difference};
