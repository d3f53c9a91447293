//! Every measure of a comparison with both sides' values and its interval, in a table for each task.

use std::collections::HashMap;

use super::blocks::{Entry, Table, grouped};
use super::entries;
use super::notes::Notes;
use crate::analysis::{Comparison, Comparisons, Measure, Verdict};
use crate::report::wording::{CaveatsByPlace, Report, UNKNOWN, kl, numbers, or_unknown};
use crate::wording::nats;

/// Each table comes with its title.
pub fn tables(report: &Report, notes: &mut Notes) -> Vec<(String, Table)> {
    let compared = &report.findings.compared;
    let (warnings, verdicts) = (
        CaveatsByPlace::of(&report.of_comparisons),
        verdicts(compared),
    );
    let mut tables = Vec::new();
    let places = compared.comparisons.iter().enumerate();
    for group in grouped(places, |(_, comparison)| {
        (&comparison.cell.task, &comparison.labels)
    }) {
        let first = group[0].1;
        let load = first.cell.load_label();
        let varied_load = group
            .iter()
            .any(|(_, comparison)| comparison.cell.load_label() != load);
        let title = if varied_load || first.speed.is_none() {
            format!("{}: every measure", first.cell.task)
        } else {
            format!("{} ({load}): every measure", first.cell.task)
        };
        tables.push((
            title,
            table(&group, varied_load, &warnings, &verdicts, notes),
        ));
    }
    tables
}

/// The anchor of the line that holds the evidence on one measure of the comparison at `place`.
pub fn anchor(
    compared: &Comparisons,
    place: usize,
    measure: Measure,
    metric: Option<&str>,
) -> String {
    let is_it = |line: &MeasureLine| {
        line.measure == Some(measure) && (metric.is_none() || line.metric.as_deref() == metric)
    };
    let number = lines(&compared.comparisons[place]).iter().position(is_it);
    format!("{place}-{}", number.unwrap_or(0))
}

/// The worst verdict on each measure of each comparison.
type Verdicts = HashMap<(usize, Measure, Option<String>), Verdict>;

fn verdicts(compared: &Comparisons) -> Verdicts {
    let mut verdicts = Verdicts::new();
    for check in &compared.checks {
        if let Some(place) = check.comparison {
            let worst = verdicts
                .entry((place, check.measure, check.metric.clone()))
                .or_insert(check.verdict);
            *worst = check.verdict.max(*worst);
        }
    }
    verdicts
}

fn table(
    group: &[(usize, &Comparison)],
    varied_load: bool,
    warnings: &CaveatsByPlace,
    verdicts: &Verdicts,
    notes: &mut Notes,
) -> Table {
    let [baseline, candidate] = &group[0].1.labels;
    let mut table = Table::new(
        &["size", "load", "measure"],
        &[baseline, candidate, "change", "interval", "gate"],
    );
    for &(place, comparison) in group {
        let cell = &comparison.cell;
        // Only a comparison's first line names its conditions.
        let mut conditions = [
            numbers::size(cell),
            if varied_load {
                cell.load_label()
            } else {
                String::new()
            },
        ];
        for (number, line) in lines(comparison).into_iter().enumerate() {
            let (mut change, mut gate) = (line.change, Entry::default());
            if let Some(measure) = line.measure {
                change = notes.mark(change, warnings.about(place), measure);
                // A check that names no metric is about all of them.
                let [own, common] =
                    [line.metric, None].map(|metric| verdicts.get(&(place, measure, metric)));
                gate = entries::verdict(own.max(common).copied());
            }
            let [size, load] = std::mem::take(&mut conditions).map(Entry::from);
            let [before, after] = line.values.map(Entry::from);
            table.rows.push(vec![
                size,
                load,
                Entry {
                    anchor: Some(format!("{place}-{number}")),
                    ..line.name.into()
                },
                before,
                after,
                change,
                line.interval.into(),
                gate,
            ]);
        }
    }
    table.trimmed()
}

#[derive(Default)]
struct MeasureLine {
    /// This is `None` for a line that no check or warning is about.
    measure: Option<Measure>,
    /// This tells the checks of several scores apart.
    metric: Option<String>,
    name: String,
    values: [String; 2],
    change: Entry,
    interval: String,
}

