//! The change in a score between two sides, on the samples that both answered.

use serde::Serialize;

use crate::stats::{PairedScores, SIGNIFICANCE};

#[derive(Clone, Debug, Serialize)]
pub struct ScoreChange {
    pub metric: String,
    pub baseline: f64,
    pub candidate: f64,
    pub change: f64,
    pub low: f64,
    pub high: f64,
    /// One-sided, for a loss.
    pub p: f64,
    /// The samples that got worse, and better, the largest change first.
    pub lost: Vec<String>,
    pub gained: Vec<String>,
    #[serde(skip)]
    pub paired: PairedScores,
    /// The baseline's score less the candidate's, in the order of sending.
    #[serde(skip)]
    pub drops: Vec<f64>,
    #[serde(skip)]
    beyond_noise: bool,
}

impl ScoreChange {
    pub fn of(metric: &str, mut pairs: Vec<(&str, f64, f64)>) -> Option<ScoreChange> {
        let mean = |side: fn(&(&str, f64, f64)) -> f64| {
            crate::stats::mean(&Vec::from_iter(pairs.iter().map(side)))
        };
        let (baseline, candidate) = (mean(|pair| pair.1)?, mean(|pair| pair.2)?);
        let paired = PairedScores::new(pairs.iter().map(|(_, before, after)| (*before, *after)));
        let drops = pairs
            .iter()
            .map(|(_, before, after)| before - after)
            .collect();
        let (least_drop, most_drop) = paired.drop_interval();
        pairs.sort_by(|a, b| (b.1 - b.2).abs().total_cmp(&(a.1 - a.2).abs()));
        let moved = |sign: f64| {
            pairs
                .iter()
                .filter(|(_, before, after)| (after - before) * sign > 1e-9)
                .map(|(id, ..)| (*id).to_owned())
                .collect()
        };
        let (change, p) = (0.0 - paired.drop(), paired.p_value());
        // With few flips the interval can leave out 0 though the exact test finds nothing.
        let p_of_gain = || {
            PairedScores::new(pairs.iter().map(|(_, before, after)| (*after, *before))).p_value()
        };
        let beyond_noise = (least_drop > 0.0 && p <= SIGNIFICANCE)
            || (most_drop < 0.0 && p_of_gain() <= SIGNIFICANCE);
        Some(ScoreChange {
            beyond_noise,
            metric: metric.into(),
            baseline,
            candidate,
            change,
            low: -most_drop,
            high: -least_drop,
            p,
            lost: moved(-1.0),
            gained: moved(1.0),
            paired,
            drops,
        })
    }

    pub fn is_beyond_noise(&self) -> bool {
        self.beyond_noise
    }
}
