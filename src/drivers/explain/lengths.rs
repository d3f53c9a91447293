//! Sends texts of our own at every doubling of length from one token up, and bisects an onset.

use anyhow::Result;

use super::causes::Observed;
use super::lab::{Lab, OverBudget};
use super::query::{
    BASELINE, BothHeard, CANDIDATE, Condition, Query, any_was_warm, apart, gap_between, gaps,
    mean_gap,
};
use super::shape::{self, Rung};
use super::witness::{Witness, worst_token};
use crate::model::Prompt;
use crate::stats::mean;
use crate::tokens::gap;

/// Growth shows well by this length, so the sweep goes there even from shorter samples.
const LONG: u64 = 512;
/// A longer rung's last tokens are decoded, which measures several for the price of one prefill.
const SHORT: u64 = 8;
const DECODED: u64 = 4;
/// A rung has up to this many texts, if it is short and if it is not.
const MOST_TEXTS: [u64; 2] = [24, 6];
/// Each side may spend this share of the tokens that are left. The rest is for what follows.
const SHARE: f64 = 0.3;
/// Our texts show the fault if their gap is this share of the samples'.
const SHOWS: f64 = 0.05;
/// A reader can see this KL at a token in the probabilities.
const VISIBLE_KL: f64 = 0.01;

/// The queries of one length, and what came of them.
struct Swept {
    rung: Rung,
    witness: Witness,
}

fn lengths_up_to(top: u64) -> Vec<u64> {
    let doublings = (0..).map(|power| 1 << power);
    doublings
        .take_while(|length| length + length / 4 < top)
        .chain([top])
        .collect()
}

fn queries_of(lab: &mut Lab, length: u64, tokens: u64) -> Result<Vec<Query>> {
    let mut queries = Vec::new();
    for place in 0..(tokens / length).clamp(1, MOST_TEXTS[usize::from(length > SHORT)]) {
        // No text begins as another does, since a server may ignore the salt.
        let number = 100 * length + place;
        queries.push(match length {
            // All texts may begin with one special token, so theirs is a word without it.
            1 => {
                let word = lab.encode(&Prompt::text(lab.own_text(number, 1)))?;
                Query::of_ids(&word[word.len().saturating_sub(1)..], 1)
            }
            2..=SHORT => Query::of_ids(&lab.own_ids(number, length)?, 1),
            _ => Query::of_ids(&lab.own_ids(number, length + 1 - DECODED)?, DECODED),
        });
    }
    Ok(queries)
}

fn sweep(lab: &mut Lab, longest: u64) -> Result<Vec<Swept>> {
    let tokens = (lab.tokens_left() as f64 * SHARE) as u64;
    let windows = lab.cells.iter().filter_map(|cell| cell.backend()?.context);
    let top = longest
        .max(LONG.min(tokens / 6))
        .min(windows.min().unwrap_or(u64::MAX).saturating_sub(2));
    let (lengths, mut groups) = (lengths_up_to(top.max(2)), Vec::new());
    for length in &lengths {
        groups.push(queries_of(lab, *length, tokens / lengths.len() as u64)?);
    }
    let mut all = lab.ask_both(&groups.concat(), Condition::Alone)?;
    let mut measured = Vec::new();
    for (tokens, queries) in lengths.into_iter().zip(groups) {
        let heard: BothHeard = all
            .each_mut()
            .map(|rest| rest.drain(..queries.len()).collect());
        let mut gaps = Vec::new();
        for (ours, theirs) in heard[BASELINE].iter().zip(&heard[CANDIDATE]) {
            let each = gap::by_token(&ours.response.logprobs, &theirs.response.logprobs);
            if each.is_empty() {
                gaps.extend(gap_between(ours, theirs));
            }
            gaps.extend(each.into_iter().map(|(_, gap)| gap));
        }
        if !gaps.is_empty() {
            measured.push(Swept {
                rung: Rung { tokens, gaps },
                witness: Witness {
                    queries,
                    condition: Condition::Alone,
                    heard,
                },
            });
        }
    }
    Ok(measured)
}

