//! Each sampling setting has the effect that the server's own raw logprobs predict.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::check::ask::{Answer, Ask, Stop, if_possible, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::check::ties::parts_at_a_tie;
use crate::model::Api;
use crate::tokens::ties::{NEAR_TIE, ranked, skeleton, spelled};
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

const OPENINGS: [&str; 6] = [
    "My favourite animal is the",
    "The door was painted",
    "For breakfast she had",
    "He looked up and saw",
    "The answer is",
    "One day a",
];
/// How far rounding may move a logprob from one request to the next.
const ROUNDING: f64 = 0.15;
/// A healthy server's draws are this unlikely once in 10,000 tries, and a failure takes two.
const UNLIKELY: f64 = 1e-4;
const COLD: f64 = 0.15;

/// The share of draws that a token may get, allowing for rounding.
struct Share {
    least: f64,
    most: f64,
}

/// A prompt with several likely next tokens.
#[derive(Clone)]
struct Fork {
    ask: Ask,
    /// The request that shows the logprobs.
    answer: Answer,
    /// Each token's text and logprob, the likeliest first.
    top: Vec<(String, f64)>,
}

impl Fork {
    /// Takes the opening at which a low temperature makes the most difference, and whose second
    /// token is clear of the third.
    fn of(subject: &Subject) -> Result<Fork, Stop> {
        subject.once("fork", || {
            let mut forks = Vec::new();
            for opening in OPENINGS {
                let ask = subject.continuing(opening, 1)?;
                let answer = subject.ask_for_logprobs(&ask)?;
                let listed = ranked(&answer.logprobs[0]).into_iter();
                let top = Vec::from_iter(listed.map(|(text, logprob)| (text.to_owned(), logprob)));
                let fork = Fork { ask, answer, top };
                if fork.is_usable() {
                    forks.push(fork);
                }
            }
            let gain = |fork: &Fork| {
                fork.share_of_first(COLD).least - fork.probability(0)
                    + (fork.top[1].1 - fork.top[2].1).min(0.4)
            };
            match forks.into_iter().max_by(|a, b| gain(a).total_cmp(&gain(b))) {
                Some(fork) => Ok(fork),
                None => skip("the model is too sure of its next token to show sampling"),
            }
        })
    }

    /// A draw is known only by its text, so the first tokens must be plain and distinct.
    fn is_usable(&self) -> bool {
        let is_plain = |(text, _): &(String, f64)| {
            let alike = self.top.iter().filter(|own| own.0.trim() == text.trim());
            !skeleton(text).is_empty() && !text.starts_with('<') && alike.count() == 1
        };
        self.top.len() >= 3
            && self.top[..2].iter().all(is_plain)
            && self.probability(0) < 0.85
            && self.probability(1) > 0.02
    }

    fn probability(&self, place: usize) -> f64 {
        self.top[place].1.exp()
    }

    /// How often the likeliest token should be drawn. Valid only for a temperature up to 1.
    fn share_of_first(&self, temperature: f64) -> Share {
        let weight = |logprob: f64| ((logprob - self.top[0].1) / temperature).exp();
        let logprobs = || self.top.iter().map(|(_, logprob)| *logprob);
        let listed: f64 = logprobs().skip(1).map(weight).sum();
        let unlisted_mass = (1.0 - logprobs().map(f64::exp).sum::<f64>()).max(0.0);
        let last = self.top[self.top.len() - 1].1;
        let unlisted = unlisted_mass / last.exp().max(1e-300) * weight(last);
        let least_rest = if temperature == 1.0 {
            listed + unlisted
        } else {
            listed
        };
        let slack = (ROUNDING / temperature).exp();
        Share {
            least: 1.0 / (1.0 + (listed + unlisted) * slack),
            most: 1.0 / (1.0 + least_rest / slack),
        }
    }

