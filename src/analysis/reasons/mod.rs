//! Warnings and the causes of verdicts, as data. `report::wording` puts them into words.

mod cause;
mod concern;
mod measure;
mod obstacles;
mod verdict;
mod warning;

pub use cause::{Cause, Qualifier, Unchecked};
pub use concern::Concern;
pub use measure::Measure;
pub use obstacles::{
    CacheMeans, Departed, Departure, KlFault, KlGap, NoLogprobs, OtherIds, ScorerMismatch,
};
pub use verdict::{Check, NotChecked, Verdict};
pub use warning::{About, Side, Warning, by_cell};
