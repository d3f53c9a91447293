//! Looks through a run for whatever deserves a warning.

use std::collections::HashMap;

use crate::analysis::cell::{
    CellSummary, CellView, ClientLimit, Miscount, NOTICEABLE_S, RunFacts, WARM_SHARE, client_limit,
    may_have_hit_the_cache_unseen, resent_chats_under_load,
};
use crate::analysis::compare::parity::tokenization;
use crate::analysis::compare::{Across, SamplePairs, between_results, pairing};
use crate::analysis::reasons::Measure::{E2e, Kl, Parity, Requests, Score, Throughput, Tpot, Ttft};
use crate::analysis::reasons::{Caveats, Measure, Warning, WarningKind};
use crate::backend;
use crate::model::{Api, Cache, Extent, Manifest, Mark, Origin, Pass};
use crate::stats::{PairedScores, SIGNIFICANCE};
use crate::wording::{counted, some_of};

pub fn of_run(facts: &RunFacts, results: &[CellSummary]) -> Vec<Warning> {
    let mut warnings = of_manifest(&facts.run.manifest);
    let mut first_backends = HashMap::new();
    for pair in pairing::within(&facts.run, Across::Backend).pairs {
        first_backends.insert(pair.cells[1], pair.cells[0]);
    }

    for (view, result) in facts.views().zip(results) {
        let mut found = Caveats::default();
        completeness(view, &mut found);
        answers(view, &mut found);
        tokens(view, result, &mut found);
        if view.has(Pass::TIMED) {
            cache(view, result, &mut found);
            load(view, result, &mut found);
            steadiness(view, result, &mut found);
        }
        tokenization::of_cell(view, &mut found);
        warnings.extend(found.into_warnings(view.cell(), &[view.index]));

        if let Some(&first) = first_backends.get(&view.index) {
            let conditions = format!(
                "{} ({})",
                view.cell().work_label(),
                view.cell().load_label()
            );
            warnings.extend(
                between_results([facts.view(first), view])
                    .into_warnings(conditions, &[first, view.index]),
            );
        }
    }
    warnings.extend(dependence(facts, Across::Load));
    warnings.extend(dependence(facts, Across::Cache));
    warnings
}

fn of_manifest(manifest: &Manifest) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |kind, message: &str| warnings.push(Warning::general(kind, message.into()));
    for info in &manifest.backends {
        if let Some(why) = &info.gave_up {
            warn(
                WarningKind::BackendGaveUp,
                &format!("{} was given up on: {why}", info.name),
            );
        }
    }
    for [a, b] in names_for_one_server(manifest) {
        warn(
            WarningKind::SameServer,
            &format!("{a} and {b} are one server at one URL, so it is compared with itself"),
        );
    }
    for what in &manifest.left_out {
        warn(WarningKind::RowsLeftOut, what);
    }
    if manifest.shards_apart {
        warn(
            WarningKind::ShardsApart,
            "the shards' times did not overlap, so the server never saw the whole load; scores \
             hold, speeds do not",
        );
    }
    if manifest.shard_urls_differ {
        warn(
            WarningKind::ShardUrlsDiffer,
            "the shards sent to different URLs; unless those are one server, its numbers are a \
             mixture",
        );
    }
    if let Some(shard) = manifest.shard
        && shard.count > 1
    {
        warn(
            WarningKind::Shard,
            &format!(
                "this is only shard {} of {}; join them with `paribench merge`",
                shard.index, shard.count
            ),
        );
    }
    warnings
}

/// Launched servers may take turns on one port, and one server may have several models.
fn names_for_one_server(manifest: &Manifest) -> Vec<[&str; 2]> {
    let mut standing = Vec::new();
    for info in &manifest.backends {
        if let Some(url) = &info.url
            && !manifest.launches(&info.name)
        {
            standing.push((info, url));
        }
    }
    let mut pairs = Vec::new();
    for (place, (info, url)) in standing.iter().enumerate() {
        let earlier = standing[..place].iter().find(|(other, theirs)| {
            other.model == info.model && backend::is_same_server(url, theirs)
        });
        pairs.extend(earlier.map(|(other, _)| [other.name.as_str(), info.name.as_str()]));
    }
    pairs
}

