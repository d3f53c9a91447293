//! Chooses the comparison to explain, and its worst samples.

use anyhow::Result;

use super::query::{BASELINE, CANDIDATE, Query, Wanted, Wording};
use crate::analysis::{Comparison, Findings, KlGap, Measure, SampleFinder, Verdict};
use crate::model::{KlLimit, Response, Walk, WalkKind};
use crate::stats::median;
use crate::store::{Prompts, Run, RunCell};
use crate::tokens::gap;

const MOST_SUSPECTS: u64 = 4;
/// The experiments may need to prefill each suspect this many times.
const PREFILLS_A_SUSPECT: u64 = 32;
/// Only a difference that is this sure is more than rounding.
const SURE: f64 = 0.01;
/// Or a prompt's gap is this many times the median.
const STANDS_OUT: f64 = 8.0;

/// A comparison that did not pass, and shows more than rounding.
pub struct Trail<'a> {
    pub comparison: &'a Comparison,
    pub cells: [RunCell<'a>; 2],
    /// Its distributions differ. Otherwise only its replies do.
    pub is_in_logprobs: bool,
    /// The ids of the samples that show it, the worst first.
    samples: Vec<&'a str>,
}

/// A sample, in both forms in which it can be asked about.
pub struct BadSample {
    pub as_written: Query,
    pub by_ids: Option<Query>,
    /// Between the two sides' walks in the gate.
    pub gap: Option<f64>,
    /// Its places in the two cells.
    pub places: [u32; 2],
}

pub fn cells_of<'a>(findings: &'a Findings, comparison: &Comparison) -> [RunCell<'a>; 2] {
    [BASELINE, CANDIDATE].map(|side| findings.sides()[side].run().cell(comparison.cells[side]))
}

/// The mean length of a cell's prompts.
pub fn length_of(cell: RunCell) -> u64 {
    let tokens = cell
        .samples()
        .iter()
        .map(|sample| sample.prompt_tokens.unwrap_or(0));
    tokens.sum::<u64>() / cell.samples().len().max(1) as u64
}

/// A difference in the logprobs explains one in the replies, so it comes first. Then the shortest
/// prompts do, since they cost the least.
pub fn trail_of(findings: &Findings) -> Result<Option<Trail<'_>>> {
    let mut trails = Vec::new();
    for (place, comparison) in findings.compared.comparisons.iter().enumerate() {
        if comparison.verdict == Some(Verdict::Pass) {
            continue;
        }
        let in_logprobs = in_logprobs(findings, place)?;
        let is_in_logprobs = !in_logprobs.is_empty();
        let samples = if is_in_logprobs {
            in_logprobs
        } else {
            in_replies(comparison)
        };
        if !samples.is_empty() {
            trails.push(Trail {
                comparison,
                cells: cells_of(findings, comparison),
                is_in_logprobs,
                samples,
            });
        }
    }
    Ok(trails.into_iter().min_by_key(|trail| {
        (
            trail.comparison.verdict != Some(Verdict::Fail),
            !trail.is_in_logprobs,
            length_of(trail.cells[CANDIDATE]),
        )
    }))
}

