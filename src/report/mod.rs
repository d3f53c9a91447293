//! Lays out what `analysis` found. Formats for people share one model, `Document`.

mod benchmark_action;
mod check;
mod columns;
mod comparison_document;
mod csv;
mod curl;
mod demo;
mod document;
mod dry_run;
mod format;
mod headline;
mod html;
mod junit;
mod kl;
mod markdown;
mod numbers;
mod predictions;
mod render;
mod run_document;
mod sample;
mod search;
mod terminal;
mod text;

pub use check::{matrix, rules};
pub use curl::curl_commands;
pub use demo::demo;
pub use dry_run::dry_run;
pub use format::Format;
pub use render::render;
pub use sample::show;
pub use search::search;
pub use text::{visible, without_commands};
