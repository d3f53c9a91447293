//! Looks through a run for whatever deserves a warning.

use super::pairing::{self, Across, sample_pairs, score_pairs};
use super::side::{Side, WARM_SHARE};
use super::summary::CellResult;
use super::warning::Measure::{E2e, Parity, Requests, Score, Throughput, Tpot, Ttft};
use super::warning::{Finding, Warning};
use super::{differ, some_of};
use crate::model::{Cache, CountSource, Finish, Mark, Origin, Pass, Record, Run, counted};
use crate::stats::{PairedScores, SIGNIFICANCE};

pub fn of_run(run: &Run, results: &[CellResult]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut about_the_run = |kind, message| warnings.push(Warning::general(kind, message));
    for (info, why) in run.manifest.backends.iter().filter_map(|info| Some((info, info.gave_up.as_ref()?))) {
        about_the_run("backend_gave_up", format!("{} was given up on: {why}", info.name));
    }
    run.manifest.left_out.iter().for_each(|what| about_the_run("rows_left_out", what.clone()));
    if run.manifest.shards_apart {
        about_the_run(
            "shards_apart",
            "the shards' times did not overlap, so the server never saw the whole load; scores hold, speeds do not"
                .into(),
        );
    }
    if run.manifest.shard_urls_differ {
        about_the_run(
            "shard_urls_differ",
            "the shards sent to different URLs; unless those are one server, its numbers are a mixture".into(),
        );
    }
    if let Some(shard) = run.manifest.shard.filter(|shard| shard.count > 1) {
        about_the_run(
            "shard",
            format!("this is only shard {} of {}; join them with `paribench merge`", shard.index, shard.count),
        );
    }
    for (side, result) in Side::all(run).zip(results) {
        let found = [
            completeness(side, result),
            answers(side, result),
            tokens(side, result),
            cache(side, result),
            load(side, result),
        ];
        warnings.extend(found.into_iter().flatten().map(|finding| Warning::on(side.cell(), &[side.index], finding)));
        warnings.extend(against_first_backend(side, results));
    }
    warnings.extend([Across::Load, Across::Cache].into_iter().flat_map(|across| dependence(run, across)));
    warnings
}

fn completeness(side: Side, result: &CellResult) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(example) = side.records().find_map(|record| record.response.failure.as_ref()) {
        let kinds = Vec::from_iter(result.failures.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
        let scored = if result.scores.score.is_some() { " They count as wrong in the score." } else { "" };
        let message = format!(
            "{} of {} requests failed ({kinds}), the first with \"{:.300}\".{scored}",
            result.requests.failed, result.requests.total, example.message
        );
        found.push(Finding("requests_failed", &[Requests, Score, Throughput], message));
    }
    if result.missing > 0 {
        let what = if side.planned().requests.is_some() {
            "requests were not sent"
        } else {
            "rounds did not run to their end"
        };
        let remedy = match side.run.manifest.origin {
            Origin::Measured => "`paribench resume` goes on",
            Origin::Merged => "resume the shards, and merge them again into a new folder",
            Origin::Baseline | Origin::Imported => "finish the run that this came from",
        };
        found.push(Finding("work_missing", &[Requests, Score], format!("{} {what}; {remedy}", result.missing)));
    }
    if result.scores.unscored > 0 {
        found.push(Finding(
            "not_scored",
            &[Score],
            format!("{} answers are not scored yet; run `paribench score` on the run", result.scores.unscored),
        ));
    }
    if result.retried > 0 {
        found.push(Finding(
            "retried",
            &[Ttft, E2e, Throughput],
            format!("{} requests were retried, and are left out of the latencies", result.retried),
        ));
    }
    if result.resends > 0 {
        found.push(Finding(
            "resent",
            &[Requests],
            format!("{}, after the server had closed a connection without replying", counted(result.resends, "resend")),
        ));
    }
    if side.rounds().iter().any(|round| round.resumed) {
        found.push(Finding(
            "resumed",
            &[Throughput],
            "a round was resumed; throughput leaves out the pause, but any load had to build up twice".into(),
        ));
    }
    found
}

fn answers(side: Side, result: &CellResult) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(share) = result.scores.shares.get(&Mark::CutOff).filter(|share| **share >= 0.2) {
        let message = format!(
            "{:.0}% of answers reached the output limit without being right; if they needed more room, raise --max-tokens",
            share * 100.0
        );
        found.push(Finding("cut_off", &[Score], message));
    }
    let truncated = side.entries().iter().filter(|entry| entry.truncated).count();
    if truncated > 0 {
        let lost = side.entries().iter().filter(|entry| entry.lost_needle).count();
        found.push(Finding(
            "truncated",
            &[Score],
            format!(
                "{truncated} of {} prompts lost their middle to --truncate, and {lost} of those their needle",
                side.entries().len()
            ),
        ));
    }
    if let Some(why) = logprobs_trouble(side) {
        found.push(Finding("logprobs_unsupported", &[Parity], why));
    }
    found
}

