//! Comparisons and verdicts.

mod equal_work;
mod gating;
mod history;
mod kl;
mod stopping_early;
mod stored_verdict;
