//! The change in each score, and what `--max-score-drop` and `--min-score` make of it.

mod change;
mod check;
mod comparison;
mod minimum;
pub mod repeats;

pub use change::ScoreChange;
pub use check::doublings;
pub use comparison::ScoreComparison;

pub use minimum::minimum_check;
