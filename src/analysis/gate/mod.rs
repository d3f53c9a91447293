//! Pass, fail or inconclusive. A check fails when a loss is both significant and over its limit,
//! and passes when even the worse end of its interval is within the limit.

mod correction;
mod gather;
mod preflight;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod speed_tests;
#[cfg(test)]
mod tests;

pub use gather::{gate, of_minimum, without_its_baseline};
pub use preflight::{
    Hopeless, check_baseline_is_whole, check_gate_has_work, check_prompts_pair, check_two_sides,
    hopeless_checks,
};
