//! The warnings about one cell.

use crate::analysis::cell::Latency;
use crate::analysis::cell::{
    CellSummary, CellView, ClientLimit, NOTICEABLE_S, WARM_SHARE, may_have_hit_the_cache_unseen,
    resent_chats_under_load,
};
use crate::analysis::reasons::{CacheMeans, Concern};
use crate::model::Freshness;
use crate::model::{Cache, Extent, Mark, Pass};

pub fn concerns_of_cell(view: CellView, result: &CellSummary) -> Vec<Concern> {
    let mut found = Vec::new();
    completeness(view, &mut found);
    delivery(view, &mut found);
    answers(view, &mut found);
    tokens(view, result, &mut found);
    if view.has(Pass::TIMED) {
        cache(view, result, &mut found);
        load(view, result, &mut found);
        steadiness(view, result, &mut found);
    }
    let planned = view.planned();
    if planned.cache_missed {
        found.push(Concern::DocumentNotKept {
            asked: planned.walks_due(),
            planned: planned.samples,
        });
    }
    found.extend(departure(view));
    found
}

fn completeness(view: CellView, found: &mut Vec<Concern>) {
    let (facts, untimed) = (view.facts, &view.facts.untimed);
    if let Some(first) = &facts.failed.case {
        found.push(Concern::RequestsFailed {
            kinds: facts.failure_kinds.clone(),
            sent: facts.sent,
            first: first.message.clone(),
            count_as_wrong: facts
                .scores
                .score
                .as_ref()
                .is_some_and(|score| !score.partial),
        });
    }
    if let Some(chats) = facts.chats
        && chats.turns_not_sent > 0
    {
        found.push(Concern::ChatsEnded {
            failed: chats.failed,
            begun: chats.begun,
            turns: chats.turns_not_sent,
        });
    }
    if let count @ 1.. = facts.missing {
        let are_rounds = !matches!(view.planned().extent(), Extent::Requests(_));
        found.push(Concern::WorkMissing { count, are_rounds });
    }
    if let (Some(first), count) = (untimed.first_failure.clone(), untimed.failed) {
        found.push(Concern::UntimedFailed { count, first });
    }
    if let (count @ 1.., 0) = (untimed.missing, facts.missing) {
        found.push(Concern::UntimedMissing { count });
    }
    if let count @ 1.. = facts.scores.unscored {
        found.push(Concern::NotScored { count });
    }
}

fn delivery(view: CellView, found: &mut Vec<Concern>) {
    if let count @ 1.. = view.facts.retried {
        found.push(Concern::Retried { count });
    }
    if let count @ 1.. = view.facts.resends {
        found.push(Concern::Resent { count });
    }
    if !view.facts.rounds.iter().any(|round| round.resumed) {
        return;
    }
    found.push(
        if view.run.manifest.stop_early || view.workload().doublings > 0 {
            Concern::SentInLooks
        } else if resent_chats_under_load(view) {
            Concern::ChatsResent
        } else {
            Concern::Resumed
        },
    );
    if view.cell().load.speedup().is_some() {
        found.push(Concern::TraceResumed);
    }
}

fn answers(view: CellView, found: &mut Vec<Concern>) {
    const MANY_CUT_OFF: f64 = 0.2;
    let (facts, workload) = (view.facts, view.workload());
    let (cut, replies) = (facts.reached_limit, facts.requests.len());
    if workload.label_free {
        if cut > 0 && cut as f64 >= MANY_CUT_OFF * replies as f64 {
            found.push(Concern::OnlyBeginnings { cut, replies });
        }
    } else if let Some(&share) = facts.scores.shares.get(&Mark::CutOff)
        && share >= MANY_CUT_OFF
        && workload.limits.needs_score()
        && !workload.ladder
    {
        found.push(Concern::CutOff { share });
    }
    if view
        .backend()
        .is_some_and(|info| info.can().garbles_split_characters)
    {
        found.push(Concern::CharactersGarbled);
    }
    let samples = view.samples();
    if let count @ 1.. = samples.iter().filter(|sample| sample.truncated).count() {
        found.push(Concern::Truncated {
            count,
            samples: samples.len(),
            needles: samples.iter().filter(|sample| sample.lost_needle).count(),
        });
    }
    if let Some(why) = facts.untimed.logprobs_trouble.clone() {
        let backend = view.cell().backend.clone();
        found.push(Concern::Unexplainable { backend, why });
    }
}

