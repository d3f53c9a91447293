//! All that one report is made from.

use anyhow::Result;

use super::cell::RunFacts;
use super::compare::{Across, Comparisons, pairing};
use super::gate::of_minimum;
use super::gate::{gate, without_its_baseline};
use super::reasons::Verdict;
use super::summary::Analysis;
use super::warnings::carry_warnings;
use crate::model::Limits;
use crate::store::Run;

pub struct Findings {
    /// This is another run than the subject, if there is one.
    pub baseline: Option<Analysis>,
    pub subject: Analysis,
    pub compared: Comparisons,
    /// A comparison or a gate was asked for, and so is the news.
    pub is_comparison: bool,
}

impl Findings {
    /// What the run asked for: its gate, a comparison with its baseline, or else its own results with
    /// its first backend held against the others.
    pub fn of_run(baseline: Option<Analysis>, subject: Analysis) -> Result<Findings> {
        let limits = Limits::default();
        let baseline = baseline.filter(|own| pairing::between(own.run(), subject.run()).is_ok());
        if let Some(gated) = own_gate(baseline.as_ref(), &subject)? {
            return Ok(Findings::with_warnings(baseline, subject, gated));
        }
        if baseline.is_some() {
            return Findings::of_comparison(baseline, subject, None, limits);
        }
        let compared = Comparisons::of(None, &subject.facts, Some(Across::Backend), limits)?;
        Ok(Findings {
            baseline,
            subject,
            compared,
            is_comparison: false,
        })
    }

    /// Within `subject`, unless there is a `baseline`. `limits` stand over those of the runs.
    pub fn of_comparison(
        baseline: Option<Analysis>,
        subject: Analysis,
        across: Option<Across>,
        limits: Limits,
    ) -> Result<Findings> {
        let facts = baseline.as_ref().map(|run| &run.facts);
        let compared = Comparisons::of(facts, &subject.facts, across, limits)?;
        Ok(Findings::with_warnings(baseline, subject, compared))
    }

    pub fn of_gate(
        baseline: Option<Analysis>,
        subject: Analysis,
        across: Option<Across>,
        limits: Limits,
    ) -> Result<Findings> {
        let facts = baseline.as_ref().map(|run| &run.facts);
        let compared = gate(facts, &subject.facts, across, limits)?;
        Ok(Findings::with_warnings(baseline, subject, compared))
    }

    fn with_warnings(
        baseline: Option<Analysis>,
        subject: Analysis,
        mut compared: Comparisons,
    ) -> Findings {
        let sides = [baseline.as_ref().unwrap_or(&subject), &subject];
        let runs = sides.map(|run| (&run.warnings[..], run.results.len()));
        carry_warnings(&mut compared, runs, baseline.is_some());
        Findings {
            baseline,
            subject,
            compared,
            is_comparison: true,
        }
    }

    /// Each run once, the baseline first.
    pub fn runs(&self) -> Vec<&Analysis> {
        self.baseline.iter().chain([&self.subject]).collect()
    }

    /// The runs of a comparison's two sides, which may be one.
    pub fn sides(&self) -> [&Analysis; 2] {
        [
            self.baseline.as_ref().unwrap_or(&self.subject),
            &self.subject,
        ]
    }

    /// Whether the baseline is the one that the subject was run against.
    pub fn has_own_baseline(&self) -> bool {
        let own = self.subject.run().baseline_folder();
        self.baseline
            .as_ref()
            .is_some_and(|run| Some(&run.run().folder) == own.as_ref())
    }
}

/// The gate that a run asked for, if it did.
pub fn own_gate(baseline: Option<&Analysis>, subject: &Analysis) -> Result<Option<Comparisons>> {
    let manifest = subject.manifest();
    if !manifest.gate {
        return Ok(None);
    }
    Ok(Some(match baseline {
        None if manifest.baseline.is_some() => without_its_baseline(subject.run()),
        None if manifest.is_recording => of_minimum(&subject.facts),
        _ => {
            let facts = baseline.map(|run| &run.facts);
            gate(facts, &subject.facts, None, Limits::default())?
        }
    }))
}

/// The verdict on one cell of a run that is still being sent.
pub fn verdict_so_far(baseline: &Analysis, run: Run, cell: usize) -> Result<Verdict> {
    let gated = gate(
        Some(&baseline.facts),
        &RunFacts::read(run)?,
        None,
        Limits::default(),
    )?;
    let own = gated.comparisons.iter().find(|own| own.cells[1] == cell);
    Ok(own
        .and_then(|own| own.verdict)
        .unwrap_or(Verdict::Inconclusive))
}
