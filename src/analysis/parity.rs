//! Whether two greedy answers agree, and if not, whether rounding can explain it.

#[cfg(test)]
mod tests;

use serde::Serialize;

use super::alignment::{self, Parting, common_prefix};
use super::side::{Answers, Side};
use crate::model::{Finish, Pass, Response, TokenLogprobs};

pub const NOT_REPRODUCED: &str = "the logprobs pass did not reproduce this difference";
const EXCERPT_BEFORE: usize = 40;
const EXCERPT_AFTER: usize = 60;

/// From the most benign to the least, for choosing among a sample's rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Identical,
    Tie,
    Stop,
    Unexplained,
    Setup,
    Diverged,
}

impl std::fmt::Display for Class {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Parity {
    pub identical: u64,
    pub stop: u64,
    pub tie: u64,
    pub diverged: u64,
    pub setup: u64,
    pub unexplained: u64,
}

impl Parity {
    pub fn add(&mut self, class: Class) {
        *match class {
            Class::Identical => &mut self.identical,
            Class::Stop => &mut self.stop,
            Class::Tie => &mut self.tie,
            Class::Diverged => &mut self.diverged,
            Class::Setup => &mut self.setup,
            Class::Unexplained => &mut self.unexplained,
        } += 1;
    }

    pub fn counts(&self) -> [(Class, u64); 6] {
        use Class::{Diverged, Identical, Setup, Stop, Tie, Unexplained};
        [
            (Identical, self.identical),
            (Stop, self.stop),
            (Tie, self.tie),
            (Diverged, self.diverged),
            (Setup, self.setup),
            (Unexplained, self.unexplained),
        ]
    }
}

/// A pair of answers, and where they part.
#[derive(Clone, Debug, Serialize)]
pub struct Parted {
    pub sample: String,
    pub class: Class,
    /// The bytes that the two texts share.
    pub at: usize,
    pub shift: Option<f64>,
    pub shift_is_lower_bound: bool,
    pub largest_difference_before: Option<f64>,
    pub note: Option<String>,
    /// The shared text just before the parting, and each side's just after.
    pub before: String,
    pub baseline: String,
    pub candidate: String,
    /// It could still be a divergence, for all that is known.
    #[serde(skip)]
    pub open: bool,
    #[serde(skip)]
    pub choices: [Option<TokenLogprobs>; 2],
    #[serde(skip)]
    pub rounds: [u32; 2],
}

/// The least benign of the rounds in which both sides answered the same prompt.
pub fn of_sample(sides: [Side; 2], answers: [&Answers; 2], tolerance: f64) -> Option<Parted> {
    let explaining = |side: usize| {
        let index = answers[side].rounds.first()?.0.index;
        Some(&sides[side].run.record(sides[side].index, Pass::Logprobs, 0, index)?.response)
            .filter(|response| response.is_ok())
    };
    let [before, after] = answers.map(|answers| &answers.rounds);
    // A side with fewer rounds is held against each of the other's.
    let rounds =
        (0..before.len().max(after.len())).map(|round| [before[round % before.len()].0, after[round % after.len()].0]);
    let comparable = rounds.filter(|[a, b]| {
        a.response.is_ok()
            && b.response.is_ok()
            && (a.prompt_hash == b.prompt_hash || a.prompt_hash.is_none() || b.prompt_hash.is_none())
    });
    let parted = comparable.map(|[a, b]| Parted {
        rounds: [a.round, b.round],
        ..classify(&a.sample, [&a.response, &b.response], [explaining(0), explaining(1)], tolerance)
    });
    parted.reduce(|worst, next| if (next.class, next.open) > (worst.class, worst.open) { next } else { worst })
}

/// `explaining` are the same sample's responses from the logprobs pass.
pub fn classify(sample: &str, timed: [&Response; 2], explaining: [Option<&Response>; 2], tolerance: f64) -> Parted {
    let texts = timed.map(Response::full_text);
    let at = common_prefix(&texts[0], &texts[1]);
    let after = |side: usize| {
        let rest = &texts[side][at..];
        rest.char_indices().nth(EXCERPT_AFTER).map_or_else(|| rest.into(), |(end, _)| format!("{}…", &rest[..end]))
    };
    let mut parted = Parted {
        sample: sample.into(),
        class: Class::Identical,
        at,
        shift: None,
        shift_is_lower_bound: false,
        largest_difference_before: None,
        note: None,
        before: texts[0][texts[0].floor_char_boundary(at.saturating_sub(EXCERPT_BEFORE))..at].into(),
        baseline: after(0),
        candidate: after(1),
        open: false,
        choices: [None, None],
        rounds: [0, 0],
    };
    if let Some((a, b)) = timed[0].usage.prompt_tokens.zip(timed[1].usage.prompt_tokens).filter(|(a, b)| a != b) {
        return Parted {
            class: Class::Setup,
            open: true,
            note: Some(format!("the prompt was {a} tokens against {b}")),
            ..parted
        };
    }
    if texts[0] == texts[1] {
        return parted;
    }
    let shorter = texts.iter().position(|text| text.len() == at);
    (parted.class, parted.open) = (if shorter.is_some() { Class::Stop } else { Class::Unexplained }, true);
    if let Some(shorter) = shorter.filter(|side| timed[*side].finish == Some(Finish::Length)) {
        // Cut inside a character, some engines end with a replacement character and others drop it.
        parted.open = texts[1 - shorter][at..].chars().any(|c| c != char::REPLACEMENT_CHARACTER && c != ' ');
        return Parted { note: Some("the shorter answer reached its output limit".into()), ..parted };
    }
    match explain(&texts, at, explaining) {
        Ok(parting) => judged(parted, parting, tolerance),
        Err(why) => Parted { note: why.map(String::from), ..parted },
    }
}

fn explain(
    texts: &[String; 2],
    at: usize,
    explaining: [Option<&Response>; 2],
) -> Result<Parting, Option<&'static str>> {
    let [Some(a), Some(b)] = explaining else { return Err(None) };
    let again = [a, b].map(Response::full_text);
    if [a, b].iter().zip(&again).any(|(response, text)| response.logprobs.is_empty() && !text.is_empty()) {
        return Err(Some("a server gave no logprobs"));
    }
    let reproduced = |side: usize| {
        again[side].get(..at) == texts[side].get(..at)
            && again[side][at..].chars().next() == texts[side][at..].chars().next()
    };
    if !(reproduced(0) && reproduced(1)) {
        return Err(Some(NOT_REPRODUCED));
    }
    alignment::parting([&again[0], &again[1]], [&a.logprobs, &b.logprobs])
        .ok_or(Some("the logprobs do not cover the token at which they part"))
}

fn judged(parted: Parted, parting: Parting, tolerance: f64) -> Parted {
    let class = match parted.class {
        _ if parting.shift > tolerance => Class::Diverged,
        Class::Unexplained if parting.exact => Class::Tie,
        unchanged => unchanged,
    };
    Parted {
        class,
        open: class == Class::Unexplained,
        note: (class == Class::Unexplained).then(|| "one side's token is not among the other's candidates".into()),
        shift: Some(parting.shift),
        shift_is_lower_bound: !parting.exact,
        largest_difference_before: parting.largest_before,
        choices: parting.choices,
        ..parted
    }
}

/// How many samples have different texts in different rounds: the noise floor. `None` with one round.
pub fn unstable(side: Side) -> Option<u64> {
    let samples = side.answers();
    let varies = |answers: &&Answers| {
        let answered =
            Vec::from_iter(answers.rounds.iter().map(|(record, _)| *record).filter(|record| record.response.is_ok()));
        answered.windows(2).any(|pair| {
            pair[0].prompt_hash == pair[1].prompt_hash && pair[0].response.full_text() != pair[1].response.full_text()
        })
    };
    samples.values().any(|answers| answers.rounds.len() > 1).then(|| samples.values().filter(varies).count() as u64)
}
