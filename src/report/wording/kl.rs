//! How KL is written for people.

use super::numbers::percent;
use crate::analysis::{Coverage, Difference, Kl, TwinSummary, WorstToken};
use crate::wording::{counted, nats};

pub fn mean(kl: &Kl) -> String {
    with_coverage(kl.mean, kl.coverage)
}

pub fn with_coverage(mean: f64, coverage: Coverage) -> String {
    match coverage {
        Coverage::All => nats(mean),
        Coverage::SharedPrefix => format!("{} (shared prefix)", nats(mean)),
    }
}

pub fn interval(kl: &Kl) -> String {
    match kl.low.zip(kl.high) {
        Some((low, high)) => format!("{} to {}", nats(low), nats(high)),
        None => "one prompt only".into(),
    }
}

pub fn place(token: &WorstToken) -> String {
    let mut text = format!("token {} has KL {}", token.position, nats(token.kl));
    if !token.before.is_empty() {
        text += &format!(", after {:?}", token.before);
    }
    text
}

pub fn candidates(listed: &[(String, f64)], most: usize) -> String {
    let shown = listed
        .iter()
        .take(most)
        .map(|(text, probability)| format!("{text:?} {}", percent(*probability)));
    Vec::from_iter(shown).join(", ")
}

/// One line on a comparison's worst token.
pub fn worst(token: &WorstToken, labels: &[String; 2]) -> String {
    format!(
        "in sample {}, {}: {} has {}; {} has {}",
        token.sample,
        place(token),
        labels[0],
        candidates(&token.baseline, 3),
        labels[1],
        candidates(&token.candidate, 3)
    )
}

pub fn reading(kl: &Kl) -> String {
    let mut text = format!("KL {}", nats(kl.mean));
    if kl.low.is_some() {
        text += &format!(" ({})", interval(kl));
    }
    text += &format!(" on {}", counted(kl.prompts, "prompt"));
    if kl.coverage == Coverage::SharedPrefix {
        text += ", over the shared prefix only";
    }
    text
}

/// An estimate of a bias or a noise, which can be negative.
pub fn part(value: f64) -> String {
    if value < 0.0 {
        format!("-{}", nats(-value))
    } else {
        nats(value)
    }
}

pub fn bias_interval(twins: &TwinSummary) -> String {
    let bias = twins.bias();
    match bias.low.zip(bias.high) {
        Some((low, high)) => format!("{} to {}", part(low), part(high)),
        None => "one prompt only".into(),
    }
}

/// What the candidate does, to follow its name.
pub fn difference(twins: &TwinSummary, difference: Option<Difference>) -> String {
    match difference {
        Some(Difference::Bias) => "computes something else".into(),
        Some(Difference::Noise) => coarser(twins.noise().candidate, twins.noise().baseline),
        None if twins.is_over_a_limit() => "shows no significant bias".into(),
        None => "differs only by rounding".into(),
    }
}

/// Beside a large noise a small one is blurred, so a larger ratio than this would be false precision.
const LARGEST_RATIO: f64 = 100.0;

pub fn coarser(own: f64, other: f64) -> String {
    if own < LARGEST_RATIO * other {
        format!("rounds {:.0} times as coarsely", own / other)
    } else {
        "rounds far more coarsely".into()
    }
}

/// The numbers behind a verdict of `auto`.
pub fn parts(twins: &TwinSummary) -> String {
    let is_blurred = twins.split_is_blurred();
    let mut text = format!(
        "bias {} ({}), limit {}; noise {}",
        part(twins.bias().mean),
        bias_interval(twins),
        nats(twins.bias_limit()),
        noises(twins, is_blurred)
    );
    if !is_blurred {
        text += &format!(", limit {}", nats(twins.noise_limit()));
    }
    text
}

/// The candidate's noise beside the baseline's, or else their sum.
pub fn noises(twins: &TwinSummary, as_one: bool) -> String {
    if as_one {
        return format!(
            "{} on both sides together, which the twins cannot split",
            nats(twins.both_noises().max(0.0))
        );
    }
    let noise = twins.noise();
    format!(
        "{} against the baseline's {}",
        nats(noise.candidate.max(0.0)),
        nats(noise.baseline.max(0.0))
    )
}
