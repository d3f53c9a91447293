//! What can be said of a gate before any request is sent.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::gather::{has_only_a_minimum, usual_pairing};
use crate::analysis::compare::{FEWEST_PROMPTS, pairing};
use crate::model::{Limits, Origin, Pass};
use crate::stats::PairedScores;
use crate::store::Run;
use crate::wording::{sample_ids, some_of};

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
            "{}: {} samples no longer pair with {} ({}): {cause}. Restore that, or record a new \
             baseline",
            after.cell().work_label(),
            ids.len(),
            baseline.name(),
            sample_ids(&ids)
        );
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
    NothingToJudge(String),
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
        let is_left_to_parity = workload.label_free && limits.leave_scores_to_parity();
        let needs_score =
            !workload.metrics.is_empty() && limits.checks_score() && !is_left_to_parity;
        if needs_score && fewest.is_none_or(|fewest| fewest > samples) {
            found.insert(Hopeless::TooFewForScore(work(), samples, fewest));
        }
        if workload.label_free && !limits.checks_kl() && limits.max_diverged.is_none() {
            found.insert(Hopeless::NothingToJudge(work()));
        }
        if limits.checks_kl() && samples < FEWEST_PROMPTS {
            found.insert(Hopeless::TooFewForKl(work(), samples));
        }
        if limits.checks_kl() && baseline.is_some_and(|run| !run.manifest.has(Pass::KL)) {
            found.insert(Hopeless::BaselineHasNoKl);
        }
        if limits.max_slowdown.is_none() {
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
