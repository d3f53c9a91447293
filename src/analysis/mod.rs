//! Everything that reports say, as pure functions of run folders.

mod cell;
mod compare;
mod examples;
mod findings;
mod gate;
mod history;
mod reasons;
#[cfg(test)]
mod recorded;
mod samples;
mod search;
mod summary;
mod warnings;

pub use cell::{CacheHits, CellSummary, Distribution, Latency, ScoreSummary, TurnResult};
pub use compare::{
    Across, Comparison, Comparisons, Coverage, Difference, FEWEST_PROMPTS, FLOORS_ALLOWED,
    FirstDifference, Kl, Note, Overall, Parity, Ratio, SampleFinder, SampleKl, ScoreChange,
    SpeculationLimit, Speed, TwinFinding, TwinSummary, WorstToken, compares_anything, overall,
};
pub use examples::{Example, ScoreMove, every_difference, examples};
pub use findings::{Findings, verdict_so_far};
pub use gate::{
    Hopeless, check_baseline_is_whole, check_gate_has_work, check_prompts_pair, check_two_sides,
    hopeless_checks,
};
pub use history::{
    Followed, History, Omission, PastRun, Reading, Series, Shift, history, kl_by_cell,
};
pub use reasons::{
    About, CacheMeans, Cause, Check, Concern, Departed, Departure, KlFault, KlGap, Measure,
    NoLogprobs, NotChecked, OtherIds, Qualifier, ScorerMismatch, Side, Unchecked, Verdict, Warning,
};
pub use samples::{SampleAnswer, SampleIndex, SampleView, Trouble};
pub use search::{Boundary, SearchResult, Trial, falls_behind, holds_length, holds_load};
pub use summary::Analysis;
