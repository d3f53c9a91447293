//! The clock that a pass's instants are read from.

use std::sync::LazyLock;
use std::time::Instant;

use crate::runtime;

/// The wall clock is read once, so that a step of it cannot make two passes seem to overlap.
static ORIGIN: LazyLock<(Instant, u64)> =
    LazyLock::new(|| (Instant::now(), runtime::unix_micros()));

/// Unix microseconds, as they would be if nobody had set the clock since this process first looked.
pub fn steady_us() -> u64 {
    ORIGIN.1 + ORIGIN.0.elapsed().as_micros() as u64
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The steady time at which it read 0.
    pub epoch_us: u64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock {
            epoch_us: steady_us(),
        }
    }

    pub fn now_us(&self) -> u64 {
        self.at(steady_us())
    }

    pub fn at(&self, steady_us: u64) -> u64 {
        steady_us.saturating_sub(self.epoch_us)
    }
}