    fn draw(
        &self,
        subject: &Subject,
        temperature: f64,
        fields: &Value,
        count: usize,
    ) -> Result<Vec<Answer>, Stop> {
        let ask = self.ask.with(fields.clone());
        let asks = Vec::from_iter(
            (0..count).map(|draw| ask.sampled(temperature, subject.sampling_seed(draw))),
        );
        let mut answers = Vec::new();
        for wave in asks.chunks(4) {
            answers.extend(subject.ask_together(wave)?);
        }
        Ok(answers)
    }

    /// Fails if the first token was drawn much more or less often than `shares` allow.
    fn judge_count(&self, draws: &[Answer], shares: Share, setting: &str) -> Result<(), Stop> {
        let first = self.top[0].0.trim();
        let is_first = |draw: &&Answer| draw.said().trim() == first;
        let all = draws.len() as u64;
        let count = draws.iter().filter(is_first).count() as u64;
        let at_most = |share: f64, count| {
            Binomial::new(share.clamp(0.0, 1.0), all).map_or(0.5, |draws| draws.cdf(count))
        };
        let is_too_rare = at_most(shares.least, count) < UNLIKELY;
        let is_too_common = count > 0 && 1.0 - at_most(shares.most, count - 1) < UNLIKELY;
        if !is_too_rare && !is_too_common {
            return Ok(());
        }
        let shown = draws.iter().find(|draw| is_first(draw) == is_too_common);
        let shown = shown.unwrap_or(&draws[0]);
        shown.beside(&self.answer).fails(format!(
            "expected {} in {:.0}% to {:.0}% of draws with {setting}, by its logprob, but it \
                 came in {count} of {all}",
            quoted(first),
            shares.least * 100.0,
            shares.most * 100.0
        ))
    }

    /// `field` is set so that only the first two tokens are left.
    fn judge_two_are_left(&self, subject: &Subject, field: &str, value: Value) -> Tried {
        if !subject.backend.samples_by(field) {
            return skip(format!("its engine is not known to take `{field}`"));
        }
        let mut near = self.top.clone();
        // In bfloat16 a batch moves the gap between two logits by two steps of an eighth.
        near.retain(|(_, logprob)| *logprob > self.top[1].1 - NEAR_TIE);
        if near.len() == self.top.len() {
            return skip("too many of the model's next tokens are equally likely");
        }
        let setting = format!("{field} {value}");
        let draws = self.draw(subject, 1.0, &json!({field: value}), 32)?;
        for draw in &draws {
            let said = draw.said();
            if !said.trim().is_empty() && !near.iter().any(|(text, _)| text.trim() == said.trim()) {
                let [first, second] = [0, 1].map(|place| quoted(&self.top[place].0));
                return draw.beside(&self.answer).fails(format!(
                    "expected {setting} to leave only {first} and {second}, but {} was drawn",
                    quoted(&draw.said())
                ));
            }
        }
        let (own, slack) = (self.probability(0), ROUNDING.exp());
        let others: f64 = near[1..].iter().map(|(_, logprob)| logprob.exp()).sum();
        let shares = Share {
            least: own / (own + others * slack),
            most: own / (own + self.probability(1) / slack),
        };
        self.judge_count(&draws, shares, &setting)?;
        Ok(format!("{} draws with {setting}", draws.len()))
    }
}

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
                "expected {} with a bias of {bias:.2} on {}, which is {gap:.2} behind, but \
                     got {}",
                quoted(wanted),
                quoted(second),
                quoted(&biased.said())
            ));
        }
    }
    Ok("two biases had their effect".into())
}

