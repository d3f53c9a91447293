//! The one place that judges whether two cells did equal work, and so what of them may be compared.

use serde_json::Value;

use super::pairing::{Across, SamplePairs, planned_apart};
use super::parity::tokenization;
use crate::analysis::cell::{
    CacheHits, CellView, ClientLimit, Latency, Round, WARM_SHARE, cache_hits,
    may_have_hit_the_cache_unseen,
};
use crate::analysis::reasons::Measure::{E2e, Parity, Score, Throughput, Tpot, Ttft};
use crate::analysis::reasons::{Caveats, Measure, WarningKind};
use crate::model::{Extent, Load, Pass, SampleEntry};
use crate::stats::median;
use crate::wording::sample_ids;

/// Token counts within this share of each other are equal work.
const EQUAL_WORK: f64 = 0.02;
/// Output that differs by up to this share is still compared, with an interval that is as much
/// wider.
const NEARLY_EQUAL_OUTPUT: f64 = 0.1;
/// No engine decodes one stream this fast, so such tokens had been held back.
const BURST_TPOT_MS: f64 = 0.25;

const ALL_BUT_TPOT: &[Measure] = &[Throughput, Ttft, E2e];

fn differ(a: f64, b: f64) -> bool {
    (a - b).abs() > EQUAL_WORK * a.max(b)
}

fn are_far_apart(a: f64, b: f64) -> bool {
    (a - b).abs() > NEARLY_EQUAL_OUTPUT * a.max(b)
}

