//! The ratios of speed, and what `--max-slowdown` makes of them.

pub mod ratios;

pub use ratios::{NotCompared, Ratio, Speed, SpeedGain};