/// The first repeated token that leads a new one by less than a penalty costs it, with that rival
/// and the lead.
fn first_narrow_repeat<'a>(
    ask: &Ask,
    plain: &'a Answer,
    cost: fn(usize) -> f64,
) -> Option<(usize, &'a str, f64)> {
    let mut seen = ask.prompt.display().to_lowercase();
    for (place, token) in plain.logprobs.iter().enumerate() {
        if !skeleton(&plain.said()).starts_with(&spelled(&plain.logprobs[..=place])) {
            return None;
        }
        let times = plain.logprobs[..place]
            .iter()
            .filter(|earlier| earlier.chosen.text == token.chosen.text)
            .count();
        let is_new =
            |text: &str| !skeleton(text).is_empty() && !seen.contains(&text.trim().to_lowercase());
        let is_repeated = times > 0 && !skeleton(&token.chosen.text).is_empty();
        if is_repeated
            && let Some((rival, logprob)) = ranked(token).into_iter().find(|(text, _)| is_new(text))
        {
            let lead = token.chosen.logprob - logprob;
            if lead + NEAR_TIE < cost(times) {
                return Some((place, rival, lead));
            }
        }
        seen += &token.chosen.text.to_lowercase();
    }
    None
}

/// `cost` is the least that the penalty takes from a token that has come this many times. Engines
/// differ in whether the prompt's tokens count, so nothing here depends on that.
fn penalty(subject: &Subject, field: &str, cost: fn(usize) -> f64) -> Tried {
    let value = 2.0;
    for (name, opening) in [
        ("story", "One day a"),
        ("list", "They saw a cat, a"),
        ("rain", "It rained and"),
    ] {
        let ask = subject.continuing(opening, 28)?;
        let plain = subject.once(name, || subject.ask_for_logprobs(&ask))?;
        let Some((place, rival, lead)) = first_narrow_repeat(&ask, &plain, cost) else {
            continue;
        };
        let up_to_it = ask.limited_to(place as u64 + 1).with_logprobs();
        let penalised = subject.ask(&up_to_it.with(json!({field: value})))?;
        if let Some(lost) = first_other_token(&plain, &penalised) {
            judge_spares_new_token(subject, &ask, &plain, &penalised, lost)?;
        } else if skeleton(&penalised.said()) == spelled(&plain.logprobs[..=place]) {
            return penalised.beside(&plain).fails(format!(
                "expected {field} {value} to change the reply, since the repeated {} leads {} \
                     by only {lead:.2}, but it is still {}",
                quoted(&plain.logprobs[place].chosen.text),
                quoted(rival),
                quoted(&penalised.said())
            ));
        }
        return Ok(format!("{field} {value} changed the reply"));
    }
    skip("the model repeated no token by a narrow lead")
}

/// Where the two first pick different tokens. `None` also if the logprobs of `other` leave out some
/// of its text.
fn first_other_token(plain: &Answer, other: &Answer) -> Option<usize> {
    if !spelled(&other.logprobs).starts_with(&skeleton(&other.said())) {
        return None;
    }
    let mut pairs = plain.logprobs.iter().zip(&other.logprobs);
    pairs.position(|(ours, theirs)| ours.chosen.text != theirs.chosen.text)
}

/// A penalty takes only from tokens that have come before, so the first to lose must be one.
fn judge_spares_new_token(
    subject: &Subject,
    ask: &Ask,
    plain: &Answer,
    penalised: &Answer,
    place: usize,
) -> Result<(), Stop> {
    let lost = &plain.logprobs[place].chosen.text;
    let before = skeleton(&ask.prompt.display()) + &spelled(&plain.logprobs[..place]);
    if before.contains(&skeleton(lost)) || parts_at_a_tie(subject, ask, plain, &penalised.said())? {
        return Ok(());
    }
    penalised.beside(plain).fails(format!(
        "expected a penalty to spare {}, which had not come before, but {} became {}",
        quoted(lost),
        quoted(&plain.said()),
        quoted(&penalised.said())
    ))
}

fn repetition_field(subject: &Subject) -> Option<&'static str> {
    ["repetition_penalty", "repeat_penalty"]
        .into_iter()
        .find(|field| subject.backend.samples_by(field))
}

/// A penalty of 2 halves a logit. Logprobs do not give its size, but a winning logit is well over
/// 5, so it loses at least 2.
fn repetition_penalty(subject: &Subject) -> Tried {
    match repetition_field(subject) {
        Some(field) => penalty(subject, field, |_| 2.0),
        None => skip("its engine is not known to have a repetition penalty"),
    }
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
