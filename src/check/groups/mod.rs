//! A file for each group of rules. To add a rule, write its function and list it in that file.

mod api;
mod cache;
mod catalogue;
mod forcing;
mod lengths;
mod mix;
mod prompt;
mod sampling;
mod schema;
mod stress;
mod tools;

pub use catalogue::{RULES, chosen};
