//! Judges whether two cells did equal work, and so which of their speeds may be compared.

use crate::analysis::cell::{
    CacheHits, CellView, ClientLimit, Latency, Round, WARM_SHARE, cache_hits,
    may_have_hit_the_cache_unseen,
};
use crate::analysis::compare::pairing::{Across, SamplePairs};
use crate::analysis::reasons::{Concern, Measure};
use crate::model::{Load, SampleEntry};
use crate::stats::median;

/// Token counts within this share of each other are equal work.
const EQUAL_WORK: f64 = 0.02;
/// Output that differs by up to this share is still compared, with an interval that is as much
/// wider.
const NEARLY_EQUAL_OUTPUT: f64 = 0.1;
/// No engine decodes one stream this fast, so such tokens had been held back.
const BURST_TPOT_MS: f64 = 0.25;

fn differ(a: f64, b: f64) -> bool {
    (a - b).abs() > EQUAL_WORK * a.max(b)
}

pub struct Comparability<'a> {
    /// The rounds that speeds may be taken from.
    pub rounds: [Vec<&'a Round>; 2],
    /// The sides alternated within each round, so their rounds pair.
    pub interleaved: bool,
    /// The ways in which the work of those rounds differed, each with the speeds that it spoils.
    pub unequal_work: Vec<Concern>,
    /// How many times as long one side's replies are as the other's, on the log scale.
    pub output_inequality: f64,
    /// For each side whose speeds the client may have set.
    pub client_limits: [Option<ClientLimit>; 2],
    pub sides: [CellView<'a>; 2],
}

impl<'a> Comparability<'a> {
    pub fn judge(
        sides: [CellView<'a>; 2],
        pairs: &SamplePairs,
        across: Across,
    ) -> Comparability<'a> {
        let interleaved = std::ptr::eq(sides[0].run, sides[1].run)
            && sides[0].run.manifest.interleaved
            && took_turns(sides);
        let rounds = fair_rounds(sides, interleaved && across != Across::Round);
        let output_inequality =
            mean_outputs(&rounds).map_or(0.0, |(a, b)| (a.max(1.0) / b.max(1.0)).ln().abs());
        let mut unequal_work = Vec::new();
        if rounds.iter().all(|rounds| !rounds.is_empty()) {
            unequal_work = inequalities(
                sides,
                &rounds,
                across,
                pairs.unpaired.is_empty() && sides[1].planned().stopped_at.is_none(),
            );
        }

        Comparability {
            rounds,
            interleaved,
            unequal_work,
            output_inequality,
            client_limits: sides.map(|side| ClientLimit::of(side.facts)),
            sides,
        }
    }
}

/// Whether, by the records' times, both sides had begun each round before either began the next.
fn took_turns(sides: [CellView; 2]) -> bool {
    let mut begun_us = 0;
    for ours in &sides[0].facts.rounds {
        let Some(theirs) = sides[1]
            .facts
            .rounds
            .iter()
            .find(|other| other.number == ours.number)
        else {
            continue;
        };
        let starts = || {
            ours.busy
                .parts
                .keys()
                .chain(theirs.busy.parts.keys())
                .copied()
        };
        if starts().any(|start_us| start_us < begun_us) {
            return false;
        }
        begun_us = starts().max().unwrap_or(begun_us);
    }
    true
}

fn fair_rounds<'a>(sides: [CellView<'a>; 2], must_pair: bool) -> [Vec<&'a Round>; 2] {
    let [mut ours, mut theirs] = sides.map(|side| {
        // The parts of a resumed round each met a lighter load, unless requests went one by one
        // anyway.
        let one_by_one = side.cell().load == Load::Concurrent(1);
        let is_fair =
            |round: &&Round| round.busy.seconds().is_some() && (!round.resumed || one_by_one);
        side.facts
            .timed_rounds()
            .filter(is_fair)
            .collect::<Vec<_>>()
    });
    if must_pair {
        ours.retain(|round| theirs.iter().any(|other| other.number == round.number));
        theirs.retain(|round| ours.iter().any(|other| other.number == round.number));
    }
    [ours, theirs]
}

/// The mean of a count over the answered requests of `rounds`.
fn per_request(rounds: &[&Round], count: fn(&Round) -> Option<u64>) -> Option<f64> {
    let total: u64 = rounds
        .iter()
        .map(|round| count(round))
        .sum::<Option<u64>>()?;
    let answered: u64 = rounds.iter().map(|round| round.ok).sum();
    (answered > 0).then(|| total as f64 / answered as f64)
}

fn inequalities(
    sides: [CellView; 2],
    rounds: &[Vec<&Round>; 2],
    across: Across,
    same_samples: bool,
) -> Vec<Concern> {
    let lost = [0, 1].map(|side| {
        let retried: u64 = rounds[side].iter().map(|round| round.retried).sum();
        sides[side].facts.failed.count + sides[side].facts.missing + retried
    });
    if lost != [0, 0] {
        // A server that sheds load answers the rest faster.
        return vec![Concern::LoadShed { lost }];
    }
    let mut found = Vec::new();
    let barely_overlap = rounds
        .iter()
        .flatten()
        .any(|round| round.held.slight_overlap.is_some());
    if barely_overlap || sides.iter().any(|side| side.run.manifest.shards_apart) {
        found.push(Concern::EitherSentApart);
    }
    if across != Across::Cache && sides.into_iter().any(may_have_hit_the_cache_unseen) {
        found.push(Concern::EitherMayHaveHit);
    }
    if !same_samples {
        found.push(Concern::OtherSamples);
    }
    let prompts = rounds
        .each_ref()
        .map(|rounds| per_request(rounds, |round| round.prompt_tokens));
    if let [Some(a), Some(b)] = prompts
        && differ(a, b)
    {
        found.push(Concern::PromptLengths { means: [a, b] });
    }
    if same_samples && !same_traffic(sides) {
        found.push(Concern::OtherPacing);
    }
    if across != Across::Cache && !is_meant_to_hit(sides[0], rounds) {
        found.extend(cache_inequality(sides, rounds, prompts));
    }
    found.extend(held_back(sides, rounds));
    if let Some(concern @ Concern::ReplyLengths { are_far: true, .. }) =
        reply_lengths(sides, rounds)
    {
        found.push(concern);
    }
    let has_throughput = spoiling(&found, Measure::Throughput).is_none();
    if sides[1].cell().load != Load::Concurrent(1) && has_throughput && spread_differs(rounds) {
        found.push(Concern::SpreadDiffers);
    }
    found
}

