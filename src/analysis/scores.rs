//! A cell's scores. The unit is the sample, and a failed request counts as 0.

use std::collections::BTreeMap;

use serde::Serialize;

use super::side::{Answers, Side};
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

fn scores_of<'a>(answers: &'a Answers) -> impl Iterator<Item = &'a Score> {
    answers.rounds.iter().filter_map(|(_, score)| *score)
}

fn summary<'a>(metric: &Metric, samples: impl Iterator<Item = &'a Answers<'a>>) -> Option<ScoreSummary> {
    let (mut count, mut sum, mut unchanged) = (0.0, 0.0, Vec::new());
    for answers in samples {
        count += 1.0;
        sum += scores_of(answers).filter_map(|score| score.values.get(&metric.name)).sum::<f64>()
            / answers.rounds.len() as f64;
        unchanged.extend(scores_of(answers).find_map(|score| score.unchanged_input.get(&metric.name)));
    }
    let (low, high) = (count > 0.0).then(|| wilson(sum, count))?;
    Some(ScoreSummary {
        metric: metric.name.clone(),
        mean: sum / count + 0.0,
        low,
        high,
        level: SCORE_LEVEL,
        samples: count as u64,
        revision: metric.revision.clone(),
        unchanged_input: crate::stats::mean(&unchanged),
    })
}

pub fn of(side: Side) -> Scores {
    let Some((headline, others)) = side.workload().metrics.split_first() else { return Scores::default() };
    let samples = Vec::from_iter(side.answers().into_values());
    let rounds = || samples.iter().flat_map(|answers| &answers.rounds);
    let unscored = rounds().filter(|(record, score)| record.response.is_ok() && score.is_none()).count() as u64;
    let scored = Vec::from_iter(samples.iter().flat_map(scores_of));
    // With no answer at all the score is unknown, not 0.
    if unscored > 0 || scored.is_empty() {
        return Scores { unscored, ..Scores::default() };
    }
    let mut marks: BTreeMap<Mark, u64> = BTreeMap::new();
    scored
        .iter()
        .flat_map(|score| &score.marks)
        .filter(|mark| **mark != Mark::NoOp)
        .for_each(|mark| *marks.entry(*mark).or_default() += 1);
    let is_no_op = |answers: &&Answers| scores_of(answers).any(|score| score.marks.contains(&Mark::NoOp));
    let no_op_rows = summary(headline, samples.iter().filter(is_no_op));
    let band = |band: usize| {
        let inside = |answers: &&Answers| {
            answers
                .entry
                .depth
                .is_some_and(|depth| ((depth * DEPTH_BANDS as f64) as usize).min(DEPTH_BANDS - 1) == band)
        };
        let edge = |band: usize| band as f64 / DEPTH_BANDS as f64;
        DepthBand { from: edge(band), to: edge(band + 1), score: summary(headline, samples.iter().filter(inside)) }
    };
    Scores {
        score: summary(headline, samples.iter()),
        other_scores: others.iter().filter_map(|metric| summary(metric, samples.iter())).collect(),
        shares: marks.into_iter().map(|(mark, count)| (mark, count as f64 / scored.len() as f64)).collect(),
        edit_rows: no_op_rows.as_ref().and_then(|_| {
            summary(
                headline,
                samples.iter().filter(|answers| !is_no_op(answers) && scores_of(answers).next().is_some()),
            )
        }),
        no_op_rows,
        by_depth: if samples.iter().any(|answers| answers.entry.depth.is_some()) {
            (0..DEPTH_BANDS).map(band).collect()
        } else {
            Vec::new()
        },
        unscored,
    }
}
