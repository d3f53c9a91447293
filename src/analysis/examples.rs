//! The samples behind a comparison's numbers, read from their records when a report shows them.

use std::collections::HashMap;

use anyhow::Result;

use super::compare::{Class, Comparison, FirstDifference, SamplePairs, first_difference};
use super::findings::Findings;
use crate::store::{Handle, RunCell};

#[derive(Clone, Copy, PartialEq)]
pub enum ScoreMove {
    Lost,
    Gained,
}

pub struct Example<'a> {
    pub comparison: &'a Comparison,
    pub score: Option<ScoreMove>,
    pub difference: FirstDifference,
}

pub(super) fn cells_of<'a>(findings: &'a Findings, comparison: &Comparison) -> [RunCell<'a>; 2] {
    [0, 1].map(|side| findings.sides()[side].run().cell(comparison.cells[side]))
}

pub(super) fn read_difference(
    findings: &Findings,
    comparison: &Comparison,
    handles: [Handle; 2],
) -> Result<FirstDifference> {
    let tolerance = comparison.terms.limits.tie_tolerance();
    let mut difference = first_difference(cells_of(findings, comparison), handles, tolerance)?;
    // The servers' own traces may have told more than these two replies do.
    if let Some(pair) = comparison.texts.basis.differing_at(handles[1].index)
        && pair.handles.map(|own| own.line) == handles.map(|own| own.line)
        && pair.class != difference.class
    {
        (difference.class, difference.note) = (pair.class, None);
    }
    Ok(difference)
}

/// The first difference of every pair of answers that is not identical.
pub fn every_difference(
    findings: &Findings,
    comparison: &Comparison,
) -> Result<Vec<FirstDifference>> {
    let pairs = comparison.texts.basis.differing.iter();
    pairs
        .map(|pair| read_difference(findings, comparison, pair.handles))
        .collect()
}

/// Up to `most` samples, those that lost score or diverged first, and how many there are in all.
pub fn examples<'a>(findings: &'a Findings, most: usize) -> Result<(Vec<Example<'a>>, usize)> {
    let (mut chosen, mut count) = (Vec::<(_, _, _, _)>::new(), 0);
    for comparison in &findings.compared.comparisons {
        let moves = score_moves(comparison);
        let [baseline, _] = cells_of(findings, comparison);
        for (handles, class) in pairs_to_show(findings, comparison, &moves) {
            let score = moves
                .get(&*baseline.sample_of(handles[0].index.into()).id)
                .copied();
            let rank = (
                score != Some(ScoreMove::Lost),
                !class.is_some_and(Class::is_fault),
                score.is_none(),
            );
            count += 1;
            let place = chosen.partition_point(|(other, ..)| *other <= rank);
            chosen.insert(place, (rank, comparison, score, handles));
            chosen.truncate(most);
        }
    }

    let mut examples = Vec::new();
    for (_, comparison, score, handles) in chosen {
        examples.push(Example {
            comparison,
            score,
            difference: read_difference(findings, comparison, handles)?,
        });
    }
    Ok((examples, count))
}

pub(super) fn score_moves(comparison: &Comparison) -> HashMap<&str, ScoreMove> {
    let mut moves = HashMap::new();
    for score in comparison.scores.of_answers().rev() {
        moves.extend(score.lost.iter().map(|id| (id.as_str(), ScoreMove::Lost)));
        moves.extend(
            score
                .gained
                .iter()
                .map(|id| (id.as_str(), ScoreMove::Gained)),
        );
    }
    moves
}

fn pairs_to_show(
    findings: &Findings,
    comparison: &Comparison,
    moves: &HashMap<&str, ScoreMove>,
) -> Vec<([Handle; 2], Option<Class>)> {
    if comparison.texts.parity.is_some() || moves.is_empty() {
        return comparison
            .texts
            .basis
            .differing
            .iter()
            .map(|pair| (pair.handles, Some(pair.class)))
            .collect();
    }
    // Sampled answers have no parity, so those whose score moved are shown.
    let sides = [0, 1].map(|side| findings.sides()[side].facts.view(comparison.cells[side]));
    let mut pairs = Vec::new();
    for [a, b] in SamplePairs::of(sides).iter() {
        if moves.contains_key(&*a.sample.id) {
            pairs.push((
                [a.rounds[0].handle, b.rounds[b.rounds.len() - 1].handle],
                None,
            ));
        }
    }
    pairs
}
