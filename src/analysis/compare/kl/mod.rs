//! How far apart two sides' next-token distributions are, and what `--max-kl` makes of that.

mod check;
mod comparison;
mod twins;
pub mod worst_tokens;

pub use check::{FEWEST_PROMPTS, FLOORS_ALLOWED};
#[cfg(test)]
pub use comparison::PromptKl;
pub use comparison::{Coverage, Kl, KlComparison};
pub use twins::{Difference, TwinSummary};
pub use worst_tokens::{SampleKl, WorstToken};
