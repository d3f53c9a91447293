//! A comparison or a gate: what differs in the set-up, a table for each task, the checks, and the samples that moved.

use std::collections::{HashMap, HashSet};

use super::Report;
use super::document::{Content, Diff, Document, Entry, Table, Tone, grouped, other_warnings, warnings_about};
use super::numbers::{self, UNKNOWN, or_unknown};
use crate::analysis::{self, Check, Class, Comparison, Comparisons, Measure, Parted, Verdict};

pub fn of(report: &Report) -> Document {
    let compared = &report.compared;
    let mut document = Document {
        verdict: compared.verdict,
        headline: super::headline::of_comparison(compared),
        commands: report.runs().iter().filter_map(|run| run.manifest.command.clone()).collect(),
        legend: "Intervals are 90%. Only changes beyond noise are called better or worse. Latencies are each round's median, averaged over the rounds.".into(),
        ..Document::default()
    };
    document.add("Settings that differ", true, Content::List(settings(compared)));
    document.add("Failed", false, checks(compared, Verdict::Fail));
    for group in grouped(compared.comparisons.iter().enumerate(), |(_, comparison)| {
        (comparison.task.clone(), comparison.labels.clone())
    }) {
        let first = group[0].1;
        let varied_load =
            group.iter().any(|(_, comparison)| comparison.context.cell.load_label() != first.context.cell.load_label());
        let load = if varied_load || first.speed.is_none() {
            String::new()
        } else {
            format!(" ({})", first.context.cell.load_label())
        };
        document.add(format!("{}{load}", first.task), false, Content::Table(table(compared, &group, varied_load)));
    }
    document.add("Inconclusive", false, checks(compared, Verdict::Inconclusive));
    document.add("Speculation", false, Content::List(compared.speculation.clone()));
    let warnings = other_warnings(&document, &compared.warnings);
    document.add("Warnings", false, warnings);
    document.add("Not checked", false, Content::List(compared.not_checked.clone()));
    document.add("Passed", true, checks(compared, Verdict::Pass));
    document.add("Samples that flipped or parted", true, Content::Diffs(diffs(report)));
    document
}

fn settings(compared: &Comparisons) -> Vec<String> {
    let mut seen = HashSet::new();
    let lines = compared.comparisons.iter().flat_map(|comparison| {
        comparison.settings_that_differ.iter().map(|difference| {
            let [before, after] =
                [&difference.baseline, &difference.candidate].map(|value| value.as_deref().unwrap_or("not reported"));
            format!("{}: {before} on {}, {after} on {}", difference.setting, comparison.labels[0], comparison.labels[1])
        })
    });
    lines.filter(|line| seen.insert(line.clone())).collect()
}

fn checks(compared: &Comparisons, verdict: Verdict) -> Content {
    let line = |check: &Check| format!("{}: {}", check.subject, check.message);
    Content::List(compared.checks.iter().filter(|check| check.verdict == verdict).map(line).collect())
}

fn table(compared: &Comparisons, group: &[(usize, &Comparison)], varied_load: bool) -> Table {
    let [baseline, candidate] = &group[0].1.labels;
    let mut table = Table::new(&["size", "load", "measure"], &[baseline, candidate, "change", "interval", "gate"]);
    for (place, comparison) in group {
        let (cell, warnings) = (&comparison.context.cell, warnings_about(&compared.warnings, *place));
        let mut conditions = [numbers::size(cell), if varied_load { cell.load_label() } else { String::new() }];
        for Line { measure, name, values: [before, after], change, interval } in lines(comparison) {
            let checks = compared
                .checks
                .iter()
                .filter(|check| check.comparison == Some(*place) && Some(check.measure) == measure);
            let verdict = checks.map(|check| check.verdict).max().map(|verdict| Entry {
                tone: (verdict == Verdict::Fail).then_some(Tone::Worse),
                ..verdict.to_string().into()
            });
            let change = measure.map(|measure| table.qualified(change, &warnings, measure)).unwrap_or_default();
            let [size, load] = std::mem::take(&mut conditions);
            table.rows.push(vec![
                size.into(),
                load.into(),
                name.into(),
                before.into(),
                after.into(),
                change,
                interval.into(),
                verdict.unwrap_or_default(),
            ]);
        }
    }
    table.trimmed()
}

struct Line {
    /// `None` for a line that no check or warning is about.
    measure: Option<Measure>,
    name: String,
    values: [String; 2],
    change: Entry,
    interval: String,
}

