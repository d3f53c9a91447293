//! The ratios of speed, and what `--max-slowdown` makes of them.

mod check;
mod comparability;
mod ratios;

pub use check::speed_checks;
pub use comparability::{Comparability, held_back, reply_lengths};
pub use ratios::{Ratio, Speed, SpeedGain, speed};
