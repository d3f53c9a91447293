//! What a run will send, decided before anything is: its manifest, its cells and their samples.

mod cells;
mod doubling;
mod freshness;
mod samples;
mod turns;

pub use cells::{fitted, plan, reserve_connections};
pub use doubling::{MOST_DOUBLINGS, Source, more_samples};
pub use samples::{Making, tell_skipped};
