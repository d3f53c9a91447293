//! The warnings about a whole run, and about two of its cells.

use std::collections::HashMap;

use super::of_cell::concerns_of_cell;
use crate::analysis::cell::{CellSummary, CellView, RunFacts};
use crate::analysis::compare::{
    Across, SamplePairs, held_back, ids_may_help, other_ids, pairing, reply_lengths,
};
use crate::analysis::reasons::{About, Concern, Warning};
use crate::model::{Manifest, Pass};
use crate::stats::{PairedScores, SIGNIFICANCE};
use crate::store::Handle;

pub fn warnings_of_run(facts: &RunFacts, results: &[CellSummary]) -> Vec<Warning> {
    let mut warnings = About::Run.warnings(of_manifest(&facts.run.manifest));
    let mut first_backends = HashMap::new();
    for pair in pairing::within(&facts.run, Across::Backend).pairs {
        first_backends.insert(pair.cells[1], pair.cells[0]);
    }
    for (view, result) in facts.views().zip(results) {
        warnings.extend(About::Cell(view.index).warnings(concerns_of_cell(view, result)));
        if let Some(&first) = first_backends.get(&view.index) {
            let concerns = side_by_side([facts.view(first), view]);
            warnings.extend(About::Cells([first, view.index]).warnings(concerns));
        }
    }
    warnings.extend(dependence(facts, Across::Load));
    warnings.extend(dependence(facts, Across::Cache));
    warnings
}

fn of_manifest(manifest: &Manifest) -> Vec<Concern> {
    let mut found = Vec::new();
    for info in &manifest.backends {
        if let Some(why) = info.gave_up.clone() {
            found.push(Concern::GaveUp {
                backend: info.name.clone(),
                why,
            });
        }
    }
    found.extend(names_for_one_server(manifest));
    for what in manifest.left_out.clone() {
        found.push(Concern::RowsLeftOut { what });
    }
    if manifest.shards_apart {
        found.push(Concern::ShardsApart);
    }
    if manifest.shard_urls_differ {
        found.push(Concern::ShardUrlsDiffer);
    }
    if let Some(shard) = manifest.shard
        && shard.count > 1
    {
        found.push(Concern::OneShard { shard });
    }
    found
}

fn names_for_one_server(manifest: &Manifest) -> Vec<Concern> {
    let mut found = Vec::new();
    for (place, info) in manifest.backends.iter().enumerate() {
        let mut earlier = manifest.backends[..place].iter();
        if let Some(other) = earlier.find(|other| pairing::are_one_server(manifest, [other, info]))
        {
            found.push(Concern::SameServer {
                backends: [other.name.clone(), info.name.clone()],
            });
        }
    }
    found
}

/// What to know before reading two backends' own results side by side.
fn side_by_side(sides: [CellView; 2]) -> Vec<Concern> {
    let mut found = Vec::from_iter(other_counts(sides));
    if found.is_empty()
        && let Some(ids) = other_ids(sides, &SamplePairs::of(sides))
    {
        found.push(Concern::IdsDiffer { ids });
    }
    if sides[1].has(Pass::TIMED) {
        let rounds = sides.map(|side| side.facts.timed_rounds().collect());
        found.extend(held_back(sides, &rounds));
        found.extend(reply_lengths(sides, &rounds));
    }
    found
}

fn other_counts(sides: [CellView; 2]) -> Option<Concern> {
    let mut unequal = Vec::new();
    for request in &sides[1].facts.requests {
        let Handle { round, index, .. } = request.handle;
        let mut partners = sides[0].facts.requests_at(index as usize).iter();
        if let Some(partner) = partners.find(|partner| partner.handle.round == round)
            && let Some((a, b)) = partner.prompt_tokens.zip(request.prompt_tokens)
            && a != b
        {
            unequal.push((round, index, [a, b]));
        }
    }
    let (_, index, counts) = *unequal.iter().min()?;
    Some(Concern::CountsDiffer {
        backends: sides.map(|side| side.cell().backend.clone()),
        requests: unequal.len() as u64,
        sample: sides[1].sample_of(index.into()).id.to_string(),
        counts,
        ids_may_help: ids_may_help(sides),
    })
}

/// Scores that are significantly worse under a heavier load, or with a warm cache.
fn dependence(facts: &RunFacts, across: Across) -> Vec<Warning> {
    let mut tests = pairing::within(&facts.run, across).pairs;
    tests.retain(|pair| !facts.run.cell(pair.cells[1]).workload().metrics.is_empty());
    let mut warnings = Vec::new();
    for pair in &tests {
        let [easy, hard] = pair.cells.map(|cell| facts.view(cell));
        let pairs = SamplePairs::of([easy, hard]).scores();
        let scores = PairedScores::new(pairs.into_iter().map(|(_, before, after)| (before, after)));
        if scores.p_value() > SIGNIFICANCE / tests.len() as f64 {
            continue;
        }
        let (drop, easier) = (scores.drop(), easy.cell());
        let concern = match across {
            Across::Cache => Concern::CacheDependent {
                drop,
                easier: easier.cache,
            },
            _ => Concern::LoadDependent {
                drop,
                easier: easier.load,
            },
        };
        warnings.extend(About::Cell(hard.index).warnings([concern]));
    }
    warnings
}
