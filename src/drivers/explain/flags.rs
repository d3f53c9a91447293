//! Finds the launch flags that a fault needs, by taking the baseline's value for one after another.

use anyhow::Result;
use url::Url;

use super::causes::Observed;
use super::conditions::SHOWS;
use super::lab::Lab;
use super::query::{BASELINE, CANDIDATE, Heard, mean_gap};
use super::witness::Witness;
use crate::backend::Launch;
use crate::servers::{differing_settings, setting_of, with_setting_of};
use crate::wording::counted;
use crate::{runtime, secret};

/// `None` if the server gave nothing to judge by.
fn still_shows(witness: &Witness, now: &[Heard]) -> Option<bool> {
    let [ours, theirs] = &witness.heard;
    if !witness.is_of_replies() {
        return Some(mean_gap(ours, now)? >= SHOWS * mean_gap(ours, theirs)?);
    }
    if now.iter().all(|heard| !heard.response.is_ok()) {
        return None;
    }
    // Another flag may turn a tie, so a reply need only be more like the faulty one.
    let likeness = |before: &[Heard]| {
        let mut sum = 0.0;
        for (a, b) in before.iter().zip(now) {
            let (a, b) = (&a.response, &b.response);
            sum += strsim::normalized_levenshtein(&a.message(true), &b.message(true));
            sum += f64::from(a.usage.prompt_tokens == b.usage.prompt_tokens);
        }
        sum
    };
    Some(likeness(theirs) > likeness(ours))
}

fn in_words(name: &str, [baseline, candidate]: &[Launch; 2]) -> String {
    match (setting_of(candidate, name), setting_of(baseline, name)) {
        (Some(own), _) => secret::hide_in_command(&own),
        (None, other) => format!(
            "no {}",
            secret::hide_in_command(&other.unwrap_or(name.into()))
        ),
    }
}

/// The candidate's settings without which the fault goes away. There are none unless we launch both sides.
pub fn needed(lab: &mut Lab, seen: &mut Observed, witness: &Witness) -> Result<Vec<String>> {
    let [Some(ours), Some(theirs)] = lab.specs.clone() else {
        return Ok(Vec::new());
    };
    let ports = [&ours.url, &theirs.url].map(|url| {
        Url::parse(url)
            .ok()
            .and_then(|url| url.port())
            .unwrap_or(0)
            .to_string()
    });
    let (Some(ours), Some(theirs)) = (ours.launch, theirs.launch) else {
        return Ok(Vec::new());
    };
    let launches = [ours, theirs];
    let names = differing_settings(launches.each_ref(), [&ports[BASELINE], &ports[CANDIDATE]]);
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (mut faulty, mut needed, mut untried) =
        (launches[CANDIDATE].clone(), Vec::new(), Vec::new());
    for name in &names {
        let changed = with_setting_of(&faulty, &launches[BASELINE], name);
        let Some(changed) = changed.filter(|changed| lab.relaunch(changed).is_ok()) else {
            runtime::check_interrupt()?;
            untried.push(in_words(name, &launches));
            continue;
        };
        let mut shows = || {
            anyhow::Ok(still_shows(
                witness,
                &lab.ask(CANDIDATE, &witness.queries, witness.condition)?,
            ))
        };
        let mut is_there = shows()?;
        if is_there != Some(true) {
            is_there = shows()?;
        }
        match is_there {
            Some(true) => faulty = changed,
            Some(false) => needed.push(in_words(name, &launches)),
            None => untried.push(in_words(name, &launches)),
        }
    }
    let differ = format!(
        "The launches differ in {}.",
        counted(names.len() as u64, "setting")
    );
    let mut message = match &needed[..] {
        [] if untried.len() == names.len() => differ,
        [] => format!("{differ} The fault stays when the candidate takes the baseline's values."),
        all => {
            let others = if all.len() + untried.len() < names.len() {
                ", and stays when it takes the others"
            } else {
                ""
            };
            format!(
                "{differ} The fault goes when the candidate takes the baseline's value for \
                 `{}`{others}.",
                all.join("` or `")
            )
        }
    };
    if !untried.is_empty() {
        message += &format!(
            " It could not be tried with the baseline's value for `{}`.",
            untried.join("` or `")
        );
    }
    let was_tried = untried.len() < names.len();
    seen.note("flags", was_tried.then_some(!needed.is_empty()), message);
    Ok(needed)
}
