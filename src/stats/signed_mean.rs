//! The mean of values of either sign, with Student's interval.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::quantile::{mean, squares_around};

#[derive(Clone, Copy, Debug, Default)]
pub struct SignedMean {
    pub mean: f64,
    count: u64,
    deviation: f64,
}

impl SignedMean {
    pub fn of(values: impl Iterator<Item = f64>) -> SignedMean {
        let values: Vec<f64> = values.collect();
        let mean = mean(&values).unwrap_or(0.0);
        let freedom = values.len().saturating_sub(1).max(1);
        SignedMean {
            mean,
            count: values.len() as u64,
            deviation: (squares_around(mean, &values) / freedom as f64).sqrt(),
        }
    }

    /// The same estimate, as it would probably stand with this many values.
    pub fn with_count(self, count: u64) -> SignedMean {
        SignedMean { count, ..self }
    }

    /// The standard error, and its distribution. One value gives neither.
    fn error(&self) -> Option<(f64, StudentsT)> {
        let freedom = (self.count as f64 - 1.0).min(1000.0);
        Some((
            self.deviation / (self.count as f64).sqrt(),
            StudentsT::new(0.0, 1.0, freedom).ok()?,
        ))
    }

    /// Each end is wrong in about `alpha` of cases.
    pub fn interval(&self, alpha: f64) -> Option<(f64, f64)> {
        let (error, t) = self.error()?;
        let reach = t.inverse_cdf(1.0 - alpha) * error;
        Some((self.mean - reach, self.mean + reach))
    }

    /// One-sided, for a mean above 0.
    pub fn p_positive(&self) -> f64 {
        match self.error() {
            Some((error, t)) if self.mean > 0.0 => t.sf((self.mean / error).min(1e12)),
            _ => 1.0,
        }
    }
}
