//! What the reader of a verdict should do now.

use super::headline;
use crate::analysis::{Cause, Check, Comparison, Measure, Verdict};
use crate::model::Limits;
use crate::model::{Origin, Pass};
use crate::report::wording::{Report, show_command};

const MOST_NOT_CHECKED: usize = 4;

pub fn of(report: &Report) -> Option<String> {
    let (findings, compared) = (report.findings, &report.findings.compared);
    if compared.verdict? == Verdict::Pass {
        return not_checked(&report.not_checked());
    }
    let check = *headline::causes(compared).first()?;
    let comparison = check.comparison.map(|place| &compared.comparisons[place]);
    let step = match (check.verdict, check.measure) {
        (_, Measure::Requests) => "complete the run, since missing work is never judged".into(),
        (Verdict::Fail, Measure::Score | Measure::Kl | Measure::Parity) => {
            match comparison
                .and_then(|own| Some(show_command(findings, own, telling_sample(own, check)?)))
            {
                Some(command) if can_be_explained(report) => format!(
                    "find the cause with `paribench explain {}`, or see what changed with \
                     `{command}`",
                    report.advisor.folder
                ),
                Some(command) => format!("see what changed with `{command}`"),
                None => "read the answers in the run's report.html".into(),
            }
        }
        (Verdict::Fail, _) if findings.subject.manifest().has(Pass::PROFILE) => {
            "compare the profiles that the servers wrote".into()
        }
        (Verdict::Fail, _) => "run it again with --profile to see where the time goes".into(),
        _ => more_work(&compared.checks)
            .unwrap_or("remove that obstacle and run again, since this is no pass".into()),
    };
    Some(format!("Next: {step}."))
}

/// Whether this is the run's own gate, which is the one that `explain` looks into.
pub fn can_be_explained(report: &Report) -> bool {
    let (findings, manifest) = (report.findings, report.findings.subject.manifest());
    let has_prompts = matches!(manifest.origin, Origin::Measured | Origin::Merged);
    has_prompts
        && findings.compared.verdict > Some(Verdict::Pass)
        && findings.compared.given_limits == Limits::default()
        && (findings.baseline.is_none() || findings.has_own_baseline())
}

pub fn lists_all_that_is_not_checked(report: &Report) -> bool {
    report.findings.compared.verdict == Some(Verdict::Pass)
        && report.not_checked().len() <= MOST_NOT_CHECKED
}

fn not_checked(all: &[String]) -> Option<String> {
    (1..=MOST_NOT_CHECKED)
        .contains(&all.len())
        .then(|| format!("Not checked: {}.", all.join("; ")))
}

fn telling_sample<'a>(comparison: &'a Comparison, check: &'a Check) -> Option<&'a str> {
    Some(match (check.measure, &check.cause) {
        (_, Cause::CandidateFault(fault)) => &fault.sample,
        (_, Cause::Departures(all)) => &all.first()?.sample,
        (Measure::Kl, _) => &comparison.kl()?.worst.as_ref()?.sample,
        (Measure::Score, _) => comparison
            .scores
            .all()
            .find_map(|score| score.lost.first())?,
        _ => comparison.texts.basis.faulty().first()?,
    })
}

/// The samples and rounds that would probably decide every check that more work can decide.
fn more_work(checks: &[Check]) -> Option<String> {
    let (mut samples, mut rounds) = (None, None);
    for check in checks {
        if Measure::SPEEDS.contains(&check.measure) {
            rounds = rounds.max(check.needed);
        } else {
            samples = samples.max(check.needed);
        }
    }
    let mut amounts = Vec::new();
    amounts.extend(samples.map(|count| format!("{count} samples")));
    amounts.extend(rounds.map(|count| format!("{count} rounds")));
    (!amounts.is_empty())
        .then(|| format!("run both sides again with about {}", amounts.join(" and ")))
}
