//! The one document of a run, which the table, the Markdown and the page share.

mod blocks;
mod columns;
mod diff;
pub mod entries;
mod headline;
mod measures;
mod next_step;
mod notes;
mod overview;
mod ranking;
mod reproduce;
mod results;
mod series_suffixes;
pub mod sides;
mod whole;
mod worst_token;

pub use blocks::{
    Block, Content, Diff, Diffs, Document, Entry, Finding, Reproduction, Table, Tone, grouped,
};
pub use series_suffixes::series_suffixes;
pub use whole::{Medium, document};
