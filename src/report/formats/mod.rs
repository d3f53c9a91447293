//! A writer for each value of `--format`.

mod benchmark_action;
pub mod csv;
mod format;
pub mod html;
pub mod junit;
pub mod markdown;
mod predictions;
mod render;
pub mod terminal;

pub use format::Format;
pub use render::render;
