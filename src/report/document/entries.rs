//! The entries of tables whose tone says better or worse.

use super::blocks::{Entry, Tone};
use crate::analysis::{Measure, Parity, Ratio, ScoreChange, Verdict};
use crate::report::wording::numbers::{UNKNOWN, signed};

pub fn verdict(verdict: Option<Verdict>) -> Entry {
    Entry {
        text: verdict
            .map(|verdict| verdict.to_string())
            .unwrap_or_default(),
        tone: (verdict == Some(Verdict::Fail)).then_some(Tone::Worse),
        ..Entry::default()
    }
}

pub fn toned(text: String, beyond_noise: bool, better: bool) -> Entry {
    match (beyond_noise, better) {
        (false, _) => text.into(),
        (true, true) => Entry {
            tone: Some(Tone::Better),
            ..Entry::from(text + " better")
        },
        (true, false) => Entry {
            tone: Some(Tone::Worse),
            ..Entry::from(text + " worse")
        },
    }
}

pub fn score_change(score: &ScoreChange) -> Entry {
    toned(
        format!("{} pts", signed(score.change)),
        score.is_beyond_noise(),
        score.change > 0.0,
    )
}

/// Every report writes a change of speed in this way: as a percentage of the baseline's value, and
/// only if it has an interval.
pub fn speed_change(measure: Measure, ratio: &Ratio) -> Entry {
    match (ratio.ratio, ratio.not_compared) {
        (Some(_), _) if ratio.low.is_none() => "one round".into(),
        (Some(value), _) => toned(
            signed(value - 1.0) + "%",
            ratio.is_beyond_noise(),
            (value > 1.0) == (measure == Measure::Throughput),
        ),
        (None, Some(_)) => "not compared".into(),
        (None, None) => UNKNOWN.into(),
    }
}

/// The classes that occur, from the `skipped`th on.
pub fn parity(parity: &Parity, skipped: usize) -> Entry {
    let found = parity
        .counts()
        .into_iter()
        .skip(skipped)
        .filter(|(_, count)| *count > 0);
    let text = Vec::from_iter(found.map(|(class, count)| format!("{count} {class}"))).join(", ");
    Entry {
        tone: (parity.diverged + parity.parser > 0).then_some(Tone::Worse),
        ..Entry::from(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_latency_is_worse_and_a_higher_throughput_better() {
        let ratio = Ratio {
            ratio: Some(1.2),
            low: Some(1.1),
            high: Some(1.3),
            ..Ratio::default()
        };
        assert_eq!(speed_change(Measure::Ttft, &ratio).text, "+20.0% worse");
        assert_eq!(
            speed_change(Measure::Throughput, &ratio).text,
            "+20.0% better"
        );
        assert_eq!(
            speed_change(
                Measure::Throughput,
                &Ratio {
                    low: Some(0.9),
                    ..ratio
                }
            )
            .text,
            "+20.0%"
        );
    }
}
