//! Two cells side by side. Each measure has a folder with its comparison and its check.

mod comparability;
mod comparison;
mod differences;
pub mod kl;
pub mod pairing;
pub mod parity;
mod score;
mod speculation;
mod speed;

pub use comparability::between_results;
#[cfg(test)]
pub use comparison::ComparisonContext;
pub use comparison::{Comparison, Comparisons, GivenFlags, Sequence, compare};
#[cfg(test)]
pub use kl::PromptKl;
pub use kl::{Coverage, Kl, SampleKl, WorstToken, estimate};
pub use pairing::{Across, SampleFinder, SamplePairs};
pub use parity::{Class, DifferingPair, FirstDifference, Parity, first_difference};
pub use score::ScoreChange;
pub use speed::{NotCompared, Ratio, Speed};
