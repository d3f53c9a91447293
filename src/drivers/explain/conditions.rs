//! Does the fault show alone or only in a batch, cold or only on a cache hit, prefilled or only decoded?

use anyhow::Result;

use super::causes::Observed;
use super::lab::Lab;
use super::query::{
    BASELINE, BothHeard, CANDIDATE, Condition, Heard, Query, SIDE_NAMES, Wanted, Wording, apart,
    gap_between, mean_gap, wanting,
};
use super::witness::{Witness, shrink};
use crate::model::Response;
use crate::stats::mean;
use crate::tokens::gap;

/// A fault shows where the gap is this share of what it was. The worst samples were chosen, so some
/// fall is expected.
pub const SHOWS: f64 = 0.25;
/// It is gone where the gap is no more than this share.
const GONE: f64 = 0.2;

/// How far an answer is from what a side's own or the other side's tokens allow, alone and cold.
pub type Distance<'a> = &'a dyn Fn(&Query, &Heard, [&Heard; 2]) -> Option<f64>;

/// The two references are the same side's, and the other side's.
pub fn by_logprobs(_: &Query, heard: &Heard, [_, other]: [&Heard; 2]) -> Option<f64> {
    gap_between(other, heard)
}

/// One sending of the queries under a condition.
struct Sighting {
    /// The side that is further off, and how far.
    side: usize,
    distance: f64,
    witness: Witness,
}

fn sighting(
    queries: &[Query],
    condition: Condition,
    heard: BothHeard,
    references: &BothHeard,
    distance: Distance,
) -> Sighting {
    let of_side = |side: usize| {
        let each = queries.iter().enumerate().filter_map(|(place, query)| {
            distance(
                query,
                &heard[side][place],
                [&references[side][place], &references[1 - side][place]],
            )
        });
        mean(&Vec::from_iter(each)).unwrap_or(0.0)
    };
    let side = if of_side(BASELINE) > of_side(CANDIDATE) {
        BASELINE
    } else {
        CANDIDATE
    };
    let distance = of_side(side);
    Sighting {
        side,
        distance,
        witness: Witness {
            queries: queries.to_vec(),
            condition,
            heard,
        },
    }
}

/// Sends the queries alone and then under the condition. Returns both distances, and what was seen
/// if the fault shows only under it.
fn contrast(
    lab: &mut Lab,
    queries: &[Query],
    condition: Condition,
    level: f64,
    distance: Distance,
) -> Result<([f64; 2], Option<Sighting>)> {
    let references = lab.ask_both(&wanting(queries, Wanted::Logprobs), Condition::Alone)?;
    let heard = match queries[0].wants {
        Wanted::Logprobs => references.clone(),
        _ => lab.ask_both(queries, Condition::Alone)?,
    };
    let alone = sighting(queries, Condition::Alone, heard, &references, distance);
    let heard = lab.ask_both(queries, condition)?;
    let under = sighting(queries, condition, heard, &references, distance);
    let shows = under.distance >= SHOWS * level && alone.distance <= GONE * under.distance;
    Ok(([alone.distance, under.distance], shows.then_some(under)))
}

/// For a fault that does not show alone and cold. `level` is its distance in the gate.
pub fn find_condition(
    lab: &mut Lab,
    seen: &mut Observed,
    queries: &[Query],
    level: f64,
    distance: Distance,
) -> Result<Option<Witness>> {
    for (name, condition) in [
        ("cache hit", Condition::Cached),
        ("batch", Condition::Batch),
        ("batch of cache hits", Condition::CachedBatch),
    ] {
        if condition.is_batch() && lab.batch_size() < 2 {
            seen.note(
                name,
                None,
                "The gate sent one request at a time, so no batch was tried.",
            );
            break;
        }
        let ([alone, under], first) = contrast(lab, queries, condition, level, distance)?;
        let mut message = match queries[0].wants {
            Wanted::Logprobs => format!(
                "The logprobs are {} nats apart {}, and {} alone and cold.",
                apart(under),
                condition.in_words(),
                apart(alone)
            ),
            _ => format!(
                "{:.0}% of the replies leave their own tokens {}, and {:.0}% alone and cold.",
                100.0 * under,
                condition.in_words(),
                100.0 * alone
            ),
        };
        let Some(first) = first else {
            seen.note(name, Some(false), message);
            continue;
        };
        seen.comes_again = true;
        let second = contrast(lab, queries, condition, level, distance)?.1;
        if second.is_none_or(|second| second.side != first.side) {
            seen.note(name, None, message + " A second try did not repeat that.");
            return Ok(Some(first.witness));
        }
        message += &format!(
            " So the {} disagrees with itself, and did so twice.",
            SIDE_NAMES[first.side]
        );
        seen.note(name, Some(true), message);
        (seen.only_under, seen.odd_side) = (Some(condition), Some(first.side));
        let again = |lab: &mut Lab, queries: &[Query]| {
            Ok(contrast(lab, queries, condition, level, distance)?
                .1
                .map(|own| own.witness))
        };
        return shrink(lab, first.witness, again).map(Some);
    }
    Ok(None)
}

