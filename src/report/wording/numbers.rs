//! How numbers are written for people.

use crate::analysis::{Measure, Parity, Ratio, ScoreChange, ScoreSummary, Speed, Verdict};
use crate::model::{Cell, size_label};
use crate::report::document::{Entry, Tone};

/// For what was not measured.
pub const UNKNOWN: &str = "-";

/// Three significant digits, but never fewer than the whole part.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        99.95.. => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub fn or_unknown(value: Option<f64>) -> String {
    value.map_or_else(|| UNKNOWN.into(), number)
}

/// A share as a percentage. One that is nearly all or nearly none is never rounded to all or none.
pub fn points(share: f64) -> String {
    let is_inside = share > 1e-9 && share < 1.0 - 1e-9;
    format!(
        "{:.1}",
        if is_inside {
            (share * 100.0).clamp(0.1, 99.9)
        } else {
            share * 100.0
        }
    )
}

pub fn percent(share: f64) -> String {
    points(share) + "%"
}

pub fn score(score: &ScoreSummary) -> String {
    format!(
        "{} ({:.0}-{:.0})",
        points(score.mean),
        (score.low * 100.0 + 1e-6).floor(),
        (score.high * 100.0 - 1e-6).ceil()
    )
}

pub fn signed(share: f64) -> String {
    let text = format!("{:+.1}", share * 100.0);
    if text[1..] == *"0.0" {
        "0.0".into()
    } else {
        text
    }
}

/// The heading of a column of this measure's values.
pub fn with_unit(measure: Measure) -> &'static str {
    match measure {
        Measure::Throughput => "tok/s",
        Measure::Ttft => "TTFT ms",
        Measure::Tpot => "TPOT ms",
        Measure::E2e => "E2E ms",
        _ => name_of(measure),
    }
}

pub fn size(cell: &Cell) -> String {
    match (cell.length, cell.output_length) {
        (Some(input), Some(output)) => format!("{input}+{output}"),
        (Some(length), None) => size_label(length),
        (None, Some(output)) => format!("+{output}"),
        (None, None) => String::new(),
    }
}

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

pub fn score_interval(score: &ScoreChange) -> String {
    format!("{} to {}", signed(score.low), signed(score.high))
}

/// Every report writes a change of speed in this way: as a percentage of the baseline's value.
pub fn speed_change(measure: Measure, ratio: &Ratio) -> Entry {
    match (ratio.ratio, ratio.not_compared) {
        (Some(value), _) => toned(
            signed(value - 1.0) + "%",
            ratio.is_beyond_noise(),
            (value > 1.0) == (measure == Measure::Throughput),
        ),
        (None, Some(_)) => "not compared".into(),
        (None, None) => UNKNOWN.into(),
    }
}

pub fn speed_interval(ratio: &Ratio) -> String {
    match ratio.low.zip(ratio.high) {
        Some((low, high)) => format!("{} to {}", signed(low - 1.0), signed(high - 1.0)),
        None if ratio.ratio.is_some() => "one round only".into(),
        None => String::new(),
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

pub fn name_of(measure: Measure) -> &'static str {
    match measure {
        Measure::Score => "score",
        Measure::Parity => "parity",
        Measure::Kl => "KL",
        Measure::Requests => "requests",
        Measure::Ttft => "TTFT",
        Measure::Tpot => "TPOT",
        Measure::E2e => "E2E",
        Measure::Throughput => "throughput",
    }
}

/// The name of the speed that is judged for this measure.
pub fn speed_name(speed: &Speed, measure: Measure) -> &'static str {
    match (measure, &speed.under_rate) {
        (Measure::Throughput, Some(_)) => "the rate achieved",
        (Measure::Ttft, Some(_)) => "TTFT from due",
        (Measure::E2e, Some(_)) => "mean E2E from due",
        _ => name_of(measure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_miss_in_many_is_not_rounded_away() {
        assert_eq!(
            [0.0, 0.0001, 0.9999, 1.0].map(points),
            ["0.0", "0.1", "99.9", "100.0"]
        );
    }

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
