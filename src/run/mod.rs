//! The plan of a run, its passes, and the session that sends them.

mod barrier;
mod batch;
mod order;
mod pass;
mod plan;
mod prompt_ids;
mod requests;
mod samples;
mod scoring;
mod session;
#[cfg(test)]
mod tests;
mod unsent;
mod windows;

pub use barrier::Barrier;
pub use order::steps;
pub use plan::{plan, reserve_connections};
pub use samples::tell_skipped;
pub use scoring::{rescore, score_new};
pub use session::Session;
pub use unsent::{Failed, has_unsent};
