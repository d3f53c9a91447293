//! When each request of a load is due. No clock is read here.

use std::time::Duration;

use rand_distr::{Distribution, Gamma};

use crate::model::{Arrivals, Load};
use crate::seed;

/// The due time of each of `requests` from the start of the pass, for a load with a rate.
pub fn schedule(load: &Load, requests: u64, seed: u64, round: u32) -> Option<Vec<Duration>> {
    let Load::Rate {
        per_second,
        arrivals,
        ..
    } = *load
    else {
        return None;
    };
    let unit_gaps = match arrivals {
        Arrivals::Even => None,
        Arrivals::Gamma { burstiness } => Gamma::new(burstiness, 1.0 / burstiness).ok(),
        Arrivals::Poisson | Arrivals::Ramp { .. } => Gamma::new(1.0, 1.0).ok(),
    };
    let mut rng = seed::rng(seed, &format!("arrivals {round}"));
    let (mut expected, mut drawn, mut times) = (0.0, 0.0, Vec::new());
    for request in 0..requests {
        let share_sent = request as f64 / (requests - 1).max(1) as f64;
        let gap = 1.0 / rate_at(per_second, arrivals, share_sent);
        expected += gap;
        drawn += gap * unit_gaps.map_or(1.0, |gaps| gaps.sample(&mut rng).max(1e-12));
        times.push(drawn);
    }
    // The times are scaled so that the rate offered is the rate asked for, however the draw fell.
    let scaled = times.iter().map(|time| time * expected / drawn);
    Some(scaled.map(Duration::from_secs_f64).collect())
}

/// A time that a trace records, or that a user gave, at `speedup` times the pace.
pub fn replayed(ms: f64, speedup: f64) -> Duration {
    /// This is years, and cannot overflow a clock.
    const LONGEST_S: f64 = 1e8;
    Duration::try_from_secs_f64((ms / speedup / 1000.0).min(LONGEST_S)).unwrap_or_default()
}

/// The rate over a whole pass, which for a ramp lies between its ends.
pub fn mean_rate(load: &Load) -> Option<f64> {
    const STEPS: u32 = 1000;
    let Load::Rate {
        per_second,
        arrivals: ramp @ Arrivals::Ramp { .. },
        ..
    } = *load
    else {
        return load.rate();
    };
    let gaps =
        (0..=STEPS).map(|step| 1.0 / rate_at(per_second, ramp, f64::from(step) / f64::from(STEPS)));
    Some(f64::from(STEPS + 1) / gaps.sum::<f64>())
}

fn rate_at(rate: f64, arrivals: Arrivals, share_sent: f64) -> f64 {
    match arrivals {
        Arrivals::Ramp { to, exponential } if exponential => rate * (to / rate).powf(share_sent),
        Arrivals::Ramp { to, .. } => rate + (to - rate) * share_sent,
        _ => rate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::{mean, standard_deviation};

    fn load(per_second: f64, arrivals: Arrivals) -> Load {
        Load::Rate {
            per_second,
            arrivals,
            cap: None,
        }
    }

    fn gaps(arrivals: Arrivals, requests: u64) -> Vec<f64> {
        let times = schedule(&load(10.0, arrivals), requests, 7, 0).unwrap();
        times
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).as_secs_f64())
            .collect()
    }

    #[test]
    fn the_last_request_is_due_at_count_over_rate() {
        let load = load(4.0, Arrivals::Poisson);
        let times = schedule(&load, 100, 1, 0).unwrap();
        assert!((times[99].as_secs_f64() - 25.0).abs() < 1e-6);
        assert_eq!(times, schedule(&load, 100, 1, 0).unwrap());
        assert_ne!(times, schedule(&load, 100, 2, 0).unwrap());
    }

    #[test]
    fn burstiness_sets_the_spread_of_gaps() {
        for (shape, variation) in [
            (Arrivals::Poisson, 1.0),
            (Arrivals::Gamma { burstiness: 0.25 }, 2.0),
            (Arrivals::Even, 0.0),
        ] {
            let gaps = gaps(shape, 20_000);
            let measured = standard_deviation(&gaps).unwrap() / mean(&gaps).unwrap();
            assert!((measured - variation).abs() < 0.1, "{shape:?}: {measured}");
        }
    }

    #[test]
    fn a_ramp_ends_at_its_target_rate() {
        let gaps = gaps(
            Arrivals::Ramp {
                to: 100.0,
                exponential: false,
            },
            20_000,
        );
        assert!((1.0 / mean(&gaps[..400]).unwrap() - 11.0).abs() < 2.0);
        assert!((1.0 / mean(&gaps[19_600..]).unwrap() - 99.0).abs() < 15.0);
    }
}
