//! A comparison or a gate: what differs in the set-up, a table for each task, the checks, and the
//! samples that moved.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::document::{Content, Diff, Diffs, Document, Entry, Table, Tone, grouped};
use super::numbers::{self, UNKNOWN, or_unknown};
use super::{headline, kl};
use crate::analysis::{
    self, Comparison, Comparisons, Example, Findings, Measure, ScoreMove, Verdict, WarningsByPlace,
};
use crate::model::KlLimit;
use crate::wording::nats;

const LEGEND: &str = "Intervals are 90%. Only changes beyond noise are called better or worse. \
                      Latencies are each round's median, averaged over the rounds.";
const MOST_DIFFS: usize = 20;

pub fn of(findings: &Findings) -> Result<Document> {
    let compared = &findings.compared;
    let mut document = Document {
        verdict: compared.verdict,
        headline: headline::of_comparison(compared),
        commands: findings
            .runs()
            .iter()
            .filter_map(|run| run.run().manifest.command.clone())
            .collect(),
        legend: LEGEND.into(),
        ..Document::default()
    };
    if compared.comparisons.iter().any(|own| own.kl.is_some()) {
        document.legend += " KL is in nats a token; under the baseline stands its KL from itself.";
    }
    document.add_folded("Settings that differ", Content::List(settings(compared)));
    document.add("Failed", checks(compared, Verdict::Fail));
    let (warnings, verdicts) = (WarningsByPlace::of(&compared.warnings), verdicts(compared));
    let places = compared.comparisons.iter().enumerate();
    for group in grouped(places, |(_, comparison)| {
        (&comparison.task, &comparison.labels)
    }) {
        let first = group[0].1;
        let load = first.context.cell.load_label();
        let varied_load = group
            .iter()
            .any(|(_, comparison)| comparison.context.cell.load_label() != load);
        let title = if varied_load || first.speed.is_none() {
            first.task.clone()
        } else {
            format!("{} ({load})", first.task)
        };
        document.add(
            title,
            Content::Table(table(&group, varied_load, &warnings, &verdicts)),
        );
    }
    let worst = Content::List(worst_tokens(compared));
    if compared
        .checks
        .iter()
        .any(|check| check.measure == Measure::Kl && check.verdict == Verdict::Fail)
    {
        document.add("Where KL is worst", worst);
    } else {
        document.add_folded("Where KL is worst", worst);
    }
    document.add("Inconclusive", checks(compared, Verdict::Inconclusive));
    document.add("Speculation", Content::List(compared.speculation.clone()));
    document.add_other_warnings(&compared.warnings);
    document.add("Not checked", Content::List(compared.not_checked.clone()));
    document.add_folded("Passed", checks(compared, Verdict::Pass));
    let (examples, total) = analysis::examples(findings, MOST_DIFFS)?;
    let shown = examples.into_iter().map(diff).collect();
    document.add_folded(
        "Samples that flipped or parted",
        Content::Diffs(Diffs { shown, total }),
    );
    Ok(document)
}

fn settings(compared: &Comparisons) -> Vec<String> {
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    for comparison in &compared.comparisons {
        let [baseline, candidate] = &comparison.labels;
        for difference in &comparison.settings_that_differ {
            let before = difference.baseline.as_deref().unwrap_or("not reported");
            let after = difference.candidate.as_deref().unwrap_or("not reported");
            let line = format!(
                "{}: {before} on {baseline}, {after} on {candidate}",
                difference.setting
            );
            if seen.insert(line.clone()) {
                lines.push(line);
            }
        }
    }
    lines
}

