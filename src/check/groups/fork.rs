//! A prompt with several likely next tokens, and the test of draws from it against its logprobs.

use serde_json::{Value, json};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::Tried;
use crate::check::subject::Subject;
use crate::tokens::ties::{NEAR_TIE, ranked, skeleton};

pub const OPENINGS: [&str; 6] = [
    "My favourite animal is the",
    "The door was painted",
    "For breakfast she had",
    "He looked up and saw",
    "The answer is",
    "One day a",
];
/// How far rounding may move a logprob from one request to the next.
pub const ROUNDING: f64 = 0.15;
/// A healthy server's draws are this unlikely once in 10,000 tries, and a failure takes two.
const UNLIKELY: f64 = 1e-4;
pub const COLD: f64 = 0.15;

/// The share of draws that a token may get, allowing for rounding.
pub struct Share {
    least: f64,
    most: f64,
}

#[derive(Clone)]
pub struct Fork {
    pub ask: Ask,
    /// The request that shows the logprobs.
    pub answer: Answer,
    /// Each token's text and logprob, the likeliest first.
    pub top: Vec<(String, f64)>,
}

impl Fork {
    /// Takes the opening at which a low temperature makes the most difference, and whose second
    /// token is clear of the third.
    pub fn of(subject: &Subject) -> Result<Fork, Stop> {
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

    pub fn probability(&self, place: usize) -> f64 {
        self.top[place].1.exp()
    }

    /// How often the likeliest token should be drawn. Valid only for a temperature up to 1.
    pub fn share_of_first(&self, temperature: f64) -> Share {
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

    pub fn draw(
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
    pub fn judge_count(&self, draws: &[Answer], shares: Share, setting: &str) -> Result<(), Stop> {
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
            "expected {} in {:.0}% to {:.0}% of draws with {setting}, by its logprob, but it came \
             in {count} of {all}",
            quoted(first),
            shares.least * 100.0,
            shares.most * 100.0
        ))
    }

    /// `field` is set so that only the first two tokens are left.
    pub fn judge_two_are_left(&self, subject: &Subject, field: &str, value: Value) -> Tried {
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
