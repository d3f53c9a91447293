//! The loads that a task's options ask for, and how many requests each needs.

use anyhow::{Result, ensure};

use super::flags::{Rate, TaskFlags, defaults};
use crate::model::{Arrivals, Extent, Load};
use crate::pace;

/// Without `--samples`, a speed workload sends at least this many requests, and under a rate for at
/// least this long.
const FEWEST_REQUESTS: u64 = 16;
const SHORTEST_PASS_S: f64 = 10.0;
const ALL_AT_ONCE_REQUESTS: u64 = 256;

impl TaskFlags {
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
        ensure!(
            self.rate.is_empty() || self.concurrency.len() <= 1,
            "with --rate, --concurrency is a cap; give one"
        );
        ensure!(
            self.duration.is_none() || self.requests.is_none(),
            "--duration and --requests both end a pass; give one"
        );
        let loads = self.listed_loads();
        if let Some(seconds) = self.duration {
            for load in &loads {
                ensure!(
                    *load != Load::AllAtOnce,
                    "--rate inf has no duration; add --concurrency, or leave out --duration"
                );
                ensure!(
                    pace::mean_rate(load).is_none_or(|rate| rate * seconds >= 1.0),
                    "at this --rate no request is due within --duration; raise one of them"
                );
            }
        }
        Ok(loads)
    }

    /// A trace keeps its own arrivals, unless it is given others.
    pub fn trace_loads(&self) -> Result<Vec<Load>> {
        if !self.rate.is_empty() || !self.batch_size.is_empty() {
            ensure!(
                self.speedup.is_empty(),
                "--rate and --batch-size replace the arrivals that --speedup scales; give only one"
            );
            return self.loads();
        }
        ensure!(
            self.concurrency.len() <= 1,
            "a trace keeps its own arrivals, so --concurrency is a cap; give one, or add --rate \
             inf"
        );
        // This refuses the flags that contradict each other under any load.
        self.loads()?;
        let cap = self.concurrency.first().copied();
        let speedups = if self.speedup.is_empty() {
            &[1.0][..]
        } else {
            &self.speedup
        };
        Ok(speedups
            .iter()
            .map(|&speedup| Load::Trace { speedup, cap })
            .collect())
    }

    fn listed_loads(&self) -> Vec<Load> {
        if !self.rate.is_empty() {
            self.rate.iter().map(|rate| self.at_rate(*rate)).collect()
        } else if !self.batch_size.is_empty() {
            self.batch_size.iter().copied().map(Load::Batches).collect()
        } else if !self.concurrency.is_empty() {
            self.concurrency
                .iter()
                .copied()
                .map(Load::Concurrent)
                .collect()
        } else {
            vec![Load::Concurrent(defaults::CONCURRENCY)]
        }
    }

    fn at_rate(&self, rate: Rate) -> Load {
        let arrivals = match (self.ramp_to, self.burstiness) {
            (Some(to), _) => Arrivals::Ramp {
                to,
                exponential: self.ramp_exponential,
            },
            (None, None | Some(Arrivals::Gamma { burstiness: 1.0 })) => Arrivals::Poisson,
            (None, Some(arrivals)) => arrivals,
        };
        match (rate, self.concurrency.first().copied()) {
            (Rate::PerSecond(per_second), cap) => Load::Rate {
                per_second,
                arrivals,
                cap,
            },
            (Rate::AllAtOnce, Some(cap)) => Load::Concurrent(cap),
            (Rate::AllAtOnce, None) => Load::AllAtOnce,
        }
    }

    /// What ends a round, given how many samples there are.
    pub fn extent(&self, load: &Load, samples: u64, speed_workload: bool) -> Extent {
        if let Some(seconds) = self.duration {
            return match pace::mean_rate(load) {
                Some(rate) => Extent::Requests((rate * seconds).round() as u64),
                None => Extent::Seconds(seconds),
            };
        }
        let slots = match *load {
            Load::Concurrent(count) | Load::Batches(count) => u64::from(count),
            _ => 0,
        };
        let waves = match self.waves {
            Some(waves) => waves,
            None if self.samples.is_some() => 1,
            None if speed_workload => 4,
            // Scored rows are repeated only when they are too few to reach the load at all.
            None if samples < slots => 2,
            None => 0,
        };
        let least = match (self.samples, pace::mean_rate(load)) {
            _ if !speed_workload => samples,
            // A speed workload repeats what it has; a score would not gain by it.
            (Some(asked), _) => asked,
            (None, Some(rate)) => FEWEST_REQUESTS.max((rate * SHORTEST_PASS_S) as u64),
            (None, None) if slots == 0 => ALL_AT_ONCE_REQUESTS,
            (None, None) => FEWEST_REQUESTS,
        };
        let requests = self.requests.unwrap_or(least.max(waves * slots));
        match load {
            Load::Batches(_) => Extent::Requests(requests.next_multiple_of(slots)),
            _ => Extent::Requests(requests),
        }
    }

    /// How many samples a speed workload needs for its heaviest load.
    pub fn speed_samples(&self, loads: &[Load]) -> u64 {
        const FOR_A_TIMED_RUN: u64 = 1024;
        let needed = |load: &Load| match self.extent(load, 0, true) {
            Extent::Requests(count) => count,
            _ => FOR_A_TIMED_RUN.max(4 * u64::from(load.concurrency().unwrap_or(0))),
        };
        self.samples
            .or(loads.iter().map(needed).max())
            .unwrap_or(FEWEST_REQUESTS)
    }
}
