//! What the gate's own records tell, at no cost.

use anyhow::Result;

use super::causes::Observed;
use super::query::{BASELINE, CANDIDATE, SIDE_NAMES, apart};
use super::shape::{self, Rung};
use super::suspects::{BadSample, Trail, cells_of, in_logprobs, length_of, main_walks, walks_of};
use crate::analysis::{Comparison, Findings, TwinSummary};
use crate::model::WalkKind;
use crate::report::noises;
use crate::stats::{SignedMean, mean};
use crate::tokens::gap::{self, LogitFit};
use crate::tokens::twins::Parts;
use crate::wording::{counted, nats};

/// A cause rests only on a test of this level.
const SURE: f64 = 0.01;
/// Under this share of noise, even short prompts show the bias and not the rounding.
const LITTLE_NOISE: f64 = 0.15;
/// A factor is the cause if it and the noise explain the first share of the difference, and it alone the second.
const EXPLAINED: f64 = 0.92;
const LEAST_EXPLAINED: f64 = 0.7;
/// Under this factor the two sides' logits have little in common.
const LEAST_FACTOR: f64 = 0.2;

fn is_same_pair(a: &Comparison, b: &Comparison) -> bool {
    (&a.labels, &a.cell.load, a.cell.cache) == (&b.labels, &b.cell.load, b.cell.cache)
}

/// Splits the difference by the gate's twins, and returns the share that is noise.
pub fn bias_or_noise(
    findings: &Findings,
    trail: &Trail,
    seen: &mut Observed,
) -> Result<Option<f64>> {
    let mut parts: Vec<Parts> = Vec::new();
    for (place, comparison) in findings.compared.comparisons.iter().enumerate() {
        if is_same_pair(comparison, trail.comparison) && !in_logprobs(findings, place)?.is_empty() {
            parts.extend(
                comparison
                    .kl()
                    .iter()
                    .flat_map(|kl| &kl.by_prompt)
                    .filter_map(|prompt| prompt.parts),
            );
        }
    }
    parts.retain(|own| own.kl() > 0.0);
    if parts.is_empty() {
        seen.note(
            "noise",
            None,
            "The gate had no twins to tell bias from noise; `--max-kl auto` sends them.",
        );
        return Ok(None);
    }
    let average = |value: &dyn Fn(&Parts) -> f64| SignedMean::of(parts.iter().map(value));
    // Shares keep one wild prompt from deciding.
    let is_mostly_of = |side: &usize| {
        let excess = |own: &Parts| own.noise[*side] - own.kl() / 2.0;
        average(&excess).mean > 0.0
            && average(&|own| (excess(own) / own.kl()).clamp(-1.0, 1.0)).p_positive() <= SURE
    };
    seen.noisy_side = [CANDIDATE, BASELINE].into_iter().find(is_mostly_of);
    let noise_share =
        (average(&Parts::both_noises).mean / average(&Parts::kl).mean).clamp(0.0, 1.0);
    seen.is_nearly_all_bias = noise_share <= LITTLE_NOISE;
    let Some(twins) = TwinSummary::of(&parts) else {
        return Ok(None);
    };
    let message = format!(
        "Over the gate's {} and their twins, KL is a bias of {} and a noise of {}.",
        counted(parts.len() as u64, "prompt"),
        nats(twins.bias().mean.max(0.0)),
        noises(
            &twins,
            twins.split_is_blurred() && seen.noisy_side.is_none()
        )
    );
    seen.note("noise", Some(seen.noisy_side.is_some()), message);
    Ok(Some(noise_share))
}

/// Each half of the prompts must give the factor by itself.
pub fn logit_scale(
    findings: &Findings,
    trail: &Trail,
    seen: &mut Observed,
    noise_share: Option<f64>,
) -> Result<()> {
    let (mut whole, mut halves) = (
        LogitFit::default(),
        [LogitFit::default(), LogitFit::default()],
    );
    for (place, [ours, theirs]) in walks_of(findings, trail.comparison)?.iter().enumerate() {
        whole.add(&ours.tokens, &theirs.tokens);
        halves[place % 2].add(&ours.tokens, &theirs.tokens);
    }
    let Some((factor, share)) = whole.factor() else {
        return Ok(());
    };
    let wanted = (EXPLAINED - noise_share.unwrap_or(0.0)).max(LEAST_EXPLAINED);
    let explains = |fit: &LogitFit| {
        fit.factor()
            .is_some_and(|(factor, share)| factor >= LEAST_FACTOR && share >= wanted)
    };
    seen.logit_factor = halves.iter().all(explains).then_some(factor);
    let message = format!(
        "The best factor on the logits is {factor:.3}, and explains {:.0}% of the difference.",
        100.0 * share
    );
    seen.note("logit scale", Some(seen.logit_factor.is_some()), message);
    Ok(())
}