/// `longest` is the samples' length with their replies, `level` their gap, and `noise_share` the
/// part of that which is rounding.
pub fn examine(
    lab: &mut Lab,
    seen: &mut Observed,
    longest: u64,
    level: f64,
    noise_share: Option<f64>,
) -> Result<Option<Witness>> {
    let (rungs, mut witnesses): (Vec<Rung>, Vec<Witness>) = sweep(lab, longest)?
        .into_iter()
        .map(|own| (own.rung, own.witness))
        .unzip();
    let Some(top) = rungs.last().map(|rung| rung.tokens) else {
        seen.note(
            "lengths",
            None,
            "The two sides did not both give logprobs after token ids.",
        );
        return Ok(None);
    };
    if witnesses.iter().any(|own| any_was_warm(&own.heard)) {
        seen.was_warm = true;
        seen.note(
            "lengths",
            None,
            "Texts that were meant to be cold hit a server's cache.",
        );
        return Ok(None);
    }
    let long = (top / 4).max(4 * SHORT).min(top);
    let of_long = Vec::from_iter(
        rungs
            .iter()
            .filter(|rung| rung.tokens >= long)
            .map(Rung::gap),
    );
    let shows = of_long.iter().any(|gap| *gap >= SHOWS * level);
    let message = format!(
        "On texts of our own, the nats between the logprobs are {} tokens.",
        shape::in_words(&rungs)
    );
    if !shows {
        seen.note(
            "lengths",
            Some(false),
            message
                + " That is far less than on the samples, so the fault needs something that they \
                   have.",
        );
        return Ok(None);
    }
    seen.note("lengths", Some(true), message);
    if let Some(place) = shape::onset(&rungs) {
        let threshold = (rungs[place - 1].gap() * rungs[place].gap())
            .sqrt()
            .max(rungs[place].gap() / 1000.0);
        // A rung's gap is that of its last few tokens.
        let bounds = (
            rungs[place - 1].tokens.saturating_sub(DECODED).max(1),
            rungs[place].tokens,
        );
        seen.onset = Some(bounds);
        return match find_onset(lab, seen, bounds, threshold) {
            Err(error) if error.is::<OverBudget>() => {
                seen.note(
                    "onset",
                    None,
                    format!("It was not found to the token, since {error}."),
                );
                Ok(Some(witnesses.swap_remove(place)))
            }
            found => Ok(found?.or(Some(witnesses.swap_remove(place)))),
        };
    }
    let level = mean(&of_long).unwrap_or(level);
    seen.growth = shape::growth(&rungs, long).filter(|_| top >= 8 * SHORT);
    if rungs[0].tokens == 1 {
        seen.is_at_one_token = shape::is_at_one_token(&rungs[0], level, noise_share);
        let doubt = if seen.is_at_one_token.is_none() {
            " Rounding is large there, and could account for that."
        } else {
            ""
        };
        let message = format!(
            "After one token they are {} nats apart, and after long prompts {}.{doubt}",
            apart(mean(&rungs[0].gaps).unwrap_or(0.0)),
            apart(level)
        );
        seen.note("one token", seen.is_at_one_token, message);
    }
    let beyond_rounding = (level / 4.0).min(10.0 * rungs[0].gap());
    let is_clear = |(rung, witness): (&Rung, &Witness)| {
        let mut pairs = witness.heard[BASELINE]
            .iter()
            .zip(&witness.heard[CANDIDATE]);
        let is_visible =
            pairs.any(|(a, b)| worst_token(a, b).is_some_and(|(_, kl)| kl >= VISIBLE_KL));
        is_visible
            && rung.gap() >= beyond_rounding
            && (rung.tokens > 1 || seen.is_at_one_token == Some(true))
    };
    let place = rungs.iter().zip(&witnesses).position(is_clear);
    Ok(place.map(|place| witnesses.swap_remove(place)))
}

/// Narrows the bounds on prefixes of one text, which share the cache, and then tries the two ends
/// cold on other texts.
fn find_onset(
    lab: &mut Lab,
    seen: &mut Observed,
    (mut agrees, mut departs): (u64, u64),
    threshold: f64,
) -> Result<Option<Witness>> {
    let (ids, salt) = (lab.own_ids(0, departs)?, lab.fresh_salt());
    departs = departs.min(ids.len() as u64);
    let mut parts = 3;
    while departs > agrees + 1 {
        let mut lengths = Vec::from_iter(
            (1..parts).map(|part| agrees + ((departs - agrees) * part).div_ceil(parts)),
        );
        lengths.dedup();
        lengths.retain(|length| *length < departs);
        let prefix = |length: &u64| Query {
            salt: Some(salt.clone()),
            ..Query::of_ids(&ids[..*length as usize], 1)
        };
        let heard = lab.ask_both(
            &Vec::from_iter(lengths.iter().map(prefix)),
            Condition::Alone,
        )?;
        for (place, length) in lengths.iter().enumerate() {
            if gap_between(&heard[BASELINE][place], &heard[CANDIDATE][place]) >= Some(threshold) {
                departs = *length;
                break;
            }
            agrees = *length;
        }
        // Where prefixes are cheap, more of them at once save launches.
        let hits = heard.iter().all(|all| {
            all.iter()
                .any(|own| own.response.usage.cached_tokens > Some(agrees / 2))
        });
        parts = if hits { 8 } else { 2 };
    }
    let mut ends = [Vec::new(), Vec::new()];
    for number in 1..=(lab.tokens_left() / (8 * departs)).clamp(1, 3) {
        ends[0].push(Query::of_ids(&lab.own_ids(2 * number, agrees)?, 1));
        ends[1].push(Query::of_ids(&lab.own_ids(2 * number + 1, departs)?, 1));
    }
    let mut below = lab.ask_both(&ends.concat(), Condition::Alone)?;
    let above = below.each_mut().map(|all| all.split_off(ends[0].len()));
    let before = mean_gap(&below[BASELINE], &below[CANDIDATE]).unwrap_or(0.0);
    let after = mean(&gaps(&above[BASELINE], &above[CANDIDATE])).unwrap_or(0.0);
    let message = format!(
        "Bisecting one text led to token {departs}. On other texts, cold, the logprobs are {} \
         nats apart after {agrees} tokens and {} after {departs}.",
        apart(before),
        apart(after)
    );
    if before >= threshold || after < threshold {
        seen.note("onset", None, message + " So the onset is not that sharp.");
        seen.onset
            .take_if(|(lowest, _)| before >= threshold && agrees <= *lowest);
        return Ok(None);
    }
    seen.note("onset", Some(true), message);
    seen.onset = Some((agrees, departs));
    let [_, queries] = ends;
    Ok(Some(Witness {
        queries,
        condition: Condition::Alone,
        heard: above,
    }))
}
