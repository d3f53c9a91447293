//! What a server has kept of a text gives the same distributions as computing it afresh.

use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::filler::{self, Filler};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::{Api, ColdCache};
use crate::runtime;
use crate::tokens::kl::largest_kl;
use crate::wording::nats;

pub const RULES: &[Rule] = &[
    Rule::new(
        "cache.warm",
        warm,
        "A warm prefix cache gives what a cold one does, for prefixes that end on and beside \
         block edges",
    ),
    Rule::new(
        "cache.decode",
        decode,
        "A token that was decoded has the candidates that it has when the text is prefilled",
    ),
];

/// At a single token, bfloat16 and 8-bit caches stay well below this.
const MOST_KL: f64 = 0.1;
/// A server that is noisy by itself is allowed this many times its noise.
const NOISE_FACTOR: f64 = 10.0;
const LONGEST_USUAL_EDGE: u64 = 256;

/// Doublings of the server's block size. A smaller or unknown one divides 16.
fn edges(block: Option<u64>) -> impl Iterator<Item = u64> {
    let first = block.unwrap_or(0).max(16);
    std::iter::successors(Some(first), |edge| edge.checked_mul(2))
}

/// Whether `kl` exceeds the server's own noise, which is measured by sending `ask` again.
fn is_beyond_noise(subject: &Subject, ask: &Ask, answer: &Answer, kl: f64) -> Result<bool, Stop> {
    if kl <= MOST_KL {
        return Ok(false);
    }
    // Without a way around the cache, a second try would be the warm one.
    if !can_be_cold(subject) {
        return Ok(true);
    }
    let noise = largest_kl(&answer.logprobs, &subject.ask_for_logprobs(ask)?.logprobs);
    Ok(kl > NOISE_FACTOR * noise.unwrap_or(0.0))
}

fn can_be_cold(subject: &Subject) -> bool {
    matches!(
        subject.backend.capabilities().cold_cache,
        ColdCache::Salt | ColdCache::Switch | ColdCache::NoCache
    )
}

fn opening(subject: &Subject, purpose: &str) -> String {
    let number = if can_be_cold(subject) {
        subject.number(purpose)
    } else {
        runtime::unix_micros()
    };
    format!("Code {}.", 1000 + number % 9000)
}

fn warm(subject: &Subject) -> Tried {
    let filler = Filler::of(subject)?;
    let (mut largest, mut compared, mut hits) = (0.0_f64, 0, None);
    let longest = filler::longest(subject);
    let block = subject
        .backend
        .info()
        .settings
        .get("block_size")
        .and_then(|size| size.parse().ok());
    for edge in edges(block).filter(|edge| *edge <= longest) {
        // Longer prefixes are tried only until one hits.
        if edge > LONGEST_USUAL_EDGE && hits != Some(0) && compared > 0 {
            break;
        }
        let opening = opening(subject, &format!("edge {edge}"));
        let Some(room) = (edge - 1).checked_sub(filler::count(subject, &opening)?) else {
            continue;
        };
        let asking = |more: u64| {
            subject.continuing(&format!("{opening}{}\nCode", filler.text(room + more)), 3)
        };
        let mut cold = Vec::new();
        for more in 0..3 {
            cold.push(subject.ask_for_logprobs(&asking(more)?)?);
        }
        let cache = format!("edge-{edge}");
        let primer = subject.continuing(&format!("{opening}{}", filler.text(room + 6)), 1)?;
        let primer = subject.ask(&primer.sharing(&cache))?;
        // The longest goes first, since some servers cache only the last prompt.
        for more in [2, 1, 0] {
            let (ask, cold) = (asking(more)?, &cold[more as usize]);
            let counted = || subject.backend.counters()?.cached_tokens;
            let before = counted();
            let warm = subject.ask_for_logprobs(&ask.sharing(&cache))?;
            let cached = warm
                .reply
                .cached_tokens
                .or_else(|| counted()?.checked_sub(before.unwrap_or(0)));
            let Some(kl) = largest_kl(&cold.logprobs, &warm.logprobs) else {
                continue;
            };
            if is_beyond_noise(subject, &ask, cold, kl)? {
                return warm.beside(&primer).beside(cold).fails(format!(
                    "expected the same candidates after a shared prefix of {} tokens, but the \
                     warm reply {} has a KL of {} from the cold one, {}",
                    edge - 1 + more,
                    quoted(&warm.said()),
                    nats(kl),
                    quoted(&cold.said())
                ));
            }
            largest = largest.max(kl);
            compared += 1;
            // A template or a BOS token alone may hit, and says nothing of our prefix.
            hits = hits.max(cached.map(|tokens| if 2 * tokens >= edge { tokens } else { 0 }));
        }
    }
    let held = format!(
        "the largest KL over {compared} prefixes is {}",
        nats(largest)
    );
    match hits {
        _ if compared == 0 => skip("no prefix fits --longest, or none had logprobs to compare"),
        Some(0) => skip("no prefix up to --longest hit the cache"),
        Some(_) => Ok(held),
        None => skip("the server tells its cache hits neither in replies nor in metrics"),
    }
}

fn decode(subject: &Subject) -> Tried {
    subject.require(Api::Completions)?;
    // The reply crosses a block edge, and the words before it leave the model unsure.
    let text = format!(
        "{}{}. One day a",
        opening(subject, "decode"),
        Filler::of(subject)?.text(filler::longest(subject).min(128).saturating_sub(24))
    );
    let tokens = (filler::longest(subject) / 16).clamp(24, 128) as usize;
    let mut ask = subject.continuing(&text, tokens as u64)?;
    if subject.backend.capabilities().forced_length {
        ask = ask.with(serde_json::json!({"ignore_eos": true}));
    }
    let decoded = subject.ask_for_logprobs(&ask)?;
    let (mut largest, mut compared) = (0.0_f64, 0);
    for place in [1, 12, tokens * 2 / 3, tokens - 1] {
        let token = decoded.logprobs.get(place);
        let Some(token) = token.filter(|token| !token.top.is_empty()) else {
            continue;
        };
        let earlier = decoded.logprobs[..place].iter();
        let before = String::from_iter(earlier.map(|token| token.chosen.text.as_str()));
        let ask = subject.continuing(&format!("{text}{before}"), 1)?;
        let prefilled = subject.ask_for_logprobs(&ask)?;
        // As text, the reply may be split into other tokens than those that were generated.
        let [first, now] = [&decoded, &prefilled].map(|answer| answer.reply.prompt_tokens);
        let has_same_tokens = first.map(|tokens| tokens.saturating_add(place as u64)) == now;
        let kl = largest_kl(&prefilled.logprobs, std::slice::from_ref(token));
        let (Some(kl), true) = (kl, has_same_tokens && decoded.text.starts_with(&before)) else {
            continue;
        };
        if is_beyond_noise(subject, &ask, &prefilled, kl)? {
            return prefilled.beside(&decoded).fails(format!(
                "expected token {place} of a reply to have the same candidates decoded and \
                 prefilled, but their KL is {}",
                nats(kl)
            ));
        }
        largest = largest.max(kl);
        compared += 1;
    }
    if compared == 0 {
        return skip("no decoded token could be asked for again by its text");
    }
    Ok(format!(
        "the largest KL over {compared} tokens is {}",
        nats(largest)
    ))
}
