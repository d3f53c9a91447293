//! The loads that a task's options ask for, and how many requests each needs.

use anyhow::{Result, ensure};

use super::{Rate, TaskOptions};
use crate::model::{Load, Shape};
use crate::pace;

/// Without `--samples`, a speed workload sends at least this many requests, and under a rate for at least this long.
const FEWEST_REQUESTS: u64 = 16;
const SHORTEST_PASS_S: f64 = 10.0;
const ALL_AT_ONCE_REQUESTS: u64 = 256;

impl TaskOptions {
    pub fn loads(&self) -> Result<Vec<Load>> {
        ensure!(
            self.batch_size.is_empty() || (self.rate.is_empty() && self.concurrency.is_empty()),
            "--batch-size is a load of its own; leave out --rate and --concurrency"
        );
        ensure!(
            !self.rate.is_empty() || (self.burstiness.is_none() && self.ramp_to.is_none()),
            "--burstiness and --ramp-to shape a rate; add --rate"
        );
        ensure!(
            self.burstiness.is_none() || self.ramp_to.is_none(),
            "a ramp's arrivals are Poisson; leave out --burstiness"
        );
        ensure!(self.rate.is_empty() || self.concurrency.len() <= 1, "with --rate, --concurrency is a cap; give one");
        ensure!(
            self.duration.is_none() || self.requests.is_none(),
            "--duration and --requests both end a pass; give one"
        );
        let ramp = self.ramp_to.map(|to| Shape::Ramp { to, exponential: self.ramp_exponential });
        let shape = ramp.or(self.burstiness).filter(|shape| *shape != Shape::Gamma { burstiness: 1.0 });
        let cap = self.concurrency.first().copied();
        let at_rate = |rate: &Rate| match *rate {
            Rate::PerSecond(rate) => Load { concurrency: cap, rate: Some(rate), shape },
            Rate::AllAtOnce => Load { concurrency: cap, rate: None, shape: None },
        };
        let loads: Vec<Load> = match (&self.rate[..], &self.batch_size[..], &self.concurrency[..]) {
            ([], [], []) => vec![Load::concurrent(1)],
            ([], [], counts) => counts.iter().copied().map(Load::concurrent).collect(),
            ([], sizes, _) => {
                sizes.iter().map(|size| Load { shape: Some(Shape::Batch), ..Load::concurrent(*size) }).collect()
            }
            (rates, ..) => rates.iter().map(at_rate).collect(),
        };
        ensure!(
            self.duration.is_none() || !loads.contains(&Load::default()),
            "--rate inf has no duration; add --concurrency, or leave out --duration"
        );
        let too_short =
            |load: &Load| pace::mean_rate(load).zip(self.duration).is_some_and(|(rate, seconds)| rate * seconds < 1.0);
        ensure!(!loads.iter().any(too_short), "at this --rate no request is due within --duration; raise one of them");
        Ok(loads)
    }

    /// Requests a round, given how many samples there are. `None` when a duration ends the round.
    pub fn requests_for(&self, load: &Load, samples: u64, speed_workload: bool) -> Option<u64> {
        if let Some(seconds) = self.duration {
            return pace::mean_rate(load).map(|rate| (rate * seconds).round() as u64);
        }
        let slots = load.concurrency.filter(|_| load.rate.is_none()).map_or(0, u64::from);
        // Scored rows are repeated only when they are too few to reach the load at all.
        let usual_waves = if speed_workload { Some(4) } else { (samples < slots).then_some(2) };
        let waves = self.waves.or(usual_waves.filter(|_| self.samples.is_none()));
        let for_the_load = waves.map_or(0, |waves| waves * slots);
        let least = match self.samples {
            // A speed workload repeats what it has; a score would not gain by it.
            Some(asked) if speed_workload => asked,
            None if speed_workload => match pace::mean_rate(load) {
                Some(rate) => FEWEST_REQUESTS.max((rate * SHORTEST_PASS_S) as u64),
                None if slots == 0 => ALL_AT_ONCE_REQUESTS,
                None => FEWEST_REQUESTS,
            },
            _ => samples,
        };
        let requests = self.requests.unwrap_or(least.max(for_the_load));
        Some(if load.is_batch() { requests.next_multiple_of(slots) } else { requests })
    }

    /// How many samples a speed workload needs for its heaviest load.
    pub fn speed_samples(&self, loads: &[Load]) -> u64 {
        const FOR_A_TIMED_RUN: u64 = 1024;
        let needed = |load: &Load| {
            self.requests_for(load, 0, true)
                .unwrap_or(FOR_A_TIMED_RUN.max(4 * u64::from(load.concurrency.unwrap_or(0))))
        };
        self.samples.or(loads.iter().map(needed).max()).unwrap_or(FEWEST_REQUESTS)
    }
}
