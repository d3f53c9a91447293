//! The one dispatch loop, for every kind of load.
//!
//! Four things run side by side, so that none can delay a stamp: a thread that prepares bodies
//! ahead of need, the calling thread, which lets requests go when they are due and have a slot, the
//! event loop, which sends and stamps, and a thread that stores what comes back. A chat's next turn
//! is prepared on a fifth, while the last is in flight.

mod dispatch;
mod execute;
mod health;
mod job;
mod slots;
mod turns;

pub use execute::execute;
pub use job::{Ending, Job, NextTurn, Pacing};
