//! A run's results: a table for each task, and more where there is more to say.

use std::collections::HashMap;

use super::blocks::{Column, Content, Document, Entry, Table, grouped};
use super::columns::TableColumn;
use super::notes::Notes;
use super::{columns, overview};
use crate::analysis::{Analysis, CellSummary, Comparison, Measure};
use crate::model::{Cell, Origin};
use crate::report::wording::{Caveat, CaveatsByPlace, Report, numbers};
use crate::wording::counted;

const MOST_TURNS: usize = 10;

pub fn add_tables(document: &mut Document, report: &Report, notes: &mut Notes) {
    let (findings, run) = (report.findings, &report.findings.subject);
    let timed = run.manifest().origin != Origin::Imported;
    let result_warnings = CaveatsByPlace::of(&report.of_results);
    let comparison_warnings = CaveatsByPlace::of(&report.of_comparisons);
    let mut comparisons_by_task: HashMap<&str, Vec<PlacedRow<Comparison>>> = HashMap::new();
    // A comparison that was asked for has fuller tables of its own.
    for (place, comparison) in findings
        .compared
        .comparisons
        .iter()
        .enumerate()
        .filter(|_| !findings.is_comparison)
    {
        let row = PlacedRow {
            place,
            cell: &comparison.cell,
            values: comparison,
        };
        comparisons_by_task
            .entry(&comparison.cell.task)
            .or_default()
            .push(row);
    }
    let rows = run
        .results
        .iter()
        .enumerate()
        .map(|(place, result)| PlacedRow {
            place,
            cell: &result.cell,
            values: result,
        });
    for rows in grouped(rows, |row| &row.cell.task) {
        let task = rows[0].cell.task.as_str();
        let results: Vec<&CellSummary> = rows.iter().map(|row| row.values).collect();
        let varied_load = rows
            .iter()
            .any(|row| row.cell.load_label() != rows[0].cell.load_label());
        let main = table(
            &rows,
            &columns::main(&results, has_speeds(results.clone())),
            varied_load,
            &result_warnings,
            notes,
        );
        document.add(title(&results, timed && !varied_load), main);
        for rows in grouped(
            comparisons_by_task.remove(task).unwrap_or_default(),
            |row| &row.values.baseline,
        ) {
            let mut against = table(
                &rows,
                &columns::against(),
                varied_load,
                &comparison_warnings,
                notes,
            );
            if let Content::Table(table) = &mut against {
                for (entries, row) in table.rows.iter_mut().zip(&rows) {
                    entries[0].anchor = Some(row.place);
                }
            }
            document.add(
                format!("{task}: against {}", rows[0].values.baseline),
                against,
            );
        }
        let mut turns = Vec::new();
        for row in &rows {
            for turn in row.values.by_turn.iter().take(MOST_TURNS) {
                turns.push(PlacedRow {
                    place: row.place,
                    cell: row.cell,
                    values: turn,
                });
            }
        }
        let has_more = results
            .iter()
            .any(|result| result.by_turn.len() > MOST_TURNS);
        document.add_folded(
            format!(
                "{task}: by turn{}",
                if has_more {
                    " (the JSON has the later ones)"
                } else {
                    ""
                }
            ),
            table(
                &turns,
                &columns::turns(),
                varied_load,
                &result_warnings,
                notes,
            ),
        );
        for (subject, columns) in [
            ("other scores", columns::other_scores(&results)),
            ("answers", columns::answers()),
            ("score by needle depth", columns::depths(&results)),
            ("load", columns::loads()),
            ("engine", columns::engine()),
        ] {
            let mut telling = rows.clone();
            telling.retain(|row| {
                columns
                    .iter()
                    .any(|column| column.entry(row.values).is_some())
            });
            document.add_folded(
                format!("{task}: {subject}"),
                table(&telling, &columns, varied_load, &result_warnings, notes),
            );
        }
    }
}

fn has_speeds<'a>(results: impl IntoIterator<Item = &'a CellSummary>) -> bool {
    results
        .into_iter()
        .any(|result| result.duration_s.is_some())
}