/// The samples whose distributions differ, if the cell shows more than rounding.
pub fn in_logprobs(findings: &Findings, place: usize) -> Result<Vec<&str>> {
    let comparison = &findings.compared.comparisons[place];
    let mut samples = Vec::from_iter(
        comparison
            .distributions
            .faults
            .iter()
            .flatten()
            .map(|fault| fault.sample.as_str()),
    );
    let checks = findings.compared.checks.iter();
    let failed = checks
        .filter(|check| check.comparison == Some(place))
        .find(|check| check.measure == Measure::Kl && check.verdict == Verdict::Fail);
    let Some(kl) = comparison.kl() else {
        return Ok(samples);
    };
    let is_beyond_rounding = match kl.twins {
        Some(twins) => {
            let (bias, noise) = (twins.bias(), twins.noise());
            // A fixed limit can fail a bias that is too small for `auto`.
            let is_pure_bias =
                failed.is_some() && bias.low > Some(2.0 * (noise.baseline + noise.candidate).abs());
            // An inconclusive gate may have seen a fault in only some of its prompts.
            let is_likely = twins.is_over_a_limit()
                && kl.mean > KlLimit::USUAL_ROUNDING
                && (bias.low > Some(0.0) || noise.candidate > twins.noise_limit());
            twins.suspect().1 <= SURE
                || is_likely
                || twins.baseline_is_too_noisy(SURE)
                || is_pure_bias
                || (failed.is_some() && twins.is_over_a_limit())
        }
        None => {
            kl.low.unwrap_or(kl.mean) > KlLimit::USUAL_ROUNDING.max(5.0 * kl.floor.unwrap_or(0.0))
        }
    };
    let mut prompts = Vec::from_iter(&kl.by_prompt);
    if !is_beyond_rounding {
        // Rounding gives all prompts much the same gap, and a fault may meet only a few.
        let walks = walks_of(findings, comparison)?;
        let gaps = Vec::from_iter(
            walks
                .iter()
                .map(|[a, b]| gap::between(&a.tokens, &b.tokens).unwrap_or(0.0)),
        );
        let usual = median(gaps.iter().copied()).unwrap_or(0.0);
        let standing_out = prompts.into_iter().zip(gaps).filter(|(prompt, gap)| {
            *gap > STANDS_OUT * usual && prompt.alone > KlLimit::USUAL_ROUNDING
        });
        prompts = standing_out.map(|(prompt, _)| prompt).collect();
    }
    prompts.sort_by(|a, b| b.alone.total_cmp(&a.alone));
    samples.extend(prompts.into_iter().map(|prompt| prompt.sample.as_str()));
    Ok(samples)
}

fn in_replies(comparison: &Comparison) -> Vec<&str> {
    let (texts, mut samples) = (&comparison.texts, Vec::new());
    if let Some(replies) = &texts.replies {
        samples.extend(replies.other_counts.iter().map(String::as_str));
        samples.extend(replies.departures.iter().map(|own| own.sample.as_str()));
    }
    if let Some(KlGap::OtherTokens(ids)) = &comparison.distributions.gap {
        samples.extend(ids.iter().map(String::as_str));
    }
    samples.extend(texts.basis.other_ids.iter().map(|ids| ids.sample.as_str()));
    samples.extend(texts.basis.faulty());
    if texts.parity.is_some() {
        samples.extend(
            comparison
                .scores
                .all()
                .flat_map(|score| &score.lost)
                .map(String::as_str),
        );
    }
    samples.extend(texts.basis.unexplained());
    samples
}

