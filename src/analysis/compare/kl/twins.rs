//! Bias and noise over the prompts of one comparison, and the rule of `--max-kl auto`.

use serde::Serialize;

use crate::analysis::reasons::Qualifier;
use crate::model::KlLimit;
use crate::stats::{SIGNIFICANCE, SignedMean, SkewedMean};
use crate::tokens::twins::Parts;

/// Bias is allowed up to the larger of these nats and this share of the two noises, since two
/// servers that round alike share a part of their rounding between twins.
const LEAST_BIAS: f64 = 0.0005;
const BIAS_OF_NOISE: f64 = 0.5;

/// A side's noise is allowed up to this many times the other's, or else up to the usual rounding.
const NOISE_RATIO: f64 = 5.0;

/// The limits lie just over what healthy servers show, so a few prompts cannot rule out the limits
/// themselves. A pass rules out these multiples of them.
const BIAS_RULED_OUT: f64 = 2.5;
const NOISE_RULED_OUT: f64 = 3.0;

/// However coarse the rounding, a pass rules out this much bias, which gross faults exceed.
pub const LARGEST_BIAS_MISSED: f64 = 0.01;
/// Two sides with more noise than this agree on too little to show that they compute the same.
const MOST_NOISE: f64 = 0.2;

/// No noise is below 0. One that is so at this level shows that something else drives the split.
const SURELY_NEGATIVE: f64 = 0.005;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bias {
    pub mean: f64,
    /// One prompt gives no interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Noise {
    pub baseline: f64,
    pub candidate: f64,
}

/// What sets a candidate apart from its baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Bias,
    Noise,
}

#[derive(Clone, Copy, Debug)]
pub struct TwinSummary {
    pub prompts: u64,
    bias: SignedMean,
    noise: [SignedMean; 2],
    kl: SkewedMean,
    /// How much more KL all tokens have than those that the twins reached.
    unsplit: f64,
    /// A limit is the larger of two, and is exceeded only if both are.
    over_bias_limit: [Excess; 2],
    over_noise_limit: [[Excess; 2]; 2],
}

/// How far the prompts lie over a limit.
#[derive(Clone, Copy, Debug)]
struct Excess {
    nats: SignedMean,
    /// The same as a share of each prompt's KL, where one large prompt cannot drown the others.
    shares: SignedMean,
}

impl Excess {
    fn of(prompts: &[Parts], excess: impl Fn(&Parts) -> f64) -> Excess {
        let share = |own: &Parts| excess(own) / (own.kl() + LEAST_BIAS);
        Excess {
            nats: SignedMean::of(prompts.iter().map(&excess)),
            shares: SignedMean::of(prompts.iter().map(share)),
        }
    }

    fn p(&self, prompts: u64) -> f64 {
        if self.nats.mean <= 0.0 {
            return 1.0;
        }
        let [nats, shares] =
            [self.nats, self.shares].map(|own| own.with_count(prompts).p_positive());
        (2.0 * nats.min(shares)).min(1.0)
    }
}

impl TwinSummary {
    pub fn of(prompts: &[Parts]) -> Option<TwinSummary> {
        let over_noise_limit = |side: usize| {
            [
                Excess::of(prompts, |own| own.noise[side] - KlLimit::USUAL_ROUNDING),
                Excess::of(prompts, |own| {
                    own.noise[side] - NOISE_RATIO * own.noise[1 - side]
                }),
            ]
        };
        Some(TwinSummary {
            prompts: prompts.len() as u64,
            bias: SignedMean::of(prompts.iter().map(|own| own.bias)),
            noise: [0, 1].map(|side| SignedMean::of(prompts.iter().map(|own| own.noise[side]))),
            kl: SkewedMean::of(&Vec::from_iter(prompts.iter().map(Parts::kl)))?,
            unsplit: 0.0,
            over_bias_limit: [
                Excess::of(prompts, |own| own.bias - LEAST_BIAS),
                Excess::of(prompts, |own| own.bias - BIAS_OF_NOISE * own.both_noises()),
            ],
            over_noise_limit: [0, 1].map(over_noise_limit),
        })
    }

