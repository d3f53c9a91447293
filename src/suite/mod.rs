//! Task and suite files, checked and resolved.

mod catalogue;
mod file;
mod loads;
mod matrix;
mod neural_magic;
pub mod parse;
mod resolve;
mod rows;
mod settings;
mod task;

pub use catalogue::{SUITES, TASKS, suite_text, task_text};
pub use file::{built_in, read};
pub use matrix::{backends, launched_by};
pub use resolve::{Suite, Work, load_task};
pub use rows::Rows;
pub use settings::{Rate, Settings, TaskChoice, TaskOptions};
pub use task::{Task, same_name};
