//! How far a candidate's next-token distributions are from the baseline's. The unit is the prompt.

use anyhow::Result;
use serde::Serialize;

use super::twins::{Bias, Noise, TwinSummary};
use super::worst_tokens::{WorstToken, worst_tokens};
use crate::analysis::cell::CellView;
use crate::analysis::compare::evidence::Terms;
use crate::analysis::compare::pairing::Across;
use crate::analysis::compare::pairing::{SampleFinder, same_question};
use crate::analysis::reasons::{Concern, KlFault, KlGap};
use crate::model::Limits;
use crate::model::{Pass, TokenLogprobs, Walk, WalkKind};
use crate::stats::{KL_LOOKS, looks};
use crate::stats::{SIGNIFICANCE, SkewedMean, mean, quantile};
use crate::tokens::distribution::{self, Unusable};
use crate::tokens::kl;
use crate::tokens::kl::ComparedTokens;
use crate::tokens::twins::{self, Parts};

/// A side may leave out the logprobs of this share of the tokens, as llama.cpp does for parts of
/// characters.
const MOST_UNTOLD: f64 = 0.1;

/// A prompt's first token or two say little of how a server decodes.
const FEWEST_TOKENS: u64 = 4;

#[derive(Clone, Debug, Serialize)]
pub struct Kl {
    /// The mean of the prompts' means, in nats. One prompt gives no interval.
    pub mean: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Over single tokens.
    pub p99: f64,
    /// The share of tokens at which both sides picked the same.
    pub top1: f64,
    pub tokens: u64,
    pub prompts: u64,
    /// The baseline against itself.
    pub floor: Option<f64>,
    /// These three need twins.
    pub bias: Option<Bias>,
    pub noise: Option<Noise>,
    #[serde(skip)]
    pub twins: Option<TwinSummary>,
    /// A side was asked only a few questions, since it has no cache.
    #[serde(skip)]
    pub cache_missed: bool,
    pub coverage: Coverage,
    pub worst: Option<WorstToken>,
    /// In the order of the candidate's samples.
    #[serde(skip)]
    pub by_prompt: Vec<PromptKl>,
    /// The sum and the count at each position of the reply.
    #[serde(skip)]
    pub by_position: Vec<(f64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    All,
    /// The candidate could not be put back on the baseline's text.
    SharedPrefix,
}

#[derive(Clone, Debug, Default)]
pub struct PromptKl {
    pub sample: String,
    pub depth: Option<f64>,
    /// How many tokens lie between its needle and the reply.
    pub distance: Option<f64>,
    /// The mean after its twin.
    pub of_twin: Option<f64>,
    pub parts: Option<Parts>,
    /// The mean over the prompt's own tokens.
    pub alone: f64,
    /// That mean on a second try, if it had one.
    pub resent: Option<f64>,
}

impl PromptKl {
    /// Over the prompt and its twin.
    pub fn mean(&self) -> f64 {
        self.alone.midpoint(self.of_twin.unwrap_or(self.alone))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct KlComparison {
    pub kl: Option<Kl>,
    #[serde(skip)]
    pub gap: Option<KlGap>,
    /// The first on each side.
    #[serde(skip)]
    pub faults: [Option<KlFault>; 2],
    /// How many samples were to be walked, and at which counts the check may be looked at.
    #[serde(skip)]
    pub walked: u64,
    #[serde(skip)]
    pub looks: Vec<u64>,
    /// How far nearly all leads of one token over the next move between two computations.
    #[serde(skip)]
    pub margin_shift: f64,
}

#[derive(Default)]
struct Tally {
    by_prompt: Vec<PromptKl>,
    by_token: Vec<f64>,
    by_position: Vec<(f64, u64)>,
    same_picks: u64,
    /// For each side, the tokens at which it told too little to compare.
    untold: [u64; 2],
    /// How many tokens a comparison over the shared prefix should reach at least.
    enough: u64,
    cut_short: bool,
    worst: Option<WorstToken>,
    floors: Vec<f64>,
    /// Between the two sides, and between the baseline and its floor.
    margin_shifts: [Vec<f64>; 2],
    unusable: [Option<Unusable>; 2],
    /// The samples at which a side listed more than its pick.
    usable: [u64; 2],
    other_prompts: Vec<String>,
    /// Samples for which a side gave no logprobs at all, and the first refusal of them.
    silent: [u64; 2],
    refusals: [Option<String>; 2],
    faults: [Option<KlFault>; 2],
}

impl KlComparison {
    /// How many nats apart two tokens can be and still change places by rounding alone. It follows what
    /// these servers' rounding was seen to do, unless `--tolerance` says.
    pub fn tie_width(&self, limits: Limits) -> f64 {
        limits
            .tolerance
            .unwrap_or(Limits::DEFAULT_TOLERANCE.max(2.0 * self.margin_shift))
    }

    pub fn of(
        sides: [CellView; 2],
        terms: Terms,
        concerns: &mut Vec<Concern>,
    ) -> Result<KlComparison> {
        let gap = match sides.map(|side| side.has(Pass::KL)) {
            _ if terms.across == Across::Round => Some(KlGap::BetweenRounds),
            [false, _] => Some(KlGap::BaselineHasNoKl),
            [true, false] => Some(KlGap::CandidateHasNoKl),
            [true, true] => None,
        };
        if gap.is_some() {
            return Ok(KlComparison {
                gap,
                ..KlComparison::default()
            });
        }
        let (mut tally, mut finder) = (Tally::default(), SampleFinder::new(sides[0].of.samples()));
        let order = sides[1].walk_order();
        for &index in &order {
            let sample = sides[1].sample_of(index.into());
            if let Some(place) = finder.find(&sample.id, index as usize)
                && same_question(&sides[0].samples()[place], sample)
                && let Some(ours) = sides[0].walk(WalkKind::Main, place as u32)?
                && let Some(theirs) = sides[1].walk(WalkKind::Main, index)?
            {
                tally.add(sides, [&ours, &theirs], terms.limits.tie_tolerance())?;
            }
        }
        let margin_shift = tally
            .margin_shifts
            .iter_mut()
            .filter_map(|all| quantile(all, 0.99))
            .fold(0.0, f64::max);
        let (gap, faults) = (tally.gap(sides), tally.faults.clone());
        // A gate that was not asked for KL lists it as not checked.
        let is_news = sides[1].workload().drawn_for_kl.is_empty() || !tally.by_prompt.is_empty();
        if sides[1].planned().samples_due() > 0 && is_news {
            concerns.extend(gap.clone().map(|gap| Concern::KlIncomplete { gap }));
        }
        for (side, fault) in sides.iter().zip(faults.clone()) {
            let backend = side.cell().backend.clone();
            concerns.extend(fault.map(|fault| Concern::Faulty { backend, fault }));
        }
        Ok(KlComparison {
            kl: tally.finish(sides.iter().any(|side| side.planned().cache_missed)),
            gap,
            faults,
            walked: order.len() as u64,
            looks: looks_of(sides[1], terms),
            margin_shift,
        })
    }
}

fn looks_of(side: CellView, terms: Terms) -> Vec<u64> {
    let drawn = side.workload().drawn_for_kl.len() as u64;
    match terms.sequence {
        Some(sequence) if !sequence.is_one_look && drawn == 0 => looks(sequence.planned),
        _ if drawn == 0 => Vec::new(),
        _ => KL_LOOKS
            .into_iter()
            .filter(|look| *look < drawn)
            .chain([drawn])
            .collect(),
    }
}

impl Tally {
    fn add(&mut self, sides: [CellView; 2], both: [&Walk; 2], tolerance: f64) -> Result<()> {
        let [ours, theirs] = both;
        self.note_trouble(both, tolerance);
        let is_unusable = both
            .iter()
            .any(|walk| distribution::unusable(&walk.tokens) == Some(Unusable::NoProbabilities));
        if ours.failure.is_some() || theirs.failure.is_some() || is_unusable {
            return Ok(());
        }
        if !kl::same_prompt(ours, theirs) {
            self.other_prompts.push(theirs.sample.clone());
            return Ok(());
        }
        let compared = kl::compare(&ours.tokens, &theirs.tokens);
        self.untold[1] += compared.untold;
        for (side, walk) in both.into_iter().enumerate() {
            self.untold[side] += walk.unlisted
                + walk
                    .tokens
                    .iter()
                    .filter(|token| lists_too_few(token))
                    .count() as u64;
        }
        self.untold[0] += ours
            .tokens
            .iter()
            .rev()
            .skip(1)
            .filter(|token| token.top.is_empty())
            .count() as u64;
        self.enough += (ours.tokens.len() as u64 / 2).min(FEWEST_TOKENS);
        let Some(mean) = compared.mean() else {
            return Ok(());
        };
        let again = |side: usize, kind| {
            let walk = sides[side].walk(kind, both[side].index)?;
            anyhow::Ok(
                walk.map(|again| kl::compare(&ours.tokens, &again.tokens))
                    .unwrap_or_default(),
            )
        };
        let floor = again(0, WalkKind::Floor)?;
        self.floors.extend(floor.mean());
        for (shifts, own) in self.margin_shifts.iter_mut().zip([&compared, &floor]) {
            shifts.extend(own.tokens.iter().map(|token| token.margin_shift));
        }
        let sample = sides[1].sample_of(theirs.index.into());
        let mut prompt = PromptKl {
            sample: theirs.sample.clone(),
            depth: sample.depth,
            distance: sample
                .depth
                .zip(sample.prompt_tokens)
                .map(|(depth, tokens)| (1.0 - depth) * tokens as f64),
            of_twin: None,
            parts: None,
            alone: mean,
            resent: again(1, WalkKind::Resend)?.mean(),
        };
        self.add_twins(sides, both, &mut prompt, tolerance)?;
        self.by_prompt.push(prompt);
        self.cut_short |= compared.cut_short || theirs.ids_hash.is_none();
        self.add_tokens(&compared);
        if let Some(worst) = worst_tokens(both, &compared, 1).pop()
            && self.worst.as_ref().is_none_or(|known| worst.kl > known.kl)
        {
            self.worst = Some(worst);
        }
        Ok(())
    }

    fn note_trouble(&mut self, both: [&Walk; 2], tolerance: f64) {
        for (side, walk) in both.into_iter().enumerate() {
            self.faults[side] = self.faults[side].take().or_else(|| fault(walk, tolerance));
            match distribution::unusable(&walk.tokens) {
                None => self.usable[side] += u64::from(walk.has_text()),
                found if self.unusable[side] != Some(Unusable::NoProbabilities) => {
                    self.unusable[side] = found
                }
                _ => {}
            }
            if walk.tokens.iter().all(|token| token.top.is_empty()) {
                self.silent[side] += 1;
                self.refusals[side] = self.refusals[side]
                    .take()
                    .or(walk.failure.clone().map(|failure| failure.message));
            }
        }
    }

    fn add_twins(
        &mut self,
        sides: [CellView; 2],
        both: [&Walk; 2],
        prompt: &mut PromptKl,
        tolerance: f64,
    ) -> Result<()> {
        let (Some(ours), Some(theirs)) = (
            sides[0].walk(WalkKind::Twin, both[0].index)?,
            sides[1].walk(WalkKind::Twin, both[1].index)?,
        ) else {
            return Ok(());
        };
        // A title can take a prompt over a window. Other failures make the run incomplete.
        if ours.failure.is_some() || theirs.failure.is_some() {
            return Ok(());
        }
        self.note_trouble([&ours, &theirs], tolerance);
        let compared = kl::compare(&ours.tokens, &theirs.tokens);
        self.untold[1] += compared.untold;
        if kl::same_prompt(&ours, &theirs)
            && let Some(mean) = compared.mean()
        {
            prompt.of_twin = Some(mean);
            prompt.parts = twins::split(
                [&both[0].tokens, &ours.tokens],
                [&both[1].tokens, &theirs.tokens],
            );
        }
        Ok(())
    }

    fn add_tokens(&mut self, compared: &ComparedTokens) {
        for token in &compared.tokens {
            self.by_token.push(token.kl);
            self.same_picks += u64::from(token.same_pick);
            if self.by_position.len() <= token.position {
                self.by_position.resize(token.position + 1, (0.0, 0));
            }
            let (sum, count) = &mut self.by_position[token.position];
            *sum += token.kl;
            *count += 1;
        }
    }

    fn gap(&self, sides: [CellView; 2]) -> Option<KlGap> {
        let name = |side: usize| sides[side].cell().backend.clone();
        for side in [1, 0] {
            match self.unusable[side] {
                // A short reply can be certain of every token.
                Some(Unusable::OnlyThePick) if self.usable[side] > 0 => {}
                Some(why) => return Some(KlGap::Unusable(name(side), why)),
                None => {}
            }
            if self.silent[side] > 0 {
                return Some(KlGap::Silent(
                    name(side),
                    self.silent[side],
                    self.refusals[side].clone(),
                ));
            }
        }
        if !self.other_prompts.is_empty() {
            return Some(KlGap::OtherTokens(self.other_prompts.clone()));
        }
        let compared = self.by_token.len() as u64;
        for side in [1, 0] {
            if self.untold[side] as f64 > MOST_UNTOLD * (self.untold[side] + compared) as f64 {
                return Some(KlGap::Untold(name(side), self.untold[side]));
            }
        }
        (compared < self.enough.max(1)).then_some(KlGap::TooFewTokens(compared))
    }

    fn finish(mut self, cache_missed: bool) -> Option<Kl> {
        let twins = summary_of_twins(&self.by_prompt);
        let estimate = estimate(&self.by_prompt)?;
        let interval = estimate.interval(SIGNIFICANCE);
        Some(Kl {
            mean: estimate.mean,
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
            p99: quantile(&mut self.by_token, 0.99)?,
            top1: self.same_picks as f64 / self.by_token.len() as f64,
            tokens: self.by_token.len() as u64,
            prompts: estimate.count,
            floor: mean(&self.floors),
            bias: twins.map(|own| own.bias()),
            noise: twins.map(|own| own.noise()),
            twins,
            cache_missed,
            coverage: if self.cut_short {
                Coverage::SharedPrefix
            } else {
                Coverage::All
            },
            worst: self.worst,
            by_prompt: self.by_prompt,
            by_position: self.by_position,
        })
    }
}

pub fn estimate(prompts: &[PromptKl]) -> Option<SkewedMean> {
    SkewedMean::of(&Vec::from_iter(prompts.iter().map(PromptKl::mean)))
}

/// There is none if many prompts lack their twins, since the rest would not speak for them.
pub fn summary_of_twins(prompts: &[PromptKl]) -> Option<TwinSummary> {
    let parts: Vec<Parts> = prompts.iter().filter_map(|own| own.parts).collect();
    let lacking = prompts.len() - parts.len();
    if lacking as f64 > MOST_UNTOLD * prompts.len() as f64 {
        return None;
    }
    Some(TwinSummary::of(&parts)?.within(estimate(prompts)?.mean))
}

fn fault(walk: &Walk, tolerance: f64) -> Option<KlFault> {
    let at = |position, wrong_pick| {
        Some(KlFault {
            sample: walk.sample.clone(),
            position,
            wrong_pick,
        })
    };
    if walk.not_a_number {
        return at(None, None);
    }
    for (position, token) in walk.tokens.iter().enumerate() {
        if token.is_not_a_number() {
            return at(Some(position), None);
        }
        let shortfall = kl::shortfall(token);
        if shortfall > tolerance {
            let (pick, likeliest) = (token.chosen.text.clone(), token.top[0].text.clone());
            return at(Some(position), Some((pick, likeliest, shortfall)));
        }
    }
    None
}

/// One candidate leaves unseen how the rest of the probability is spread.
fn lists_too_few(token: &TokenLogprobs) -> bool {
    matches!(&token.top[..], [only] if only.probability() < 0.9)
}