    /// The same, beside the mean KL over all tokens.
    pub fn within(self, whole: f64) -> TwinSummary {
        let unsplit = (whole - self.kl.mean).max(0.0);
        TwinSummary { unsplit, ..self }
    }

    /// What prevents a pass, whatever the split says.
    pub fn doubt(&self, alpha: f64) -> Option<Qualifier> {
        // A twin's reply can leave its prompt's before the tokens at which the servers differ.
        if self.unsplit > KlLimit::USUAL_ROUNDING.max(self.kl.mean) {
            Some(Qualifier::TwinsPartEarly)
        } else if self.baseline_is_too_noisy(alpha) {
            Some(Qualifier::BaselineRoundsCoarsely)
        } else {
            None
        }
    }

    /// The same estimates, as they would probably stand with this many prompts.
    pub fn with_count(self, prompts: u64) -> TwinSummary {
        TwinSummary { prompts, ..self }
    }

    pub fn bias(&self) -> Bias {
        let interval = self.bias.interval(SIGNIFICANCE);
        Bias {
            mean: self.bias.mean,
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
        }
    }

    /// The sum of the noises is more exact than their split, so neither gets more than the sum.
    pub fn noise(&self) -> Noise {
        let both = self.both_noises();
        let [baseline, candidate] = self.noise.map(|own| {
            if both > 0.0 {
                own.mean.clamp(0.0, both)
            } else {
                own.mean
            }
        });
        Noise {
            baseline,
            candidate,
        }
    }

    /// A twin that moves the distributions far leaves it open which side the noise is on.
    pub fn split_is_blurred(&self) -> bool {
        let is_wide = self.noise[1]
            .interval(SIGNIFICANCE)
            .is_some_and(|(low, high)| high - low > self.both_noises().abs());
        let is_one_sided = self.p_of_noise(0).min(self.p_of_noise(1)) <= SIGNIFICANCE;
        self.split_is_impossible() || (is_wide && !is_one_sided)
    }

    /// A factor on one side's logits also scales the twin's effect, which passes for that side's noise.
    fn split_is_impossible(&self) -> bool {
        self.noise.iter().any(|own| {
            own.interval(SURELY_NEGATIVE)
                .is_some_and(|(_, high)| high < -LEAST_BIAS)
        })
    }

    /// That this side's noise is over its limit.
    fn p_of_noise(&self, side: usize) -> f64 {
        if self.has_usual_noise() || self.split_is_impossible() {
            return 1.0;
        }
        self.p_over(self.over_noise_limit[side])
    }

    /// Then neither side can be over its limit, however the noise is split.
    fn has_usual_noise(&self) -> bool {
        self.both_noises() <= KlLimit::USUAL_ROUNDING
    }

    pub fn both_noises(&self) -> f64 {
        self.noise[0].mean + self.noise[1].mean
    }

    pub fn bias_limit(&self) -> f64 {
        LEAST_BIAS.max(BIAS_OF_NOISE * self.both_noises())
    }

    pub fn noise_limit(&self) -> f64 {
        KlLimit::USUAL_ROUNDING.max(NOISE_RATIO * self.noise().baseline)
    }

    fn p_over(&self, [first, second]: [Excess; 2]) -> f64 {
        first.p(self.prompts).max(second.p(self.prompts))
    }

    /// The difference for which there is more evidence, and the p-value of there being either.
    pub fn suspect(&self) -> (Difference, f64) {
        let of_bias = self.p_over(self.over_bias_limit);
        let of_noise = self.p_of_noise(1);
        let difference = if of_noise < of_bias {
            Difference::Noise
        } else {
            Difference::Bias
        };
        (difference, (2.0 * of_bias.min(of_noise)).min(1.0))
    }

    pub fn is_over_a_limit(&self) -> bool {
        self.bias.mean > self.bias_limit() || self.noise().candidate > self.noise_limit()
    }

    /// The baseline's rounding widens the limit on bias, so far more of it would excuse a fault.
    pub fn baseline_is_too_noisy(&self, alpha: f64) -> bool {
        self.p_of_noise(0) <= alpha || self.both_noises() > MOST_NOISE
    }

