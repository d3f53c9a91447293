//! Rules that hold for any model, tried on a server with a few small requests each.

mod allowed;
mod ask;
mod filler;
mod groups;
mod matrix;
mod reasoning;
mod refusal;
mod rule;
mod runner;
mod subject;
mod ties;

pub use allowed::Allowed;
pub use groups::{RULES, chosen};
pub use matrix::{FILE, Matrix, RuleResult, RuleVerdict};
pub use runner::{Plan, run};
pub use subject::Options;
