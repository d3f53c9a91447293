//! Says what `analysis` found. All English about findings is here.

mod document;
mod formats;
mod views;
mod wording;

pub use formats::{Format, render};
pub use views::{curl_commands, demo, dry_run, history, matrix, rules, search, show};
pub use wording::{quoted, visible, without_commands};