pub struct Comparability<'a> {
    pub samples: SamplePairs<'a>,
    /// Why scores cannot be compared.
    pub score_trouble: Option<String>,
    /// Whether the texts of the two sides should be equal.
    pub texts_should_match: bool,
    /// Why a difference in text cannot be judged.
    pub parity_trouble: Option<String>,
    /// What qualifies the scores and the parity.
    pub caveats: Caveats,
    /// The rounds that speeds may be taken from.
    pub rounds: [Vec<&'a Round>; 2],
    /// The rounds that each side's own result is made from.
    pub timed_rounds: [Vec<&'a Round>; 2],
    /// The sides alternated within each round, so their rounds pair.
    pub interleaved: bool,
    /// The ways in which the work of those rounds differed, each with the speeds that it spoils.
    pub unequal_work: Caveats,
    /// How many times as long one side's replies are as the other's, on the log scale.
    pub output_inequality: f64,
    /// For each side whose speeds the client may have set.
    pub client_limits: [Option<ClientLimit>; 2],
}

impl<'a> Comparability<'a> {
    pub fn judge(sides: [CellView<'a>; 2], across: Across) -> Comparability<'a> {
        let mut caveats = Caveats::default();
        let samples = paired_samples(sides, across, &mut caveats);

        let score_trouble = score_trouble(sides);
        if let Some(why) = &score_trouble {
            caveats.add(WarningKind::ScorersDiffer, &[Score], why);
        }

        if sides[0].workload().rescored {
            caveats.add(
                WarningKind::ScorerRevised,
                &[Score],
                "the baseline was scored by an earlier revision of the scorer, so its answers \
                 were scored again",
            );
        }
        let greedy = sides.iter().all(|side| side.run.manifest.greedy);
        let mut parity_trouble = None;
        for side in sides {
            if let Some(why) = &side.facts.untimed.logprobs_trouble {
                let why = format!("on {}, {why}", side.cell().backend);
                caveats.add(WarningKind::LogprobsUnsupported, &[Parity], &why);
                parity_trouble = Some(why);
                break;
            }
        }
        if !greedy {
            parity_trouble
                .get_or_insert("answers were sampled, so their texts are not compared".into());
        }

        let interleaved = std::ptr::eq(sides[0].run, sides[1].run)
            && sides[0].run.manifest.interleaved
            && took_turns(sides);
        let rounds = fair_rounds(sides, interleaved && across != Across::Round);
        let output_inequality =
            mean_outputs(&rounds).map_or(0.0, |(a, b)| (a.max(1.0) / b.max(1.0)).ln().abs());
        let mut unequal_work = Caveats::default();
        if rounds.iter().all(|rounds| !rounds.is_empty()) {
            unequal_work = inequalities(
                sides,
                &rounds,
                across,
                samples.unpaired.is_empty() && sides[1].planned().stopped_at.is_none(),
            );
        }

        Comparability {
            samples,
            score_trouble,
            // Past a forced end-of-sequence, engines write different things by design.
            texts_should_match: greedy && !sides[0].workload().forced,
            parity_trouble,
            caveats,
            rounds,
            timed_rounds: sides.map(|side| side.facts.timed_rounds().collect()),
            interleaved,
            unequal_work,
            output_inequality,
            client_limits: sides.map(|side| ClientLimit::of(side.facts)),
        }
    }
}

fn paired_samples<'a>(
    sides: [CellView<'a>; 2],
    across: Across,
    caveats: &mut Caveats,
) -> SamplePairs<'a> {
    let mut samples = SamplePairs::of(sides);
    // Loads of a speed workload, passes with a duration and cells that stopped early reach
    // different numbers of samples by design.
    if sides[0].workload().forced && across == Across::Load && !samples.is_empty() {
        samples.unpaired.clear();
    } else if sides[1].planned().stopped_at.is_some()
        || sides
            .iter()
            .any(|side| matches!(side.planned().extent(), Extent::Seconds(_)))
    {
        samples.unpaired = planned_apart(sides[0].of, sides[1].of);
    }

    if !samples.unpaired.is_empty() {
        let text = format!(
            "{} samples do not pair, having another prompt or answer, or only one side ({})",
            samples.unpaired.len(),
            sample_ids(&samples.unpaired)
        );
        caveats.add(WarningKind::SamplesUnpaired, &[Score, Parity], text);
    }
    if samples
        .iter()
        .flatten()
        .any(|answers| answers.sample.prompt_hash.is_none())
    {
        caveats.add(
            WarningKind::PairedById,
            &[Score, Parity],
            "imported files have no prompts, so samples are paired by id alone",
        );
    }
    samples
}

fn score_trouble(sides: [CellView; 2]) -> Option<String> {
    let [a, b] = sides.map(|side| side.of.workload());
    let (ours, theirs) = (a.metrics.first()?, b.metrics.first()?);
    if ours.name != theirs.name || ours.revision != theirs.revision {
        return Some(format!(
            "the scorers differ ({} {} against {} {}); score both alike with `paribench score RUN \
             --scorer-revision`",
            ours.name, ours.revision, theirs.name, theirs.revision
        ));
    }
    let scorers_agree = settings_agree(&a.scoring["scorers"][0], &b.scoring["scorers"][0]);
    if scorers_agree && settings_agree(&a.scoring["extract"], &b.scoring["extract"]) {
        return None;
    }
    Some(
        "the scorers' settings differ; score both alike with `paribench score RUN --task FILE`"
            .into(),
    )
}

/// A setting that only a later release stores cannot differ.
fn settings_agree(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => a
            .iter()
            .all(|(key, value)| b.get(key).is_none_or(|other| other == value)),
        _ => a == b,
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
) -> Caveats {
    let mut found = Caveats::default();

    let [lost_a, lost_b] = [0, 1].map(|side| {
        let retried: u64 = rounds[side].iter().map(|round| round.retried).sum();
        sides[side].facts.failed.count + sides[side].facts.missing + retried
    });
    if lost_a + lost_b > 0 {
        // A server that sheds load answers the rest faster.
        let text = format!(
            "requests failed, were retried or are missing ({lost_a} against {lost_b}), so speed \
             is not compared"
        );
        found.add(WarningKind::RequestsFailed, Measure::SPEEDS, text);
        return found;
    }

    let barely_overlap = rounds
        .iter()
        .flatten()
        .any(|round| round.held.slight_overlap.is_some());
    if barely_overlap || sides.iter().any(|side| side.run.manifest.shards_apart) {
        found.add(
            WarningKind::ShardsApart,
            Measure::SPEEDS,
            "shards did not send together, so speed is not compared",
        );
    }
    if across != Across::Cache && sides.into_iter().any(may_have_hit_the_cache_unseen) {
        found.add(
            WarningKind::CacheUnknown,
            ALL_BUT_TPOT,
            "repeated prompts may have hit a cache, so only TPOT is compared",
        );
    }
    if !same_samples {
        let text = "the two sides were sent different samples, so speed is not compared";
        found.add(WarningKind::SamplesDiffer, Measure::SPEEDS, text);
    }

    let prompts = rounds
        .each_ref()
        .map(|rounds| per_request(rounds, |round| round.prompt_tokens));
    if let [Some(a), Some(b)] = prompts
        && differ(a, b)
    {
        let text =
            format!("prompts averaged {a:.1} tokens against {b:.1}, so only TPOT is compared");
        found.add(WarningKind::PromptTokensDiffer, ALL_BUT_TPOT, text);
    }

    if same_samples && !same_traffic(sides) {
        let text =
            "the two sides' chats or arrivals were paced differently, so speed is not compared";
        found.add(WarningKind::SamplesDiffer, Measure::SPEEDS, text);
    }
    if across != Across::Cache && !is_meant_to_hit(sides[0], rounds) {
        cache_inequality(sides, rounds, prompts, &mut found);
    }
    if let Some(text) = held_back(sides, rounds) {
        found.add(WarningKind::NotStreamed, &[Tpot], text);
    }
    if let Some((a, b)) = mean_outputs(rounds)
        && differ(a, b)
    {
        let lengths = format!("replies averaged {a:.1} tokens against {b:.1}");
        if rounds.iter().flatten().any(|round| round.output_by_chunks) {
            let has_tokenizer = sides
                .iter()
                .all(|side| side.run.manifest.was_given("tokenizer"));
            let advice = if has_tokenizer {
                ""
            } else {
                "; pass --tokenizer"
            };
            let text = format!(
                "{lengths}, but a side's are only chunks, so only TTFT is compared{advice}"
            );
            found.add(WarningKind::TokensEstimated, &[Throughput, Tpot, E2e], text);
        } else if are_far_apart(a, b) {
            let text = format!("{lengths}, so throughput and E2E are not compared; TPOT is");
            found.add(WarningKind::OutputLengthsDiffer, &[Throughput, E2e], text);
        }
    }
    if sides[1].cell().load != Load::Concurrent(1)
        && found.on(Throughput).is_none()
        && spread_differs(rounds)
    {
        let text = "the replies are as long on average, but one side's vary more, so throughput \
                    and E2E are not compared; TPOT is";
        found.add(WarningKind::OutputLengthsDiffer, &[Throughput, E2e], text);
    }
    found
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
    found: &mut Caveats,
) {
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
            let text = format!(
                "{:.0}% of prompt tokens were cached against {:.0}%, so only TPOT is compared",
                a * 100.0,
                b * 100.0
            );
            found.add(WarningKind::CacheHitsDiffer, ALL_BUT_TPOT, text);
        }
        [Some(share), None] | [None, Some(share)] if share > WARM_SHARE => {
            let silent = usize::from(shares[1].is_none());
            let [told, silent] = [1 - silent, silent].map(|side| &sides[side].of.cell().backend);
            let text = format!(
                "{told} had {:.0}% of prompt tokens cached, and the share on {silent} is unknown, \
                 so only TPOT is compared",
                share * 100.0
            );
            found.add(WarningKind::CacheUnknown, ALL_BUT_TPOT, text);
        }
        _ => {}
    }
}

