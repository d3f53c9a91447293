//! How KL is written for people.

use super::numbers::percent;
use crate::analysis::{Coverage, Kl, WorstToken};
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
