//! Runs the experiments in their order, and writes what came of them into the run folder.

use std::path::Path;

use anyhow::{Result, ensure};

use super::causes::{Observed, conclusion};
use super::conditions::{SHOWS, by_logprobs, find_condition, try_prefilled};
use super::lab::{Lab, OverBudget};
use super::query::{
    BASELINE, CANDIDATE, Condition, Query, SIDE_NAMES, any_was_warm, apart, mean_gap,
    side_with_wrong_picks,
};
use super::replies::{RepliesFound, Rounding};
use super::suspects::{BadSample, Trail, trail_of, uncached_tokens};
use super::witness::Witness;
use super::{flags, lengths, replies, stored};
use crate::analysis::{Findings, Measure, Verdict};
use crate::backend::{self, BackendSpec};
use crate::config::{self, Flags, ResolvedSuite, Settings};
use crate::drivers::backends::{backends, check_same_spec};
use crate::drivers::baseline::findings_of;
use crate::drivers::outcome::write_derived_files;
use crate::model::{Explanation, KlLimit, Limits, Origin, Prompt, RootCause};
use crate::progress::Progress;
use crate::report::{self, Format};
use crate::stats::mean;
use crate::store::{self, RunCell, Writer};
use crate::wording::counted;

/// The name by which `--backend` gives a live server for a stored baseline.
const LIVE_BASELINE: &str = "baseline";

/// `flags` may give backends again, as for a run that is resumed.
pub fn explain(
    folder: &Path,
    suite_file: Option<&str>,
    flags: &Flags,
    progress: &Progress,
) -> Result<Explanation> {
    let (run, _lock) = Writer::reopen(folder)?.close();
    ensure!(
        matches!(run.manifest.origin, Origin::Measured | Origin::Merged),
        "{} was imported or exported, so it has no prompts to send; explain the run that was gated",
        run.name()
    );
    let stored = config::stored_flags(&run)?;
    let mut findings = findings_of(run)?;
    if findings.compared.verdict.is_none() {
        findings = Findings::of_gate(findings.baseline, findings.subject, None, Limits::default())?;
    }
    let specs = |trail: &Trail| specs_of(trail, &stored, suite_file, flags, progress);
    inquire(&findings, &Settings::of(&stored), specs, progress)
}

/// For a run of `suite` that has just ended, so that its launch commands are at hand.
pub fn explain_launched(
    findings: &Findings,
    suite: &ResolvedSuite,
    progress: &Progress,
) -> Result<Explanation> {
    let spec_of = |cell: RunCell| {
        suite
            .backends
            .iter()
            .find(|spec| spec.name == cell.cell().backend)
            .cloned()
    };
    inquire(
        findings,
        &suite.settings,
        |trail| Ok(trail.cells.map(spec_of)),
        progress,
    )
}

fn inquire(
    findings: &Findings,
    settings: &Settings,
    specs: impl FnOnce(&Trail) -> Result<[Option<BackendSpec>; 2]>,
    progress: &Progress,
) -> Result<Explanation> {
    let run = findings.subject.run();
    let mut explanation = Explanation {
        format: 1,
        gate_uncached_tokens: uncached_tokens(run)?,
        ..Explanation::default()
    };
    match trail_of(findings)? {
        Some(trail) => {
            // Nothing is timed, flushed or profiled here, so the servers need not be able to.
            let settings = Settings {
                equal_work: false,
                profile: false,
                caches: Vec::new(),
                ..settings.clone()
            };
            let mut lab = Lab::open(
                trail.cells,
                specs(&trail)?,
                2 * explanation.gate_uncached_tokens,
                &settings,
                progress,
            )?;
            follow(findings, &trail, &mut lab, &mut explanation)?;
        }
        None => (explanation.cause, explanation.finding) = without_a_trail(findings),
    }
    for (name, format) in [
        (store::EXPLANATION, Format::Json),
        ("explain.md", Format::Markdown),
    ] {
        store::replace_file(
            &run.folder.join(name),
            report::explanation(&explanation, format)?.as_bytes(),
        )?;
    }
    // The page of a run that was not gated has no verdict to explain.
    if run.manifest.gate {
        write_derived_files(findings)?;
    }
    Ok(explanation)
}

fn without_a_trail(findings: &Findings) -> (RootCause, String) {
    let failed = findings
        .compared
        .checks
        .iter()
        .find(|check| check.verdict == Verdict::Fail);
    let (cause, sentence) = match failed.map(|check| check.measure) {
        Some(measure) if Measure::SPEEDS.contains(&measure) => (
            RootCause::Unknown,
            "The gate failed on speed, and the outputs agree; run it again with --profile to see \
             where the time goes.",
        ),
        Some(Measure::Score | Measure::Requests) => (
            RootCause::Unknown,
            "The gate failed, but not on greedy replies that differ between two sides, so there \
             is nothing to ask again; read the answers in report.html.",
        ),
        _ if findings.compared.verdict == Some(Verdict::Pass) => (
            RootCause::None,
            "The gate passed, so there is no fault to explain.",
        ),
        _ => (
            RootCause::None,
            "Nothing that this run measured differs by more than rounding could explain; the \
             gate's report says why it did not pass.",
        ),
    };
    (cause, sentence.into())
}