impl Trail<'_> {
    /// As many as `budget` tokens allow for.
    pub fn suspects(&self, budget: u64) -> Result<Vec<BadSample>> {
        let cell = self.cells[CANDIDATE];
        let most = (budget / (PREFILLS_A_SUSPECT * length_of(cell).max(1))).clamp(1, MOST_SUSPECTS);
        let prompts = Prompts::open(&cell.run.folder)?;
        let mut suspects: Vec<BadSample> = Vec::new();
        for id in &self.samples {
            if suspects.len() as u64 == most {
                break;
            }
            if let Some(places) = places_of(self.cells, id)
                && suspects.iter().all(|own| own.places != places)
            {
                suspects.push(self.suspect(places, &prompts)?);
            }
        }
        Ok(suspects)
    }

    fn suspect(&self, places: [u32; 2], prompts: &Prompts) -> Result<BadSample> {
        let mut sample = self.cells[CANDIDATE]
            .sample_of(places[CANDIDATE].into())
            .clone();
        let body = prompts.read(&sample)?;
        let [ours, theirs] = main_walks(self.cells, places)?;
        let cell = self.cells[BASELINE];
        let mut reply = match cell.handle(cell.answer_pass(), 0, places[BASELINE].into()) {
            Some(handle) => cell.run.response(handle)?,
            None => Response::default(),
        };
        if ours.prompt_tokens == reply.usage.prompt_tokens {
            reply.logprobs.clone_from(&ours.tokens);
        }
        if self.cells[CANDIDATE].planned().thinks {
            sample.max_tokens += reply.usage.output_tokens.unwrap_or(0);
        }
        sample.prompt_tokens = sample.prompt_tokens.or(reply.usage.prompt_tokens);
        let was_sent_by_ids = !self.is_in_logprobs || theirs.ids_hash.is_some();
        let by_ids = body.ids.clone().filter(|_| was_sent_by_ids).map(|ids| {
            let mut query = Query::of_ids(&ids, 0);
            query.sample = sample.clone();
            if ours.has_text() {
                query.sample.max_tokens = ours.tokens.len() as u64;
            }
            query.stored = Response {
                logprobs: ours.tokens.clone(),
                ..reply.clone()
            };
            query
        });
        let gap = if ours.not_a_number != theirs.not_a_number {
            Some(gap::NOT_A_NUMBER)
        } else {
            gap::between(&ours.tokens, &theirs.tokens)
        };
        let as_written = Query {
            sample,
            wording: Wording::AsWritten(Box::new(body)),
            wants: Wanted::Logprobs,
            salt: None,
            stored: reply,
        };
        Ok(BadSample {
            as_written,
            by_ids,
            gap,
            places,
        })
    }
}

pub fn places_of(cells: [RunCell; 2], id: &str) -> Option<[u32; 2]> {
    let theirs = cells[CANDIDATE]
        .samples()
        .iter()
        .position(|sample| *sample.id == *id)?;
    let ours = SampleFinder::new(cells[BASELINE].samples()).find(id, theirs)?;
    Some([ours as u32, theirs as u32])
}

/// Both sides' walks of a comparison's first prompts, in the order of its `by_prompt`.
pub fn walks_of(findings: &Findings, comparison: &Comparison) -> Result<Vec<[Walk; 2]>> {
    const MOST_WALKS: usize = 64;
    let (cells, mut walks) = (cells_of(findings, comparison), Vec::new());
    for prompt in comparison
        .kl()
        .iter()
        .flat_map(|kl| &kl.by_prompt)
        .take(MOST_WALKS)
    {
        walks.push(match places_of(cells, &prompt.sample) {
            Some(places) => main_walks(cells, places)?,
            None => Default::default(),
        });
    }
    Ok(walks)
}

/// A walk that was not made is empty.
pub fn main_walks(cells: [RunCell; 2], places: [u32; 2]) -> Result<[Walk; 2]> {
    let walk = |side: usize| {
        anyhow::Ok(
            cells[side]
                .walk(WalkKind::Main, places[side])?
                .unwrap_or_default(),
        )
    };
    Ok([walk(BASELINE)?, walk(CANDIDATE)?])
}

/// The prompt tokens that a run's servers had to compute.
pub fn uncached_tokens(run: &Run) -> Result<u64> {
    let mut tokens = 0;
    for cell in run.cells() {
        for kind in WalkKind::KNOWN {
            for handle in cell.walk_handles(kind) {
                let spent = cell.walk(kind, handle.index)?.unwrap_or_default().spent;
                tokens += spent
                    .prompt_tokens
                    .saturating_sub(spent.cached_tokens.unwrap_or(0));
            }
        }
        for handle in cell
            .planned()
            .passes
            .iter()
            .flat_map(|pass| cell.handles(*pass))
        {
            let response = run.response(*handle)?;
            // An answer without times is that of a walk.
            if response.timing.is_some() {
                let counted = response
                    .usage
                    .prompt_tokens
                    .or(cell.sample_of(handle.index.into()).prompt_tokens);
                tokens += counted
                    .unwrap_or(0)
                    .saturating_sub(response.usage.cached_tokens.unwrap_or(0));
            }
        }
    }
    Ok(tokens)
}
