//! Says what `analysis` found. All English about findings is here.

mod document;
mod formats;
mod views;
mod wording;

pub use formats::{Format, as_json, render};
pub use views::{
    curl_commands, demo, demo_finding, dry_run, explanation, history, length_trial, load_trial,
    matrix, omissions, rules, search, show, why_incomplete,
};
pub use wording::kl::noises;
pub use wording::{
    Caveat, Focus, Report, hopeless_text, quoted, quoted_path, visible, without_commands,
};
