//! Warnings and the causes of verdicts, as data. `report::wording` puts them into words.

mod verdict;
mod warning;
mod warning_kind;

pub use verdict::{Check, Verdict};
pub use warning::{Caveats, Measure, Warning, WarningsByPlace};
pub use warning_kind::WarningKind;
