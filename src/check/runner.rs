//! Tries each rule on each backend, and repeats a failure that chance could explain.

use std::path::Path;

use anyhow::{Result, bail};

use super::allowed::Allowed;
use super::ask::Stop;
use super::matrix::{Matrix, RuleResult, RuleVerdict, TestedBackend};
use super::rule::{Rule, Tried};
use super::subject::{Options, Subject};
use crate::backend::BackendSpec;
use crate::config::Settings;
use crate::model::{Manifest, Origin, Spent};
use crate::progress::Progress;
use crate::servers::Servers;

use crate::{runtime, secret};

pub struct Plan {
    pub backends: Vec<BackendSpec>,
    pub settings: Settings,

    pub rules: Vec<&'static Rule>,
    pub options: Options,
    pub allowed: Allowed,
}

/// Launched servers write their logs under `folder`.
pub fn run(plan: &Plan, folder: &Path, progress: &Progress) -> Result<Matrix> {
    let manifest = Manifest::new(Origin::Measured);
    let mut matrix = Matrix {
        format: manifest.format,
        version: manifest.version,
        created: manifest.created,
        warnings: plan.allowed.remarks.clone(),
        ..Matrix::default()
    };
    let mut servers = Servers::new(&plan.settings, progress);
    servers.connect(&plan.backends)?;
    for (place, spec) in plan.backends.iter().enumerate() {
        if servers.needs_start(&spec.name, 0)
            && let Err(error) = servers.start(&spec.name, 0, folder)
        {
            if runtime::interrupted() || plan.backends.len() == 1 {
                return Err(error);
            }
            servers.give_up(&spec.name, &error);
        }
        let mut tested = TestedBackend {
            info: servers.infos().remove(place),
            spent: Spent::default(),
        };
        let endings = match servers.get(&spec.name) {
            Some(backend) => {
                let tokenizer = match servers.tokenizer_of(std::slice::from_ref(&backend)) {
                    Ok(tokenizer) => tokenizer,
                    Err(error) if place == 0 => return Err(error),
                    Err(error) => {
                        matrix.warnings.push(secret::scrub(&format!(
                            "{} was checked without a tokenizer: {error:#}",
                            spec.name
                        )));
                        None
                    }
                };
                backend.guard_against_logprobs();
                let subject = Subject::new(&backend, tokenizer.as_ref(), plan.options);
                let endings = try_all(&plan.rules, &subject, &mut tested, progress)?;
                for (id, message) in subject.passing_failures.take() {
                    matrix.warnings.push(secret::scrub(&format!(
                        "{id} failed at first on {}, and then held: {message}",
                        spec.name
                    )));
                }
                endings
            }
            None => vec![Err(Stop::Skip("the server did not start".into())); plan.rules.len()],
        };
        for (rule, ending) in plan.rules.iter().zip(endings) {
            let result = result_of(rule, &spec.name, ending, &plan.allowed)?;
            matrix.results.push(result);
        }
        matrix.backends.push(tested);
        servers.stop_launched();
    }
    matrix.warnings.extend(plan.allowed.stale(&matrix.results));
    Ok(matrix.judged())
}

fn try_all(
    rules: &[&Rule],
    subject: &Subject,
    tested: &mut TestedBackend,
    progress: &Progress,
) -> Result<Vec<Tried>> {
    let label = format!("checking {}", tested.info.name);
    let mut stage = progress.stage(label, Some(rules.len() as u64));
    let mut endings = Vec::new();
    for rule in rules {
        runtime::check_interrupt()?;
        if let Some(why) = &tested.info.gave_up {
            endings.push(Err(Stop::Skip(why.clone())));
            continue;
        }
        let mut ending = try_until_sure(rule, subject);
        // The stress rules judge one mix, so it takes them all to tell what went wrong.
        let is_last_rule = endings.len() + 1 == rules.len();
        let may_give_up = rule.group() != "stress" || is_last_rule;
        let has_failed = matches!(ending, Err(Stop::Fail { .. }));
        let was_refused = subject.has_refused.get() && subject.has_ever_answered();
        let is_lost = may_give_up && (has_failed || was_refused) && !subject.is_responsive();
        if may_give_up {
            subject.has_refused.set(false);
        }
        if is_lost {
            if let Err(Stop::Fail { message, .. }) = &mut ending {
                *message += "; the server has answered nothing since";
            }
            tested.info.gave_up = Some(format!("the server stopped answering in {}", rule.id));
        }
        endings.push(ending);
        stage.advance();
    }
    tested.spent = subject.spent.get();
    Ok(endings)
}

/// An exact rule that was broken once has failed. A statistical one must fail twice more in four
/// tries, each with measurements of its own.
fn try_until_sure(rule: &Rule, subject: &Subject) -> Tried {
    const MORE_TRIES: u32 = 4;
    const MORE_FAILURES: u32 = 2;
    subject.attempt.set(0);
    subject.has_broken_down.set(false);
    let first = (rule.test)(subject);
    let Err(Stop::Fail { message, .. }) = &first else {
        return first;
    };
    if !rule.is_statistical() || subject.has_broken_down.get() {
        return first;
    }
    let mut outcome = Err(Stop::Untried(format!(
        "it failed once, and could not be tried again ({message})"
    )));
    let mut failures = 0;
    for attempt in 1..=MORE_TRIES {
        subject.begin_again(attempt);
        match (rule.test)(subject) {
            Ok(held) => outcome = Ok(held),
            Err(Stop::Skip(_)) => {}
            Err(Stop::Fail { .. })
                if failures + 1 < MORE_FAILURES && !subject.has_broken_down.get() =>
            {
                failures += 1
            }
            stopped => return stopped,
        }
    }
    if outcome.is_ok() {
        let mut passing_failures = subject.passing_failures.borrow_mut();
        passing_failures.push((rule.id, message.clone()));
    }
    outcome
}

fn result_of(rule: &Rule, backend: &str, ending: Tried, allowed: &Allowed) -> Result<RuleResult> {
    let (verdict, message, reproduce) = match ending {
        Ok(message) => (RuleVerdict::Pass, message, None),
        Err(Stop::Skip(why)) => (RuleVerdict::Skipped, why, None),
        Err(Stop::Untried(why)) => (RuleVerdict::Inconclusive, why, None),
        Err(Stop::Fail { message, reproduce }) if allowed.allows(rule.id, backend) => {
            (RuleVerdict::Allowed, message, Some(reproduce))
        }
        Err(Stop::Fail { message, reproduce }) => (RuleVerdict::Fail, message, Some(reproduce)),
        Err(Stop::Interrupted) => bail!("interrupted"),
    };
    Ok(RuleResult {
        id: rule.id.into(),
        backend: backend.into(),
        verdict,
        message: secret::scrub(&message),
        reproduce,
    })
}
