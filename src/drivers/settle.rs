//! Sends more where a gate is undecided only for lack of samples that we can add by ourselves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::baseline::findings_of;
use crate::analysis::{Cause, Check, Findings, Measure, Qualifier, Verdict};
use crate::config::Work;
use crate::model::Manifest;
use crate::run::{Failed, MOST_DOUBLINGS, Session};
use crate::stats::KL_LOOKS;
use crate::store::{Run, RunCell};

/// What an undecided gate lacks, by the places of its workloads.
#[derive(Default)]
struct Lacking {
    /// How many samples the KL pass is to take.
    to_walk: BTreeMap<usize, u64>,
    to_double: BTreeSet<usize>,
}

/// Samples are doubled only for `work` that is at hand, which a resumed run's is not.
pub fn settle(session: &mut Session, work: &[Work]) -> Result<()> {
    if !can_grow(&session.run().manifest) {
        return Ok(());
    }
    loop {
        session.score()?;
        let findings = findings_of(Run::open(&session.run().folder)?)?;
        let Lacking { to_walk, to_double } = lacking(&findings);
        let mut has_grown = !to_walk.is_empty();
        for (workload, count) in to_walk {
            session.walk_more(workload, count)?;
        }
        for workload in to_double {
            let own = &findings.subject.manifest().workloads[workload];
            if let Some(work) = work
                .iter()
                .find(|work| (&work.label, work.kind.length()) == (&own.task, own.length))
            {
                session.note(format!(
                    "{}: the score is undecided, so its samples are doubled",
                    own.task
                ));
                session.double_samples(workload, work)?;
                has_grown = true;
            }
        }
        if !has_grown {
            return Ok(());
        }
        for step in session.steps() {
            session.send(step, Failed::Keep)?;
        }
    }
}

pub fn lacks_walks(findings: &Findings) -> bool {
    can_grow(findings.subject.manifest()) && !lacking(findings).to_walk.is_empty()
}

fn can_grow(manifest: &Manifest) -> bool {
    let has_more = manifest
        .workloads
        .iter()
        .any(|own| own.may_double || !own.drawn_for_kl.is_empty());
    manifest.gate && !manifest.stop_early && has_more
}

fn lacking(findings: &Findings) -> Lacking {
    let mut lacking = Lacking::default();
    if findings.compared.verdict != Some(Verdict::Inconclusive) || !findings.subject.is_complete() {
        return lacking;
    }
    for check in &findings.compared.checks {
        let Some(cell) = lacking_samples(findings, check) else {
            continue;
        };
        let workload = cell.planned().workload;
        if check.measure == Measure::Kl {
            lacking
                .to_walk
                .extend(next_look(cell).map(|count| (workload, count)));
        } else if check.measure == Measure::Score && can_be_doubled(cell, check) {
            lacking.to_double.insert(workload);
        }
    }
    lacking
}

/// The candidate's cell of a check that more samples could decide.
fn lacking_samples<'a>(findings: &'a Findings, check: &Check) -> Option<RunCell<'a>> {
    let run = findings.subject.run();
    match (&check.cause, check.comparison) {
        (Cause::Measured(_, Some(Qualifier::TooFew { .. })), Some(place)) => {
            Some(run.cell(findings.compared.comparisons[place].cells[1]))
        }
        (
            Cause::Minimum {
                needed: Some(_), ..
            },
            _,
        ) => run
            .cells()
            .find(|cell| cell.cell().to_string() == check.subject),
        _ => None,
    }
}

fn next_look(cell: RunCell) -> Option<u64> {
    let (drawn, walked) = (
        cell.workload().drawn_for_kl.len() as u64,
        cell.planned().walks_due(),
    );
    let look = KL_LOOKS.into_iter().find(|look| *look > walked)?;
    (walked < drawn).then_some(look.min(drawn))
}

fn can_be_doubled(cell: RunCell, check: &Check) -> bool {
    let workload = cell.workload();
    let most = cell.planned().samples << MOST_DOUBLINGS.saturating_sub(workload.doublings);
    workload.may_double
        && workload.doublings < MOST_DOUBLINGS
        && check.needed.is_some_and(|needed| needed <= most)
}
