//! What the passes of a run will send.

use serde::Serialize;

use super::order::steps;
use super::pass::{PassKind, Step};
use super::references::References;
use super::requests::{WARM_UP_OUTPUT, WARM_UP_WORDS};
use crate::config::Settings;
use crate::model::{Cache, Extent, Pass, SampleEntry, WalkKind};
use crate::store::{Run, RunCell};

/// These are unknown where a duration ends a round.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    pub requests: Option<u64>,
    pub input_tokens: Option<u64>,
    pub max_output_tokens: Option<u64>,
}

impl Cost {
    pub fn sum(all: &[Cost]) -> Cost {
        Cost {
            requests: all.iter().map(|own| own.requests).sum(),
            input_tokens: all.iter().map(|own| own.input_tokens).sum(),
            max_output_tokens: all.iter().map(|own| own.max_output_tokens).sum(),
        }
    }

    /// `size` gives the prompt tokens and the output limit of a sample's request.
    fn of(
        cell: RunCell,
        extent: Extent,
        size: impl Fn(&SampleEntry) -> (Option<u64>, u64),
    ) -> Cost {
        let Extent::Requests(requests) = extent else {
            return Cost::default();
        };
        let sizes = || (0..requests).map(|index| size(cell.sample_of(index)));
        Cost {
            requests: Some(requests),
            input_tokens: sizes().map(|(input, _)| input).sum(),
            max_output_tokens: Some(sizes().map(|(_, output)| output).sum()),
        }
    }
}

fn whole(sample: &SampleEntry) -> (Option<u64>, u64) {
    (sample.prompt_tokens, sample.max_tokens)
}

/// What a cell's answers cost over all rounds, whichever pass asks for them.
pub fn of_timed_pass(cell: RunCell) -> Cost {
    let round = Cost::of(cell, cell.planned().extent(), whole);
    Cost::sum(&vec![round; cell.run.manifest.rounds as usize])
}

/// The cost of each kind of pass, by its name. The KL pass counts each prompt once: the requests
/// that put a server back on the text repeat it, and are meant to hit the cache.
pub fn costs(run: &Run, baseline: Option<&Run>, settings: &Settings) -> Vec<(&'static str, Cost)> {
    let mut totals: Vec<(&str, Cost)> = Vec::new();
    let mut add = |name, cost: Cost| match totals.iter_mut().find(|(known, _)| *known == name) {
        _ if cost.requests == Some(0) => {}
        Some((_, total)) => *total = Cost::sum(&[*total, cost]),
        None => totals.push((name, cost)),
    };
    for cell in run.cells() {
        add(
            PassKind::of(Pass::Warmup).name,
            of_pass(cell, Pass::Warmup, settings),
        );
    }
    for Step { cell, pass, .. } in steps(&run.manifest, settings.profile, false) {
        let cell = run.cell(cell);
        let mut cost = of_pass(cell, pass, settings);
        if pass == Pass::Timed && cell.is_one_pass() {
            // Only the repeats that fill a load are left for it.
            cost = Cost::of(
                cell,
                Extent::Requests(cost.requests.unwrap_or(0) - cell.planned().samples_due()),
                whole,
            );
        }
        if cell.cell().cache == Cache::Warm && cost.requests != Some(0) {
            add(
                PassKind::of(Pass::Prime).name,
                of_pass(cell, Pass::Prime, settings),
            );
        }
        add(PassKind::of(pass).name, cost);
        if pass == Pass::Kl && References::of(cell, baseline).wants_floor(cell) {
            add("noise floor", cost);
        }
    }
    totals
}

fn of_pass(cell: RunCell, pass: Pass, settings: &Settings) -> Cost {
    let kind = PassKind::of(pass);
    Cost::of(cell, kind.extent(cell.planned(), settings), |sample| {
        if kind.filler {
            let words = sample
                .prompt_tokens
                .map(|tokens| (tokens / 2).min(WARM_UP_WORDS));
            return (words, sample.max_tokens.min(WARM_UP_OUTPUT));
        }
        (
            sample.prompt_tokens,
            kind.max_tokens.unwrap_or(sample.max_tokens),
        )
    })
}

/// Roughly how many tokens the rest of the run will take, for estimating the time that it has left.
pub fn tokens_ahead(run: &Run, baseline: Option<&Run>, settings: &Settings) -> u64 {
    let mut tokens = 0;
    for step in steps(&run.manifest, settings.profile, false) {
        let cell = run.cell(step.cell);
        let Extent::Requests(count) = PassKind::of(step.pass).extent(cell.planned(), settings)
        else {
            continue;
        };
        let (mut done, mut times) = (cell.handles_in_round(step.pass, step.round).len(), 1);
        if step.pass == Pass::Kl {
            done = cell.walk_handles(WalkKind::Main).count();
            times += u64::from(References::of(cell, baseline).wants_floor(cell));
        } else if step.pass == Pass::Timed && cell.is_one_pass() {
            continue;
        }
        let own_share = count.div_ceil(run.shard().count.max(1).into());
        for index in done as u64..own_share {
            tokens += times * cell.sample_of(index).most_tokens();
        }
    }
    tokens
}