fn completeness(view: CellView, found: &mut Caveats) {
    let facts = view.facts;
    if let Some(first) = &facts.failed.case {
        let kinds: Vec<String> = facts
            .failure_kinds
            .iter()
            .map(|(kind, count)| format!("{count} {kind}"))
            .collect();
        let scored = if facts
            .scores
            .score
            .as_ref()
            .is_some_and(|score| !score.partial)
        {
            " They count as wrong in the score."
        } else {
            ""
        };
        let text = format!(
            "{} of {} requests failed ({}), the first with \"{:.300}\".{scored}",
            facts.failed.count,
            facts.sent,
            kinds.join(", "),
            first.message
        );
        found.add(
            WarningKind::RequestsFailed,
            &[Requests, Score, Throughput],
            text,
        );
    }
    if let Some(chats) = facts.chats
        && chats.turns_not_sent > 0
    {
        let text = format!(
            "a failed turn ended {} of {}, which left {} unsent",
            chats.failed,
            counted(chats.begun, "chat"),
            counted(chats.turns_not_sent, "later turn")
        );
        found.add(WarningKind::RequestsFailed, &[Requests, Throughput], text);
    }
    if facts.missing > 0 {
        let what = match view.planned().extent() {
            Extent::Requests(_) => "requests were not sent",
            Extent::Seconds(_) | Extent::Unplanned => "rounds did not run to their end",
        };
        let remedy = match view.run.manifest.origin {
            Origin::Measured => "`paribench resume` goes on",
            Origin::Merged => "resume the shards, and merge them again into a new folder",
            Origin::Baseline | Origin::Imported | Origin::Unknown => {
                "finish the run that this came from"
            }
        };
        found.add(
            WarningKind::WorkMissing,
            &[Requests, Score],
            format!("{} {what}; {remedy}", facts.missing),
        );
    }
    let untimed = &facts.untimed;
    if let Some(first) = &untimed.first_failure {
        let text = format!(
            "{} of the logprobs or KL pass failed, the first with \"{first:.300}\"",
            counted(untimed.failed, "request")
        );
        found.add(WarningKind::UntimedLost, &[Requests, Parity, Kl], text);
    }
    if untimed.missing > 0 && facts.missing == 0 {
        let text = format!(
            "the logprobs or KL pass lacks {}; `paribench resume` goes on",
            counted(untimed.missing, "sample")
        );
        found.add(WarningKind::UntimedLost, &[Requests, Parity, Kl], text);
    }
    if facts.scores.unscored > 0 {
        let text = format!(
            "{} answers are not scored yet; run `paribench score` on the run",
            facts.scores.unscored
        );
        found.add(WarningKind::NotScored, &[Score], text);
    }
    if facts.retried > 0 {
        let text = format!(
            "{} requests were retried, and are left out of the latencies",
            facts.retried
        );
        found.add(WarningKind::Retried, &[Ttft, E2e, Throughput], text);
    }
    if facts.resends > 0 {
        let text = format!(
            "{}, after the server had closed a connection without replying",
            counted(facts.resends, "resend")
        );
        found.add(WarningKind::Resent, &[Requests], text);
    }
    if facts.rounds.iter().any(|round| round.resumed) {
        let text = if view.run.manifest.stop_early {
            "--stop-early sends a few requests at a time, so any load had to build up again and \
             again"
        } else if resent_chats_under_load(view) {
            "a round was resumed and its open chats were sent again, so its throughput is unknown"
        } else {
            "a round was resumed; throughput leaves out the pause, but any load had to build up \
             twice"
        };
        found.add(WarningKind::Resumed, &[Throughput], text);
        if view.cell().load.speedup().is_some() {
            found.add(
                WarningKind::Resumed,
                &[Ttft],
                "the trace was resumed with a cold cache, so it hit less than it would have",
            );
        }
    }
}

fn answers(view: CellView, found: &mut Caveats) {
    const MANY_CUT_OFF: f64 = 0.2;
    if let Some(&share) = view.facts.scores.shares.get(&Mark::CutOff)
        && share >= MANY_CUT_OFF
        && view.workload().limits.checks_score()
        && !view.workload().label_free
    {
        let text = format!(
            "{:.0}% of answers reached the output limit without being right; if they needed more \
             room, raise --max-tokens",
            share * 100.0
        );
        found.add(WarningKind::CutOff, &[Score], text);
    }
    let (cut, answers) = (view.facts.reached_limit, view.facts.requests.len());
    if view.workload().label_free && cut > 0 && cut as f64 >= MANY_CUT_OFF * answers as f64 {
        let text = format!(
            "{cut} of {answers} replies reached their output limit, so only their beginnings are \
             compared"
        );
        found.add(WarningKind::CutOff, &[Parity], text);
    }
    if view.facts.ended_in_reasoning > 0
        && !view.workload().stop.is_empty()
        && !view.workload().stop_after_reasoning
    {
        let text = format!(
            "{} replies ended inside their reasoning, perhaps at a stop string; --set \
             stop-after-reasoning=true applies those to the answer alone",
            view.facts.ended_in_reasoning
        );
        found.add(WarningKind::StoppedInReasoning, &[Score], text);
    }
    if view
        .backend()
        .is_some_and(|info| info.can().garbles_split_characters)
    {
        found.add(
            WarningKind::CharactersGarbled,
            &[Score, Parity],
            "this model decodes each token alone, which garbles characters of several tokens, as \
             in Chinese; serve tensorrt_llm_bls with accumulate_tokens",
        );
    }
    let samples = view.samples();
    let truncated = samples.iter().filter(|sample| sample.truncated).count();
    if truncated > 0 {
        let lost = samples.iter().filter(|sample| sample.lost_needle).count();
        let text = format!(
            "{truncated} of {} prompts lost their middle to --truncate, and {lost} of those their \
             needle",
            samples.len()
        );
        found.add(WarningKind::Truncated, &[Score], text);
    }
    if let Some(why) = &view.facts.untimed.logprobs_trouble {
        found.add(WarningKind::LogprobsUnsupported, &[Parity], why);
    }
}

