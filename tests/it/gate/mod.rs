//! Comparisons and verdicts.

mod bias_and_noise;
mod equal_work;
mod explaining;
mod gating;
pub mod history;
mod kl;
mod ladder;
mod pull_requests;
mod stopping_early;
mod stored_verdict;
