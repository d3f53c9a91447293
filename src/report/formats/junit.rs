//! JUnit XML. What is undecided is an error rather than a skip, since CI systems show a skip as
//! green.

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::analysis::Verdict;
use crate::check::{Matrix, RuleVerdict};
use crate::report::wording::{Report, name_of, visible};

fn case(name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    // These two are no XML characters, escaped or not.
    let legal = |text: &str| visible(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    status.set_message(legal(message));
    let mut case = TestCase::new(legal(name), status);
    case.set_classname("paribench")
        .set_system_out(legal(message));
    case
}

pub fn render(report: &Report) -> Result<String> {
    let (findings, compared) = (report.findings, &report.findings.compared);
    let mut suite = TestSuite::new(if compared.verdict.is_some() {
        "gate"
    } else {
        "requests"
    });
    for check in &compared.checks {
        let status = match check.verdict {
            Verdict::Pass => TestCaseStatus::success(),
            Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        suite.add_test_case(case(
            &format!("{}: {}", check.subject, name_of(check.measure)),
            status,
            &report.message(check),
        ));
    }
    if compared.verdict.is_some() && compared.checks.is_empty() {
        let status = TestCaseStatus::non_success(NonSuccessKind::Error);
        suite.add_test_case(case("the gate", status, "it had nothing to check"));
    }
    for what in &report.not_checked() {
        suite.add_test_case(case(
            &format!("not checked: {what}"),
            TestCaseStatus::skipped(),
            what,
        ));
    }
    // Without a gate nothing is judged but whether the requests were answered.
    if compared.verdict.is_none() {
        for result in &findings.subject.results {
            let status = if result.is_complete() {
                TestCaseStatus::success()
            } else {
                TestCaseStatus::non_success(NonSuccessKind::Error)
            };
            let message = format!(
                "{} ok, {} failed, {} missing",
                result.requests.ok, result.requests.failed, result.missing
            );
            suite.add_test_case(case(
                &format!("{}: requests answered", result.cell),
                status,
                &message,
            ));
        }
    }
    Ok(quick_junit::Report::new("paribench")
        .add_test_suite(suite)
        .to_string()?)
}

/// A suite for each backend.
pub fn of_check(matrix: &Matrix) -> Result<String> {
    let mut report = quick_junit::Report::new("paribench");
    for backend in &matrix.backends {
        let name = &backend.info.name;
        let mut suite = TestSuite::new(format!("check of {}", visible(name)));
        for result in matrix
            .results
            .iter()
            .filter(|result| result.backend == *name)
        {
            let status = match result.verdict {
                RuleVerdict::Pass => TestCaseStatus::success(),
                RuleVerdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
                _ if matrix.verdict == RuleVerdict::Inconclusive => {
                    TestCaseStatus::non_success(NonSuccessKind::Error)
                }
                _ => TestCaseStatus::skipped(),
            };
            let message = Vec::from_iter(
                [&result.message]
                    .into_iter()
                    .chain(&result.reproduce)
                    .map(String::as_str),
            )
            .join("\n");
            suite.add_test_case(case(&format!("{} on {name}", result.id), status, &message));
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}
