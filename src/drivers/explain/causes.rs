//! What the experiments observed, and the table of what that suggests.

use super::query::{Condition, SIDE_NAMES};
use crate::model::{Experiment, RootCause};

/// A field is set only once its experiment has been repeated, or rests on many prompts.
#[derive(Default)]
pub struct Observed {
    pub experiments: Vec<Experiment>,
    pub comes_again: bool,
    /// An experiment gave nothing to judge, so the fault cannot be said to be gone.
    pub was_cut_short: bool,
    /// The side that disagrees with itself, with the tokenizer or with two others.
    pub odd_side: Option<usize>,
    pub other_prompt: bool,
    pub other_text: bool,
    pub only_under: Option<Condition>,
    pub only_decoded: bool,
    pub has_wrong_picks: bool,
    pub only_without_logprobs: bool,
    /// A request that was meant to be cold hit the cache.
    pub was_warm: bool,
    pub lacks_live_baseline: bool,
    /// The longest prompt that agrees, and the shortest that does not.
    pub onset: Option<(u64, u64)>,
    pub logit_factor: Option<f64>,
    pub noisy_side: Option<usize>,
    /// Rounding is a small part of the difference.
    pub is_nearly_all_bias: bool,
    pub is_at_one_token: Option<bool>,
    pub growth: Option<Growth>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    Grows,
    Level,
}

impl Observed {
    pub fn note(&mut self, name: &str, shows_fault: Option<bool>, message: impl Into<String>) {
        self.experiments.push(Experiment {
            name: name.into(),
            shows_fault,
            message: message.into(),
        });
    }
}

struct Signature {
    cause: RootCause,
    fits: fn(&Observed) -> bool,
    /// It follows the name of a backend.
    does: fn(&Observed) -> String,
    look_at: &'static str,
}

/// The first that fits is the cause.
const SIGNATURES: [Signature; 15] = [
    Signature {
        cause: RootCause::Prompt,
        fits: |seen| seen.other_prompt,
        does: |_| "makes other tokens of the same prompt".into(),
        look_at: "the chat template, the tokenizer and the special tokens that the server adds",
    },
    Signature {
        cause: RootCause::Text,
        fits: |seen| seen.other_text,
        does: |_| "generates the right tokens and makes another reply of them".into(),
        look_at: "the detokenizer, the stop rules and the parsers",
    },
    Signature {
        cause: RootCause::Load,
        fits: |seen| seen.only_under.is_some_and(Condition::is_batch),
        does: |_| "agrees when a request is alone and departs in a batch".into(),
        look_at: "batched kernels, padding, graph capture and preemption",
    },
    Signature {
        cause: RootCause::Cache,
        fits: |seen| seen.only_under == Some(Condition::Cached),
        does: |_| "agrees on a cold prompt and departs on a cache hit".into(),
        look_at: "how the prefix cache stores and restores its state",
    },
    Signature {
        cause: RootCause::Decode,
        fits: |seen| seen.only_decoded,
        does: |_| "agrees on tokens that it prefills and departs on those that it decodes".into(),
        look_at: "decode kernels, graph replay and speculation",
    },
    Signature {
        cause: RootCause::Unknown,
        fits: |seen| seen.has_wrong_picks,
        does: |_| "does not pick its own likeliest tokens".into(),
        look_at: "the sampler, default penalties and the acceptance of drafts",
    },
    Signature {
        cause: RootCause::Unknown,
        fits: |seen| seen.only_without_logprobs,
        does: |_| "leaves its own likeliest tokens only when no logprobs are asked for".into(),
        look_at: "what logprobs turn off, such as speculation or a fused sampler",
    },
    Signature {
        cause: RootCause::Onset,
        fits: |seen| seen.onset.is_some(),
        does: |seen| match seen.onset.unwrap_or_default() {
            (agrees, departs) if agrees + 1 == departs => {
                format!(
                    "agrees up to {agrees} tokens and departs from token {departs} on, alone and \
                     cold"
                )
            }
            (agrees, departs) => {
                format!("agrees up to {agrees} tokens and departs by token {departs}")
            }
        },
        look_at: "sliding windows and chunk sizes",
    },
    Signature {
        cause: RootCause::LogitScale,
        fits: |seen| seen.logit_factor.is_some(),
        does: |seen| {
            format!(
                "has {:.2} times the other side's logits",
                seen.logit_factor.unwrap_or(1.0)
            )
        },
        look_at: "the scale on the logits, the final norm, and a temperature that is applied to \
                  logprobs",
    },
    Signature {
        cause: RootCause::Precision,
        fits: |seen| seen.noisy_side.is_some(),
        does: |_| "rounds far more coarsely, and most of its difference is noise".into(),
        look_at: "the number formats of the KV cache and the activations",
    },
    Signature {
        cause: RootCause::Positions,
        fits: |seen| seen.growth == Some(Growth::Grows) && seen.is_at_one_token != Some(true),
        does: |_| "departs more and more as the prompt grows".into(),
        look_at: "RoPE's base and scaling, and the position ids",
    },
    Signature {
        cause: RootCause::Weights,
        fits: |seen| seen.is_at_one_token == Some(true),
        does: |_| {
            "departs on a prompt of one token, where neither positions nor attention can matter"
                .into()
        },
        look_at: "the weights, their quantisation, the norms, the activations and any cap on the \
                  logits",
    },
    Signature {
        cause: RootCause::Attention,
        fits: |seen| {
            seen.is_at_one_token == Some(false)
                && seen.growth == Some(Growth::Level)
                && seen.is_nearly_all_bias
        },
        does: |_| {
            "agrees on a prompt of one token, and departs by as much at every length after it"
                .into()
        },
        look_at: "the attention scale, masks and soft caps, and the norms of queries and keys",
    },
    Signature {
        cause: RootCause::Unknown,
        fits: |seen| seen.was_warm,
        does: |_| {
            "departs again, but a server hit its prefix cache although it was asked not to".into()
        },
        look_at: "that cache first, by gating with it turned off",
    },
    Signature {
        cause: RootCause::Unknown,
        fits: |seen| seen.lacks_live_baseline,
        does: |_| "departs again, alone and cold, and a stored baseline cannot tell why".into(),
        look_at: "it again with a live one, given as `--backend baseline=URL`",
    },
];

/// The cause and its sentence. `names` are those of the two sides.
pub fn conclusion(seen: &Observed, names: &[String; 2]) -> (RootCause, String) {
    let side = seen.odd_side.unwrap_or(1);
    let who = format!("The {}, {},", SIDE_NAMES[side], names[side]);
    if !seen.comes_again && seen.was_cut_short {
        let sentence = "The difference could not be tried again; the experiments say why.";
        return (RootCause::Unknown, sentence.into());
    }
    if !seen.comes_again {
        let sentence = "The difference did not come again; run the gate once more, and look for \
                        what else the servers were doing.";
        return (RootCause::None, sentence.into());
    }
    match SIGNATURES.iter().find(|signature| (signature.fits)(seen)) {
        Some(found) => (
            found.cause,
            format!("{who} {}; look at {}.", (found.does)(seen), found.look_at),
        ),
        None => (
            RootCause::Unknown,
            format!(
                "{who} departs again, in a way that fits no cause that we know; the experiments \
                 say what was ruled out."
            ),
        ),
    }
}
