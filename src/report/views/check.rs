//! The result of `check`: a matrix of rules by backend, and each failure with its command.

use anyhow::{Result, bail};

use crate::analysis::Verdict;
use crate::check::{Matrix, RULES, RuleResult, RuleVerdict};
use crate::report::document::{
    Content, Document, Entry, Reproduction, Table, Tone, grouped, sides,
};
use crate::report::formats::{Format, csv, html, junit, markdown, terminal};
use crate::store::pretty_json;
use crate::wording::{counted, some_of};

pub fn matrix(matrix: &Matrix, format: Format) -> Result<String> {
    match format {
        Format::Table => Ok(terminal::render(&document(matrix, false))),
        Format::Json => pretty_json(matrix),
        Format::Markdown => Ok(markdown::render(&document(matrix, true))),
        Format::Html => {
            html::render_alone(&document(matrix, true), &matrix.version, &matrix.created)
        }
        Format::Junit => junit::of_check(matrix),
        Format::Csv => csv::of_check(matrix),
        Format::CsvRequests
        | Format::Predictions
        | Format::BenchmarkBigger
        | Format::BenchmarkSmaller => {
            bail!(
                "a check has no scores or speeds; use --format table, json, markdown, html, junit \
                 or csv"
            )
        }
    }
}

/// As the manual has them.
pub fn rules() -> String {
    let mut text = "| Rule | What must hold |\n| --- | --- |\n".to_owned();
    for rule in RULES.into_iter().flatten() {
        text += &format!("| `{}` | {} |\n", rule.id, rule.says);
    }
    text
}

/// Only a format that `folds` has room for what each pass tried.
fn document(matrix: &Matrix, folds: bool) -> Document {
    let mut document = Document {
        verdict: Some(match matrix.verdict {
            RuleVerdict::Pass => Verdict::Pass,
            RuleVerdict::Fail => Verdict::Fail,
            _ => Verdict::Inconclusive,
        }),
        headline: headline(matrix),
        commands: matrix.command.iter().cloned().collect(),
        legend: "A statistical rule fails only if its failure repeats. One that is skipped or \
                 inconclusive was not judged."
            .into(),
        ..Document::default()
    };
    document.add("Failed", failures(matrix, RuleVerdict::Fail));
    document.add(
        "Could not be tried",
        reasons(matrix, RuleVerdict::Inconclusive),
    );
    document.add("Rules", Content::Table(table(matrix)));
    document.add("Warnings", Content::List(matrix.warnings.clone()));
    document.add_folded("Allowed to fail", failures(matrix, RuleVerdict::Allowed));
    document.add_folded("Skipped", reasons(matrix, RuleVerdict::Skipped));
    if folds {
        document.add_folded("Passed", reasons(matrix, RuleVerdict::Pass));
    }
    let mut backends = Vec::new();
    for backend in &matrix.backends {
        let (name, spent) = (
            sides::backend(&backend.info).unwrap_or(backend.info.name.clone()),
            backend.spent,
        );
        backends.push(format!(
            "{name}; it was sent {}, with {} prompt tokens in all",
            counted(spent.requests, "request"),
            spent.prompt_tokens
        ));
    }
    document.add_folded("Backends", Content::List(backends));
    document
}

fn headline(matrix: &Matrix) -> Vec<String> {
    let count = |verdict| matrix.with(verdict).count() as u64;
    let mut sentences = Vec::new();
    for failed in grouped(matrix.with(RuleVerdict::Fail), |result| &result.backend) {
        let ids = Vec::from_iter(failed.iter().map(|result| &result.id));
        sentences.push(format!(
            "{} breaks {}: {}.",
            failed[0].backend,
            counted(ids.len() as u64, "rule"),
            some_of(&ids)
        ));
    }
    for backend in &matrix.backends {
        let (name, mut own) = (
            &backend.info.name,
            matrix
                .results
                .iter()
                .filter(|result| result.backend == backend.info.name),
        );
        if let Some(why) = &backend.info.gave_up {
            sentences.push(format!("The check of {name} is incomplete: {why}."));
        } else if let Some(untried) = own
            .clone()
            .find(|result| result.verdict == RuleVerdict::Inconclusive)
        {
            sentences.push(format!(
                "The check of {name} is incomplete: in {}, {}.",
                untried.id, untried.message
            ));
        } else if own.all(|result| result.verdict == RuleVerdict::Skipped) {
            sentences.push(format!("No rule could be checked on {name}."));
        }
    }
    if matrix.verdict == RuleVerdict::Pass {
        sentences.insert(
            0,
            if count(RuleVerdict::Allowed) > 0 {
                "No new rule is broken."
            } else {
                "No rule is broken."
            }
            .into(),
        );
    }
    let mut counts = format!(
        "Of {}, {} passed",
        counted(matrix.results.len() as u64, "result"),
        count(RuleVerdict::Pass)
    );
    for (verdict, words) in [
        (RuleVerdict::Fail, "failed"),
        (RuleVerdict::Allowed, "failed as allowed"),
        (RuleVerdict::Inconclusive, "could not be tried"),
        (RuleVerdict::Skipped, "were skipped"),
    ] {
        if count(verdict) > 0 {
            counts += &format!(", {} {words}", count(verdict));
        }
    }
    sentences.push(counts + ".");
    sentences
}

fn table(matrix: &Matrix) -> Table {
    let mut names = vec!["rule"];
    names.extend(
        matrix
            .backends
            .iter()
            .map(|backend| backend.info.name.as_str()),
    );
    let mut table = Table::new(&names, &[]);
    for results in grouped(&matrix.results, |result| &result.id) {
        let mut row = vec![Entry::from(&results[0].id)];
        for RuleResult { verdict, .. } in results {
            row.push(match verdict {
                RuleVerdict::Fail => Entry {
                    tone: Some(Tone::Worse),
                    ..Entry::from("FAIL")
                },
                _ => verdict.to_string().into(),
            });
        }
        row.resize(names.len(), Entry::default());
        table.rows.push(row);
    }
    table
}

fn failures(matrix: &Matrix, verdict: RuleVerdict) -> Content {
    let mut failures = Vec::new();
    for result in matrix.with(verdict) {
        failures.push(Reproduction {
            finding: format!("{} on {}: {}", result.id, result.backend, result.message),
            commands: result.reproduce.clone().unwrap_or_default(),
        });
    }
    Content::Reproductions(failures)
}

fn reasons(matrix: &Matrix, verdict: RuleVerdict) -> Content {
    let mut lines = Vec::new();
    for results in grouped(matrix.with(verdict), |result| {
        (&result.backend, &result.message)
    }) {
        let ids = Vec::from_iter(results.iter().map(|result| &result.id));
        lines.push(format!(
            "{} on {}: {}",
            some_of(&ids),
            results[0].backend,
            results[0].message
        ));
    }
    Content::List(lines)
}
