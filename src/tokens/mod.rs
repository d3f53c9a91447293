//! Holds the tokens of two replies against each other, for `run`, `analysis` and `check`.

pub mod alignment;
pub mod distribution;
pub mod following;
pub mod gap;
pub mod kl;
mod overlap;
pub mod ties;
pub mod twins;

pub use alignment::common_prefix;
pub use ties::{TokenDifference, has_tie_for, is_end, skeleton, spelled};
