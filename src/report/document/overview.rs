//! The table that a comparison opens with: a row for each cell.

use std::collections::HashMap;

use super::blocks::{Entry, Table, Tone};
use super::notes::Notes;
use crate::analysis::{Comparison, Comparisons, Measure, Verdict};
use crate::report::wording::{CaveatsByPlace, Report, UNKNOWN, kl, numbers};

pub fn table(report: &Report, notes: &mut Notes) -> Table {
    let (findings, compared) = (report.findings, &report.findings.compared);
    let all = &compared.comparisons;
    let varies = |key: fn(&Comparison) -> String| all.iter().any(|own| key(own) != key(&all[0]));
    let varied_candidate = varies(|own| own.labels[1].clone());
    let varied_baseline = varies(|own| own.labels[0].clone());
    let under_rate = |own: &Comparison| {
        own.speed
            .as_ref()
            .is_some_and(|speed| speed.under_rate.is_some())
    };
    let throughput = if all.iter().any(under_rate) {
        "throughput"
    } else {
        "tok/s"
    };
    let mut table = Table::new(
        &["task", "load", "backend"],
        &[
            "score",
            "identical",
            "KL",
            "failed",
            throughput,
            "TTFT",
            "TPOT",
            "drafts accepted",
            "gate",
        ],
    );
    let (warnings, failed) = (
        CaveatsByPlace::of(&report.of_comparisons),
        failed_measures(compared),
    );
    for (place, comparison) in all.iter().enumerate() {
        let mut marked = |measure, entry: Option<Entry>| {
            let Some(mut entry) = entry else {
                return Entry::default();
            };
            if failed.get(&place).is_some_and(|own| own.contains(&measure)) {
                entry.tone = Some(Tone::Worse);
            }
            notes.mark(entry, warnings.about(place), measure)
        };
        let cell = &comparison.cell;
        let [baseline, candidate] = &comparison.labels;
        let backend = match (varied_baseline, varied_candidate) {
            (true, _) => format!("{candidate} against {baseline}"),
            (false, true) => candidate.clone(),
            (false, false) => String::new(),
        };
        let result = &findings.subject.results[comparison.cells[1]];
        let accepted = result
            .speculation
            .as_ref()
            .map(|own| numbers::percent(own.acceptance_rate));
        table.rows.push(vec![
            Entry {
                link: Some(place),
                ..cell.work_label().into()
            },
            cell.load_label().into(),
            backend.into(),
            marked(Measure::Score, score(comparison)),
            marked(Measure::Parity, agreement(comparison)),
            marked(Measure::Kl, mean_kl(comparison)),
            marked(Measure::Requests, lost(comparison)),
            marked(Measure::Throughput, speed(comparison, Measure::Throughput)),
            marked(Measure::Ttft, speed(comparison, Measure::Ttft)),
            marked(Measure::Tpot, speed(comparison, Measure::Tpot)),
            accepted.unwrap_or_default().into(),
            numbers::verdict(comparison.verdict),
        ]);
    }
    table.trimmed()
}

fn failed_measures(compared: &Comparisons) -> HashMap<usize, Vec<Measure>> {
    let mut failed: HashMap<usize, Vec<Measure>> = HashMap::new();
    for check in &compared.checks {
        if let (Verdict::Fail, Some(place)) = (check.verdict, check.comparison) {
            failed.entry(place).or_default().push(check.measure);
        }
    }
    failed
}

/// Of a label-free task's several scores, this is the one that fell most.
fn score(comparison: &Comparison) -> Option<Entry> {
    let has_headline = comparison.scores.has_headline();
    let Some(score) = comparison
        .scores
        .of_answers()
        .min_by(|a, b| a.change.total_cmp(&b.change))
    else {
        return has_headline.then(|| UNKNOWN.into());
    };
    let [before, after] = [score.baseline, score.candidate].map(numbers::points);
    let mut text = if before == after {
        after
    } else {
        format!("{before} → {after}")
    };
    if !has_headline {
        text = format!("{} {text}", score.metric);
    }
    Some(numbers::toned(
        text,
        score.is_beyond_noise(),
        score.change > 0.0,
    ))
}

pub fn agreement(comparison: &Comparison) -> Option<Entry> {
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

pub fn mean_kl(comparison: &Comparison) -> Option<Entry> {
    match comparison.kl() {
        Some(own) => Some(kl::mean(own)),
        None => comparison.terms.limits.checks_kl().then(|| UNKNOWN.into()),
    }
}

fn lost(comparison: &Comparison) -> Option<Entry> {
    let count: u64 = comparison.lost().iter().sum();
    (count > 0).then(|| count.to_string().into())
}

pub fn speed(comparison: &Comparison, wanted: Measure) -> Option<Entry> {
    let mut judged = comparison.speed.as_ref()?.judged().into_iter();
    let (_, ratio) = judged.find(|(measure, ..)| *measure == wanted)?;
    ratio.baseline.or(ratio.candidate)?;
    Some(numbers::speed_change(wanted, ratio))
}
