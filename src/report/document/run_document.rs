//! A run's results: a table for each task, and more where there is more to say.

use std::collections::HashMap;

use super::blocks::{Column, Content, Document, Entry, Table, grouped};
use super::columns::TableColumn;
use super::notes::Notes;
use super::{columns, headline, overview, reproduce, sides};
use crate::analysis::{
    CellSummary, Comparison, Findings, Measure, Summary, Warning, WarningsByPlace,
};
use crate::model::{BackendInfo, Cell, Origin};
use crate::report::wording::numbers;
use crate::wording::counted;

const MOST_TURNS: usize = 10;

/// In a comment one table stands for all tasks, whose own tables are folded.
pub fn of(findings: &Findings, as_comment: bool) -> Document {
    let (manifest, summary) = (&findings.subject.run().manifest, &findings.subject.summary);
    let timed = manifest.origin != Origin::Imported;
    let mut document = Document {
        headline: headline::of_run(summary, &findings.compared),
        context: vec![sides::what_ran(findings)],
        findings: headline::findings(&findings.compared),
        commands: reproduce::commands(findings),
        legend: legend(findings),
        ..Document::default()
    };
    document
        .context
        .extend(sides::what_differs(&findings.compared));
    let mut notes = Notes::default();
    if as_comment {
        document.add("", Content::Table(overview(findings, &mut notes)));
        document.add_warnings(notes.all_warnings(&summary.warnings));
    }
    let opening_blocks = document.blocks.len();

    let result_warnings = WarningsByPlace::of(&summary.warnings);
    let of_pairs = warnings_of_pairs(findings);
    let comparison_warnings = WarningsByPlace::of(&of_pairs);
    let mut comparisons_by_task: HashMap<&str, Vec<PlacedRow<Comparison>>> = HashMap::new();
    for (place, comparison) in findings.compared.comparisons.iter().enumerate() {
        let row = PlacedRow {
            place,
            cell: &comparison.context.cell,
            values: comparison,
        };
        comparisons_by_task
            .entry(&comparison.task)
            .or_default()
            .push(row);
    }
    let rows = summary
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
        let has_speeds = results.iter().any(|result| result.duration_s.is_some());
        let main = table(
            &rows,
            &columns::main(&results, has_speeds),
            varied_load,
            &result_warnings,
            &mut notes,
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
                &mut notes,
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
                &mut notes,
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
                table(
                    &telling,
                    &columns,
                    varied_load,
                    &result_warnings,
                    &mut notes,
                ),
            );
        }
    }
    if findings.compared.speculation.len() > 1 {
        document.add(
            "Speculation",
            Content::List(findings.compared.speculation.clone()),
        );
    }
    document.add_folded(
        "Backends",
        Content::List(summary.backends.iter().filter_map(backend).collect()),
    );
    if as_comment {
        for block in &mut document.blocks[opening_blocks..] {
            block.folded = true;
        }
    } else {
        document.add(
            "Warnings",
            Content::Warnings(notes.others(&summary.warnings)),
        );
    }
    document
}

/// Where the run has its own warning about the same pair of cells, that wording serves for both.
fn warnings_of_pairs(findings: &Findings) -> Vec<Warning> {
    let own = WarningsByPlace::of(&findings.subject.summary.warnings);
    let mut warnings = findings.compared.warnings.clone();
    for warning in &mut warnings {
        let [place] = warning.about[..] else { continue };
        let cells = findings.compared.comparisons[place].context.cells;
        for other in own.about(cells[1]) {
            if other.kind == warning.kind && other.about == cells {
                warning.brief.clone_from(&other.brief);
            }
        }
    }
    warnings
}

fn has_speeds(findings: &Findings) -> bool {
    let results = &findings.subject.summary.results;
    results.iter().any(|result| result.duration_s.is_some())
}

/// One table with a row for each cell, whatever its task.
pub fn overview(findings: &Findings, notes: &mut Notes) -> Table {
    let summary = &findings.subject.summary;
    let own_columns = columns::main(&Vec::from_iter(&summary.results), has_speeds(findings));
    let mut names: Vec<&str> = own_columns
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    names.extend(["identical", "KL", "tok/s change", "drafts accepted"]);
    let mut table = Table::new(&["task", "load", "backend"], &names);
    let own_warnings = WarningsByPlace::of(&summary.warnings);
    let of_pairs = warnings_of_pairs(findings);
    let pair_warnings = WarningsByPlace::of(&of_pairs);
    let mut comparisons = HashMap::new();
    for (place, comparison) in findings.compared.comparisons.iter().enumerate() {
        comparisons.insert(comparison.context.cells[1], (place, comparison));
    }
    for (place, result) in summary.results.iter().enumerate() {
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
    warnings: &[&Warning],
    notes: &mut Notes,
) -> Entry {
    match (column.entry(values), column.measure) {
        (Some(entry), Some(measure)) => notes.mark(entry, warnings, measure),
        (entry, _) => entry.unwrap_or_default(),
    }
}

pub fn legend(findings: &Findings) -> String {
    let mut legend = legend_of_scores(&findings.subject.summary);
    if has_speeds(findings) {
        legend += " Latencies are medians; tok/s counts output tokens.";
    }
    legend
}

fn legend_of_scores(summary: &Summary) -> String {
    let scores = || {
        summary
            .results
            .iter()
            .flat_map(|result| result.scores.all())
    };
    match (
        scores().any(|score| score.partial),
        scores().all(|score| score.partial),
    ) {
        (true, true) => "Scores are percentages, each on the replies that it fits.",
        _ => "Scores are percentages, with a 95% interval.",
    }
    .into()
}

/// What is known of a backend, in one line.
pub fn backend(info: &BackendInfo) -> Option<String> {
    let mut facts = vec![info.engine_and_version()];
    facts.extend(info.model.clone());
    if let Some(tokens) = info.context {
        facts.push(format!("window {tokens}"));
    }
    for (name, value) in &info.settings {
        facts.push(format!("{name} {value}"));
    }
    facts.retain(|fact| !fact.is_empty());
    (!facts.is_empty()).then(|| format!("{}: {}", info.name, facts.join(", ")))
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
    warnings: &WarningsByPlace,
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
