//! The change in each score, and what `--max-score-drop` and `--min-score` make of it.

mod change;
mod check;
mod comparison;
pub mod repeats;

pub use change::ScoreChange;
pub use check::minimum_check;
pub use comparison::ScoreComparison;