fn worst_tokens(compared: &Comparisons) -> Vec<String> {
    const MOST_SHOWN: usize = 3;
    let mut found = Vec::new();
    for comparison in &compared.comparisons {
        if let Some(token) = comparison.kl.as_ref().and_then(|kl| kl.worst.as_ref())
            && token.kl > KlLimit::LEAST_NATS
        {
            found.push((
                token.kl,
                format!(
                    "{}: {}",
                    comparison.subject(),
                    kl::worst(token, &comparison.labels)
                ),
            ));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found
        .into_iter()
        .take(MOST_SHOWN)
        .map(|(_, line)| line)
        .collect()
}

fn checks(compared: &Comparisons, verdict: Verdict) -> Content {
    let checks = compared
        .checks
        .iter()
        .filter(|check| check.verdict == verdict);
    Content::List(
        checks
            .map(|check| format!("{}: {}", check.subject, check.message))
            .collect(),
    )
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
    warnings: &WarningsByPlace,
    verdicts: &Verdicts,
) -> Table {
    let [baseline, candidate] = &group[0].1.labels;
    let mut table = Table::new(
        &["size", "load", "measure"],
        &[baseline, candidate, "change", "interval", "gate"],
    );
    for &(place, comparison) in group {
        let cell = &comparison.context.cell;
        // Only a comparison's first line names its conditions.
        let mut conditions = [
            numbers::size(cell),
            if varied_load {
                cell.load_label()
            } else {
                String::new()
            },
        ];
        for line in lines(comparison) {
            let (mut change, mut gate) = (Entry::default(), Entry::default());
            if let Some(measure) = line.measure {
                change = table.qualified(line.change, warnings.about(place), measure);
                if let Some(verdict) = verdicts.get(&(place, measure, line.metric)) {
                    gate.text = verdict.to_string();
                    gate.tone = (*verdict == Verdict::Fail).then_some(Tone::Worse);
                }
            }
            let [size, load] = std::mem::take(&mut conditions).map(Entry::from);
            let [before, after] = line.values.map(Entry::from);
            table.rows.push(vec![
                size,
                load,
                line.name.into(),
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
    /// This tells the checks of a label-free task's scores apart.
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
    for score in comparison.scores().chain(&comparison.context.repeats.score) {
        lines.push(MeasureLine {
            metric: comparison.context.label_free.then(|| score.metric.clone()),
            values: [score.baseline, score.candidate].map(numbers::percent),
            change: numbers::score_change(score),
            interval: numbers::score_interval(score),
            ..MeasureLine::new(Measure::Score, &score.metric)
        });
    }
    if comparison.score.is_none() && comparison.context.is_scored && !comparison.context.label_free
    {
        lines.push(MeasureLine {
            change: UNKNOWN.into(),
            ..MeasureLine::new(Measure::Score, "score")
        });
    }
    if let Some(own) = &comparison.kl {
        lines.push(MeasureLine {
            values: [own.floor.map_or(UNKNOWN.into(), nats), String::new()],
            change: kl::mean(own),
            interval: kl::interval(own),
            ..MeasureLine::new(Measure::Kl, "KL")
        });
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
    } else if comparison.context.limits.checks_kl() {
        lines.push(MeasureLine {
            change: UNKNOWN.into(),
            ..MeasureLine::new(Measure::Kl, "KL")
        });
    }
    if let Some(parity) = &comparison.parity {
        let others = numbers::parity(parity, 1);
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
    if comparison.noise_floor.iter().any(|count| *count > Some(0)) {
        let values = comparison
            .noise_floor
            .map(|count| count.map_or(UNKNOWN.into(), |count| count.to_string()));
        lines.push(MeasureLine {
            name: "vary by round".into(),
            values,
            ..MeasureLine::default()
        });
    }
    let lost = [0, 1].map(|side| comparison.failed[side] + comparison.missing[side]);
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
    for (measure, name, ratio) in speed.judged() {
        if ratio.baseline.is_none() && ratio.candidate.is_none() {
            continue;
        }
        let name = match (measure, &speed.under_rate) {
            (Measure::Throughput, Some(_)) => "req/s".into(),
            (Measure::Throughput, None) => "tok/s".into(),
            _ => format!("{name} ms"),
        };
        lines.push(MeasureLine {
            values: [ratio.baseline, ratio.candidate].map(or_unknown),
            change: numbers::speed_change(measure, ratio),
            interval: numbers::speed_interval(ratio),
            ..MeasureLine::new(measure, &name)
        });
    }
    lines
}

fn diff(
    Example {
        comparison,
        score,
        difference,
    }: Example,
) -> Diff {
    let mut facts = Vec::new();
    match score {
        Some(ScoreMove::Lost) => facts.push("lost score".into()),
        Some(ScoreMove::Gained) => facts.push("gained score".into()),
        None => {}
    }
    if comparison.parity.is_some() {
        facts.push(numbers::class_of(&difference));
    }
    if difference.baseline == difference.candidate {
        facts.push("with the same answer".into());
    }
    let cut = if difference.before.len() < difference.at {
        "…"
    } else {
        ""
    };
    Diff {
        title: format!(
            "{}, sample {}: {}",
            comparison.subject(),
            difference.sample,
            facts.join(", ")
        ),
        shared: format!("{cut}{}", difference.before),
        baseline: difference.baseline,
        candidate: difference.candidate,
    }
}