/// The gaps at the worst decoded token of each answer, and at the same tokens when they are prefilled.
struct Rescored {
    decoded: f64,
    prefilled: f64,
    /// The side whose two answers there are further apart.
    side: usize,
}

fn rescore(lab: &mut Lab, alone: &Witness) -> Result<Option<Rescored>> {
    let (mut queries, mut decoded) = (Vec::new(), BothHeard::default());
    for (place, query) in alone.queries.iter().enumerate() {
        let [ours, theirs] = alone
            .heard
            .each_ref()
            .map(|all| &all[place].response.logprobs);
        let later = gap::by_token(ours, theirs)
            .into_iter()
            .filter(|(position, _)| *position > 0);
        let (Wording::Ids(ids), Some((position, _))) =
            (&query.wording, later.max_by(|a, b| a.1.total_cmp(&b.1)))
        else {
            continue;
        };
        let before: Option<Vec<u32>> = ours
            .iter()
            .take(position)
            .map(|token| token.next_in_text().id)
            .collect();
        let (Some(before), Some(own), Some(other)) =
            (before, ours.get(position), theirs.get(position))
        else {
            continue;
        };
        for (all, token) in decoded.iter_mut().zip([own, other]) {
            all.push(Heard {
                response: Response {
                    logprobs: vec![token.clone()],
                    ..Response::default()
                },
                curl: None,
            });
        }
        let mut prefilled = Query::of_ids(&[ids.as_slice(), &before].concat(), 1);
        prefilled.sample.id.clone_from(&query.sample.id);
        prefilled.sample.model.clone_from(&query.sample.model);
        prefilled.stored.logprobs = vec![own.clone()];
        queries.push(prefilled);
    }
    let heard = lab.ask_both(&queries, Condition::Alone)?;
    let with_itself = |side: usize| mean_gap(&decoded[side], &heard[side]);
    let side = if with_itself(BASELINE) > with_itself(CANDIDATE) {
        BASELINE
    } else {
        CANDIDATE
    };
    let gaps = mean_gap(&decoded[BASELINE], &decoded[CANDIDATE])
        .zip(mean_gap(&heard[BASELINE], &heard[CANDIDATE]));
    Ok(gaps.map(|(decoded, prefilled)| Rescored {
        decoded,
        prefilled,
        side,
    }))
}

/// For a fault that shows alone and cold, with the gap `level`.
pub fn try_prefilled(
    lab: &mut Lab,
    seen: &mut Observed,
    alone: Witness,
    level: f64,
) -> Result<Witness> {
    let mut first_tokens = Vec::new();
    for (ours, theirs) in alone.heard[BASELINE].iter().zip(&alone.heard[CANDIDATE]) {
        let gaps = gap::by_token(&ours.response.logprobs, &theirs.response.logprobs);
        first_tokens.extend(
            gaps.first()
                .filter(|(position, _)| *position == 0)
                .map(|(_, gap)| *gap),
        );
    }
    if let Some(first) = mean(&first_tokens).filter(|first| *first > SHOWS * level) {
        seen.note(
            "prefilled",
            Some(true),
            format!(
                "The logprobs are {} nats apart at the first token, before anything is decoded.",
                apart(first)
            ),
        );
        return Ok(alone);
    }
    let Some(found) = rescore(lab, &alone)? else {
        seen.note(
            "prefilled",
            None,
            "The decoded tokens could not be sent again as ids.",
        );
        return Ok(alone);
    };
    let is_gone = |own: &Rescored| own.prefilled <= GONE * own.decoded.min(level);
    let mut message = format!(
        "The logprobs are {} nats apart at the worst decoded tokens, and {} when the same tokens \
         are prefilled.",
        apart(found.decoded),
        apart(found.prefilled)
    );
    if !is_gone(&found) {
        seen.note("prefilled", Some(true), message);
        return Ok(alone);
    }
    let again = |lab: &mut Lab, queries: &[Query]| {
        let heard = lab.ask_both(queries, Condition::Alone)?;
        let shows = mean_gap(&heard[BASELINE], &heard[CANDIDATE]) >= Some(SHOWS * level);
        let witness = Witness {
            queries: queries.to_vec(),
            condition: Condition::Alone,
            heard,
        };
        let is_repeated = shows
            && rescore(lab, &witness)?.is_some_and(|own| is_gone(&own) && own.side == found.side);
        Ok(is_repeated.then_some(witness))
    };
    if again(lab, &alone.queries)?.is_none() {
        seen.note(
            "prefilled",
            None,
            message + " A second try did not repeat that.",
        );
        return Ok(alone);
    }
    message += &format!(
        " So the {} disagrees with itself, and did so twice.",
        SIDE_NAMES[found.side]
    );
    seen.note("prefilled", Some(false), message);
    (seen.only_decoded, seen.odd_side) = (true, Some(found.side));
    shrink(lab, alone, again)
}
