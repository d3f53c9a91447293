//! Two cells side by side. Each measure has a folder with its comparison and its check.

mod comparison;
mod differences;
pub mod evidence;
pub mod kl;
mod overall;
pub mod pairing;
mod parity;
mod runs;
mod score;
mod speculation;
mod speed;

pub use comparison::Comparison;
pub use evidence::{Evidence, Terms, Test, undecided};
pub use kl::{
    Coverage, Difference, FEWEST_PROMPTS, FLOORS_ALLOWED, Kl, SampleKl, TwinSummary, WorstToken,
};
pub use overall::{Overall, TwinFinding, overall};
pub use pairing::{Across, SampleFinder, SamplePairs, compares_anything};
pub use parity::{
    Class, DifferingPair, FirstDifference, Note, Parity, first_difference, ids_may_help, other_ids,
};
pub use runs::Comparisons;
pub use score::{ScoreChange, minimum_check};
pub use speculation::SpeculationLimit;
pub use speed::{Ratio, Speed, held_back, reply_lengths, speed_checks};