/// Why the logprobs pass of this cell explains nothing, if it was sent and does not.
pub fn logprobs_trouble(side: Side) -> Option<String> {
    let responses = Vec::from_iter(side.run.lines(side.index, Pass::Logprobs).map(|(_, record)| &record.response));
    if responses.is_empty() || responses.iter().any(|response| !response.logprobs.is_empty()) {
        return None;
    }
    Some(match responses.iter().find_map(|response| response.failure.as_ref()) {
        Some(failure) => format!("logprobs are not supported, or their pass failed: {:.200}", failure.message),
        None => "logprobs are not supported: the server ignored the request for them".into(),
    })
}

fn tokens(side: Side, result: &CellResult) -> Vec<Finding> {
    let mut found = Vec::new();
    let ok = || side.records().filter(|record| record.response.is_ok());
    let entry = |record: &Record| side.run.sample(side.planned(), record.index);
    let miscounted = Vec::from_iter(
        ok().filter_map(|record| Some((record, record.response.usage.prompt_tokens?, entry(record)?.prompt_tokens?)))
            .filter(|(_, theirs, ours)| theirs != ours),
    );
    // Nonces are not all quite the same length.
    let slack = if side.cell().cache == Cache::Nonce { 2 } else { 0 };
    if let Some((record, theirs, ours)) = miscounted
        .iter()
        .max_by_key(|(_, theirs, ours)| theirs.abs_diff(*ours))
        .filter(|(_, theirs, ours)| theirs.abs_diff(*ours) > slack)
    {
        let cause = if *theirs == ours + 1 {
            "a second BOS token, perhaps"
        } else if *theirs * 10 < ours * 9 {
            "the server may have cut the prompt"
        } else {
            "another tokenizer or chat template"
        };
        let message = format!(
            "the server counted {} prompts differently from us, sample {} as {theirs} tokens against {ours} ({cause}); its counts are reported",
            miscounted.len(),
            record.sample
        );
        found.push(Finding("prompt_tokens_differ", &[Ttft], message));
    }
    if result.tokens_estimated {
        let from = if ok().any(|record| record.response.usage.output_source == CountSource::Tokenizer) {
            "the tokenizer"
        } else {
            "its chunks"
        };
        found.push(Finding(
            "tokens_estimated",
            &[Tpot, Throughput],
            format!("the server did not count all tokens, so they are estimated from {from}"),
        ));
    }
    let shortfall = |record: &Record| {
        Some((record.response.usage.output_tokens?, entry(record)?.max_tokens)).filter(|(given, asked)| given < asked)
    };
    let should_be_full = |record: &&Record| {
        side.workload().forced
            || (record.response.finish == Some(Finish::Length)
                && record.response.usage.output_source == CountSource::Server)
    };
    let short = Vec::from_iter(
        ok().filter(should_be_full).filter_map(shortfall).filter(|_| side.run.manifest.origin != Origin::Imported),
    );
    if let Some((given, asked)) = short.iter().min() {
        let cause = if side.workload().forced {
            "this server did not let the length be forced"
        } else {
            "the server lowered the limit, perhaps to fit its window"
        };
        found.push(Finding(
            "output_short",
            &[E2e, Throughput],
            format!("{} replies ended early, one at {given} of {asked} tokens: {cause}", short.len()),
        ));
    }
    if result.e2e_ms.is_some() && result.ttft_ms.is_none() && result.output_tokens != Some(0) {
        found.push(Finding(
            "not_streamed",
            &[Ttft, Tpot],
            "the server did not stream, so TTFT and TPOT are unknown".into(),
        ));
    }
    found
}

fn cache(side: Side, result: &CellResult) -> Vec<Finding> {
    let remedy = match (side.cell().cache, side.backend().map(|info| crate::backend::capabilities(info).cache_reset)) {
        (Cache::Nonce, _) => "change --seed, since an earlier run used these nonces",
        (Cache::Flush, _) => {
            "a flush cannot keep the requests of one pass from sharing their openings, so use --cache cold or nonce"
        }
        (_, Some(true)) => "use --cache flush, or --cache nonce",
        _ => "use --cache nonce",
    };
    let share = result.cached_tokens.zip(result.input_tokens).map(|(cached, all)| cached as f64 / all.max(1) as f64);
    let mut found = Vec::new();
    if !result.warm_rounds.is_empty() {
        let rounds = Vec::from_iter(result.warm_rounds.iter().map(|round| (round + 1).to_string()));
        found.push(Finding(
            "cache_not_cold",
            &[Ttft, Throughput],
            format!("round {} hit the prefix cache and is left out of the speeds; {remedy}", some_of(&rounds)),
        ));
    }
    match share {
        Some(share) if side.should_be_cold() && !side.workload().shares_prefix && share > WARM_SHARE => {
            found.push(Finding(
                "cache_not_cold",
                &[Ttft, Throughput],
                format!("{:.0}% of prompt tokens came from the prefix cache in a cold run; {remedy}", share * 100.0),
            ));
        }
        Some(share) if !side.should_be_cold() && share < 0.5 => {
            found.push(Finding("cache_not_warm", &[Ttft], format!("only {:.0}% of prompt tokens came from the prefix cache; it may be off, or too small for these prompts", share * 100.0)));
        }
        None if side.may_have_hit_the_cache_unseen() => {
            found.push(Finding("cache_unknown", &[Ttft], format!("prompts were repeated, and this server neither takes a cache salt nor tells its cache hits; {remedy}")));
        }
        _ => {}
    }
    found
}

