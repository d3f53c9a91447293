//! JUnit XML. What is undecided is an error rather than a skip, since CI systems show a skip as green.

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, visible};
use crate::analysis::Verdict;

fn case(name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    // These two are no XML characters, escaped or not.
    let legal = |text: &str| visible(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    status.set_message(legal(message));
    let mut case = TestCase::new(legal(name), status);
    case.set_classname("paribench").set_system_out(legal(message));
    case
}

pub fn render(report: &Report) -> Result<String> {
    let mut suite = TestSuite::new(if report.compared.verdict.is_some() { "gate" } else { "requests" });
    for check in &report.compared.checks {
        let status = match check.verdict {
            Verdict::Pass => TestCaseStatus::success(),
            Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        suite.add_test_case(case(&format!("{}: {}", check.subject, check.measure.name()), status, &check.message));
    }
    suite.add_test_cases(
        report
            .compared
            .not_checked
            .iter()
            .map(|what| case(&format!("not checked: {what}"), TestCaseStatus::skipped(), what)),
    );
    // Without a gate nothing is judged but whether the requests were answered.
    for result in report.subject.summary.results.iter().filter(|_| report.compared.verdict.is_none()) {
        let status = if result.is_complete() {
            TestCaseStatus::success()
        } else {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        };
        let message =
            format!("{} ok, {} failed, {} missing", result.requests.ok, result.requests.failed, result.missing);
        suite.add_test_case(case(&format!("{}: requests answered", result.cell), status, &message));
    }
    Ok(quick_junit::Report::new("paribench").add_test_suite(suite).to_string()?)
}
