//! Reads how a gap depends on the prompt's length. `docs/evidence.md` has the signatures.

use std::ops::RangeInclusive;

use super::causes::Growth;
use super::query::apart;
use crate::stats::{SIGNIFICANCE, SignedMean, mean};

/// Float32 leaves less than this gap, so nothing smaller is told apart.
const LEAST_GAP: f64 = 1e-7;
/// At an onset the gap steps up by this factor, or by the second from one level to another.
const STEP: f64 = 25.0;
const STEP_BETWEEN_LEVELS: f64 = 5.0;
/// The gaps of one level lie within this factor.
const LEVEL: f64 = 3.0;
/// Before this length a fault of positions rises as steeply as an onset.
const SHORTEST_ONSET: u64 = 16;
/// A fault of attention grows about ninefold from two tokens to long prompts, and threefold from a
/// dozen. One of positions grows a hundredfold, unless rounding hides where it begins.
const FROM_TWO_TOKENS: f64 = 25.0;
const FROM_SHORT_PROMPTS: f64 = 4.0;
const SHORT_PROMPTS: RangeInclusive<u64> = 8..=24;
/// Whatever it did before, a fault of positions goes on growing by this factor after short prompts.
const STILL_GROWS: f64 = 1.5;
/// At one token, rounding gives up to this many times its usual gap; or where that is not known, the second.
const ROUNDING_AT_ONE_TOKEN: f64 = 30.0;
const MOST_ROUNDING_AT_ONE_TOKEN: f64 = 0.5;

/// The gaps of some prompts of one length.
pub struct Rung {
    pub tokens: u64,
    pub gaps: Vec<f64>,
}

impl Rung {
    pub fn gap(&self) -> f64 {
        mean(&self.gaps).unwrap_or(0.0).max(LEAST_GAP)
    }
}

/// Gaps are skewed, so their logarithms are averaged.
fn of_logarithms<'a>(rungs: impl Iterator<Item = &'a Rung>) -> Option<(f64, f64)> {
    let gaps = rungs.flat_map(|rung| &rung.gaps);
    SignedMean::of(gaps.map(|gap| gap.max(LEAST_GAP).ln())).interval(SIGNIFICANCE)
}

/// The place of the first rung after an onset. `rungs` go upwards.
pub fn onset(rungs: &[Rung]) -> Option<usize> {
    let between_levels = || (1..rungs.len()).find(|place| parts_two_levels(rungs, *place));
    steep_step(rungs)
        .or_else(between_levels)
        .filter(|place| rungs[*place].tokens >= SHORTEST_ONSET)
}

fn parts_two_levels(rungs: &[Rung], place: usize) -> bool {
    let bounds = |rungs: &[Rung]| {
        let gaps = Vec::from_iter(rungs.iter().filter(|rung| rung.tokens > 1).map(Rung::gap));
        let (least, most) = (
            gaps.iter().copied().reduce(f64::min)?,
            gaps.iter().copied().reduce(f64::max)?,
        );
        (gaps.len() >= 2 && most <= LEVEL * least).then_some((least, most))
    };
    let levels = bounds(&rungs[..place]).zip(bounds(&rungs[place..]));
    levels.is_some_and(|((_, before), (after, _))| after >= STEP_BETWEEN_LEVELS * before)
}

fn steep_step(rungs: &[Rung]) -> Option<usize> {
    let highest = rungs.iter().skip(1).map(Rung::gap).fold(0.0, f64::max);
    // Rounding is large at one token, so that rung is left out.
    let place = rungs
        .iter()
        .position(|rung| rung.tokens > 1 && rung.gap() * STEP >= highest)?;
    let before = rungs[..place]
        .iter()
        .rev()
        .take(3)
        .filter(|rung| rung.tokens > 1)
        .map(Rung::gap)
        .reduce(f64::max)?;
    let stays = rungs[place..]
        .iter()
        .all(|rung| rung.gap() >= STEP * before);
    stays.then_some(place)
}

/// The least and the most by which the gap can have grown, from the `short` rungs to the `long` ones.
fn factor(rungs: &[Rung], short: RangeInclusive<u64>, long: u64) -> Option<(f64, f64)> {
    let (short_low, short_high) =
        of_logarithms(rungs.iter().filter(|rung| short.contains(&rung.tokens)))?;
    let (long_low, long_high) = of_logarithms(rungs.iter().filter(|rung| rung.tokens >= long))?;
    Some(((long_low - short_high).exp(), (long_high - short_low).exp()))
}

