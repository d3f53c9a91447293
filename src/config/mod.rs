//! Task and suite files, checked and resolved.

mod loads;
mod matrix;
mod neural_magic;
pub mod parse;
mod resolve;
mod settings;
mod suite_file;

pub use crate::task::Rows;
pub use crate::task::{Task, same_name};
pub use matrix::{backends, launched_by};
pub use resolve::{Suite, Work, load_task};
pub use settings::{Rate, Settings, TaskChoice, TaskOptions};
pub use suite_file::{built_in, read};
