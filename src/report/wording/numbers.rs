//! How numbers are written for people.

use crate::analysis::{Measure, Ratio, ScoreChange, ScoreSummary, Speed};
use crate::model::{Cell, size_label};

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

pub fn score_interval(score: &ScoreChange) -> String {
    format!("{} to {}", signed(score.low), signed(score.high))
}

pub fn speed_interval(ratio: &Ratio) -> String {
    match ratio.low.zip(ratio.high) {
        Some((low, high)) => format!("{} to {}", signed(low - 1.0), signed(high - 1.0)),
        None if ratio.ratio.is_some() => "one round only".into(),
        None => String::new(),
    }
}

pub fn name_of(measure: Measure) -> &'static str {
    match measure {
        Measure::Score => "score",
        Measure::Parity => "parity",
        Measure::Kl => "KL",
        Measure::Bias => "bias",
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
}
