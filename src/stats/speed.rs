//! Intervals for a ratio of speeds, with the round as the unit.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::quantile::{mean, squares_around};
use super::significance::CHANGE_LEVEL;

/// An estimate of ln(candidate / baseline).
#[derive(Clone, Copy, Debug)]
pub struct LogRatio {
    pub estimate: f64,
    pub rounds: u64,
    /// The standard error and its degrees of freedom; one round gives neither.
    error: Option<(f64, f64)>,
    /// An allowance for drift that no round shows, added to both ends.
    drift: f64,
}

/// The mean of `values`, and its variance if there are two or more.
fn mean_and_variance(values: &[f64]) -> Option<(f64, Option<f64>)> {
    let (mean, n) = (mean(values)?, values.len() as f64);
    let squares = squares_around(mean, values);
    mean.is_finite()
        .then(|| (mean, (n >= 2.0).then(|| squares / (n - 1.0) / n)))
}

impl LogRatio {
    /// From rounds in which the two sides took turns.
    pub fn paired(rounds: &[(f64, f64)]) -> Option<LogRatio> {
        let logs: Vec<f64> = rounds
            .iter()
            .map(|(baseline, candidate)| (candidate / baseline).ln())
            .collect();
        let (estimate, variance) = mean_and_variance(&logs)?;
        let error = variance.map(|variance| (variance.sqrt(), logs.len() as f64 - 1.0));
        Some(LogRatio {
            estimate,
            rounds: logs.len() as u64,
            error,
            drift: 0.0,
        })
    }

    /// Welch's interval, widened by `drift` (0.03 for 3%).
    pub fn unpaired(baseline: &[f64], candidate: &[f64], drift: f64) -> Option<LogRatio> {
        let of_logs = |values: &[f64]| {
            mean_and_variance(&values.iter().map(|value| value.ln()).collect::<Vec<_>>())
        };
        let ((before, before_variance), (after, after_variance)) =
            (of_logs(baseline)?, of_logs(candidate)?);
        let error = before_variance.zip(after_variance).map(|(a, b)| {
            let freedom = (a + b).powi(2)
                / (a * a / (baseline.len() - 1) as f64 + b * b / (candidate.len() - 1) as f64);
            (
                (a + b).sqrt(),
                if freedom.is_finite() { freedom } else { 1.0 },
            )
        });
        let rounds = baseline.len().min(candidate.len()) as u64;
        Some(LogRatio {
            estimate: after - before,
            rounds,
            error,
            drift: drift.ln_1p(),
        })
    }

    /// With `allowance` added to both ends of its interval.
    pub fn widened(self, allowance: f64) -> LogRatio {
        LogRatio {
            drift: self.drift + allowance,
            ..self
        }
    }

    /// Widened, if need be, so that its interval holds `value`.
    pub fn reaching(self, value: f64) -> LogRatio {
        match self.interval() {
            Some((low, high)) => self.widened((low - value).max(value - high).max(0.0)),
            None => self,
        }
    }

    /// On the log scale.
    pub fn less(self, amount: f64) -> LogRatio {
        LogRatio {
            estimate: self.estimate - amount,
            ..self
        }
    }

    pub fn inverse(self) -> LogRatio {
        LogRatio {
            estimate: -self.estimate,
            ..self
        }
    }

    /// The same estimate, as it would probably stand after `rounds` rounds.
    pub fn with_rounds(self, rounds: u64) -> LogRatio {
        let (had, rounds_f) = (self.rounds as f64, rounds as f64);
        let grow = |(error, freedom): (f64, f64)| {
            (
                error * (had / rounds_f).sqrt(),
                freedom * (rounds_f - 1.0) / (had - 1.0),
            )
        };
        LogRatio {
            rounds,
            error: self.error.map(grow),
            ..self
        }
    }

    /// On the log scale.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let (error, freedom) = self.error?;
        let t = StudentsT::new(0.0, 1.0, freedom.min(1000.0))
            .ok()?
            .inverse_cdf(CHANGE_LEVEL.midpoint(1.0));
        let half_width = t * error + self.drift;
        Some((self.estimate - half_width, self.estimate + half_width))
    }

    /// One-sided, for a ratio above 1 by more than the drift.
    pub fn p_above_one(&self) -> Option<f64> {
        let (error, freedom) = self.error?;
        let t = (self.estimate - self.drift) / error.max(1e-12);
        Some(StudentsT::new(0.0, 1.0, freedom.min(1000.0)).ok()?.sf(t))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(ratio: LogRatio) -> String {
        let (low, high) = ratio.interval().unwrap();
        format!(
            "{:.3} ({:.3} to {:.3})",
            ratio.estimate.exp(),
            low.exp(),
            high.exp()
        )
    }

    #[test]
    fn worked_values() {
        let of =
            |ratios: [f64; 5]| shown(LogRatio::paired(&ratios.map(|ratio| (1.0, ratio))).unwrap());
        assert_eq!(of([0.90, 1.08, 0.95, 1.04, 0.93]), "0.978 (0.908 to 1.052)");
        assert_eq!(of([0.90, 0.92, 0.91, 0.89, 0.93]), "0.910 (0.895 to 0.925)");
    }

    #[test]
    fn one_round_gives_no_interval() {
        assert!(
            LogRatio::paired(&[(1.0, 2.0)])
                .unwrap()
                .interval()
                .is_none()
        );
    }

    #[test]
    fn drift_widens_both_ends() {
        assert_eq!(
            shown(LogRatio::unpaired(&[10.0; 3], &[10.0; 3], 0.1).unwrap()),
            "1.000 (0.909 to 1.100)"
        );
    }
}
