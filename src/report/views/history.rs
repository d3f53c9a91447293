//! Lays out a history: its shifts first, then a table for each cell.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::analysis::{Coverage, Followed, History, Measure, Omission, PastRun, Series, Shift};
use crate::report::document::Finding;
use crate::report::document::{Content, Document, Entry, Table, entries, grouped, series_suffixes};
use crate::report::formats::{Format, csv, html, markdown, terminal};
use crate::report::wording::{kl, numbers};
use crate::stats::FEWEST_FOR_A_SHIFT;
use crate::store::pretty_json;
use crate::wording::counted;

/// A table of text has only the latest runs.
const MOST_RUNS_AS_TEXT: usize = 14;
const SHIFTS: &str = "Shifts";

pub fn omissions(history: &History) -> Vec<String> {
    let line = |(run, omission): &(String, Omission)| match omission {
        Omission::Unreadable(error) => format!("{run} is left out: {error:#}"),
        Omission::ShardOrCopy => format!("{run} is left out: it is a shard or a copy of a run"),
        Omission::IncompleteCell(cell) => {
            format!("{cell} is left out of {run}, since requests failed or are missing")
        }
        Omission::AllKl => {
            format!("{run} has no KL, since its tokens could not be compared with a baseline's")
        }
        Omission::KlOfCell(cell) => format!("{cell} has no KL in {run}"),
    };
    history.omissions.iter().map(line).collect()
}

pub fn history(history: &History, format: Format) -> Result<String> {
    ensure!(
        !history.runs.is_empty(),
        "no run could be used: {}",
        omissions(history).join("; ")
    );
    match format {
        Format::Table => Ok(terminal::render(&document(history, MOST_RUNS_AS_TEXT))),
        Format::Markdown => Ok(markdown::render(&document(history, MOST_RUNS_AS_TEXT))),
        Format::Html => {
            let mut document = document(history, usize::MAX);
            document.blocks.retain(|block| block.title != SHIFTS);
            for shift in &history.shifts {
                document.findings.push(Finding {
                    text: describe(history, shift),
                    row: Some(format!("series-{}", shift.series)),
                });
            }
            html::render_history(history, &document)
        }
        Format::Json => {
            let mut whole = json!(history);
            whole["warnings"] = omissions(history).into();
            pretty_json(&whole)
        }
        Format::Csv => csv::of_history(history),
        _ => bail!("a history is printed with --format table, markdown, html, json or csv"),
    }
}

fn document(history: &History, most_runs: usize) -> Document {
    let mut document = Document {
        headline: [latest_run(history), headline(history)].concat(),
        legend: "A shift is a step beyond the series' own noise that has lasted to the latest \
                 run. Scores are percentages, latencies are medians, and KL is in nats a token."
            .into(),
        ..Document::default()
    };
    if history.shifts.len() > 1 {
        let lines = history.shifts.iter().map(|shift| describe(history, shift));
        document.add(SHIFTS, Content::List(lines.collect()));
    }
    document.add("Warnings", Content::Warnings(omissions(history)));
    let first = history.runs.len().saturating_sub(most_runs);
    let suffixes = series_suffixes(history);
    for group in grouped(history.series.iter().enumerate(), |(_, series)| {
        &series.of.cell
    }) {
        let mut title = group[0].1.of.cell.to_string();
        if first > 0 {
            title += &format!(", latest {most_runs} runs");
        }
        document.add(
            title,
            Content::Table(table(history, &group, &suffixes, first)),
        );
    }
    let mut runs = Table::new(&["run", "created", "engines", "labels"], &[]);
    for run in &history.runs[first..] {
        let engines = Vec::from_iter(run.versions.values().cloned()).join(", ");
        let row = [
            run.name.clone(),
            run.created.clone(),
            engines,
            run.labels_in_words(),
        ];
        runs.rows.push(row.map(Entry::from).into());
    }
    document.add_folded("Runs", Content::Table(runs.trimmed()));
    document
}

/// Trouble in the latest run is no shift, but nothing below may read as an all-clear.
fn latest_run(history: &History) -> Vec<String> {
    let mut sentences = Vec::new();
    let failing = history.runs.iter().rev().take_while(|run| run.failed);
    if let Some(first) = failing.last() {
        sentences.push(format!(
            "From {} on, every run fails its gate or has faulty logprobs; its own report says why.",
            first.name
        ));
    }
    let mut pairs = history.runs.windows(2).rev();
    if let Some((name, change)) =
        pairs.find_map(|pair| Some((&pair[1].name, other_model([&pair[0], &pair[1]])?)))
    {
        sentences.push(format!(
            "From {name} on, the runs are of another model: {change}."
        ));
    }
    let broken = history.runs.iter().rev().take_while(|run| run.incomplete);
    if let Some(first) = broken.last() {
        sentences.push(format!(
            "From {} on, requests failed or are missing, so some cells cannot be judged.",
            first.name
        ));
    }
    let without_kl = history.runs.iter().rev().take_while(|run| run.lost_kl);
    if let Some(first) = without_kl.last() {
        sentences.push(format!(
            "From {} on, KL could not be measured where it was before. A fault that changes \
             replies from their start does that; a comparison with an earlier run gives the cause.",
            first.name
        ));
    }
    let far_off = history.series.iter().find(|series| series.ends_far_off);
    if let Some(series) = far_off
        && let Some(last) = series.points.last()
        && history.shifts.is_empty()
    {
        sentences.push(format!(
            "In {}, {} is far off for {}, at {}; the next run will show whether it stays.",
            last.run,
            name(&series.of),
            series.of.cell,
            value(series.of.measure, last.value)
        ));
    }
    sentences
}

