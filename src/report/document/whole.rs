//! The document of a run, a comparison or a gate: the finding, one table, and then the details.

use anyhow::Result;

use super::blocks::{Content, Diffs, Document};
use super::notes::Notes;
use super::worst_token;
use super::{diff, headline, measures, next_step, overview, reproduce, results, sides};
use crate::analysis;
use crate::analysis::Verdict;
use crate::report::wording::Report;

const LEGEND: &str = "Changes are from the baseline, with 90% intervals, and only those beyond \
                      noise are called better or worse. Latencies are medians over all rounds.";
const MOST_DIFFS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Terminal,
    Comment,
    Page,
}

/// In a comment one table stands for all tasks, whose own tables are folded.
pub fn document(report: &Report, medium: Medium) -> Result<Document> {
    let (findings, compared) = (report.findings, &report.findings.compared);
    let mut document = Document {
        verdict: compared.verdict,
        headline: headline::of(report),
        findings: headline::findings(report),
        commands: reproduce::commands(findings),
        legend: results::legend(&findings.subject),
        ..Document::default()
    };
    document.context.extend(next_step::of(report));
    document.context.push(sides::what_ran(findings));
    document.context.extend(sides::what_differs(compared));
    document.context.extend(sides::kv_capacity(findings));

    let mut notes = Notes::default();
    let has_overview = medium == Medium::Comment || findings.is_comparison;
    if findings.is_comparison && !compared.comparisons.is_empty() {
        add_comparisons(&mut document, report, medium, &mut notes)?;
    } else if has_overview {
        document.add("", Content::Table(results::overview(report, &mut notes)));
        document.add_warnings(notes.all_warnings(&report.of_results));
        add_checks(&mut document, report);
    }
    let details = document.blocks.len();
    results::add_tables(&mut document, report, &mut notes);
    if medium == Medium::Page && !findings.is_comparison {
        for (title, table) in measures::tables(report, &mut notes) {
            document.add_folded(title, Content::Table(table));
        }
    }
    if compared.speculation.len() > 1 {
        document.add("Speculation", Content::List(report.speculation()));
    }
    let backends = findings.subject.manifest().backends.iter();
    document.add_folded(
        "Backends",
        Content::List(backends.filter_map(sides::backend).collect()),
    );
    if has_overview {
        for block in &mut document.blocks[details..] {
            block.folded = true;
        }
    } else {
        document.add(
            "Warnings",
            Content::Warnings(notes.all_warnings(&report.of_results)),
        );
    }
    if let Some(found) = findings
        .subject
        .run()
        .explanation()
        .filter(|_| next_step::can_be_explained(report))
    {
        let experiments = found.experiments.iter().map(|own| own.message.clone());
        document.add(
            "What explain found",
            Content::List(
                [found.finding.clone()]
                    .into_iter()
                    .chain(experiments)
                    .collect(),
            ),
        );
    }
    Ok(document)
}

fn add_comparisons(
    document: &mut Document,
    report: &Report,
    medium: Medium,
    notes: &mut Notes,
) -> Result<()> {
    let compared = &report.findings.compared;
    document.legend = LEGEND.into();
    if compared.comparisons.iter().any(|own| own.kl().is_some()) {
        document.legend += " KL is in nats a token; under the baseline stands its KL from itself.";
    }
    document.add("", Content::Table(overview::table(report, notes)));
    let measures = measures::tables(report, notes);
    document.add_warnings(notes.all_warnings(&report.of_comparisons));
    if medium == Medium::Page {
        worst_token::add_tables(document, compared);
    }
    add_checks(document, report);
    let has_text = !report.advisor.withholds_text;
    if has_text && medium != Medium::Page {
        worst_token::add_lines(document, compared);
    }
    let (examples, total) = analysis::examples(report.findings, MOST_DIFFS)?;
    let shown = examples
        .into_iter()
        .map(|example| diff::of(example, has_text))
        .collect();
    document.add_folded(
        "Samples that flipped or parted",
        Content::Diffs(Diffs { shown, total }),
    );
    for (title, table) in measures {
        document.add_folded(title, Content::Table(table));
    }
    document.add_folded(
        "Settings that differ",
        Content::List(sides::all_differences(compared)),
    );
    Ok(())
}

fn add_checks(document: &mut Document, report: &Report) {
    let with = |verdict| {
        let checks = report
            .findings
            .compared
            .checks
            .iter()
            .filter(|check| check.verdict == verdict);
        Content::List(
            checks
                .map(|check| format!("{}: {}", check.subject, report.message(check)))
                .collect(),
        )
    };
    document.add_folded("Failed", with(Verdict::Fail));
    document.add_folded("Inconclusive", with(Verdict::Inconclusive));
    if !next_step::lists_all_that_is_not_checked(report) {
        document.add_folded("Not checked", Content::List(report.not_checked()));
    }
    document.add_folded("Passed", with(Verdict::Pass));
}