/// Rungs of at least `long` tokens are the long ones.
pub fn growth(rungs: &[Rung], long: u64) -> Option<Growth> {
    let (from_two, from_short) = (
        factor(rungs, 2..=2, long),
        factor(rungs, SHORT_PROMPTS, long),
    );
    let still_grows = from_short.is_some_and(|(least, most)| (least * most).sqrt() >= STILL_GROWS);
    if (still_grows && from_two.is_some_and(|(least, _)| least >= FROM_TWO_TOKENS))
        || from_short.is_some_and(|(least, _)| least >= FROM_SHORT_PROMPTS)
    {
        return Some(Growth::Grows);
    }
    // Unless it has risen from the first token, the gap at the second may be only rounding.
    let [first, second, ..] = rungs else {
        return None;
    };
    let has_risen = first.tokens == 1 && second.gap() >= 10.0 * first.gap();
    (has_risen && from_two?.1 <= FROM_TWO_TOKENS).then_some(Growth::Level)
}

/// `level` is the gap of long prompts, and `noise_share` the part of that which is rounding.
pub fn is_at_one_token(rung: &Rung, level: f64, noise_share: Option<f64>) -> Option<bool> {
    let rounding = noise_share.map_or(MOST_ROUNDING_AT_ONE_TOKEN, |share| {
        ROUNDING_AT_ONE_TOKEN * share * level
    });
    let (low, _) = of_logarithms([rung].into_iter())?;
    if low.exp() > rounding.max(level / 5.0) {
        Some(true)
    } else if rung.gap() <= level / 10.0 {
        Some(false)
    } else {
        None
    }
}

pub fn in_words(rungs: &[Rung]) -> String {
    let each = rungs.iter().map(|rung| {
        format!(
            "{} at {}",
            apart(mean(&rung.gaps).unwrap_or(0.0)),
            rung.tokens
        )
    });
    Vec::from_iter(each).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rungs(gaps: &[f64]) -> Vec<Rung> {
        let rung = |(place, gap): (usize, &f64)| Rung {
            tokens: 1 << place,
            gaps: [0.7, 1.0, 1.3]
                .repeat(4)
                .iter()
                .map(|own| own * gap)
                .collect(),
        };
        gaps.iter().enumerate().map(rung).collect()
    }

    #[test]
    fn rounding_that_begins_at_a_chunk_is_not_the_onset() {
        assert_eq!(
            onset(&rungs(&[0.1, 0.0, 0.0, 0.0, 0.0, 0.003, 0.003, 0.9, 1.2])),
            Some(7)
        );
        assert_eq!(
            onset(&rungs(&[
                0.0, 1e-4, 1e-3, 0.004, 0.01, 0.03, 0.05, 0.08, 0.1
            ])),
            None
        );
    }

    #[test]
    fn a_step_is_no_growth() {
        assert_eq!(
            onset(&rungs(&[
                0.02, 0.017, 0.017, 0.017, 0.017, 0.022, 0.2, 0.15, 0.19, 0.14
            ])),
            Some(6)
        );
        let early = rungs(&[0.003, 0.003, 0.003, 0.96, 1.3, 0.8, 1.0, 0.8, 1.0, 0.64]);
        assert_eq!((onset(&early), growth(&early, 128)), (None, None));
    }

    #[test]
    fn measured_signatures_are_told_apart() {
        let rope_scale = [0.0, 1.3e-4, 0.005, 0.004, 0.009, 0.008, 0.016, 0.019, 0.019];
        let attention_scale = [
            0.0, 7e-4, 0.0013, 0.0016, 0.0037, 0.0037, 0.0065, 0.0067, 0.0066,
        ];
        let under_rounding = rope_scale.map(|gap| gap + 0.002);
        let found =
            [rope_scale, attention_scale, under_rounding].map(|gaps| growth(&rungs(&gaps), 64));
        assert_eq!(found, [Some(Growth::Grows), Some(Growth::Level), None]);
    }

    #[test]
    fn rounding_at_one_token_is_not_taken_for_weights() {
        let at_one = |gap, level, share| is_at_one_token(&rungs(&[gap])[0], level, Some(share));
        assert_eq!(
            [
                at_one(0.41, 0.14, 0.15),
                at_one(1.5, 0.5, 0.04),
                at_one(1e-9, 0.02, 0.0)
            ],
            [None, Some(true), Some(false)]
        );
    }
}
