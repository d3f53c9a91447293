//! Tasks: their files, their data, their prompts and their scorers.

mod catalogue;
pub mod dataset;
mod file;
pub mod prompt;
mod rows;
pub mod scorer;
mod spec;
pub mod tokenizer;

pub use catalogue::{SUITES, TASKS, suite_text, task_text};
pub use file::load;
pub use rows::{Rows, TaskKind};
pub use spec::{Task, same_name};
pub use tokenizer::Tokenizer;