fn lines(comparison: &Comparison) -> Vec<Line> {
    let plain = |measure, name: &str, values, change: Entry| Line {
        measure: Some(measure),
        name: name.into(),
        values,
        change,
        interval: String::new(),
    };
    let mut lines = Vec::new();
    match &comparison.score {
        Some(score) => lines.push(Line {
            interval: numbers::score_interval(score),
            ..plain(
                Measure::Score,
                &score.metric,
                [score.baseline, score.candidate].map(numbers::percent),
                numbers::score_change(score),
            )
        }),
        None if comparison.context.is_scored => {
            lines.push(plain(Measure::Score, "score", Default::default(), UNKNOWN.into()))
        }
        None => {}
    }
    if let Some(parity) = &comparison.parity {
        let all: u64 = parity.counts().iter().map(|(_, count)| count).sum();
        let others = Some(numbers::parity(parity, 1)).filter(|entry| !entry.text.is_empty()).unwrap_or("none".into());
        lines.push(plain(
            Measure::Parity,
            "identical answers",
            [String::new(), format!("{}/{all}", parity.identical)],
            others,
        ));
    }
    if comparison.noise_floor.iter().any(|count| *count > Some(0)) {
        let counts =
            comparison.noise_floor.map(|count| count.map_or_else(|| UNKNOWN.into(), |count| count.to_string()));
        lines.push(Line { measure: None, ..plain(Measure::Parity, "vary by round", counts, Entry::default()) });
    }
    let lost = [0, 1].map(|side| comparison.failed[side] + comparison.missing[side]);
    lines.extend(
        (lost != [0, 0]).then(|| {
            plain(Measure::Requests, "failed or missing", lost.map(|count| count.to_string()), Entry::default())
        }),
    );
    for (measure, ratio) in comparison
        .speed
        .iter()
        .flat_map(|speed| speed.measures())
        .filter(|(_, ratio)| ratio.baseline.or(ratio.candidate).is_some())
    {
        let name = if measure == Measure::Throughput { "tok/s".into() } else { format!("{} ms", measure.name()) };
        let values = [ratio.baseline, ratio.candidate].map(or_unknown);
        lines.push(Line {
            interval: numbers::speed_interval(ratio),
            ..plain(measure, &name, values, numbers::speed_change(measure, ratio))
        });
    }
    lines
}

/// Diverged and flipped samples first.
fn diffs(report: &Report) -> Vec<Diff> {
    let runs = report.runs();
    let mut found = Vec::new();
    for comparison in &report.compared.comparisons {
        let moves = comparison.score.iter().flat_map(|score| [("lost", &score.lost), ("gained", &score.gained)]);
        let moves: HashMap<&str, &str> =
            moves.flat_map(|(word, ids)| ids.iter().map(move |id| (id.as_str(), word))).collect();
        let sampled = if comparison.parity.is_none() {
            analysis::where_flips_part(comparison, [runs[0], runs[runs.len() - 1]])
        } else {
            Vec::new()
        };
        for parted in comparison.parted.iter().chain(&sampled) {
            let moved = moves.get(parted.sample.as_str()).copied();
            let class = comparison.parity.map(|_| class_of(parted));
            let title = format!(
                "{}, sample {}: {}",
                comparison.subject(),
                parted.sample,
                Vec::from_iter(moved.map(|word| format!("{word} score")).into_iter().chain(class)).join(", ")
            );
            let cut = if parted.before.len() < parted.at { "…" } else { "" };
            let diff = Diff {
                title,
                shared: format!("{cut}{}", parted.before),
                baseline: parted.baseline.clone(),
                candidate: parted.candidate.clone(),
            };
            found.push(((moved != Some("lost"), parted.class != Class::Diverged, moved.is_none()), diff));
        }
    }
    found.sort_by_key(|(rank, _)| *rank);
    found.into_iter().map(|(_, diff)| diff).collect()
}

pub fn class_of(parted: &Parted) -> String {
    let bound = if parted.shift_is_lower_bound { "at least " } else { "" };
    let shift = parted.shift.map(|shift| format!("shift {bound}{shift:.2}"));
    let details = Vec::from_iter(shift.into_iter().chain(parted.note.clone()));
    if details.is_empty() { parted.class.to_string() } else { format!("{} ({})", parted.class, details.join("; ")) }
}
