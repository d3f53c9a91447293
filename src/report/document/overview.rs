//! The columns of comparisons, and the table that a comparison opens with.

use std::collections::HashSet;

use super::blocks::{Entry, Table, Tone};
use super::columns::{TableColumn, drafts_accepted, marked};
use super::entries;
use super::notes::Notes;
use crate::analysis::{Comparison, Measure, Verdict};
use crate::report::wording::{CaveatsByPlace, Report, UNKNOWN, kl, numbers};

type PairColumn = TableColumn<Comparison>;

pub fn table(report: &Report, notes: &mut Notes) -> Table {
    let (findings, all) = (report.findings, &report.findings.compared.comparisons);
    let varies = |side: usize| {
        all.iter()
            .any(|own| own.labels[side] != all[0].labels[side])
    };
    let varied = [varies(0), varies(1)];
    let under_rate = all
        .iter()
        .flat_map(|own| &own.speed)
        .any(|speed| speed.under_rate.is_some());
    let columns = [
        PairColumn::new("score", score).about(Measure::Score),
        PairColumn::new("identical", agreement).about(Measure::Parity),
        PairColumn::new("KL", mean_kl).about(Measure::Kl),
        PairColumn::new("bias", |own| Some(kl::part(own.kl()?.bias?.mean).into()))
            .about(Measure::Kl),
        PairColumn::new("failed", lost).about(Measure::Requests),
        speed(
            if under_rate { "throughput" } else { "tok/s" },
            Measure::Throughput,
        ),
        speed("TTFT", Measure::Ttft),
        speed("TPOT", Measure::Tpot),
    ];
    let mut names = Vec::from_iter(columns.iter().map(|own| own.heading.name.as_str()));
    names.extend(["drafts accepted", "gate"]);
    let mut table = Table::new(&["task", "load", "backend"], &names);
    let warnings = CaveatsByPlace::of(&report.of_comparisons);
    let mut failed = HashSet::new();
    for check in &findings.compared.checks {
        if check.verdict == Verdict::Fail {
            failed.insert((check.comparison, Some(check.measure)));
        }
    }
    for (place, comparison) in all.iter().enumerate() {
        let (cell, [baseline, candidate]) = (&comparison.cell, &comparison.labels);
        let backend = match varied {
            [true, _] => format!("{candidate} against {baseline}"),
            [false, true] => candidate.clone(),
            [false, false] => String::new(),
        };
        let mut row = Vec::from([cell.work_label(), cell.load_label(), backend].map(Entry::from));
        row[0].link = Some(format!("{place}-0"));
        let entries = marked(&columns, Some(comparison), warnings.about(place), notes);
        for (column, mut entry) in columns.iter().zip(entries) {
            if failed.contains(&(Some(place), column.measure)) && !entry.text.is_empty() {
                entry.tone = Some(Tone::Worse);
            }
            row.push(entry);
        }
        let result = &findings.subject.results[comparison.cells[1]];
        row.push(drafts_accepted().entry(result).unwrap_or_default());
        row.push(entries::verdict(comparison.verdict));
        table.rows.push(row);
    }
    table.trimmed()
}

/// For the one table of a run's own results.
pub fn beside_results() -> [PairColumn; 3] {
    [
        PairColumn::new("identical", agreement).about(Measure::Parity),
        PairColumn::new("KL", mean_kl).about(Measure::Kl),
        speed("tok/s change", Measure::Throughput),
    ]
}

/// For the table that follows each task's own results.
pub fn against() -> [PairColumn; 5] {
    let mut classes = PairColumn::new("parity", |own| Some(entries::parity(&own.texts.parity?, 0)));
    classes.heading.numeric = false;
    [
        classes.about(Measure::Parity),
        PairColumn::new("KL", mean_kl).about(Measure::Kl),
        PairColumn::new("score (90% interval)", headline_change).about(Measure::Score),
        speed("tok/s", Measure::Throughput),
        speed("TPOT", Measure::Tpot),
    ]
}

fn headline_change(Comparison { scores, .. }: &Comparison) -> Option<Entry> {
    let score = scores.score.as_ref().filter(|_| scores.has_headline())?;
    let mut entry = entries::score_change(score);
    entry.text += &format!(" ({})", numbers::score_interval(score));
    Some(entry)
}

/// The headline, unless another score fell further beyond noise, or there is none.
fn score(comparison: &Comparison) -> Option<Entry> {
    let has_headline = comparison.scores.has_headline();
    let all = comparison.scores.of_answers().enumerate();
    let telling = all.filter(|(place, own)| *place == 0 || !has_headline || own.is_beyond_noise());
    let Some((place, score)) = telling.min_by(|a, b| a.1.change.total_cmp(&b.1.change)) else {
        return has_headline.then(|| UNKNOWN.into());
    };
    let [before, after] = [score.baseline, score.candidate].map(numbers::points);
    let mut text = if before == after {
        after
    } else {
        format!("{before} → {after}")
    };
    if !has_headline || place > 0 {
        text = format!("{} {text}", score.metric);
    }
    Some(entries::toned(
        text,
        score.is_beyond_noise(),
        score.change > 0.0,
    ))
}

fn agreement(comparison: &Comparison) -> Option<Entry> {
    let parity = comparison.texts.parity?;
    let mut entry = Entry::from(format!("{}/{}", parity.identical, parity.pairs()));
    for (count, what) in [(parity.diverged, "diverged"), (parity.parser, "parser")] {
        if count > 0 {
            entry.text += &format!(", {count} {what}");
            entry.tone = Some(Tone::Worse);
        }
    }
    Some(entry)
}

fn mean_kl(comparison: &Comparison) -> Option<Entry> {
    match comparison.kl() {
        Some(own) => Some(kl::mean(own).into()),
        None => comparison.terms.limits.checks_kl().then(|| UNKNOWN.into()),
    }
}

fn lost(comparison: &Comparison) -> Option<Entry> {
    let count: u64 = comparison.lost().iter().sum();
    (count > 0).then(|| count.to_string().into())
}

fn speed(name: &str, measure: Measure) -> PairColumn {
    let entry = move |comparison: &Comparison| {
        let ratio = comparison.speed.as_ref()?.judged_as(measure)?;
        ratio.baseline.or(ratio.candidate)?;
        // One round gives no change to show, and the headline says so.
        if ratio.ratio.is_some() && ratio.low.is_none() {
            return None;
        }
        Some(entries::speed_change(measure, ratio))
    };
    PairColumn::new(name, entry).about(measure)
}
