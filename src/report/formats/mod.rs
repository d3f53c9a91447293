//! A writer for each value of `--format`.

mod benchmark_action;
pub mod csv;
mod format;
pub mod html;
mod json;
pub mod junit;
pub mod markdown;
mod predictions;
mod render;
pub mod terminal;

pub use format::Format;
pub use json::as_json;
pub use render::render;