/// The baseline has none if it is stored and no server is given for it, or if its server is down.
fn specs_of(
    trail: &Trail,
    stored: &Flags,
    suite_file: Option<&str>,
    flags: &Flags,
    progress: &Progress,
) -> Result<[Option<BackendSpec>; 2]> {
    let mut flags = flags.clone();
    let is_stored = !std::ptr::eq(trail.cells[BASELINE].run, trail.cells[CANDIDATE].run);
    let is_of_the_run = stored.backend.iter().any(|spec| spec.name == LIVE_BASELINE);
    let mut live = flags
        .backend
        .extract_if(.., |spec| {
            is_stored && !is_of_the_run && spec.name == LIVE_BASELINE
        })
        .last();
    let all = backends(stored, suite_file, &flags)?;
    let spec_of = |side: usize| {
        all.iter()
            .find(|spec| spec.name == trail.cells[side].cell().backend)
            .cloned()
    };
    let mut specs = [spec_of(BASELINE).filter(|_| !is_stored), spec_of(CANDIDATE)];
    for spec in specs.iter().flatten() {
        check_same_spec(stored, spec)?;
    }
    if let Some(spec) = specs[BASELINE]
        .take_if(|spec| spec.launch.is_none() && !backend::answers_at(&spec.url).unwrap_or(false))
    {
        progress.note(format!(
            "{} does not answer, so its stored answers stand for it",
            spec.name
        ));
    }
    if let Some(mut spec) = live.take() {
        spec.extra_body = stored.added_fields();
        specs[BASELINE] = Some(spec);
    }
    Ok(specs)
}

fn describe(cell: RunCell, name: &str) -> String {
    let mut facts = Vec::new();
    if let Some(info) = cell.backend() {
        facts.push(info.engine_and_version());
        facts.extend(info.model_name().map(|model| format!("model {model}")));
        facts.extend(
            info.settings
                .iter()
                .map(|(name, value)| format!("{name} {value}")),
        );
    }
    facts.extend(
        cell.run
            .manifest
            .launch_commands
            .get(&cell.cell().backend)
            .map(|command| format!("launched with `{command}`")),
    );
    facts.retain(|fact| !fact.is_empty());
    format!("{name}: {}", facts.join("; "))
}

fn follow(
    findings: &Findings,
    trail: &Trail,
    lab: &mut Lab,
    explanation: &mut Explanation,
) -> Result<()> {
    let (names, mut seen, mut witness) = (&trail.comparison.labels, Observed::default(), None);
    let suspects = trail.suspects(lab.tokens_left())?;
    ensure!(
        !suspects.is_empty(),
        "the baseline has none of the samples that differ"
    );
    let mut inquest = Inquest {
        findings,
        trail,
        suspects: &suspects,
        lab,
        seen: &mut seen,
        witness: &mut witness,
    };
    let mut outcome = inquest.run();
    if let Some(witness) = &witness {
        let (specimen, script) = witness.exhibit(lab, names);
        (explanation.specimen, explanation.reproduce) = (Some(specimen), script);
        if outcome.is_ok()
            && !(seen.odd_side == Some(BASELINE) && witness.condition != Condition::Alone)
        {
            outcome = flags::needed(lab, &mut seen, witness).map(|flags| explanation.flags = flags);
        }
    }
    match outcome {
        Err(error) if error.is::<OverBudget>() => {
            seen.note(
                "budget",
                None,
                format!("The next experiment was left out, since {error}."),
            );
            seen.was_cut_short = true;
        }
        outcome => outcome?,
    }
    (explanation.cause, explanation.finding) = conclusion(&seen, names);
    if !explanation.flags.is_empty() {
        explanation.finding += &format!(" It comes with `{}`.", explanation.flags.join("` and `"));
    }
    explanation.onset_tokens = seen
        .onset
        .filter(|(agrees, departs)| agrees + 1 == *departs)
        .map(|(_, departs)| departs);
    explanation.odd_backend = seen.odd_side.map(|side| names[side].clone());
    explanation.experiments = seen.experiments;
    explanation.subject = Some(trail.comparison.subject());
    explanation.servers =
        Vec::from([BASELINE, CANDIDATE].map(|side| describe(trail.cells[side], &names[side])));
    explanation.uncached_tokens = lab.spent;
    Ok(())
}

struct Inquest<'a, 'b> {
    findings: &'a Findings,
    trail: &'a Trail<'a>,
    suspects: &'a [BadSample],
    lab: &'a mut Lab<'b>,
    seen: &'a mut Observed,
    /// The best so far, which outlasts an experiment that runs out of tokens.
    witness: &'a mut Option<Witness>,
}

