//! The words of every warning.

use std::fmt;

use super::advisor::Advisor;
use super::obstacles::{
    different_ids, how_to_stay_cold, kl_fault, kl_gap, no_logprobs, parting, scorer_mismatch,
    told_apart,
};
use crate::analysis::Concern::{self, *};
use crate::model::Api;
use crate::wording::{counted, counted_with, sample_ids, some_of};

const IDS_ADVICE: &str = "; --token-ids rules out tokenizers and templates";

fn percent(share: &f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn only_if(holds: &bool, text: &'static str) -> &'static str {
    if *holds { text } else { "" }
}

/// `advisor` is that of the run which has the concern.
pub fn concern_text(concern: &Concern, advisor: &Advisor) -> String {
    let (folder, flags) = (&advisor.folder, &advisor.flags);
    match concern {
        // A whole run.
        GaveUp { backend, why } => {
            format!("{backend} was given up on: {}", advisor.server_said(why))
        }
        SameServer { backends: [a, b] } => {
            format!("{a} and {b} are one server at one URL, so it is compared with itself")
        }
        RowsLeftOut { .. } if advisor.withholds_text => {
            "some rows were not sent or scored as written; the run's page says which".into()
        }
        RowsLeftOut { what } => what.clone(),
        ShardsApart => "the shards' times did not overlap, so the server never saw the whole \
                        load; scores hold, speeds do not"
            .into(),
        ShardUrlsDiffer => "the shards sent to different URLs; unless those are one server, its \
                            numbers are a mixture"
            .into(),
        OneShard { shard } => format!(
            "this is only shard {} of {}; merge it with the others",
            shard.index, shard.count
        ),
        CellsMissing { cells } => format!("the candidate run lacks {}", some_of(cells)),
        CellsExtra { cells } => format!("the baseline lacks {}", some_of(cells)),

        // Requests.
        RequestsFailed {
            kinds,
            sent,
            first,
            count_as_wrong,
        } => {
            let failed: u64 = kinds.values().sum();
            let kinds = kinds.iter().map(|(kind, count)| format!("{count} {kind}"));
            format!(
                "{failed} of {sent} requests failed ({}), the first with \"{:.300}\".{}",
                Vec::from_iter(kinds).join(", "),
                advisor.server_said(first),
                only_if(count_as_wrong, " They count as wrong in the score.")
            )
        }
        ChatsEnded {
            failed,
            begun,
            turns,
        } => format!(
            "a failed turn ended {failed} of {}, which left {} unsent",
            counted(*begun, "chat"),
            counted(*turns, "later turn")
        ),
        WorkMissing { count, are_rounds } => {
            let what = if *are_rounds {
                counted_with(
                    *count,
                    "round",
                    ["did not run to its end", "did not run to their end"],
                )
            } else {
                counted_with(*count, "request", ["was not sent", "were not sent"])
            };
            format!("{what}; {}", advisor.how_to_go_on(""))
        }
        UntimedFailed { count, first } => format!(
            "{} of the logprobs or KL pass failed, the first with \"{:.300}\"",
            counted(*count, "request"),
            advisor.server_said(first)
        ),
        UntimedMissing { count } => format!(
            "the logprobs or KL pass lacks {}; {}",
            counted(*count, "sample"),
            advisor.how_to_go_on("")
        ),
        Retried { count } => {
            format!(
                "{} left out of the latencies",
                counted_with(
                    *count,
                    "request",
                    ["was retried, and is", "were retried, and are"]
                )
            )
        }
        Resent { count } => format!(
            "{}, after the server had closed a connection without replying",
            counted(*count, "resend")
        ),
        SentInLooks => "the samples were sent in parts, between looks at the gate, so any load \
                        had to build up again"
            .into(),
        ChatsResent => "a round was resumed and its open chats were sent again, so its throughput \
                        is unknown"
            .into(),
        Resumed => "a round was resumed; throughput leaves out the pause, but any load had to \
                    build up twice"
            .into(),
        TraceResumed => {
            "the trace was resumed with a cold cache, so it hit less than it would have".into()
        }

        // Answers and scores.
        NotScored { count } => {
            format!(
                "{} not scored yet; run `paribench score {folder}`",
                counted_with(*count, "answer", ["is", "are"])
            )
        }
        CutOff { share } => format!(
            "{} of answers reached the output limit without being right; if they needed more \
             room, raise --max-tokens",
            percent(share)
        ),
        OnlyBeginnings { cut, replies } => format!(
            "{cut} of {replies} replies reached their output limit, so only their beginnings are \
             compared"
        ),
        CharactersGarbled => "this model decodes each token alone, which garbles characters of \
                              several tokens, as in Chinese; serve tensorrt_llm_bls with \
                              accumulate_tokens"
            .into(),
        Truncated {
            count,
            samples,
            needles,
        } => format!(
            "{count} of {samples} prompts lost their middle to --truncate, and {needles} of those \
             their needle"
        ),
        LoadDependent { drop, easier } => dependence("load", *drop, easier, folder),
        CacheDependent { drop, easier } => dependence("cache", *drop, easier, folder),
        Unpaired { samples } => format!(
            "{} not pair, having another prompt or answer, or only one side ({})",
            counted_with(samples.len() as u64, "sample", ["does", "do"]),
            sample_ids(samples)
        ),
        PairedById => "imported files have no prompts, so samples are paired by id alone".into(),
        ScorersDiffer { mismatch } => scorer_mismatch(mismatch, advisor),
        Rescored => "the baseline was scored by an earlier revision of the scorer, so its answers \
                     were scored again"
            .into(),

        // Tokens.
        Miscounted {
            count,
            is_every_prompt,
            sample,
            counts,
            api,
        } => {
            let [theirs, ours] = *counts;
            let cause = match (theirs * 10 < ours * 9, api) {
                _ if *is_every_prompt && theirs == ours + 1 => "a second BOS token, perhaps",
                (true, Api::Chat) if flags.chat_template.is_none() && !flags.token_ids => {
                    "the server may have cut the prompt, or has another template, which \
                     --chat-template names"
                }
                (true, _) => "the server may have cut the prompt",
                (false, _) => "another tokenizer or chat template",
            };
            format!(
                "the server counted {} differently from us, sample {sample} as {theirs} tokens \
                 against {ours} ({cause}); its counts are reported",
                counted(*count, "prompt")
            )
        }
        LeavesTokenizer {
            count,
            sample,
            split,
        } => format!(
            "the server departs from the model's tokenizer on {}; {}",
            counted(*count, "prompt"),
            parting(sample, split, ["the tokenizer", "the server"], advisor)
        ),
        IdsDiffer { ids }
        | OtherPrompts {
            samples: 0,
            ids: Some(ids),
            ..
        } => different_ids(ids, advisor),
        OtherPrompts {
            samples,
            ids,
            ids_may_help,
        } => {
            let ids = ids
                .as_ref()
                .map(|ids| format!("; {}", different_ids(ids, advisor)));
            format!(
                "the servers saw different prompts for {}{}{}",
                counted(*samples, "sample"),
                ids.unwrap_or_default(),
                only_if(ids_may_help, IDS_ADVICE)
            )
        }
        CountsDiffer {
            backends: [first, other],
            requests,
            sample,
            counts: [a, b],
            ids_may_help,
        } => format!(
            "{first} and {other} saw different prompts in {} (sample {sample}: {a} tokens against \
             {b}){}",
            counted(*requests, "request"),
            only_if(ids_may_help, IDS_ADVICE)
        ),
        TokensEstimated { is_counted: true } => {
            "the server did not count all tokens, so they are estimated from the tokenizer".into()
        }
        TokensEstimated { is_counted: false } => format!(
            "nothing counted the output tokens, so TPOT and throughput are unknown{}",
            advisor.tokenizer()
        ),
        EndedEarly {
            count,
            given,
            asked,
            forced,
        } => {
            let cause = match forced {
                true => "this server did not let the length be forced",
                false => "the server lowered the limit, perhaps to fit its window",
            };
            format!("{count} replies ended early, one at {given} of {asked} tokens: {cause}")
        }
        Unexplainable { backend, why } => no_logprobs(backend, why, advisor),
        KlIncomplete { gap } => kl_gap(gap, advisor),
        Faulty { backend, fault } => format!("on {backend}, {}", kl_fault(fault, advisor)),

        // The prefix cache.
        WarmRounds { rounds, means } => format!(
            "round {} hit the prefix cache and is left out of the speeds; {}",
            some_of(&Vec::from_iter(rounds.iter().map(|round| round + 1))),
            how_to_stay_cold(means)
        ),
        HitsUnseen { means } => format!(
            "the prompts may have come from a cache, unseen, so their time to the first token is \
             unknown; {}",
            how_to_stay_cold(means)
        ),
        NotWarm { share } => format!(
            "only {} of prompt tokens came from the prefix cache; it may be off, or too small for \
             these prompts",
            percent(share)
        ),
        TooManyHits {
            share,
            allowed,
            means,
        } => format!(
            "{}; {}",
            hits(share, allowed.as_ref()),
            how_to_stay_cold(means)
        ),
        DocumentNotKept { asked, planned } => format!(
            "the server showed no hit in its prefix cache, so it was asked {asked} of {planned} \
             questions, each until its text parted; turn that cache on for a closer look"
        ),
        TooFewHits { share, allowed } => format!(
            "{}; the cache may be off or too small, or a router may be scattering the requests",
            hits(share, Some(allowed))
        ),
        EitherMayHaveHit => "prompts may have hit a cache, so only TPOT is compared".into(),
        HitsDiffer { shares: [a, b] } => format!(
            "{} of prompt tokens were cached against {}, so only TPOT is compared",
            percent(a),
            percent(b)
        ),
        HitsUntold {
            told,
            share,
            silent,
        } => format!(
            "{told} had {} of prompt tokens cached, and the share on {silent} is unknown, so only \
             TPOT is compared",
            percent(share)
        ),

        // The speeds of one cell.
        NotStreamed => "the server did not stream, so TTFT and TPOT are unknown".into(),
        LoadNotReached { slots } => {
            format!("there were too few requests to keep {slots} in flight; raise --requests")
        }
        ClientLagged { lag_ms, cpu_share } => {
            let cpu = cpu_share.map(|share| format!(" and used {} of its cores", percent(&share)));
            let advice = match (flags.stagger, flags.shard) {
                (None, None) => "--stagger or --shard",
                (Some(_), None) => "--shard",
                (_, Some(_)) => "more shards",
            };
            format!(
                "the client ran up to {lag_ms:.0} ms late{}, so it may have been the limit; give \
                 it idle cores, or use {advice}",
                cpu.unwrap_or_default()
            )
        }
        SlightOverlap { share } => format!(
            "the shards sent together for only {} of the pass, so the server seldom saw the whole \
             load; scores hold, speeds do not",
            percent(share)
        ),
        NotSteady { rates, seconds } => format!(
            "throughput was {:.1} tokens a second in the {:.1} s for which the load held, but \
             {:.1} over the whole {:.1} s; a longer pass gives its start and its stragglers less \
             weight",
            rates[0], seconds[0], rates[1], seconds[1]
        ),

        // Unequal work.
        LoadShed { lost: [a, b] } => format!(
            "requests failed, were retried or are missing ({a} against {b}), so speed is not \
             compared"
        ),
        EitherSentApart => "shards did not send together, so speed is not compared".into(),
        OtherSamples => {
            "the two sides were sent different samples, so speed is not compared".into()
        }
        OtherPacing => "the two sides' chats or arrivals were paced differently, so speed is not \
                        compared"
            .into(),
        PromptLengths { means: [a, b] } => {
            format!("prompts averaged {a:.1} tokens against {b:.1}, so only TPOT is compared")
        }
        HeldBack { backend } => format!(
            "the tokens of {backend} came all at once, as when a proxy holds a reply back, so \
             TPOT is not compared"
        ),
        ReplyLengths {
            backends,
            means: [a, b],
            are_far,
        } => {
            let [first, other] = told_apart(backends);
            let effect = match are_far {
                true => "throughput and E2E are not compared; TPOT is",
                false => "throughput and E2E can differ by as much for that alone",
            };
            format!("replies averaged {a:.1} tokens on {first} and {b:.1} on {other}, so {effect}")
        }
        SpreadDiffers => "the replies are as long on average, but one side's vary more, so \
                          throughput and E2E are not compared; TPOT is"
            .into(),
        Drift => "the two sides did not take turns, so their speeds also differ by whatever \
                  drifted in between; state an allowance with --drift PERCENT"
            .into(),
    }
}

fn dependence(on: &str, drop: f64, easier: impl fmt::Display, folder: &str) -> String {
    format!(
        "the score depends on {on}, {:.1} points below that at {easier}; see `paribench compare \
         {folder} --across {on}`",
        drop * 100.0
    )
}

fn hits(share: &f64, allowed: Option<&f64>) -> String {
    let hits = format!(
        "{} of prompt tokens came from the prefix cache",
        percent(share)
    );
    match allowed {
        Some(allowed) => format!("{hits}, where this traffic allows {}", percent(allowed)),
        None => format!("{hits} in a cold run"),
    }
}
