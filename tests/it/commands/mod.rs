//! The command line, and the commands that stand apart from `run`.

mod bench;
mod checking;
mod usage;
