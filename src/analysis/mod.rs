//! Everything that reports say, as pure functions of run folders.

mod cell;
mod compare;
mod examples;
mod findings;
mod gate;
mod history;
mod preflight;
mod reasons;
#[cfg(test)]
mod recorded;
mod samples;
mod search;
mod summary;
mod warnings;

pub use cell::{CacheHits, CellSummary, Distribution, Latency, ScoreSummary, TurnResult};
pub use compare::{
    Across, Comparison, Comparisons, Coverage, FirstDifference, Kl, Parity, Ratio, SampleKl,
    ScoreChange, Speed, WorstToken, compare,
};
pub use examples::{Example, ScoreMove, examples, with_every_difference};
pub use findings::Findings;
pub use gate::{gate, verdict_so_far};
pub use history::{
    Followed, History, PastRun, Reading, Series, Shift, history, kl_by_cell, own_baseline,
};
pub use preflight::{check_gate_has_work, check_prompts_pair, too_few_to_pass};
pub use reasons::{Check, Measure, Verdict, Warning, WarningsByPlace};
pub use samples::{SampleAnswer, SampleIndex, SampleView, Trouble};
pub use search::{Boundary, SearchResult, Trial, judge_length, judge_load};
pub use summary::{Analysis, Summary};
