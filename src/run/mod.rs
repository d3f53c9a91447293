//! The plan of a run, its passes, and the session that sends them.

mod barrier;
mod cost;
mod forecast;
mod ladder;
mod order;
mod pass;
mod passes;
mod plain;
mod plan;
mod prompt_ids;
mod references;
mod replay;
mod requests;
mod samples;
mod scoring;
mod session;
mod spelling;
#[cfg(test)]
mod tests;
mod turns;
mod unsent;
mod walk_sender;
mod walker;
mod walks;
mod windows;

pub use barrier::Barrier;
pub use cost::{Cost, of_timed_pass};
pub use forecast::costs;
pub use order::steps;
pub use pass::{Due, Failed};
pub use passes::kind_of;
pub use plan::{plan, reserve_connections};
pub use replay::Replay;
pub use samples::{Making, tell_skipped};
pub use scoring::{is_outdated, recall_commands, rescore, rescore_baseline, score_new};
pub use session::Session;
