//! Words for what keeps a measure from being compared.

use super::advisor::Advisor;
use super::text::quoted;
use crate::analysis::{CacheMeans, KlFault, KlGap, NoLogprobs, OtherIds, ScorerMismatch};
use crate::model::Freshness;
use crate::model::{Cache, Split};
use crate::tokens::distribution::Unusable;
use crate::wording::{counted, sample_ids};

pub fn kl_gap(gap: &KlGap, advisor: &Advisor) -> String {
    match gap {
        KlGap::BaselineHasNoKl => "the baseline was recorded without --gate or --max-kl".into(),
        KlGap::CandidateHasNoKl => "the candidate was run without --gate or --max-kl".into(),
        KlGap::BetweenRounds => {
            "the KL pass is sent once, so rounds have no KL between them".into()
        }
        KlGap::Silent(backend, samples, refusal) => {
            let refusal = refusal
                .as_ref()
                .map(|text| format!(" ({:.200})", advisor.server_said(text)));
            let samples = counted(*samples, "sample");
            format!(
                "{backend} gave no logprobs for {samples}{}",
                refusal.unwrap_or_default()
            )
        }
        KlGap::Untold(backend, tokens) => format!(
            "{backend} gave no logprobs, or only one candidate, for {}",
            counted(*tokens, "token")
        ),
        KlGap::OtherTokens(samples) => format!(
            "the two sides were given different tokens for {}; give both the same --tokenizer",
            sample_ids(samples)
        ),
        KlGap::Unusable(backend, Unusable::NoProbabilities) => format!(
            "the logprobs of {backend} are no distribution, and may be raw logits; have it give \
             log-probabilities"
        ),
        KlGap::Unusable(backend, Unusable::OnlyThePick) => format!(
            "{backend} lists no candidate but its pick, which is no distribution; have it give \
             logprobs from before sampling"
        ),
        KlGap::TooFewTokens(0) => "no token was compared".into(),
        KlGap::TooFewTokens(tokens) => format!(
            "the texts part or end so early that only {} could be compared",
            counted(*tokens, "token")
        ),
    }
}

pub fn kl_fault(fault: &KlFault, advisor: &Advisor) -> String {
    let sample = &fault.sample;
    match (fault.position, &fault.wrong_pick) {
        (None, _) => format!("a logprob of sample {sample} is not a number"),
        (Some(at), None) => format!("the logprob at token {at} of sample {sample} is not a number"),
        (Some(at), Some((_, _, nats))) if advisor.withholds_text => format!(
            "at token {at} of sample {sample} greedy decoding picked a token at least {nats:.2} \
             nats below the server's own likeliest"
        ),
        (Some(at), Some((pick, likeliest, nats))) => format!(
            "at token {at} of sample {sample} greedy decoding picked {pick:?}, at least {nats:.2} \
             nats below the server's own likeliest, {likeliest:?}"
        ),
    }
}

pub fn no_logprobs(backend: &str, why: &NoLogprobs, advisor: &Advisor) -> String {
    match why {
        NoLogprobs::Ignored => {
            format!("logprobs are not supported: {backend} ignored the request for them")
        }
        NoLogprobs::Failed(error) => {
            format!(
                "logprobs are not supported by {backend}, or their pass failed: {:.200}",
                advisor.server_said(error)
            )
        }
    }
}

pub fn scorer_mismatch(mismatch: &ScorerMismatch, advisor: &Advisor) -> String {
    let by_file = "score the run again with the baseline's task file as --task";
    let ScorerMismatch::Headlines([before, after]) = mismatch else {
        return format!("the scorers' settings differ; {by_file}");
    };
    let folder = &advisor.folder;
    let advice = match before.revision.parse::<u32>() {
        _ if before.name != after.name => by_file.into(),
        Ok(_) if before.revision < after.revision => "record the baseline again".into(),
        Ok(_) => format!("`paribench score {folder}` scores both alike"),
        Err(_) => format!(
            "`paribench score {folder} --scorer-revision {}` scores both alike",
            quoted(&before.revision)
        ),
    };
    format!(
        "the scorers differ ({} {} against {} {}); {advice}",
        before.name, before.revision, after.name, after.revision
    )
}

pub fn different_ids(ids: &OtherIds, advisor: &Advisor) -> String {
    let [first, second] = told_apart(&ids.backends);
    let departs = |name| format!(", and {name} departs from the model's tokenizer");
    let (blame, example) = match &ids.departures {
        [Some(_), Some(split)] => (
            ", and both depart from the model's tokenizer".into(),
            Some((split, second)),
        ),
        [None, Some(split)] => (departs(second), Some((split, second))),
        [Some(split), None] => (departs(first), Some((split, first))),
        [None, None] => (" (--tokenizer would tell which is right)".into(), None),
    };
    let prompts = counted(ids.prompts, "prompt");
    let text = format!("{first} and {second} make different token ids of {prompts}{blame}");
    let place = match (&ids.between, example) {
        (Some(split), _) => parting(&ids.sample, split, [first, second], advisor),
        (None, Some((split, name))) => {
            parting(&ids.sample, split, ["the tokenizer", name], advisor)
        }
        (None, None) => return text,
    };
    format!("{text}; {place}")
}

pub fn parting(sample: &str, split: &Split, names: [&str; 2], advisor: &Advisor) -> String {
    if advisor.withholds_text {
        return format!(
            "the prompts of sample {sample} part at token {}",
            split.position
        );
    }
    let [first, second] = [0, 1].map(|side| {
        let mut text = format!("{} has {:?}", names[side], split.ids[side]);
        // Tables wrap at spaces, and a run of them cannot be counted by eye.
        for piece in &split.pieces[side] {
            text += &format!(" {:?}", piece.replace(' ', "␣"));
        }
        text
    });
    let position = split.position;
    format!("the prompts of sample {sample} part at token {position}: {first}, {second}")
}

pub fn how_to_stay_cold(means: &CacheMeans) -> &'static str {
    match means.mode {
        _ if means.freshness == Freshness::Pictures => {
            "no salt avoids a cache of pictures, so only TPOT is given; send each picture once, to \
             a server that --launch starts"
        }
        _ if means.nonces_reused => {
            "the baseline's nonces were sent again so that replies can be compared, so restart the \
             server, or gate with --max-slowdown"
        }
        Cache::Flush => {
            "a flush cannot keep the requests of one pass from sharing their openings, so use \
             --cache cold"
        }
        _ if means.can_reset => "use --cache flush",
        _ if means.freshness == Freshness::Impossible => {
            "these prompts may not be changed, so turn the server's prefix cache off, or have it \
             tell its cached tokens"
        }
        _ => "restart the server, or turn its prefix cache off",
    }
}

pub fn told_apart([first, second]: &[String; 2]) -> [&str; 2] {
    if first == second {
        ["the baseline", second]
    } else {
        [first, second]
    }
}
