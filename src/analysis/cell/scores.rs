//! A cell's scores. The unit is the sample. A failed request counts as 0, except in a metric that
//! applies only to some replies.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Mark, Metric, Score};
use crate::stats::{SCORE_LEVEL, wilson};

const DEPTH_BANDS: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct ScoreSummary {
    pub metric: String,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    pub level: f64,
    pub samples: u64,
    pub revision: String,
    /// It applies only to some replies.
    #[serde(skip)]
    pub partial: bool,
    /// What returning the input unedited would get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchanged_input: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DepthBand {
    pub from: f64,
    pub to: f64,
    pub score: Option<ScoreSummary>,
}

impl DepthBand {
    pub fn label(&self) -> String {
        format!("{:.0}-{:.0}%", self.from * 100.0, self.to * 100.0)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Scores {
    pub score: Option<ScoreSummary>,
    pub other_scores: Vec<ScoreSummary>,
    /// The share of answers with each mark.
    pub shares: BTreeMap<Mark, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_op_rows: Option<ScoreSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit_rows: Option<ScoreSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_depth: Vec<DepthBand>,
    /// Answers that have not been scored yet. While there are any, there is no score.
    #[serde(skip)]
    pub unscored: u64,
}

impl Scores {
    pub fn all(&self) -> impl Iterator<Item = &ScoreSummary> {
        self.score.iter().chain(&self.other_scores)
    }

    pub fn named(&self, metric: &str) -> Option<&ScoreSummary> {
        self.all().find(|score| score.metric == metric)
    }
}

/// A running mean of one metric over samples.
#[derive(Clone, Default)]
struct Mean {
    samples: u64,
    sum: f64,
    unchanged_samples: u64,
    unchanged_sum: f64,
}

impl Mean {
    /// `scores` are those of the sample's answers, of which there should be `rounds`.
    fn add(&mut self, metric: &Metric, scores: &[&Score], rounds: usize) {
        let values = Vec::from_iter(
            scores
                .iter()
                .filter_map(|score| score.values.get(&metric.name)),
        );
        let rounds = if metric.partial { values.len() } else { rounds };
        if rounds == 0 {
            return;
        }
        self.samples += 1;
        self.sum += values.into_iter().sum::<f64>() / rounds as f64;
        if let Some(value) = scores
            .iter()
            .find_map(|score| score.unchanged_input.get(&metric.name))
        {
            self.unchanged_samples += 1;
            self.unchanged_sum += value;
        }
    }

    fn summary(&self, metric: &Metric) -> Option<ScoreSummary> {
        if self.samples == 0 {
            return None;
        }
        let (low, high) = wilson(self.sum, self.samples as f64);
        Some(ScoreSummary {
            metric: metric.name.clone(),
            mean: self.sum / self.samples as f64,
            low,
            high,
            level: SCORE_LEVEL,
            samples: self.samples,
            revision: metric.revision.clone(),
            partial: metric.partial,
            unchanged_input: (self.unchanged_samples > 0)
                .then(|| self.unchanged_sum / self.unchanged_samples as f64),
        })
    }
}

/// Gathers a cell's scores a sample at a time.
pub struct ScoreTally<'a> {
    metrics: &'a [Metric],
    by_metric: Vec<Mean>,
    no_op_rows: Mean,
    edit_rows: Mean,
    by_depth: [Mean; DEPTH_BANDS],
    marks: BTreeMap<Mark, u64>,
    scored: u64,
    unscored: u64,
}

impl<'a> ScoreTally<'a> {
    pub fn new(metrics: &'a [Metric]) -> ScoreTally<'a> {
        ScoreTally {
            metrics,
            by_metric: vec![Mean::default(); metrics.len()],
            no_op_rows: Mean::default(),
            edit_rows: Mean::default(),
            by_depth: Default::default(),
            marks: BTreeMap::new(),
            scored: 0,
            unscored: 0,
        }
    }

    /// For each of the sample's rounds: whether its request failed, and its score.
    pub fn add_sample(&mut self, depth: Option<f64>, rounds: &[(bool, Option<Score>)]) {
        let Some(headline) = self.metrics.first() else {
            return;
        };
        let mut scores = Vec::new();
        for round in rounds {
            match round {
                (_, Some(score)) => scores.push(score),
                (failed, None) => self.unscored += u64::from(!failed),
            }
        }
        self.scored += scores.len() as u64;

        let mut is_no_op = false;
        for mark in scores.iter().flat_map(|score| &score.marks) {
            match mark {
                Mark::NoOp => is_no_op = true,
                Mark::Unknown => {}
                _ => *self.marks.entry(*mark).or_default() += 1,
            }
        }
        for (mean, metric) in self.by_metric.iter_mut().zip(self.metrics) {
            mean.add(metric, &scores, rounds.len());
        }
        if is_no_op {
            self.no_op_rows.add(headline, &scores, rounds.len());
        } else if !scores.is_empty() {
            self.edit_rows.add(headline, &scores, rounds.len());
        }
        if let Some(depth) = depth {
            let band = ((depth * DEPTH_BANDS as f64) as usize).min(DEPTH_BANDS - 1);
            self.by_depth[band].add(headline, &scores, rounds.len());
        }
    }

    pub fn finish(self) -> Scores {
        // With no answer at all the score is unknown, not 0.
        if self.unscored > 0 || self.scored == 0 {
            return Scores {
                unscored: self.unscored,
                ..Scores::default()
            };
        }
        let headline = &self.metrics[0];
        let mut summaries = self
            .by_metric
            .iter()
            .zip(self.metrics)
            .map(|(mean, metric)| mean.summary(metric));
        let mut scores = Scores {
            score: summaries.next().flatten(),
            other_scores: summaries.flatten().collect(),
            ..Scores::default()
        };
        for (mark, count) in self.marks {
            scores
                .shares
                .insert(mark, count as f64 / self.scored as f64);
        }
        if self.no_op_rows.samples > 0 {
            scores.no_op_rows = self.no_op_rows.summary(headline);
            scores.edit_rows = self.edit_rows.summary(headline);
        }
        if self.by_depth.iter().any(|mean| mean.samples > 0) {
            let edge = |band: usize| band as f64 / DEPTH_BANDS as f64;
            for (band, mean) in self.by_depth.iter().enumerate() {
                scores.by_depth.push(DepthBand {
                    from: edge(band),
                    to: edge(band + 1),
                    score: mean.summary(headline),
                });
            }
        }
        scores
    }
}