impl MeasureLine {
    fn new(measure: Measure, name: &str) -> MeasureLine {
        MeasureLine {
            measure: Some(measure),
            name: name.into(),
            ..MeasureLine::default()
        }
    }
}

fn lines(comparison: &Comparison) -> Vec<MeasureLine> {
    let mut lines = Vec::new();
    for score in comparison.scores.all() {
        lines.push(MeasureLine {
            metric: Some(score.metric.clone()),
            values: [score.baseline, score.candidate].map(numbers::percent),
            change: entries::score_change(score),
            interval: numbers::score_interval(score),
            ..MeasureLine::new(Measure::Score, &score.metric)
        });
    }
    if comparison.scores.score.is_none() && comparison.scores.has_headline() {
        lines.push(MeasureLine {
            change: UNKNOWN.into(),
            ..MeasureLine::new(Measure::Score, "score")
        });
    }
    if let Some(own) = comparison.kl() {
        lines.push(MeasureLine {
            values: [own.floor.map_or(UNKNOWN.into(), nats), String::new()],
            change: kl::mean(own).into(),
            interval: kl::interval(own),
            ..MeasureLine::new(Measure::Kl, "KL")
        });
        if let Some(twins) = &own.twins {
            lines.push(MeasureLine {
                name: "bias".into(),
                change: kl::part(twins.bias().mean).into(),
                interval: kl::bias_interval(twins),
                ..MeasureLine::default()
            });
            let noise = twins.noise();
            let mut line = MeasureLine {
                name: "noise".into(),
                ..MeasureLine::default()
            };
            if twins.split_is_blurred() {
                line.change = format!("{} together", kl::part(twins.both_noises())).into();
            } else {
                line.values = [noise.baseline, noise.candidate].map(kl::part);
            }
            lines.push(line);
        }
        lines.push(MeasureLine {
            name: "KL at p99".into(),
            values: [String::new(), nats(own.p99)],
            ..MeasureLine::default()
        });
        lines.push(MeasureLine {
            name: "same top token".into(),
            values: [
                String::new(),
                format!("{} of {}", numbers::percent(own.top1), own.tokens),
            ],
            ..MeasureLine::default()
        });
    } else if comparison.terms.limits.checks_kl() {
        lines.push(MeasureLine {
            change: UNKNOWN.into(),
            ..MeasureLine::new(Measure::Kl, "KL")
        });
    }
    if let Some(parity) = &comparison.texts.parity {
        let others = entries::parity(parity, 1);
        lines.push(MeasureLine {
            values: [
                String::new(),
                format!("{}/{}", parity.identical, parity.pairs()),
            ],
            change: if others.text.is_empty() {
                "none".into()
            } else {
                others
            },
            ..MeasureLine::new(Measure::Parity, "identical answers")
        });
    }
    if comparison
        .texts
        .unstable
        .iter()
        .any(|count| *count > Some(0))
    {
        let values = comparison
            .texts
            .unstable
            .map(|count| count.map_or(UNKNOWN.into(), |count| count.to_string()));
        lines.push(MeasureLine {
            name: "vary by round".into(),
            values,
            ..MeasureLine::default()
        });
    }
    let lost = comparison.lost();
    if lost != [0, 0] {
        let values = lost.map(|count| count.to_string());
        lines.push(MeasureLine {
            values,
            ..MeasureLine::new(Measure::Requests, "failed or missing")
        });
    }
    let Some(speed) = &comparison.speed else {
        return lines;
    };
    for (measure, ratio) in speed.judged() {
        if ratio.baseline.is_none() && ratio.candidate.is_none() {
            continue;
        }
        let name = match (measure, &speed.under_rate) {
            (Measure::Throughput, Some(_)) => "req/s".into(),
            (Measure::Throughput, None) => "tok/s".into(),
            _ => format!("{} ms", numbers::speed_name(speed, measure)),
        };
        lines.push(MeasureLine {
            values: [ratio.baseline, ratio.candidate].map(or_unknown),
            change: entries::speed_change(measure, ratio),
            interval: numbers::speed_interval(ratio),
            ..MeasureLine::new(measure, &name)
        });
    }
    lines
}