fn tokens(view: CellView, result: &CellSummary, found: &mut Caveats) {
    let facts = view.facts;
    // Nonces are not all quite the same length.
    let slack = if view.cell().cache == Cache::Nonce {
        2
    } else {
        0
    };
    if let Some(Miscount {
        sample,
        theirs,
        ours,
        ..
    }) = &facts.miscounted.case
        && theirs.abs_diff(*ours) > slack
    {
        let cause = if *theirs == ours + 1 {
            "a second BOS token, perhaps"
        } else if *theirs * 10 < ours * 9
            && view.workload().api == Api::Chat
            && !view.run.manifest.was_given("chat-template")
        {
            "the server may have cut the prompt, or has another template, which --chat-template \
             names"
        } else if *theirs * 10 < ours * 9 {
            "the server may have cut the prompt"
        } else {
            "another tokenizer or chat template"
        };
        let text = format!(
            "the server counted {} prompts differently from us, sample {sample} as {theirs} \
             tokens against {ours} ({cause}); its counts are reported",
            facts.miscounted.count
        );
        found.add(WarningKind::PromptTokensDiffer, &[Ttft], text);
    }
    if result.tokens_estimated {
        let from = if facts.rounds.iter().any(|round| round.output_by_tokenizer) {
            "the tokenizer"
        } else {
            "its chunks"
        };
        let text =
            format!("the server did not count all tokens, so they are estimated from {from}");
        found.add(WarningKind::TokensEstimated, &[Tpot, Throughput], text);
    }
    if let Some((given, asked)) = facts.short.case {
        let cause = if view.workload().forced {
            "this server did not let the length be forced"
        } else {
            "the server lowered the limit, perhaps to fit its window"
        };
        let text = format!(
            "{} replies ended early, one at {given} of {asked} tokens: {cause}",
            facts.short.count
        );
        found.add(WarningKind::OutputShort, &[E2e, Throughput], text);
    }
    if result.e2e_ms.is_some() && result.ttft_ms.is_none() && result.output_tokens != Some(0) {
        found.add(
            WarningKind::NotStreamed,
            &[Ttft, Tpot],
            "the server did not stream, so TTFT and TPOT are unknown",
        );
    }
}

fn cache(view: CellView, result: &CellSummary, found: &mut Caveats) {
    let mode = view.cell().cache;
    let can_reset = view.backend().is_some_and(|info| info.can().cache_reset);
    let remedy = match mode {
        Cache::Nonce if view.run.manifest.nonces_reused => {
            "the baseline's nonces were sent again so that texts can be compared, so leave out \
             --logprobs and --max-diverged, or restart the server"
        }
        Cache::Nonce => "run it again, since these nonces had been sent before",
        Cache::Flush => {
            "a flush cannot keep the requests of one pass from sharing their openings, so use \
             --cache cold or nonce"
        }
        _ if can_reset => "use --cache flush, or --cache nonce",
        _ => "use --cache nonce",
    };
    if !result.warm_rounds.is_empty() {
        let rounds: Vec<u32> = result.warm_rounds.iter().map(|round| round + 1).collect();
        let text = format!(
            "round {} hit the prefix cache and is left out of the speeds; {remedy}",
            some_of(&rounds)
        );
        found.add(WarningKind::CacheNotCold, &[Ttft, Throughput], text);
    }

    let (Some(cached), Some(all)) = (result.cached_tokens, result.input_tokens) else {
        if may_have_hit_the_cache_unseen(view) {
            let text = format!(
                "prompts were repeated with no cache salt to a server that does not tell its \
                 cache hits; {remedy}"
            );
            found.add(WarningKind::CacheUnknown, &[Ttft], text);
        }
        return;
    };
    let share = cached as f64 / all.max(1) as f64;
    if mode == Cache::Warm && share < 0.5 {
        let text = format!(
            "only {:.0}% of prompt tokens came from the prefix cache; it may be off, or too small \
             for these prompts",
            share * 100.0
        );
        found.add(WarningKind::CacheNotWarm, &[Ttft], text);
    } else if let Some(hits) = result.cache_hits {
        let Some(allowed) = hits.allowed else { return };
        let finding = format!(
            "{:.0}% of prompt tokens came from the prefix cache, where this traffic allows {:.0}%",
            share * 100.0,
            allowed * 100.0
        );
        if mode != Cache::Warm && share > allowed + WARM_SHARE {
            found.add(
                WarningKind::CacheNotCold,
                &[Ttft, Throughput],
                format!("{finding}; {remedy}"),
            );
        } else if share < allowed / 2.0 && share < allowed - WARM_SHARE {
            let text = format!(
                "{finding}; the cache may be off or too small, or a router may be scattering the \
                 requests"
            );
            found.add(WarningKind::CacheMissed, &[Ttft], text);
        }
    } else if mode != Cache::Warm && !view.workload().shares_prefix && share > WARM_SHARE {
        let text = format!(
            "{:.0}% of prompt tokens came from the prefix cache in a cold run; {remedy}",
            share * 100.0
        );
        found.add(WarningKind::CacheNotCold, &[Ttft, Throughput], text);
    }
}

