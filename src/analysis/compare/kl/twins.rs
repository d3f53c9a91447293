//! Bias and noise over the prompts of one comparison, and the rule of `--max-kl auto`.

use serde::Serialize;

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
            over_bias_limit: [
                Excess::of(prompts, |own| own.bias - LEAST_BIAS),
                Excess::of(prompts, |own| own.bias - BIAS_OF_NOISE * own.both_noises()),
            ],
            over_noise_limit: [0, 1].map(over_noise_limit),
        })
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

    pub fn noise(&self) -> Noise {
        Noise {
            baseline: self.noise[0].mean,
            candidate: self.noise[1].mean,
        }
    }

    fn both_noises(&self) -> f64 {
        self.noise[0].mean + self.noise[1].mean
    }

    pub fn bias_limit(&self) -> f64 {
        LEAST_BIAS.max(BIAS_OF_NOISE * self.both_noises())
    }

    pub fn noise_limit(&self) -> f64 {
        KlLimit::USUAL_ROUNDING.max(NOISE_RATIO * self.noise[0].mean)
    }

    fn p_over(&self, [first, second]: [Excess; 2]) -> f64 {
        first.p(self.prompts).max(second.p(self.prompts))
    }

    /// The difference for which there is more evidence, and the p-value of there being either.
    pub fn suspect(&self) -> (Difference, f64) {
        let of_bias = self.p_over(self.over_bias_limit);
        let of_noise = self.p_over(self.over_noise_limit[1]);
        let difference = if of_noise < of_bias {
            Difference::Noise
        } else {
            Difference::Bias
        };
        (difference, (2.0 * of_bias.min(of_noise)).min(1.0))
    }

    pub fn is_over_a_limit(&self) -> bool {
        self.bias.mean > self.bias_limit() || self.noise[1].mean > self.noise_limit()
    }

    /// The baseline's rounding widens the limit on bias, so far more of it would excuse a fault.
    pub fn baseline_is_too_noisy(&self, alpha: f64) -> bool {
        self.p_over(self.over_noise_limit[0]) <= alpha || self.both_noises() > MOST_NOISE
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
        Some(self.at_most(self.bias, alpha)?.max(limit))
    }

    /// Nothing points to a fault, and a clear one is ruled out at this level.
    pub fn is_rounding(&self, alpha: f64) -> bool {
        let is_within = |part, most| self.at_most(part, alpha).is_some_and(|high| high <= most);
        self.suspect().1 > 2.0 * SIGNIFICANCE
            && self.noise[1].mean <= self.noise_limit()
            && is_within(
                self.bias,
                LARGEST_BIAS_MISSED.min(BIAS_RULED_OUT * self.bias_limit()),
            )
            && is_within(self.noise[1], NOISE_RULED_OUT * self.noise_limit())
    }
}
