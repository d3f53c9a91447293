//! Whether two sides gave the same replies, and what `--max-diverged` makes of that.

mod calls;
mod check;
mod classes;
mod comparison;
mod messages;
mod replies;
mod tokenization;

pub use classes::{Class, DifferingPair, FirstDifference, Note, Parity, first_difference};
pub use comparison::ParityComparison;
pub use tokenization::{ids_may_help, other_ids};

pub use replies::Replies;
