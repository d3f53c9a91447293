//! Findings with their warnings and checks in words.

use std::collections::HashMap;

use serde::Serialize;

use super::advisor::Advisor;
use super::checks::check_text;
use super::concerns::concern_text;
use super::numbers::name_of;
use super::unchecked::not_checked_text;
use crate::analysis::{About, Check, Findings, Measure, Side, SpeculationLimit, Warning};

pub struct Report<'a> {
    pub findings: &'a Findings,
    pub focus: Focus,
    /// The warnings about the run's own results, and those about the comparisons.
    pub of_results: Vec<Caveat>,
    pub of_comparisons: Vec<Caveat>,
    /// The user has asked for the text of their own requests, also in what is made to be published.
    pub with_text: bool,
    pub(in crate::report) advisor: Advisor,
}

/// What the rows of CSV are, and what the places in the warnings of JSON refer to.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Results,
    Comparisons,
}

/// A warning in words.
#[derive(Clone, Debug, Serialize)]
pub struct Caveat {
    pub kind: &'static str,
    pub message: String,
    /// The message without its subject, for where it stands beside the number.
    #[serde(skip)]
    pub brief: String,
    /// The places, among the results or comparisons, of the numbers that it qualifies.
    pub about: Vec<usize>,
    pub measures: &'static [Measure],
}

impl<'a> Report<'a> {
    pub fn new(findings: &'a Findings, focus: Focus) -> Report<'a> {
        Report::worded(findings, focus, false)
    }

    /// The same report for a comment or a CI system.
    pub fn published(&self) -> Report<'a> {
        Report::worded(self.findings, self.focus, !self.with_text)
    }

    fn worded(findings: &'a Findings, focus: Focus, is_public: bool) -> Report<'a> {
        let advisors = findings
            .sides()
            .map(|side| Advisor::of(side.run(), is_public));
        let worded = |warnings: &[Warning]| {
            Vec::from_iter(warnings.iter().map(|own| caveat(own, findings, &advisors)))
        };
        let (of_results, of_comparisons) = (
            worded(&findings.subject.warnings),
            worded(&findings.compared.warnings),
        );
        let [_, advisor] = advisors;
        Report {
            findings,
            focus: if findings.is_comparison {
                focus
            } else {
                Focus::Results
            },
            of_results,
            of_comparisons,
            with_text: false,
            advisor,
        }
    }

    /// Every warning, with the places that the focus gives it.
    pub fn warnings(&self) -> Vec<Caveat> {
        if self.focus == Focus::Comparisons {
            return self.of_comparisons.clone();
        }
        let (compared, mut all) = (&self.findings.compared, self.of_results.clone());
        for (warning, caveat) in compared.warnings.iter().zip(&self.of_comparisons) {
            let is_new = match warning.side {
                None => true,
                Some(Side::Baseline) => self.findings.baseline.is_some(),
                Some(_) => false,
            };
            if self.findings.is_comparison && is_new {
                let cells = caveat
                    .about
                    .iter()
                    .map(|place| compared.comparisons[*place].cells[1]);
                all.push(Caveat {
                    about: cells.collect(),
                    ..caveat.clone()
                });
            }
        }
        all
    }

    pub fn message(&self, check: &Check) -> String {
        check_text(check, self.findings, &self.advisor)
    }

    pub fn not_checked(&self) -> Vec<String> {
        self.findings
            .compared
            .not_checked
            .iter()
            .map(|skipped| not_checked_text(skipped, &self.advisor))
            .collect()
    }

    pub fn speculation(&self) -> Vec<String> {
        self.findings
            .compared
            .speculation
            .iter()
            .map(speculation_text)
            .collect()
    }
}

fn caveat(warning: &Warning, findings: &Findings, advisors: &[Advisor; 2]) -> Caveat {
    let (results, comparisons) = (&findings.subject.results, &findings.compared.comparisons);
    let side = usize::from(warning.side != Some(Side::Baseline));
    let text = concern_text(&warning.concern, &advisors[side]);
    let brief = match (warning.about, warning.side) {
        (About::Comparison(_), Some(Side::Both)) => format!("on both sides, {text}"),
        (About::Comparison(place), Some(_)) => {
            format!("on {}, {text}", comparisons[place].labels[side])
        }
        (_, Some(Side::Baseline)) => format!("in the baseline, {text}"),
        _ => text,
    };
    let (subject, about) = match warning.about {
        About::Run => (None, Vec::new()),
        About::AllComparisons => (None, (0..comparisons.len()).collect()),
        // A cell that is in no comparison has no place among them.
        About::Cell(cell) if warning.side.is_some() => {
            (Some(results[cell].cell.to_string()), Vec::new())
        }
        About::Cell(cell) => (Some(results[cell].cell.to_string()), vec![cell]),
        About::Cells(cells) => (
            Some(results[cells[1]].cell.conditions_label()),
            cells.into(),
        ),
        About::Comparison(place) => (Some(comparisons[place].subject()), vec![place]),
    };
    Caveat {
        kind: warning.concern.kind(),
        message: subject.map_or(brief.clone(), |subject| format!("{subject}: {brief}")),
        brief,
        measures: if about.is_empty() {
            &[]
        } else {
            warning.concern.measures()
        },
        about,
    }
}

fn speculation_text(limit: &SpeculationLimit) -> String {
    let (cell, gain) = (&limit.cell, limit.gain);
    let finding = match (gain.is_faster(), limit.is_lightest) {
        (true, _) => "still pays at the heaviest load tried,",
        (false, true) => "does not pay even at",
        (false, false) => "stops paying at",
    };
    let change = match gain.is_beyond_noise {
        true => format!(
            "{:+.1}% against {}",
            (gain.ratio - 1.0) * 100.0,
            limit.plain_backend
        ),
        false => format!(
            "against {}, not shown to be beyond noise",
            limit.plain_backend
        ),
    };
    format!(
        "{}: speculation on {} {finding} {} ({} {change})",
        cell.work_label(),
        cell.backend,
        cell.load,
        name_of(gain.measure)
    )
}

/// Finds the warnings about one result or comparison without a search through all of them.
pub struct CaveatsByPlace<'a>(HashMap<usize, Vec<&'a Caveat>>);

impl<'a> CaveatsByPlace<'a> {
    pub fn of(caveats: &'a [Caveat]) -> CaveatsByPlace<'a> {
        let mut by_place: HashMap<usize, Vec<&Caveat>> = HashMap::new();
        for caveat in caveats {
            for place in &caveat.about {
                by_place.entry(*place).or_default().push(caveat);
            }
        }
        CaveatsByPlace(by_place)
    }

    pub fn about(&self, place: usize) -> &[&'a Caveat] {
        self.0.get(&place).map_or(&[], Vec::as_slice)
    }
}
