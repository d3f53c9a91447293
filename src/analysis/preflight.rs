//! What can be said of a gate before any request is sent.

use anyhow::{Result, bail, ensure};

use super::compare::pairing;
use super::gate::{FEWEST_PROMPTS, has_only_a_minimum, usual_pairing};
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

/// Warnings for checks that cannot pass even if nothing differs.
pub fn too_few_to_pass(plan: &Run, baseline: Option<&Run>) -> Vec<String> {
    let has_baseline = baseline.is_some();
    let mut warnings = Vec::new();
    if !has_baseline && !compares_within(plan) {
        return warnings;
    }
    for side in plan.cells() {
        let (limits, samples, work) = (
            side.workload().limits,
            side.planned().samples,
            side.cell().work_label(),
        );
        match PairedScores::fewest_that_can_pass(limits.score_drop()) {
            _ if side.workload().metrics.is_empty() || !limits.checks_score() => {}
            _ if side.workload().label_free && limits.leave_scores_to_parity() => {}
            Some(fewest) if fewest <= samples => {}
            Some(fewest) => warnings.push(format!(
                "{work}: {samples} samples cannot pass the gate even if none changes; that takes \
                 at least {fewest} (--samples)"
            )),
            None => warnings.push(format!(
                "{work}: no number of samples can rule out so small a drop; raise --max-score-drop"
            )),
        }
        if side.workload().label_free && !limits.checks_kl() && limits.max_diverged.is_none() {
            warnings.push(format!(
                "{work} has no labels, so give --max-diverged or --max-kl to gate on its replies"
            ));
        }
        if limits.checks_kl() && samples < FEWEST_PROMPTS {
            warnings.push(format!(
                "{work}: {samples} samples cannot pass the check of KL; that takes at least \
                 {FEWEST_PROMPTS} (--samples)"
            ));
        }
        if limits.checks_kl() && baseline.is_some_and(|run| !run.manifest.has(Pass::KL)) {
            warnings.push(
                "the check of KL cannot pass, since the baseline was recorded without --kl; \
                 record it again"
                    .into(),
            );
        }
        if limits.max_slowdown.is_some()
            && baseline
                .into_iter()
                .chain([plan])
                .any(|run| run.manifest.rounds < 2)
        {
            warnings.push(
                "a speed check cannot pass on one round; use --rounds 5, for any baseline too"
                    .into(),
            );
        }
        if limits.max_slowdown.is_some()
            && limits.drift.is_none()
            && (has_baseline || !plan.manifest.interleaved)
        {
            warnings.push(
                "a speed check between sides that do not take turns cannot pass without --drift \
                 PERCENT"
                    .into(),
            );
        }
    }
    warnings.sort();
    warnings.dedup();
    warnings
}