fn load(view: CellView, result: &CellSummary, found: &mut Caveats) {
    let load = view.cell().load;
    let has_count = matches!(view.planned().extent(), Extent::Requests(_));
    if let Some(asked) = view.run.shard().slots(&load)
        && has_count
        && view.planned().stopped_at.is_none()
        && !load.is_scheduled()
        && result.missing == 0
        && result
            .chats
            .map_or(result.requests.total, |chats| chats.begun)
            < asked as u64 * u64::from(view.run.manifest.rounds)
    {
        let advice = if view.run.manifest.was_given("requests") {
            "raise --requests"
        } else {
            "pass --waves 4"
        };
        let text = format!("there were too few requests to keep {asked} in flight; {advice}");
        found.add(WarningKind::LoadNotReached, &[Throughput], text);
    }

    if let Some(ClientLimit {
        lag_ms: lag,
        cpu_share,
        ..
    }) = ClientLimit::of(view.facts)
    {
        let cpu = cpu_share
            .map(|share| format!(" and used {:.0}% of its cores", share * 100.0))
            .unwrap_or_default();
        let text = format!(
            "the client ran up to {lag:.0} ms late{cpu}, so it may have been the limit; {}",
            client_limit::advice(&view.run.manifest)
        );
        found.add(WarningKind::ClientLimited, &[Ttft, Throughput], text);
    }
}

fn steadiness(view: CellView, result: &CellSummary, found: &mut Caveats) {
    const FAR_APART: f64 = 0.2;
    if let Some(share) = view
        .facts
        .rounds
        .iter()
        .find_map(|round| round.held.slight_overlap)
        && !view.run.manifest.shards_apart
    {
        let text = format!(
            "the shards sent together for only {:.0}% of the pass, so the server seldom saw the \
             whole load; scores hold, speeds do not",
            share * 100.0
        );
        found.add(WarningKind::ShardsApart, Measure::SPEEDS, text);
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
        let text = format!(
            "throughput was {held:.1} tokens a second in the {:.1} s for which the load held, but \
             {whole:.1} over the whole {seconds:.1} s; a longer pass gives its start and its \
             stragglers less weight",
            steady.duration_s
        );
        found.add(WarningKind::NotSteady, &[Throughput], text);
    }
}

/// Scores that are significantly worse under a heavier load, or with a warm cache.
fn dependence(facts: &RunFacts, across: Across) -> Vec<Warning> {
    let mut tests = pairing::within(&facts.run, across).pairs;
    tests.retain(|pair| !facts.run.cell(pair.cells[1]).workload().metrics.is_empty());

    let mut warnings = Vec::new();
    for pair in &tests {
        let [easy, hard] = pair.cells.map(|cell| facts.view(cell));
        let pairs = SamplePairs::of([easy, hard]).scores();
        let scores = PairedScores::new(pairs.into_iter().map(|(_, before, after)| (before, after)));
        if scores.p_value() > SIGNIFICANCE / tests.len() as f64 {
            continue;
        }
        let (kind, what, condition) = match across {
            Across::Cache => (
                WarningKind::CacheDependent,
                "cache",
                easy.cell().cache.to_string(),
            ),
            _ => (
                WarningKind::LoadDependent,
                "load",
                easy.cell().load.to_string(),
            ),
        };
        let text = format!(
            "the score depends on {what}, {:.1} points below that at {condition}; see `paribench \
             compare --across {what}`",
            scores.drop() * 100.0
        );
        let mut found = Caveats::default();
        found.add(kind, &[Score], text);
        warnings.extend(found.into_warnings(hard.cell(), &[hard.index]));
    }
    warnings
}
