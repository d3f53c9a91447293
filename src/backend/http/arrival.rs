//! Puts the kernel's receive times, which are on the wall clock, on our steady one.

use std::time::{SystemTime, UNIX_EPOCH};

use super::clock::steady_us;

/// Both clocks are read within this time, or they are read again.
const TOGETHER_US: u64 = 10;

/// Both clocks at one instant.
#[derive(Clone, Copy)]
pub struct Now {
    pub steady_us: u64,
    /// How far the wall clock is ahead. Only a step changes this: NTP slews both clocks alike.
    lead_us: i64,
}

impl Now {
    pub fn read() -> Now {
        const MOST_TRIES: u32 = 4;
        let mut tries = 1;
        loop {
            let before_us = steady_us();
            let wall = SystemTime::now().duration_since(UNIX_EPOCH);
            let steady_us = steady_us();
            if steady_us - before_us <= TOGETHER_US || tries == MOST_TRIES {
                let lead_us = wall.unwrap_or_default().as_micros() as i64 - steady_us as i64;
                return Now { steady_us, lead_us };
            }
            tries += 1;
        }
    }

    /// When a packet that was stamped `wall_us` came. `emptied` is when its socket was last empty.
    ///
    /// If the wall clock was stepped in between, the stamp may be from either side of the step. The
    /// wrong reading is then either earlier than the right one, or still in the future.
    pub fn arrival_us(&self, wall_us: i64, emptied: Now) -> u64 {
        let mut readings = [wall_us - self.lead_us, wall_us - emptied.lead_us];
        readings.sort_unstable();
        let [early, late] = readings.map(|reading| reading.max(0) as u64);
        let is_past = late <= self.steady_us + TOGETHER_US;
        if is_past { late } else { early }.min(self.steady_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_wall_clock_moves_no_arrival() {
        const LEAD: i64 = 1_800_000_000_000_000;
        const ARRIVED: u64 = 2_000_000;
        let emptied = Now {
            steady_us: 1_000_000,
            lead_us: LEAD,
        };
        for step in [0, 300_000, -300_000, 3_600_000_000, -3_600_000_000] {
            let now = Now {
                steady_us: ARRIVED + 200_000,
                lead_us: LEAD + step,
            };
            let before_the_step = ARRIVED as i64 + LEAD;
            assert_eq!(now.arrival_us(before_the_step, emptied), ARRIVED);
            assert_eq!(now.arrival_us(before_the_step + step, emptied), ARRIVED);
        }
    }
}