    /// The upper end of a part's interval. No part is more than the whole.
    fn at_most(&self, part: SignedMean, alpha: f64) -> Option<f64> {
        let (_, own) = part.with_count(self.prompts).interval(alpha)?;
        let (_, whole) = self.kl.with_count(self.prompts).interval(alpha)?;
        Some(own.min(whole))
    }

    /// The largest bias that these prompts could have missed.
    pub fn could_miss(&self, alpha: f64) -> Option<f64> {
        let limit = self.bias_limit().min(LARGEST_BIAS_MISSED);
        Some((self.at_most(self.bias, alpha)? + self.unsplit).max(limit))
    }

    /// Only as much of the baseline's noise as is sure excuses the candidate's. Otherwise a coarse
    /// candidate would pass whenever a blurred split put its noise on the other side.
    fn sure_noise_limit(&self, alpha: f64) -> f64 {
        let interval = self.noise[0].with_count(self.prompts).interval(alpha);
        let least = interval.map_or(0.0, |(low, _)| low);
        (NOISE_RATIO * least).clamp(KlLimit::USUAL_ROUNDING, self.noise_limit())
    }

    /// Nothing points to a fault, and a clear one is ruled out at this level.
    pub fn is_rounding(&self, alpha: f64) -> bool {
        let is_within = |part, most| self.at_most(part, alpha).is_some_and(|high| high <= most);
        self.suspect().1 > 2.0 * SIGNIFICANCE
            && (self.has_usual_noise() || !self.split_is_impossible())
            && self.noise().candidate <= self.noise_limit()
            && is_within(
                self.bias,
                LARGEST_BIAS_MISSED.min(BIAS_RULED_OUT * self.bias_limit()),
            )
            && is_within(
                self.noise[1],
                NOISE_RULED_OUT * self.sure_noise_limit(alpha),
            )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_noises(baseline: f64, candidate: f64, blur: f64) -> TwinSummary {
        let prompts = Vec::from_iter((0..16).map(|prompt| {
            let blur = if prompt % 2 == 0 { blur } else { -blur };
            Parts {
                bias: 0.0,
                noise: [baseline - blur, candidate + blur],
            }
        }));
        TwinSummary::of(&prompts).unwrap()
    }

    #[test]
    fn a_blurred_split_gives_neither_side_more_noise_than_both_have() {
        let usual = with_noises(-0.002, 0.004, 0.01);
        assert_eq!(usual.noise().baseline, 0.0);
        assert!((usual.noise().candidate - 0.002).abs() < 1e-12);
        assert!(usual.is_rounding(SIGNIFICANCE));
        assert!(!with_noises(-0.002, 0.006, 0.01).is_rounding(SIGNIFICANCE));
    }

    #[test]
    fn much_noise_passes_only_where_the_baseline_surely_has_its_share() {
        let [clear, blurred] = [0.005, 0.05].map(|blur| with_noises(0.01, 0.01, blur));
        assert!(!clear.split_is_blurred() && clear.is_rounding(SIGNIFICANCE));
        assert!(blurred.split_is_blurred() && !blurred.is_rounding(SIGNIFICANCE));
    }

    #[test]
    fn a_negative_noise_on_one_side_is_no_evidence_against_the_other() {
        let small = with_noises(-0.02, 0.0202, 0.001);
        assert!(small.is_rounding(SIGNIFICANCE));
        for [baseline, candidate] in [[-0.01, 0.02], [0.02, -0.01]] {
            let scaled = with_noises(baseline, candidate, 0.001);
            assert!(scaled.split_is_blurred() && scaled.suspect().1 == 1.0);
            assert!(!scaled.baseline_is_too_noisy(SIGNIFICANCE));
            assert!(!scaled.is_rounding(SIGNIFICANCE));
        }
        let coarse = with_noises(0.0, 0.02, 0.001);
        assert!(!coarse.split_is_blurred() && coarse.suspect().1 < SIGNIFICANCE);
    }
}
