//! Each sampling setting has the effect that the server's own raw logprobs predict.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fork::{COLD, Fork, OPENINGS, ROUNDING};
use super::penalties::{penalty, repetition_field, repetition_penalty};
use crate::check::ask::{Answer, if_possible, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::Api;
use crate::tokens::ties::{NEAR_TIE, ranked, spelled};
use crate::wording::counted;

pub const RULES: &[Rule] = &[
    Rule::new(
        "sampling.greedy",
        greedy,
        "At temperature 0, each token is the likeliest",
    ),
    Rule::new(
        "sampling.varies",
        varies,
        "Above temperature 0, replies vary, on both routes",
    ),
    Rule::new(
        "sampling.seed",
        seed,
        "A seed repeats its reply. Rounding can change a draw, so it fails only if five of six do \
         not",
    ),
    Rule::new(
        "sampling.temperature",
        temperature,
        "The likeliest token is drawn as often as its logprob and the temperature predict",
    ),
    Rule::new(
        "sampling.top-k",
        |subject| Fork::of(subject)?.judge_two_are_left(subject, "top_k", json!(2)),
        "`top_k` draws from just that many tokens",
    ),
    Rule::new(
        "sampling.top-p",
        top_p,
        "`top_p` draws from just the tokens that reach it",
    ),
    Rule::new(
        "sampling.min-p",
        min_p,
        "`min_p` draws from just the tokens above it",
    ),
    Rule::new(
        "sampling.logit-bias",
        logit_bias,
        "A bias that closes the gap to the second token makes it win, and a smaller one does not",
    ),
    Rule::new(
        "sampling.presence-penalty",
        |subject| penalty(subject, "presence_penalty", |_| 2.0),
        "It changes a reply in which a repeated token won narrowly",
    ),
    Rule::new(
        "sampling.frequency-penalty",
        |subject| penalty(subject, "frequency_penalty", |times| 2.0 * times as f64),
        "It lowers a repeated token by how often that has come",
    ),
    Rule::new(
        "sampling.repetition-penalty",
        repetition_penalty,
        "It lowers a repeated token, under the engine's own name for it",
    ),
    Rule::new(
        "sampling.choices",
        choices,
        "`n` gives that many choices, each drawn by itself",
    ),
];

fn greedy(subject: &Subject) -> Tried {
    let mut tokens = 0;
    for opening in &OPENINGS[..2] {
        let ask = subject.continuing(opening, 8)?;
        let answer = subject.ask_for_logprobs(&ask)?;
        for (place, token) in answer.logprobs.iter().enumerate() {
            // We cannot turn off a default penalty whose name we do not know.
            let may_be_penalised = |text: &str| {
                repetition_field(subject).is_none()
                    && (ask.prompt.display() + &spelled(&answer.logprobs[..place]))
                        .contains(text.trim())
            };
            if let Some((best, logprob)) = ranked(token).first()
                && logprob - token.chosen.logprob > ROUNDING
                && !may_be_penalised(best)
            {
                return answer.fails(format!(
                    "expected token {place} to be {}, at {logprob:.2}, but it is {}, at {:.2}",
                    quoted(best),
                    quoted(&token.chosen.text),
                    token.chosen.logprob
                ));
            }
            tokens += 1;
        }
    }
    Ok(format!("{tokens} tokens were the likeliest"))
}

fn varies(subject: &Subject) -> Tried {
    const DRAWS: usize = 8;
    let mut routes = 0;
    for ask in subject.on_each_route(OPENINGS[5], 6)? {
        let mut texts = BTreeSet::new();
        for draw in 0..DRAWS {
            let answer = subject.ask(&ask.sampled(1.5, subject.sampling_seed(draw)))?;
            texts.insert(answer.said());
            if texts.len() > 1 {
                routes += 1;
                break;
            } else if draw + 1 < DRAWS {
                continue;
            }
            // Equal draws are a fault only if the model is unsure. Logprobs show that, and without
            // them a story is taken to be unsure.
            let is_unsure = match if_possible(subject.ask_for_logprobs(&ask))? {
                Some(greedy) => {
                    let logprobs = greedy.logprobs.iter().map(|token| token.chosen.logprob);
                    logprobs.sum::<f64>() < -1.5
                }
                None => ask.prompt.api() == Api::Completions,
            };
            if is_unsure {
                return answer.fails(format!(
                    "expected {DRAWS} draws at temperature 1.5 to vary, but each is {}",
                    quoted(&answer.said())
                ));
            }
        }
    }
    match routes {
        0 => skip("the model is too sure of its reply to show sampling"),
        _ => Ok(format!("they vary on {}", counted(routes, "route"))),
    }
}

fn seed(subject: &Subject) -> Tried {
    if subject.backend.capabilities().seed_may_crash {
        return skip("a seed can crash this engine on a CPU, so none is sent");
    }
    const SEEDS: usize = 6;
    // Rounding can change a draw too, so the replies are short, and nearly all must differ.
    let ask = subject.continuing(OPENINGS[5], 2)?;
    let (mut texts, mut unrepeated) = (BTreeSet::new(), Vec::new());
    for draw in 0..SEEDS {
        let ask = ask.sampled(1.0, subject.sampling_seed(draw));
        let (first, second) = (subject.ask(&ask)?, subject.ask(&ask)?);
        texts.insert(first.said());
        if first.said() != second.said() {
            unrepeated.push((first, second));
        }
    }
    if unrepeated.len() >= SEEDS - 1 {
        let (first, second) = &unrepeated[0];
        return second.beside(first).fails(format!(
            "expected one seed to give one reply, but got {} and then {}",
            quoted(&first.said()),
            quoted(&second.said())
        ));
    }
    if texts.len() == 1 && unrepeated.is_empty() {
        return skip("every seed gives the same reply, which `sampling.varies` judges");
    }
    let repeated = SEEDS - unrepeated.len();
    Ok(format!("{repeated} of {SEEDS} seeds repeated"))
}

fn temperature(subject: &Subject) -> Tried {
    let fork = Fork::of(subject)?;
    for temperature in [1.0, COLD] {
        let draws = fork.draw(subject, temperature, &json!({}), 40)?;
        let setting = format!("temperature {temperature}");
        fork.judge_count(&draws, fork.share_of_first(temperature), &setting)?;
    }
    Ok(format!("40 draws each at 1 and at {COLD}"))
}

fn rounded(share: f64) -> Value {
    json!((share * 1e4).round() / 1e4)
}

fn top_p(subject: &Subject) -> Tried {
    let fork = Fork::of(subject)?;
    if fork.probability(1) < ROUNDING * fork.probability(0) {
        return skip("the model's second token is too unlikely to set `top_p` clear of rounding");
    }
    let reach = fork.probability(0) + fork.probability(1) * 0.6;
    fork.judge_two_are_left(subject, "top_p", rounded(reach))
}

fn min_p(subject: &Subject) -> Tried {
    let fork = Fork::of(subject)?;
    let least = (fork.top[1].1 - fork.top[0].1 - ROUNDING).exp();
    fork.judge_two_are_left(subject, "min_p", rounded(least))
}

fn logit_bias(subject: &Subject) -> Tried {
    let fork = Fork::of(subject)?;
    let ((first, best), (second, logprob)) = (&fork.top[0], &fork.top[1]);
    let candidates = &fork.answer.logprobs[0].top;
    let listed = candidates.iter().find(|own| own.text == *second);
    // A SentencePiece token is spelled without its space, and its text then names another token.
    let by_text = || {
        if !second.starts_with(' ') && second.len() != 1 {
            return None;
        }
        subject.tokenizer?.id_of(second)
    };
    let Some(id) = listed.and_then(|own| own.id).or_else(by_text) else {
        return skip("no token's id is known; pass --tokenizer");
    };
    let gap = best - logprob;
    for (bias, wanted) in [
        (gap + 2.0 * NEAR_TIE, second),
        (gap - 2.0 * NEAR_TIE, first),
    ] {
        let fields = json!({"logit_bias": {id.to_string(): rounded(bias)}});
        let biased = subject.ask(&fork.ask.with(fields))?;
        let is_near_first = fork.top.iter().any(|(text, own)| {
            text != second && text.trim() == biased.said().trim() && best - own < NEAR_TIE
        });
        if biased.said().trim() != wanted.trim() && !(wanted == first && is_near_first) {
            return biased.beside(&fork.answer).fails(format!(
                "expected {} with a bias of {bias:.2} on {}, which is {gap:.2} behind, but got {}",
                quoted(wanted),
                quoted(second),
                quoted(&biased.said())
            ));
        }
    }
    Ok("two biases had their effect".into())
}

fn choices(subject: &Subject) -> Tried {
    const CHOICES: usize = 3;
    let ask = subject.continuing(OPENINGS[5], 8)?;
    for streamed in [false, true] {
        let ask = ask
            .sampled(1.0, subject.sampling_seed(0))
            .streamed(streamed)
            .with(json!({"n": CHOICES}));
        let answer = subject.ask(&ask)?;
        let choices = answer.reply.choices.iter();
        let texts = Vec::from_iter(choices.map(|own| format!("{}{}", own.reasoning, own.text)));
        if texts.len() != CHOICES {
            return answer.fails(format!(
                "expected {CHOICES} choices in the {} reply, but got {}",
                ask.mode(),
                texts.len()
            ));
        }
        if texts.iter().any(|text| *text != texts[0]) {
            continue;
        }
        // The choices may be alike because the model is sure. Separate requests would then be alike
        // too.
        let alone = Vec::from_iter((1..=6).map(|draw| {
            ask.sampled(1.0, subject.sampling_seed(draw))
                .with(json!({"n": 1}))
        }));
        let others = BTreeSet::from_iter(subject.ask_together(&alone)?.iter().map(Answer::said));
        if others.len() < alone.len() {
            return skip("the model is too sure of its reply to show that choices differ");
        }
        return answer.fails(format!(
            "expected {CHOICES} different choices, since 6 single draws all differ, but each is {}",
            quoted(&texts[0])
        ));
    }
    Ok(format!("{CHOICES} choices differ, streamed and not"))
}