fn load(side: Side, result: &CellResult) -> Vec<Finding> {
    /// Lags below this are ordinary scheduling.
    const LAG_FLOOR_MS: f64 = 10.0;
    let mut found = Vec::new();
    let load = side.cell().load;
    let asked = side.run.shard().slots(&load).filter(|_| load.rate.is_none() && result.missing == 0);
    if let Some(asked) = asked.filter(|asked| {
        side.planned().requests.is_some() && result.requests.total < *asked as u64 * u64::from(side.run.manifest.rounds)
    }) {
        found.push(Finding(
            "load_not_reached",
            &[Throughput],
            format!("there were too few requests to keep {asked} in flight; pass --waves 4"),
        ));
    }
    let lag = result.client.dispatch_lag_p99_ms.into_iter().chain(result.client.loop_lag_p99_ms).fold(0.0, f64::max);
    let lagged = lag > LAG_FLOOR_MS && result.ttft_ms.as_ref().is_some_and(|ttft| lag > 0.1 * ttft.p50);
    let busy =
        result.client.cpu_share.filter(|share| *share > 0.85 && result.duration_s.is_some_and(|seconds| seconds > 0.5));
    if lagged || busy.is_some() {
        let cpu = result
            .client
            .cpu_share
            .map_or_else(String::new, |share| format!(" and used {:.0}% of its cores", share * 100.0));
        let message = format!(
            "the client ran up to {lag:.0} ms late{cpu}, so it may have been the limit; give it idle cores, or use --stagger or --shard"
        );
        found.push(Finding("client_limited", &[Ttft, Throughput], message));
    }
    found
}

/// Unequal work, between this cell and the first backend's under the same conditions.
fn against_first_backend(side: Side, results: &[CellResult]) -> Vec<Warning> {
    let Some(first) = Side::all(side.run).take(side.index).find(|first| first.cell().same_conditions(side.cell()))
    else {
        return Vec::new();
    };
    let (names, about) = ([&first.cell().backend, &side.cell().backend], [first.index, side.index]);
    let conditions = format!("{} ({})", side.cell().work_label(), side.cell().load_label());
    let mut warnings = Vec::new();
    let counts = side.records().filter_map(|record| {
        let other = side.run.record(first.index, Pass::Timed, record.round, record.index)?;
        Some((&record.sample, other.response.usage.prompt_tokens?, record.response.usage.prompt_tokens?))
    });
    let unequal = Vec::from_iter(counts.filter(|(_, a, b)| a != b));
    if let Some((sample, a, b)) = unequal.first() {
        let message = format!(
            "{} and {} saw different prompts in {} requests (sample {sample}: {a} tokens against {b}); --token-ids rules out tokenizers and templates",
            names[0],
            names[1],
            unequal.len()
        );
        warnings.push(Warning::on(&conditions, &about, Finding("prompt_tokens_differ", &[Score, Ttft], message)));
    }
    let mean_output = |side: Side| {
        Some(
            results[side.index].output_tokens? as f64
                / side.rounds().iter().filter(|round| !round.warm).map(|round| round.ok.len()).sum::<usize>() as f64,
        )
    };
    if let Some((a, b)) = mean_output(first).zip(mean_output(side)).filter(|(a, b)| differ(*a, *b)) {
        let message = format!(
            "replies averaged {a:.1} tokens on {} and {b:.1} on {}, so compare TPOT rather than E2E or tokens a second",
            names[0], names[1]
        );
        warnings.push(Warning::on(&conditions, &about, Finding("output_lengths_differ", &[E2e, Throughput], message)));
    }
    warnings
}

/// Scores that are significantly worse under a heavier load, or with a warm cache.
fn dependence(run: &Run, across: Across) -> Vec<Warning> {
    let mut tests = pairing::within(run, Some(across)).sides;
    tests.retain(|(_, side)| !side.workload().metrics.is_empty());
    let warning = |(easy, hard): &(Side, Side)| {
        let pairs = score_pairs(&sample_pairs(*easy, *hard).0, &easy.workload().metrics.first()?.name);
        let scores = PairedScores::new(pairs.into_iter().map(|(_, before, after)| (before, after)));
        let (kind, what, condition) = match across {
            Across::Cache => ("cache_dependent", "cache", easy.cell().cache.to_string()),
            _ => ("load_dependent", "load", easy.cell().load.to_string()),
        };
        let message = format!(
            "the score depends on {what}, {:.1} points below that at {condition}; see `paribench compare --across {what}`",
            scores.drop() * 100.0
        );
        (scores.p_value() <= SIGNIFICANCE / tests.len() as f64)
            .then(|| Warning::on(hard.cell(), &[hard.index], Finding(kind, &[Score], message)))
    };
    tests.iter().filter_map(warning).collect()
}
