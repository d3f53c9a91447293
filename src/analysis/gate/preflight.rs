//! What can be said of a gate before any request is sent.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::gather::{has_only_a_minimum, usual_pairing};
use crate::analysis::cell::CellFacts;
use crate::analysis::compare::{FEWEST_PROMPTS, pairing};
use crate::model::{Limits, Origin, Pass};
use crate::stats::PairedScores;
use crate::store::Run;
use crate::wording::{counted_with, sample_ids, some_of};

pub fn check_prompts_pair(baseline: &Run, plan: &Run) -> Result<()> {
    for pair in pairing::between(baseline, plan)?.pairs {
        let (before, after) = (baseline.cell(pair.cells[0]), plan.cell(pair.cells[1]));
        let ids = pairing::planned_apart(before, after);
        if ids.is_empty() {
            continue;
        }
        let (old, new) = (before.workload(), after.workload());
        let cause = if baseline.manifest.origin == Origin::Imported {
            "the predictions are for other rows"
        } else if old.version != new.version {
            "the task has a new version"
        } else if old.template_hash != new.template_hash {
            "the template has changed"
        } else if baseline.manifest.seed != plan.manifest.seed
            || before.samples().len() != after.samples().len()
        {
            "the seed or the number of samples has changed"
        } else if new.data == "generated" {
            "the tokenizer or the output limit has changed"
        } else {
            "the data has changed"
        };
        bail!(
            "{}: {} with {} ({}): {cause}. Restore that, or record a new baseline",
            after.cell().work_label(),
            counted_with(
                ids.len() as u64,
                "sample",
                ["no longer pairs", "no longer pair"]
            ),
            baseline.name(),
            sample_ids(&ids)
        );
    }
    Ok(())
}

pub fn check_baseline_is_whole(baseline: &Run) -> Result<()> {
    for cell in baseline.cells() {
        let (_, missing) = CellFacts::read(cell, None)?.lost();
        ensure!(
            missing == 0,
            "the baseline {} lacks records, scores or walks of {}, so no gate could pass against \
             it; copy its whole folder, or finish it with `paribench resume`",
            baseline.name(),
            cell.cell()
        );
    }
    Ok(())
}

/// A side always agrees with itself.
pub fn check_two_sides(baseline: Option<&Run>, run: &Run) -> Result<()> {
    let own = &run.manifest;
    if let Some(baseline) = baseline {
        let has_other_backend = own
            .backends
            .iter()
            .any(|info| baseline.manifest.backend(&info.name).is_none());
        ensure!(
            !baseline.is_copy_of(run) || has_other_backend,
            "{} and {} hold the same run, which would always pass; gate a new run against it",
            baseline.name(),
            run.name()
        );
    } else if let [first, others @ ..] = &own.backends[..] {
        for other in others {
            let is_asked_alike =
                first.engine == other.engine && own.asks_alike([&first.name, &other.name]);
            ensure!(
                !(is_asked_alike && pairing::are_one_server(own, [first, other])),
                "{} and {} are one server and model, and would be sent the same requests; correct \
                 one of the URLs",
                first.name,
                other.name
            );
        }
    }
    Ok(())
}

pub fn check_gate_has_work(plan: &Run, baseline: Option<&Run>) -> Result<()> {
    if let Some(baseline) = baseline {
        let missing = pairing::between(baseline, plan)?.missing;
        ensure!(
            missing.is_empty(),
            "the gate cannot pass, since this run lacks the baseline's {}; run those too, or \
             export one backend with `paribench baseline --backend NAME`",
            some_of(&missing)
        );
        return Ok(());
    }
    ensure!(
        has_only_a_minimum(plan, Limits::default()) || compares_within(plan),
        "--gate has nothing to check; add a second --backend or a --baseline, or give no limit \
         but --min-score PERCENT"
    );
    Ok(())
}

fn compares_within(plan: &Run) -> bool {
    !pairing::within(plan, usual_pairing(plan, Limits::default()))
        .pairs
        .is_empty()
}

/// Why a check cannot pass even if nothing differs. Most name a task at one size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Hopeless {
    /// How many samples it has, and the fewest that could pass.
    TooFewForScore(String, u64, Option<u64>),
    TooFewForKl(String, u64),

    BaselineHasNoKl,
    OneRound,
    NoDriftAllowance,
}

pub fn hopeless_checks(plan: &Run, baseline: Option<&Run>) -> BTreeSet<Hopeless> {
    let mut found = BTreeSet::new();
    if baseline.is_none() && !compares_within(plan) {
        return found;
    }
    for side in plan.cells() {
        let (workload, samples) = (side.workload(), side.planned().samples);
        let (limits, work) = (workload.limits, || side.cell().work_label());
        let fewest = PairedScores::fewest_that_can_pass(limits.score_drop());
        let is_optional = workload.label_free && limits.max_score_drop.is_none();
        let needs_score = !workload.metrics.is_empty()
            && limits.needs_score()
            && !is_optional
            && !workload.may_double;
        if needs_score && fewest.is_none_or(|fewest| fewest > samples) {
            found.insert(Hopeless::TooFewForScore(work(), samples, fewest));
        }
        if limits.checks_kl() && samples < FEWEST_PROMPTS {
            found.insert(Hopeless::TooFewForKl(work(), samples));
        }
        if limits.checks_kl() && baseline.is_some_and(|run| !run.manifest.has(Pass::KL)) {
            found.insert(Hopeless::BaselineHasNoKl);
        }
        if !limits.checks_speed() {
            continue;
        }
        if baseline
            .into_iter()
            .chain([plan])
            .any(|run| run.manifest.rounds < 2)
        {
            found.insert(Hopeless::OneRound);
        }
        if limits.drift.is_none() && (baseline.is_some() || !plan.manifest.interleaved) {
            found.insert(Hopeless::NoDriftAllowance);
        }
    }
    found
}
