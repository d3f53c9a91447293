//! Estimates the time that a run has left from its tokens, since its requests may differ a
//! hundredfold in size.

use std::time::{Duration, Instant};

use crate::progress::Event;

/// A rate from less time than this is mostly that of starting up.
const SHORTEST_BASIS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct TimeLeft {
    start: Option<Instant>,
    ahead: u64,
    spent: u64,
}

impl TimeLeft {
    pub fn take(&mut self, event: &Event, now: Instant) {
        match event {
            Event::TokensAhead(tokens) => {
                *self = TimeLeft {
                    start: Some(now),
                    ahead: *tokens,
                    spent: 0,
                }
            }
            Event::TokensSpent(tokens) => self.spent += tokens,
            _ => {}
        }
    }

    /// A phrase to follow a progress line, or nothing.
    pub fn phrase(&self, now: Instant) -> String {
        let elapsed = self.start.map_or(Duration::ZERO, |start| now - start);
        if elapsed < SHORTEST_BASIS || self.spent == 0 || self.spent >= self.ahead {
            return String::new();
        }
        let seconds = elapsed.as_secs_f64() * (self.ahead - self.spent) as f64 / self.spent as f64;
        match seconds {
            ..90.0 => format!("; about {:.0} s left in all", seconds.ceil()),
            ..5400.0 => format!("; about {:.0} min left in all", seconds / 60.0),
            _ => format!("; about {:.1} h left in all", seconds / 3600.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_short_request_of_two_is_not_half_of_the_work() {
        let (mut left, start) = (TimeLeft::default(), Instant::now());
        left.take(&Event::TokensAhead(4096 + 131_072), start);
        left.take(&Event::TokensSpent(4096), start);
        assert_eq!(left.phrase(start + Duration::from_secs(1)), "");
        assert_eq!(
            left.phrase(start + Duration::from_secs(15)),
            "; about 8 min left in all"
        );
    }
}