fn headline(history: &History) -> Vec<String> {
    let runs = counted(history.runs.len() as u64, "run");
    if let Some(first) = history.shifts.first() {
        let shift = history
            .shifts
            .iter()
            .find(|shift| shift.worse)
            .unwrap_or(first);
        let count = match history.shifts.len() {
            1 => format!("Nothing else shifted in {runs}."),
            count => format!("In all there are {count} shifts in {runs}."),
        };
        return vec![describe(history, shift), count];
    }
    let is_long_enough = |series: &&Series| series.points.len() >= FEWEST_FOR_A_SHIFT;
    let judged = history.series.iter().filter(is_long_enough).count();
    if judged == 0 {
        return vec![format!(
            "There is too little to judge in {runs}: a shift takes at least {FEWEST_FOR_A_SHIFT} \
             runs of one cell."
        )];
    }
    let mut sentences = vec![format!("Nothing stays shifted over {runs}.")];
    if judged < history.series.len() {
        sentences.push(format!(
            "Only {judged} of {} series are long enough to judge.",
            history.series.len()
        ));
    }
    sentences
}

fn describe(history: &History, shift: &Shift) -> String {
    let (series, measure) = (&history.series[shift.series], shift.of.measure);
    let points = [&series.points[shift.point - 1], &series.points[shift.point]];
    let mut text = format!(
        "From {} on, {} is {} for {}: {} before, {} after, and {} in its latest run.",
        shift.run,
        name(&shift.of),
        if shift.worse { "worse" } else { "better" },
        shift.of.cell,
        value(measure, shift.before),
        value(measure, shift.after),
        value(measure, series.points[series.points.len() - 1].value),
    );
    let mut changes = Vec::new();
    let runs = points.map(|point| &history.runs[point.place]);
    changes.extend(other_model(runs).map(|change| format!("the model, {change}")));
    if points[0].prompts != points[1].prompts {
        changes.push("the prompts, so the work is not the same".into());
    }
    if let [Some(old), Some(new)] = points.map(|point| point.reply_tokens)
        && (new - old).abs() > 0.1 * old
    {
        changes.push(format!("the replies, from {old:.0} tokens to {new:.0}"));
    }
    if points[0].samples != points[1].samples {
        changes.push(format!(
            "{} samples to {}",
            points[0].samples, points[1].samples
        ));
    }
    if points[0].coverage != points[1].coverage {
        changes.push(match points[1].coverage {
            Some(Coverage::SharedPrefix) => "KL covers only the shared prefix".into(),
            _ => "KL covers every token".into(),
        });
    }
    changes.extend(changes_of_run(runs, &shift.of.cell.backend));
    for kind in &points[1].warnings {
        if !points[0].warnings.contains(kind) {
            changes.push(format!("a new warning, {kind}"));
        }
    }
    if !changes.is_empty() {
        text += &format!(
            " Changed since {}: {}.",
            shift.previous_run,
            changes.join("; ")
        );
    }
    text
}

fn other_model([before, after]: [&PastRun; 2]) -> Option<String> {
    after.models.iter().find_map(|(backend, new)| {
        let old = before.models.get(backend).filter(|old| *old != new)?;
        Some(format!("{old} to {new}"))
    })
}

fn changes_of_run([before, after]: [&PastRun; 2], backend: &str) -> Vec<String> {
    let mut changes = Vec::new();
    for (key, value) in &after.labels {
        match before.labels.get(key) {
            Some(old) if old == value => {}
            Some(old) => changes.push(format!("{key} {old} to {value}")),
            None => changes.push(format!("{key} {value}")),
        }
    }
    if let (Some(old), Some(new)) = (before.versions.get(backend), after.versions.get(backend))
        && old != new
    {
        changes.push(format!("{old} to {new}"));
    }
    changes
}

fn name(of: &Followed) -> String {
    match (of.measure, &of.metric) {
        (Measure::Score, Some(metric)) => format!("the score ({metric})"),
        (Measure::Kl, Some(reference)) => format!("KL from {reference}"),
        (Measure::Bias, Some(reference)) => format!("the bias from {reference}"),
        _ => numbers::with_unit(of.measure).into(),
    }
}

fn value(measure: Measure, value: f64) -> String {
    match measure {
        Measure::Score => numbers::points(value),
        Measure::Kl | Measure::Bias => kl::part(value),
        _ => numbers::number(value),
    }
}

/// The series of one cell side by side, from the run at `first` on.
fn table(
    history: &History,
    group: &[(usize, &Series)],
    suffixes: &[String],
    first: usize,
) -> Table {
    let mut names = Vec::new();
    for (place, series) in group {
        let measure = numbers::with_unit(series.of.measure);
        names.push(format!("{measure}{}", suffixes[*place]));
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut table = Table::new(&["run"], &names);
    let mut entries = HashMap::new();
    for (column, (place, series)) in group.iter().enumerate() {
        for (number, point) in series.points.iter().enumerate() {
            let shift = history
                .shifts
                .iter()
                .find(|shift| (shift.series, shift.point) == (*place, number));
            let text = match point.coverage {
                Some(coverage) => kl::with_coverage(point.value, coverage),
                None => value(series.of.measure, point.value),
            };
            let entry = entries::toned(
                text,
                shift.is_some(),
                shift.is_some_and(|shift| !shift.worse),
            );
            entries.insert((point.place, column), entry);
        }
    }
    for (place, run) in history.runs.iter().enumerate().skip(first) {
        let mut row = vec![Entry::from(&run.name)];
        for column in 0..group.len() {
            row.push(
                entries
                    .remove(&(place, column))
                    .unwrap_or(numbers::UNKNOWN.into()),
            );
        }
        table.rows.push(row);
    }
    table
}
