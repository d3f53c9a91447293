//! The clock that a pass's instants are read from.

use std::time::Instant;

use crate::runtime;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    zero: Instant,
    /// The Unix time at which it read 0.
    pub epoch_us: u64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock {
            zero: Instant::now(),
            epoch_us: runtime::unix_micros(),
        }
    }

    pub fn now_us(&self) -> u64 {
        self.zero.elapsed().as_micros() as u64
    }
}
