//! A file for each group of rules. To add a rule, write its function and list it in that file.

mod api;
mod cache;
mod catalogue;
mod fields;
mod forcing;
mod fork;
mod images;
mod lengths;
mod mix;
mod overflow;
mod penalties;
mod prompt;
mod routes;
mod sampling;
mod schema;
mod stress;
mod tool_choice;
mod tools;

pub use catalogue::{RULES, chosen};
