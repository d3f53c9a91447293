//! An answer and its reference in, a score from 0 to 1 out.

mod bfcl;
mod case;
mod chrf;
mod command;
mod delta_chrf;
mod execution;
mod extract;
mod infinitebench;
mod kind;
mod lines;
mod matching;
mod overlap;
mod reference;
mod result;
mod scoring;
#[cfg(test)]
mod tests;
mod validity;
#[cfg(test)]
mod vectors;

pub use case::ScorerInput;
pub use execution::check_imports;
pub use extract::Extract;
pub use infinitebench::Revision;
pub use kind::Scorer;
pub use scoring::Scoring;
pub use validity::unusable_schema;
