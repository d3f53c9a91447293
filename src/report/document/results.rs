//! A run's results: a table for each task, and more where there is more to say.

use std::collections::HashMap;

use super::blocks::{Content, Document, Entry, Table, grouped};
use super::columns::{TableColumn, marked};
use super::notes::Notes;
use super::{columns, overview};
use crate::analysis::{Analysis, CellSummary, Comparison};
use crate::model::{Cell, Origin};
use crate::report::wording::{CaveatsByPlace, Report, numbers};
use crate::wording::counted;

const MOST_TURNS: usize = 10;

pub fn add_tables(document: &mut Document, report: &Report, notes: &mut Notes) {
    let (findings, run) = (report.findings, &report.findings.subject);
    let of_results = CaveatsByPlace::of(&report.of_results);
    let of_comparisons = CaveatsByPlace::of(&report.of_comparisons);
    let mut comparisons: HashMap<&str, Vec<PlacedRow<Comparison>>> = HashMap::new();
    // A comparison that was asked for has fuller tables of its own.
    if !findings.is_comparison {
        for (place, own) in findings.compared.comparisons.iter().enumerate() {
            comparisons
                .entry(&own.cell.task)
                .or_default()
                .push((place, &own.cell, own));
        }
    }
    let all = run.results.iter().enumerate();
    for rows in grouped(all.map(|(place, own)| (place, &own.cell, own)), |row| {
        &row.1.task
    }) {
        let (task, load) = (rows[0].1.task.as_str(), rows[0].1.load_label());
        let results: Vec<&CellSummary> = rows.iter().map(|row| row.2).collect();
        let varied_load = results.iter().any(|own| own.cell.load_label() != load);
        let mut tables = TaskTables { varied_load, notes };
        let main = tables.table(&rows, &columns::main(&results), &of_results);
        let with_load = !varied_load && run.manifest().origin != Origin::Imported;
        document.add(title(&results, with_load), Content::Table(main));
        for rows in grouped(comparisons.remove(task).unwrap_or_default(), |row| {
            &row.2.baseline
        }) {
            let against = tables.table(&rows, &overview::against(), &of_comparisons);

            let title = format!("{task}: against {}", rows[0].2.baseline);
            document.add(title, Content::Table(against));
        }
        let (mut turns, mut title) = (Vec::new(), format!("{task}: by turn"));
        for &(place, cell, result) in &rows {
            turns.extend(
                result
                    .by_turn
                    .iter()
                    .take(MOST_TURNS)
                    .map(|turn| (place, cell, turn)),
            );
        }
        if results.iter().any(|own| own.by_turn.len() > MOST_TURNS) {
            title += " (the JSON has the later ones)";
        }
        let turns = tables.table(&turns, &columns::turns(), &of_results);
        document.add_folded(title, Content::Table(turns));
        for (subject, columns) in [
            ("other scores", columns::other_scores(&results)),
            ("answers", columns::answers()),
            ("score by needle depth", columns::depths(&results)),
            ("load", columns::loads()),
            ("engine", columns::engine()),
        ] {
            let mut telling = rows.clone();
            telling.retain(|row| columns.iter().any(|column| column.entry(row.2).is_some()));
            let table = tables.table(&telling, &columns, &of_results);
            document.add_folded(format!("{task}: {subject}"), Content::Table(table));
        }
    }
}

/// One table with a row for each cell, whatever its task.
pub fn overview(report: &Report, notes: &mut Notes) -> Table {
    let (results, compared) = (&report.findings.subject.results, &report.findings.compared);
    let own_columns = columns::main(&Vec::from_iter(results));
    let pair_columns = overview::beside_results();
    let mut table = Table::new(&["task", "load", "backend"], &[]);
    table
        .columns
        .extend(own_columns.iter().map(|own| own.heading.clone()));
    table
        .columns
        .extend(pair_columns.iter().map(|own| own.heading.clone()));
    table.columns.push(columns::drafts_accepted().heading);
    let of_results = CaveatsByPlace::of(&report.of_results);
    let of_comparisons = CaveatsByPlace::of(&report.of_comparisons);
    let pairs: HashMap<usize, usize> = compared
        .comparisons
        .iter()
        .map(|own| own.cells[1])
        .zip(0..)
        .collect();
    for (place, result) in results.iter().enumerate() {
        let (cell, pair) = (&result.cell, pairs.get(&place));
        let labels = [cell.work_label(), cell.load_label(), cell.backend.clone()];
        let mut entries = Vec::from(labels.map(Entry::from));
        entries.extend(marked(
            &own_columns,
            Some(result),
            of_results.about(place),
            notes,
        ));
        let comparison = pair.map(|pair| &compared.comparisons[*pair]);
        let warnings = pair.map_or(&[][..], |pair| of_comparisons.about(*pair));
        entries.extend(marked(&pair_columns, comparison, warnings, notes));
        entries.push(columns::drafts_accepted().entry(result).unwrap_or_default());
        table.rows.push(entries);
    }
    table.trimmed()
}

pub fn legend(run: &Analysis) -> String {
    let scores = || run.results.iter().flat_map(|result| result.scores.all());
    let mut legend = String::from("Scores are percentages, with a 95% interval.");
    if scores().next().is_some() && scores().all(|score| score.partial) {
        legend = "Scores are percentages, each on the replies that it fits.".into();
    }
    if run.results.iter().any(|result| result.duration_s.is_some()) {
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

/// A result or a comparison, after its place among all of them and its cell.
type PlacedRow<'a, Values> = (usize, &'a Cell, &'a Values);

struct TaskTables<'a> {
    /// A load that does not vary stands in the title instead.
    varied_load: bool,
    notes: &'a mut Notes,
}

impl TaskTables<'_> {
    fn table<Values>(
        &mut self,
        rows: &[PlacedRow<Values>],
        columns: &[TableColumn<Values>],
        warnings: &CaveatsByPlace,
    ) -> Table {
        let mut table = Table::new(&["size", "load", "backend"], &[]);
        table
            .columns
            .extend(columns.iter().map(|own| own.heading.clone()));
        for &(place, cell, values) in rows {
            let load = self.varied_load.then(|| cell.load_label());
            let labels = [
                numbers::size(cell),
                load.unwrap_or_default(),
                cell.backend.clone(),
            ];
            let mut entries = Vec::from(labels.map(Entry::from));
            entries.extend(marked(
                columns,
                Some(values),
                warnings.about(place),
                self.notes,
            ));
            table.rows.push(entries);
        }
        table.notes = self.notes.take_new();
        table.trimmed()
    }
}
