//! An interval on the mean of skewed values, such as the KLs of prompts.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::quantile::{mean, squares_around};

/// A small sample from a skewed distribution has usually missed its tail, and then understates both
/// its mean and its spread. So the upper end is this many times as far away as the t test would put
/// it.
const SKEW_ALLOWANCE: f64 = 2.0;

/// The mean of values that are skewed and never negative, with its error on the log scale.
#[derive(Clone, Copy, Debug)]
pub struct SkewedMean {
    pub mean: f64,
    pub count: u64,
    /// The standard deviation over the mean.
    variation: f64,
}

impl SkewedMean {
    pub fn of(values: &[f64]) -> Option<SkewedMean> {
        let mean = mean(values)?;
        let squares = squares_around(mean, values);
        let mut variation = 0.0;
        if mean > 0.0 && values.len() > 1 {
            variation = (squares / (values.len() - 1) as f64).sqrt() / mean;
        }
        Some(SkewedMean {
            mean,
            count: values.len() as u64,
            variation,
        })
    }

    /// The same estimate, as it would probably stand with this many values.
    pub fn with_count(self, count: u64) -> SkewedMean {
        SkewedMean { count, ..self }
    }

    /// The standard error of the mean's logarithm, and its distribution. One value gives neither.
    fn error(&self) -> Option<(f64, StudentsT)> {
        let freedom = (self.count as f64 - 1.0).min(1000.0);
        Some((
            self.variation / (self.count as f64).sqrt(),
            StudentsT::new(0.0, 1.0, freedom).ok()?,
        ))
    }

    /// Each end is wrong in about `alpha` of cases.
    pub fn interval(&self, alpha: f64) -> Option<(f64, f64)> {
        let (error, t) = self.error()?;
        let reach = t.inverse_cdf(1.0 - alpha) * error;
        Some((
            self.mean / reach.exp(),
            self.mean * (SKEW_ALLOWANCE * reach).exp(),
        ))
    }

    /// One-sided, for a mean above `limit`.
    pub fn p_above(&self, limit: f64) -> f64 {
        match self.error() {
            Some((error, t)) if self.mean > limit => {
                t.sf(((self.mean / limit).ln() / error).min(1e12))
            }
            _ => 1.0,
        }
    }
}