/// Says so if one side's tokens came all at once, and the other's did not.
fn held_back(sides: [CellView; 2], rounds: &[Vec<&Round>; 2]) -> Option<String> {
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
            let name = &sides[side].cell().backend;
            return Some(format!(
                "the tokens of {name} came all at once, as when a proxy holds a reply back, so \
                 TPOT is not compared"
            ));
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

/// What to know before reading two backends' own results side by side.
pub fn between_results(sides: [CellView; 2]) -> Caveats {
    let [first, other] = sides.map(|side| &side.of.cell().backend);
    let mut found = Caveats::default();

    let (mut unequal, mut earliest) = (0, None);
    for request in &sides[1].facts.requests {
        let handle = request.handle;
        let mut partners = sides[0].facts.requests_at(handle.index as usize).iter();
        let partner = partners.find(|partner| partner.handle.round == handle.round);
        if let (Some(a), Some(b)) = (
            partner.and_then(|partner| partner.prompt_tokens),
            request.prompt_tokens,
        ) && a != b
        {
            unequal += 1;
            let case = (handle.round, handle.index, a, b);
            earliest = Some(case.min(earliest.unwrap_or(case)));
        }
    }
    if earliest.is_none()
        && let Some(difference) = tokenization::between(sides, &SamplePairs::of(sides))
    {
        found.add(WarningKind::PromptTokensDiffer, &[Score], difference.text);
    }
    if let Some((_, index, a, b)) = earliest {
        let sample = &sides[1].sample_of(index.into()).id;
        let advice = if !token_ids_may_help(sides) {
            ""
        } else {
            "; --token-ids rules out tokenizers and templates"
        };
        let text = format!(
            "{first} and {other} saw different prompts in {unequal} requests (sample {sample}: \
             {a} tokens against {b}){advice}"
        );
        found.add(WarningKind::PromptTokensDiffer, &[Score, Ttft], text);
    }

    if !sides[1].has(Pass::TIMED) {
        return found;
    }
    let rounds = sides.map(|side| side.facts.timed_rounds().collect());
    if let Some(text) = held_back(sides, &rounds) {
        found.add(WarningKind::NotStreamed, &[Tpot], text);
    }
    if let Some((a, b)) = mean_outputs(&rounds)
        && differ(a, b)
    {
        let advice = if are_far_apart(a, b) {
            "so compare TPOT rather than E2E or tokens a second"
        } else {
            "so E2E and tokens a second can differ by as much for that alone"
        };
        let text =
            format!("replies averaged {a:.1} tokens on {first} and {b:.1} on {other}, {advice}");
        found.add(WarningKind::OutputLengthsDiffer, &[E2e, Throughput], text);
    }
    found
}

pub fn token_ids_may_help(sides: [CellView; 2]) -> bool {
    let were_given = sides.iter().all(|side| side.run.manifest.token_ids);
    !were_given && !sides[0].workload().whole_messages
}
