//! A comparison or a gate: the finding, one table, and everything else folded.

use anyhow::Result;

use super::blocks::{Content, Diffs, Document};
use super::notes::Notes;
use super::{diff, headline, measures, next_step, overview, reproduce, run_document, sides};
use crate::analysis;
use crate::analysis::{Comparisons, Findings, Verdict};
use crate::model::KlLimit;
use crate::report::wording::kl;

const LEGEND: &str = "Changes are from the baseline, with 90% intervals, and only those beyond \
                      noise are called better or worse. Latencies are medians over all rounds. A \
                      change of speed is the mean of the rounds' own changes, so it can differ \
                      from the change between those medians.";
const MOST_DIFFS: usize = 20;

pub fn of(findings: &Findings) -> Result<Document> {
    let compared = &findings.compared;
    let mut document = Document {
        verdict: compared.verdict,
        headline: headline::of_comparison(compared),
        findings: headline::findings(compared),
        commands: reproduce::commands(findings),
        legend: LEGEND.into(),
        ..Document::default()
    };
    if compared.comparisons.iter().any(|own| own.kl.is_some()) {
        document.legend += " KL is in nats a token; under the baseline stands its KL from itself.";
    }
    document.context.extend(next_step::of(findings));
    document.context.push(sides::what_ran(findings));
    document.context.extend(sides::what_differs(compared));

    let mut notes = Notes::default();
    let mut table = overview::table(findings, &mut notes);
    let mut own_warnings = &compared.warnings;
    // A gate on a floor alone has only the run's own results to show.
    if compared.comparisons.is_empty() {
        table = run_document::overview(findings, &mut notes);
        own_warnings = &findings.subject.summary.warnings;
        document.legend = run_document::legend(findings);
    }
    document.add("", Content::Table(table));
    let details = measures::tables(compared, &mut notes);
    document.add_warnings(notes.all_warnings(own_warnings));

    document.add_folded("Failed", checks(compared, Verdict::Fail));
    document.add_folded("Inconclusive", checks(compared, Verdict::Inconclusive));
    document.add_folded("Not checked", Content::List(compared.not_checked.clone()));
    document.add_folded("Passed", checks(compared, Verdict::Pass));
    document.add_folded("Where KL is worst", Content::List(worst_tokens(compared)));
    let (examples, total) = analysis::examples(findings, MOST_DIFFS)?;
    let shown = examples.into_iter().map(diff::of).collect();
    document.add_folded(
        "Samples that flipped or parted",
        Content::Diffs(Diffs { shown, total }),
    );
    for (title, table) in details {
        document.add_folded(title, Content::Table(table));
    }
    if compared.speculation.len() > 1 {
        document.add_folded("Speculation", Content::List(compared.speculation.clone()));
    }
    document.add_folded(
        "Settings that differ",
        Content::List(sides::all_differences(compared)),
    );
    Ok(document)
}

fn worst_tokens(compared: &Comparisons) -> Vec<String> {
    const MOST_SHOWN: usize = 3;
    let mut found = Vec::new();
    for comparison in &compared.comparisons {
        if let Some(token) = comparison.kl.as_ref().and_then(|kl| kl.worst.as_ref())
            && token.kl > KlLimit::LEAST_NATS
        {
            let place = kl::worst(token, &comparison.labels);
            found.push((token.kl, format!("{}: {place}", comparison.subject())));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.truncate(MOST_SHOWN);
    found.into_iter().map(|(_, line)| line).collect()
}

fn checks(compared: &Comparisons, verdict: Verdict) -> Content {
    let mut lines = Vec::new();
    for check in &compared.checks {
        if check.verdict == verdict {
            lines.push(format!("{}: {}", check.subject, check.message));
        }
    }
    Content::List(lines)
}