/// For a baseline that cannot be asked.
pub fn rungs(findings: &Findings, trail: &Trail, seen: &mut Observed) -> Result<()> {
    const LIVE: &str = "A live baseline, given as `--backend baseline=URL`, would add every \
                        length from one token up, an onset to the token and a shorter prompt.";
    let mut rungs = Vec::new();
    for comparison in &findings.compared.comparisons {
        if is_same_pair(comparison, trail.comparison)
            && comparison.cell.task == trail.comparison.cell.task
        {
            let walks = walks_of(findings, comparison)?;
            let gaps = Vec::from_iter(
                walks
                    .iter()
                    .filter_map(|[a, b]| gap::between(&a.tokens, &b.tokens)),
            );
            let reply = walks
                .iter()
                .map(|[own, _]| own.tokens.len() as u64)
                .max()
                .unwrap_or(0);
            if !gaps.is_empty() {
                rungs.push((
                    Rung {
                        tokens: length_of(cells_of(findings, comparison)[CANDIDATE]),
                        gaps,
                    },
                    reply,
                ));
            }
        }
    }
    rungs.sort_by_key(|(rung, _)| rung.tokens);
    let (rungs, replies): (Vec<Rung>, Vec<u64>) = rungs.into_iter().unzip();
    if rungs.len() < 2 {
        seen.note(
            "lengths",
            None,
            format!("The gate had only one length of this task. {LIVE}"),
        );
        return Ok(());
    }
    match shape::onset(&rungs) {
        Some(place) => {
            seen.onset = Some((
                rungs[place - 1].tokens,
                rungs[place].tokens + replies[place],
            ))
        }
        None => seen.growth = shape::growth(&rungs, 256),
    }
    seen.note(
        "lengths",
        Some(true),
        format!(
            "In the gate, the nats between the logprobs were {} tokens. {LIVE}",
            shape::in_words(&rungs)
        ),
    );
    Ok(())
}

/// A side that tokenizes unlike the model's own tokenizer, where the other does not.
pub fn against_tokenizer(trail: &Trail, suspects: &[BadSample], seen: &mut Observed) {
    for suspect in suspects {
        let told = [BASELINE, CANDIDATE].map(|side| {
            trail.cells[side]
                .tokenized(suspect.places[side])
                .filter(|own| own.checked)
        });
        let [Some(ours), Some(theirs)] = told else {
            continue;
        };
        let (side, split) = match (&ours.departure, &theirs.departure) {
            (Some(split), None) => (BASELINE, split),
            (None, Some(split)) => (CANDIDATE, split),
            _ => continue,
        };
        seen.odd_side = Some(side);
        let message = format!(
            "The {}'s ids leave those of the model's tokenizer at token {}, and the other side's \
             do not.",
            SIDE_NAMES[side], split.position
        );
        return seen.note("tokenizer", Some(true), message);
    }
}

/// Any other backend of the run has walked the same texts, and may side with one of the two.
pub fn against_a_third(trail: &Trail, suspects: &[BadSample], seen: &mut Observed) -> Result<()> {
    let own = trail.cells[CANDIDATE];
    for third in own.run.cells() {
        let is_a_side = trail.cells.iter().any(|side| {
            std::ptr::eq(side.run, third.run) && side.cell().backend == third.cell().backend
        });
        if is_a_side || third.cell().conditions() != own.cell().conditions() {
            continue;
        }
        let mut gaps = [Vec::new(), Vec::new()];
        for suspect in suspects {
            let walk = third
                .walk(WalkKind::Main, suspect.places[CANDIDATE])?
                .unwrap_or_default();
            for (all, side) in gaps
                .iter_mut()
                .zip(main_walks(trail.cells, suspect.places)?)
            {
                all.extend(gap::between(&side.tokens, &walk.tokens));
            }
        }
        let Some((ours, theirs)) = mean(&gaps[BASELINE]).zip(mean(&gaps[CANDIDATE])) else {
            continue;
        };
        if ours.max(theirs) > 5.0 * ours.min(theirs) {
            let side = if ours > theirs { BASELINE } else { CANDIDATE };
            seen.odd_side = seen.odd_side.or(Some(side));
            let message = format!(
                "{} is {} nats from the baseline and {} from the candidate, so the {} is the odd \
                 one of the three.",
                third.cell().backend,
                apart(ours),
                apart(theirs),
                SIDE_NAMES[side]
            );
            seen.note("third backend", Some(true), message);
            break;
        }
    }
    Ok(())
}
