//! Keeps credentials out of what we store and print.

mod command;
mod known;

pub use command::hide_in_command;
pub use known::*;