fn tokens(view: CellView, result: &CellSummary, found: &mut Vec<Concern>) {
    let facts = view.facts;
    // Nonces are not all quite the same length, and one that was not asked for is not in our count.
    let slack = match view.cell().cache {
        Cache::Nonce => 2,
        Cache::Cold if view.workload().freshness == Freshness::Nonce => Freshness::NONCE_TOKENS,
        _ => 0,
    };
    if let Some(case) = &facts.miscounted.case
        && case.theirs.abs_diff(case.ours) > slack
    {
        found.push(Concern::Miscounted {
            count: facts.miscounted.count,
            is_every_prompt: facts.miscounted.count == facts.counted_by_both,
            sample: case.sample.clone(),
            counts: [case.theirs, case.ours],
            api: view.workload().api,
        });
    }
    let is_counted = result.output_tokens.is_some();
    if result.tokens_estimated || (!is_counted && result.e2e_ms.is_some()) {
        found.push(Concern::TokensEstimated { is_counted });
    }
    if let Some((given, asked)) = facts.short.case {
        found.push(Concern::EndedEarly {
            count: facts.short.count,
            given,
            asked,
            forced: view.workload().forced,
        });
    }
    if result.e2e_ms.is_some()
        && facts.latencies(Latency::Ttft).is_empty()
        && result.output_tokens != Some(0)
    {
        found.push(Concern::NotStreamed);
    }
}

/// A server may leave the model's tokenizer with no other to compare it with, or along with the
/// other. A difference in the count has a warning of its own.
fn departure(view: CellView) -> Option<Concern> {
    let samples = view.samples().iter().zip(0..);
    let mut departures = samples
        .filter_map(|(sample, index)| Some((sample, view.tokenized(index)?.departure.as_ref()?)));
    let (sample, split) = departures
        .next()
        .filter(|_| view.facts.miscounted.count == 0)?;
    Some(Concern::LeavesTokenizer {
        count: 1 + departures.count() as u64,
        sample: sample.id.to_string(),
        split: split.clone(),
    })
}

fn cache(view: CellView, result: &CellSummary, found: &mut Vec<Concern>) {
    let means = CacheMeans {
        mode: view.cell().cache,
        can_reset: view.backend().is_some_and(|info| info.can().cache_reset),
        freshness: view.workload().freshness,
        nonces_reused: view.run.manifest.nonces_reused,
    };
    if !result.warm_rounds.is_empty() {
        let rounds = result.warm_rounds.clone();
        found.push(Concern::WarmRounds { rounds, means });
    }
    if may_have_hit_the_cache_unseen(view) {
        return found.push(Concern::HitsUnseen { means });
    }
    let (Some(cached), Some(all)) = (result.cached_tokens, result.input_tokens) else {
        return;
    };
    let (share, is_warm) = (cached as f64 / all.max(1) as f64, means.mode == Cache::Warm);
    let too_many = |allowed| Concern::TooManyHits {
        share,
        allowed,
        means,
    };
    found.push(match result.cache_hits.map(|hits| hits.allowed) {
        _ if is_warm && share < 0.5 => Concern::NotWarm { share },
        Some(Some(allowed)) if !is_warm && share > allowed + WARM_SHARE => too_many(Some(allowed)),
        Some(Some(allowed)) if share < allowed / 2.0 && share < allowed - WARM_SHARE => {
            Concern::TooFewHits { share, allowed }
        }
        None if !is_warm && !view.workload().shares_prefix && share > WARM_SHARE => too_many(None),
        _ => return,
    });
}

fn load(view: CellView, result: &CellSummary, found: &mut Vec<Concern>) {
    let (load, planned) = (view.cell().load, view.planned());
    let begun = result
        .chats
        .map_or(result.requests.total, |chats| chats.begun);
    if let Some(slots) = view.run.shard().slots(&load)
        && matches!(planned.extent(), Extent::Requests(_))
        && planned.stopped_at.is_none()
        && !load.is_scheduled()
        && result.missing == 0
        && begun < slots as u64 * u64::from(view.run.manifest.rounds)
    {
        found.push(Concern::LoadNotReached { slots });
    }
    if let Some(limit) = ClientLimit::of(view.facts) {
        found.push(Concern::ClientLagged {
            lag_ms: limit.lag_ms,
            cpu_share: limit.cpu_share,
        });
    }
}

fn steadiness(view: CellView, result: &CellSummary, found: &mut Vec<Concern>) {
    const FAR_APART: f64 = 0.2;
    let mut rounds = view.facts.rounds.iter();
    if let Some(share) = rounds.find_map(|round| round.held.slight_overlap)
        && !view.run.manifest.shards_apart
    {
        found.push(Concern::SlightOverlap { share });
    }
    let (Some(steady), Some(whole), Some(seconds)) =
        (result.steady, result.output_tokens_per_s, result.duration_s)
    else {
        return;
    };
    let held = steady.output_tokens_per_s;
    if (held - whole).abs() > FAR_APART * held.max(whole)
        && seconds - steady.duration_s > NOTICEABLE_S
    {
        found.push(Concern::NotSteady {
            rates: [held, whole],
            seconds: [steady.duration_s, seconds],
        });
    }
}