impl Inquest<'_, '_> {
    fn run(&mut self) -> Result<()> {
        if !self.trail.is_in_logprobs {
            let comparison = self.trail.comparison;
            let rounding = Rounding {
                tie: comparison
                    .distributions
                    .tie_width(self.trail.cells[CANDIDATE].workload().limits),
                kl: KlLimit::OUTLIER
                    * comparison
                        .kl()
                        .map_or(0.0, |kl| kl.mean)
                        .max(KlLimit::USUAL_ROUNDING),
            };
            let queries = Vec::from_iter(self.suspects.iter().map(|own| own.as_written.clone()));
            if let RepliesFound::Done(witness) =
                replies::examine(self.lab, self.seen, &queries, rounding)?
            {
                *self.witness = witness;
                if self.seen.other_prompt {
                    stored::against_tokenizer(self.trail, self.suspects, self.seen);
                }
                return Ok(());
            }
        }
        self.in_logprobs()
    }

    fn in_logprobs(&mut self) -> Result<()> {
        let by_ids: Option<Vec<Query>> =
            self.suspects.iter().map(|own| own.by_ids.clone()).collect();
        let form = if by_ids.is_some() {
            "as the same token ids"
        } else {
            "as they were written"
        };
        let queries = by_ids.unwrap_or_else(|| {
            self.suspects
                .iter()
                .map(|own| own.as_written.clone())
                .collect()
        });
        let heard = self.lab.ask_both(&queries, Condition::Alone)?;
        let Some(now) = mean_gap(&heard[BASELINE], &heard[CANDIDATE]) else {
            self.seen.was_cut_short = true;
            self.seen.note(
                "alone",
                None,
                "The two sides did not both give logprobs this time.",
            );
            return Ok(());
        };
        let in_gate = mean(&Vec::from_iter(
            self.suspects.iter().filter_map(|own| own.gap),
        ))
        .filter(|_| self.trail.is_in_logprobs);
        let mut message = format!(
            "Sent again {form}, alone and cold, the worst {} logprobs {} nats apart",
            match queries.len() {
                1 => "sample has".into(),
                count => format!("{} have", counted(count as u64, "sample")),
            },
            apart(now)
        );
        message += &in_gate.map_or(".".into(), |gap| {
            format!("; in the gate it was {}.", apart(gap))
        });
        let level = in_gate.unwrap_or(now);
        let picker = side_with_wrong_picks(&heard);
        if now < SHOWS * level && picker.is_none() {
            self.seen.note("alone", Some(false), message);
            *self.witness = find_condition(self.lab, self.seen, &queries, level, &by_logprobs)?;
            // Part of it came again, and nothing brought out the rest.
            self.seen.comes_again |= now >= SHOWS * SHOWS * level;
            return Ok(());
        }
        self.seen.comes_again = true;
        self.seen.was_warm = any_was_warm(&heard);
        message += if self.seen.was_warm {
            " But a server reported cache hits."
        } else {
            " So it needs no batch and no cache hit."
        };
        self.seen.note("alone", Some(true), message);
        *self.witness = Some(Witness {
            queries: queries.clone(),
            condition: Condition::Alone,
            heard: heard.clone(),
        });
        if let Some(side) = picker
            && side_with_wrong_picks(&self.lab.ask_both(&queries, Condition::Alone)?) == picker
        {
            (self.seen.has_wrong_picks, self.seen.odd_side) = (true, picker);
            let message = format!(
                "In two tries, the {} passed over its likeliest token where there was no tie.",
                SIDE_NAMES[side]
            );
            self.seen.note("picks", Some(true), message);
            return Ok(());
        }
        let longest = queries
            .iter()
            .map(|query| query.sample.most_tokens())
            .max()
            .unwrap_or(0);
        let alone = Witness {
            queries,
            condition: Condition::Alone,
            heard,
        };
        *self.witness = Some(try_prefilled(self.lab, self.seen, alone, now)?);
        if self.seen.only_decoded {
            return Ok(());
        }
        self.by_shape(longest, now)
    }

    fn by_shape(&mut self, longest: u64, level: f64) -> Result<()> {
        stored::against_a_third(self.trail, self.suspects, self.seen)?;
        let noise_share = stored::bias_or_noise(self.findings, self.trail, self.seen)?;
        stored::logit_scale(self.findings, self.trail, self.seen, noise_share)?;
        let can_sweep =
            self.lab.has_live_baseline() && self.lab.encode(&Prompt::text("a".into())).is_ok();
        self.seen.lacks_live_baseline = !self.lab.has_live_baseline();
        if !can_sweep {
            stored::rungs(self.findings, self.trail, self.seen)?;
        } else if let Some(shorter) =
            lengths::examine(self.lab, self.seen, longest, level, noise_share)?
        {
            *self.witness = Some(shorter);
        }
        if self.seen.onset.is_none() {
            self.seen.odd_side = self.seen.noisy_side.or(self.seen.odd_side);
        }
        if self.seen.odd_side == Some(BASELINE) {
            self.seen.logit_factor = self.seen.logit_factor.map(f64::recip);
        }
        Ok(())
    }
}
