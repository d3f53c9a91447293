//! The commands, a file each. Nothing outside this module prints.

mod backends_again;
mod baseline;
mod bench;
mod check;
mod commands;
mod compare;
mod console;
mod demo;
mod exit;
mod explain;
mod history;
mod merge;
mod output;
mod probe;
mod report;
mod resume;
mod run;
mod score;
mod search;
mod show;
mod tasks;
#[cfg(test)]
mod tests;
mod time_left;

pub use commands::main;
