//! Everything that reports say, as pure functions of run folders.

mod alignment;
mod carried;
mod caveats;
mod comparability;
mod comparison;
mod examples;
mod facts;
mod findings;
mod gate;
mod pairing;
mod parity;
mod preflight;
mod ratios;
#[cfg(test)]
mod recorded;
mod result;
mod round;
mod samples;
mod score_change;
mod scores;
mod search;
mod speculation;
mod summary;
mod verdict;
mod view;
mod warning;

pub use comparison::{Comparison, Comparisons, compare};
pub use examples::{Example, ScoreMove, examples, with_every_difference};
pub use findings::Findings;
pub use gate::gate;
pub use pairing::Across;
pub use parity::{FirstDifference, Parity};
pub use preflight::{check_gate_has_work, check_prompts_pair, too_few_to_pass};
pub use ratios::{Ratio, Speed};
pub use result::{CellResult, Distribution};
pub use round::Latency;
pub use samples::{SampleAnswer, SampleIndex, SampleView, Trouble};
pub use score_change::ScoreChange;
pub use scores::ScoreSummary;
pub use search::{Boundary, SearchResult, Trial, judge_length, judge_load};
pub use summary::{Analysis, Summary};
pub use verdict::Verdict;
pub use warning::{Measure, Warning, WarningsByPlace};
