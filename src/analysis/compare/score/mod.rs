//! The change in each score, and what `--max-score-drop` and `--min-score` make of it.

mod change;
pub mod repeats;

pub use change::ScoreChange;
pub use repeats::Repeats;