/// One table with a row for each cell, whatever its task.
pub fn overview(report: &Report, notes: &mut Notes) -> Table {
    let (findings, run) = (report.findings, &report.findings.subject);
    let own_columns = columns::main(&Vec::from_iter(&run.results), has_speeds(&run.results));
    let mut names: Vec<&str> = own_columns
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    names.extend(["identical", "KL", "tok/s change", "drafts accepted"]);
    let mut table = Table::new(&["task", "load", "backend"], &names);
    let own_warnings = CaveatsByPlace::of(&report.of_results);
    let pair_warnings = CaveatsByPlace::of(&report.of_comparisons);
    let mut comparisons = HashMap::new();
    for (place, comparison) in findings.compared.comparisons.iter().enumerate() {
        comparisons.insert(comparison.cells[1], (place, comparison));
    }
    for (place, result) in run.results.iter().enumerate() {
        let cell = &result.cell;
        let mut entries = [cell.work_label(), cell.load_label(), cell.backend.clone()]
            .map(Entry::from)
            .to_vec();
        for column in &own_columns {
            entries.push(marked(column, result, own_warnings.about(place), notes));
        }
        for measure in [Measure::Parity, Measure::Kl, Measure::Throughput] {
            let entry = comparisons.get(&place).and_then(|(pair, comparison)| {
                let entry = match measure {
                    Measure::Parity => overview::agreement(comparison),
                    Measure::Kl => overview::mean_kl(comparison),
                    _ => overview::speed(comparison, measure),
                };
                Some(notes.mark(entry?, pair_warnings.about(*pair), measure))
            });
            entries.push(entry.unwrap_or_default());
        }
        let accepted = result
            .speculation
            .as_ref()
            .map(|own| numbers::percent(own.acceptance_rate));
        entries.push(accepted.unwrap_or_default().into());
        table.rows.push(entries);
    }
    table.trimmed()
}

fn marked<Values>(
    column: &TableColumn<Values>,
    values: &Values,
    warnings: &[&Caveat],
    notes: &mut Notes,
) -> Entry {
    match (column.entry(values), column.measure) {
        (Some(entry), Some(measure)) => notes.mark(entry, warnings, measure),
        (entry, _) => entry.unwrap_or_default(),
    }
}

pub fn legend(run: &Analysis) -> String {
    let scores = || run.results.iter().flat_map(|result| result.scores.all());
    let mut legend = String::from("Scores are percentages, with a 95% interval.");
    if scores().next().is_some() && scores().all(|score| score.partial) {
        legend = "Scores are percentages, each on the replies that it fits.".into();
    }
    if has_speeds(&run.results) {
        legend += " Latencies are medians; tok/s counts output tokens.";
    }
    legend
}

fn title(results: &[&CellSummary], with_load: bool) -> String {
    let cell = &results[0].cell;
    let scores: Vec<_> = results
        .iter()
        .filter_map(|result| result.scores.score.as_ref())
        .collect();
    let mut facts = Vec::new();
    if let Some(score) = scores.first()
        && results
            .iter()
            .flat_map(|result| result.scores.all())
            .any(|score| !score.partial)
    {
        // Only a benchmark's own rules are a choice, and those have dates.
        if score.revision.parse::<u32>().is_ok() {
            facts.push(score.metric.clone());
        } else {
            facts.push(format!("{} by the {} rules", score.metric, score.revision));
        }
        let (mut fewest, mut most) = (score.samples, score.samples);
        for score in &scores {
            fewest = fewest.min(score.samples);
            most = most.max(score.samples);
        }
        facts.push(if fewest == most {
            counted(most, "sample")
        } else {
            format!("{fewest} to {most} samples")
        });
    }
    if with_load {
        facts.push(cell.load_label());
    }
    if facts.is_empty() {
        cell.task.clone()
    } else {
        format!("{} ({})", cell.task, facts.join(", "))
    }
}

/// A result or a comparison, with its place among all of them.
#[derive(Clone)]
struct PlacedRow<'a, Values> {
    place: usize,
    cell: &'a Cell,
    values: &'a Values,
}

/// A load that does not vary stands in the title instead.
fn table<Values>(
    rows: &[PlacedRow<Values>],
    columns: &[TableColumn<Values>],
    varied_load: bool,
    warnings: &CaveatsByPlace,
    notes: &mut Notes,
) -> Content {
    let mut table = Table::new(&["size", "load", "backend"], &[]);
    for column in columns {
        table.columns.push(Column {
            name: column.name.clone(),
            numeric: column.numeric,
        });
    }
    for row in rows {
        let load = if varied_load {
            row.cell.load_label()
        } else {
            String::new()
        };
        let mut entries: Vec<Entry> = vec![
            numbers::size(row.cell).into(),
            load.into(),
            row.cell.backend.clone().into(),
        ];
        for column in columns {
            entries.push(marked(column, row.values, warnings.about(row.place), notes));
        }
        table.rows.push(entries);
    }
    table.notes = notes.take_new();
    Content::Table(table.trimmed())
}
