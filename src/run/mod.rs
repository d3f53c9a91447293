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
mod reasoning;
mod recorder;
mod replay;
mod requests;
mod salts;
mod scoring;
mod session;
#[cfg(test)]
mod tests;
mod unsent;
mod walks;
mod windows;

pub use barrier::Barrier;
pub use cost::{Cost, of_timed_pass};
pub use forecast::costs;
pub use order::steps;
pub use pass::{Due, Failed, TOP_LOGPROBS};
pub use passes::kind_of;
pub use plan::{MOST_DOUBLINGS, Making, fitted, plan, reserve_connections, tell_skipped};
pub use replay::Replay;
pub use requests::{authorship, in_form_for_backend};
pub use scoring::{
    check_code_is_allowed, is_outdated, recall_commands, rescore, rescore_baseline, score_new,
};
pub use session::Session;
pub use walks::Speller;