/// The first inequality that spoils `measure`.
pub fn spoiling(found: &[Concern], measure: Measure) -> Option<&Concern> {
    found.iter().find(|own| own.measures().contains(&measure))
}

pub fn reply_lengths(sides: [CellView; 2], rounds: &[Vec<&Round>; 2]) -> Option<Concern> {
    let (a, b) = mean_outputs(rounds).filter(|(a, b)| differ(*a, *b))?;
    Some(Concern::ReplyLengths {
        backends: sides.map(|side| side.cell().backend.clone()),
        means: [a, b],
        are_far: (a - b).abs() > NEARLY_EQUAL_OUTPUT * a.max(b),
    })
}

fn same_traffic(sides: [CellView; 2]) -> bool {
    let pacing = |sample: &SampleEntry| {
        sample
            .traffic
            .as_ref()
            .map(|traffic| (traffic.turn, traffic.at_ms, traffic.delay_ms))
    };
    let mut samples = sides[0].samples().iter().zip(sides[1].samples());
    sides[0].workload().think_time_s == sides[1].workload().think_time_s
        && samples.all(|(a, b)| pacing(a) == pacing(b))
}

/// Where requests share prefixes, how many hit is part of what is compared. That holds only up to
/// what the traffic allows: any more came from another pass.
fn is_meant_to_hit(side: CellView, rounds: &[Vec<&Round>; 2]) -> bool {
    let hits_too_much = |rounds: &Vec<&Round>| match cache_hits(rounds) {
        Some(CacheHits {
            achieved: Some(achieved),
            allowed: Some(allowed),
        }) => achieved > allowed + WARM_SHARE,
        _ => false,
    };
    (side.workload().shares_prefix || side.workload().sessions) && !rounds.iter().any(hits_too_much)
}

fn cache_inequality(
    sides: [CellView; 2],
    rounds: &[Vec<&Round>; 2],
    prompts: [Option<f64>; 2],
) -> Option<Concern> {
    let shares = [0, 1].map(|side| {
        let is_told = rounds[side]
            .iter()
            .any(|round| round.cached_tokens.is_some());
        let cached = per_request(&rounds[side], |round| {
            Some(round.cached_tokens.unwrap_or(0))
        })?;
        is_told.then_some(cached / prompts[side]?.max(1.0))
    });
    match shares {
        [Some(a), Some(b)] if (a - b).abs() > WARM_SHARE => {
            Some(Concern::HitsDiffer { shares: [a, b] })
        }
        [Some(share), None] | [None, Some(share)] if share > WARM_SHARE => {
            let silent = usize::from(shares[1].is_none());
            let [told, silent] =
                [1 - silent, silent].map(|side| sides[side].cell().backend.clone());
            Some(Concern::HitsUntold {
                told,
                share,
                silent,
            })
        }
        _ => None,
    }
}

/// One side's tokens came all at once, and the other's did not.
pub fn held_back(sides: [CellView; 2], rounds: &[Vec<&Round>; 2]) -> Option<Concern> {
    let tpots = rounds.each_ref().map(|rounds| {
        median(
            rounds
                .iter()
                .flat_map(|round| round.latencies(Latency::Tpot))
                .copied(),
        )
    });
    let outputs = rounds
        .each_ref()
        .map(|rounds| per_request(rounds, |round| round.output_tokens));
    for side in [0, 1] {
        let is_burst =
            tpots[side].is_none_or(|tpot| tpot < BURST_TPOT_MS) && outputs[side] >= Some(2.0);
        if is_burst && tpots[1 - side] > Some(4.0 * BURST_TPOT_MS) {
            return Some(Concern::HeldBack {
                backend: sides[side].cell().backend.clone(),
            });
        }
    }
    None
}

/// Under load, a few long replies leave slots idle at the end that even ones would have filled.
fn spread_differs(rounds: &[Vec<&Round>; 2]) -> bool {
    let [a, b] = rounds.each_ref().map(|rounds| {
        let answered: u64 = rounds.iter().map(|round| round.ok).sum();
        (rounds.iter().map(|round| round.output_squares).sum::<f64>() / answered.max(1) as f64)
            .sqrt()
    });
    mean_outputs(rounds).is_some() && (a - b).abs() > 1.5 * NEARLY_EQUAL_OUTPUT * a.max(b)
}

/// The mean lengths of the two sides' replies.
fn mean_outputs(rounds: &[Vec<&Round>; 2]) -> Option<(f64, f64)> {
    let [a, b] = rounds
        .each_ref()
        .map(|rounds| per_request(rounds, |round| round.output_tokens));
    a.zip(b)
}
