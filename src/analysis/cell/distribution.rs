//! The summary of a set of times.

use serde::Serialize;

use crate::stats::{mean, quantile};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Distribution {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
    /// These three are for charts.
    #[serde(skip)]
    pub p1: f64,
    #[serde(skip)]
    pub p25: f64,
    #[serde(skip)]
    pub p75: f64,
}

impl Distribution {
    pub(super) fn of(mut values: Vec<f64>) -> Option<Distribution> {
        Distribution::with(mean(&values)?, |share| quantile(&mut values, share))
    }

    /// `at` gives the quantile of a share.
    pub(super) fn with(mean: f64, mut at: impl FnMut(f64) -> Option<f64>) -> Option<Distribution> {
        Some(Distribution {
            mean,
            p1: at(0.01)?,
            p25: at(0.25)?,
            p50: at(0.5)?,
            p75: at(0.75)?,
            p90: at(0.9)?,
            p99: at(0.99)?,
            max: at(1.0)?,
        })
    }
}
