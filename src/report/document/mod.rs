//! The one document of a run, which the table, the Markdown and the page share.

mod blocks;
mod columns;
pub mod comparison_document;
mod diff;
mod headline;
mod measures;
mod next_step;
mod notes;
mod overview;
mod reproduce;
pub mod run_document;
mod series_suffixes;
mod sides;

pub use blocks::{
    Block, Content, Diff, Diffs, Document, Entry, Reproduction, Table, Tone, grouped,
};
pub use series_suffixes::series_suffixes;
