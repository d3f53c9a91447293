//! Everything that reports say, as pure functions of run folders.

mod alignment;
mod carried;
mod caveats;
mod comparison;
mod difference;
mod gate;
mod pairing;
mod parity;
mod preflight;
mod samples;
mod scores;
mod search;
mod side;
mod speculation;
mod speed;
mod summary;
mod warning;

pub use carried::carry_warnings;
pub use comparison::{Comparison, Comparisons, ScoreChange, compare};
pub use difference::differences;
pub use gate::{Check, Verdict, gate};
pub use pairing::Across;
pub use parity::{Class, Parity, Parted};
pub use preflight::{check_gate_has_work, check_prompts_pair, too_few_to_pass};
pub use samples::{SampleAnswer, SampleView, sample_views, where_flips_part};
pub use scores::ScoreSummary;
pub use search::{Boundary, Search, Trial, judge_length, judge_load};
pub use side::busy_seconds;
pub use speed::Ratio;
pub use summary::{CellResult, Distribution, Summary, most_chunks_in_a_second, summarize};
pub use warning::{Measure, Warning};

/// Token counts within this share of each other are equal work.
const EQUAL_WORK: f64 = 0.02;

fn differ(a: f64, b: f64) -> bool {
    (a - b).abs() > EQUAL_WORK * a.max(b)
}

/// A few of many names, for a message.
fn some_of<S: AsRef<str>>(names: &[S]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<&str> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}
