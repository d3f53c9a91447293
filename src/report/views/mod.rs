//! What the commands print that report on no single run or comparison.

mod check;
mod curl;
mod demo;
mod dry_run;
mod explanation;
mod history;
mod sample;
mod search;

pub use check::{matrix, rules};
pub use curl::curl_commands;
pub use demo::{demo, demo_finding};
pub use dry_run::dry_run;
pub use explanation::explanation;
pub use history::{history, omissions};
pub use sample::show;
pub use search::{length_trial, load_trial, search, why_incomplete};
