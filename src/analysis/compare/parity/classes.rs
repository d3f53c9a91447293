//! Whether two greedy answers agree, and if not, whether rounding can explain it.

use anyhow::Result;
use serde::Serialize;

use super::messages::Tokens;
use super::{messages, tokenization};
use crate::analysis::cell::{Answers, CellView, RequestFacts};
use crate::model::{Finish, Pass, Response, TokenLogprobs};
use crate::store::{Handle, RunCell};
use crate::tokens::{TokenDifference, alignment, common_prefix};

#[cfg(test)]
mod tests;

const EXCERPT_BEFORE: usize = 40;
const EXCERPT_AFTER: usize = 60;

/// From the most benign to the least, for choosing among a sample's rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Identical,
    /// The two are alike, but neither has an answer.
    Empty,
    Tie,
    Stop,
    Unexplained,
    Setup,
    /// The same generated tokens were delivered as different messages.
    Parser,
    Diverged,
}

impl Class {
    /// Whether rounding is known not to explain it.
    pub fn is_fault(self) -> bool {
        matches!(self, Class::Parser | Class::Diverged)
    }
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
    pub parser: u64,
    pub empty: u64,
}

impl Parity {
    pub fn add(&mut self, class: Class) {
        *match class {
            Class::Identical => &mut self.identical,
            Class::Empty => &mut self.empty,
            Class::Stop => &mut self.stop,
            Class::Tie => &mut self.tie,
            Class::Diverged => &mut self.diverged,
            Class::Setup => &mut self.setup,
            Class::Unexplained => &mut self.unexplained,
            Class::Parser => &mut self.parser,
        } += 1;
    }

    pub fn pairs(&self) -> u64 {
        self.counts().iter().map(|(_, count)| count).sum()
    }

    pub fn counts(&self) -> [(Class, u64); 8] {
        use Class::{Diverged, Empty, Identical, Parser, Setup, Stop, Tie, Unexplained};
        [
            (Identical, self.identical),
            (Stop, self.stop),
            (Tie, self.tie),
            (Diverged, self.diverged),
            (Setup, self.setup),
            (Unexplained, self.unexplained),
            (Parser, self.parser),
            (Empty, self.empty),
        ]
    }
}

/// Why a difference has the class that it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    PromptTokens(u32, u32),
    PromptIds,
    ReachedLimit,
    NoLogprobs,
    NotReproduced,
    NotCovered,
    NotACandidate,
    SameContent,
    SameTokens,
    SameTokenCount,
    SwallowedCall,
    NotAsUnstreamed,
}

/// Two answers to one sample, and their class. `first_difference` has the rest.
#[derive(Clone, Copy, Debug)]
pub struct DifferingPair {
    pub handles: [Handle; 2],
    pub class: Class,
    /// Nothing has ruled out a divergence.
    pub may_diverge: bool,
    pub calls_differ: bool,
    pub shift: Option<f64>,
}

/// A pair of answers, and where they first differ.
#[derive(Clone, Debug, Serialize)]
pub struct FirstDifference {
    pub sample: String,
    pub class: Class,
    /// The bytes that the two texts share.
    pub at: usize,
    pub shift: Option<f64>,
    pub shift_is_lower_bound: bool,
    pub largest_difference_before: Option<f64>,
    #[serde(skip)]
    pub note: Option<Note>,
    /// The shared text just before the difference, and each side's just after.
    pub before: String,
    pub baseline: String,
    pub candidate: String,
    /// Nothing has ruled out a divergence.
    #[serde(skip)]
    pub may_diverge: bool,
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub calls_differ: bool,
    #[serde(skip)]
    pub choices: [Option<TokenLogprobs>; 2],
}

/// The least benign of the rounds in which both sides answered the same prompt.
pub fn of_sample(
    sides: [CellView; 2],
    answers: [Answers; 2],
    tolerance: f64,
) -> Result<Option<DifferingPair>> {
    let [before, after] = answers.map(|answers| answers.rounds);
    let mut worst: Option<DifferingPair> = None;
    let mut seen = Vec::new();
    // A side with fewer rounds is held against each of the other's.
    for round in 0..before.len().max(after.len()) {
        let [a, b] = [before[round % before.len()], after[round % after.len()]];
        let same_prompt =
            a.prompt_hash == b.prompt_hash || a.prompt_hash.is_none() || b.prompt_hash.is_none();
        let outcome = [a, b].map(|request| (request.text_hash, request.prompt_tokens));
        if a.handle.failed || b.handle.failed || !same_prompt || seen.contains(&outcome) {
            continue;
        }
        seen.push(outcome);

        let handles = [a.handle, b.handle];
        let mut pair = DifferingPair {
            handles,
            class: if a.lacks_an_answer {
                Class::Empty
            } else {
                Class::Identical
            },
            may_diverge: false,
            calls_differ: false,
            shift: None,
        };
        if outcome[0] != outcome[1] || saw_other_ids(sides.map(|side| side.of), handles) {
            let FirstDifference {
                class,
                may_diverge,
                calls_differ,
                shift,
                ..
            } = first_difference(sides.map(|side| side.of), handles, tolerance)?;
            pair = DifferingPair {
                handles,
                class,
                may_diverge,
                calls_differ,
                shift,
            };
        }
        let rank = |pair: DifferingPair| (pair.class, pair.may_diverge, pair.calls_differ);
        if worst.is_none_or(|worst| rank(pair) > rank(worst)) {
            worst = Some(pair);
        }
    }
    Ok(worst)
}

/// The answers of a KL pass come from our ids, whatever the servers would have made of the prompt.
fn saw_other_ids(cells: [RunCell; 2], handles: [Handle; 2]) -> bool {
    !cells.iter().all(RunCell::was_answered_by_ids)
        && tokenization::differs(cells, handles.map(|handle| handle.index))
}

/// Reads two answers, and their logprobs if both have them.
pub fn first_difference(
    cells: [RunCell; 2],
    handles: [Handle; 2],
    tolerance: f64,
) -> Result<FirstDifference> {
    let timed = [
        cells[0].run.response(handles[0])?,
        cells[1].run.response(handles[1])?,
    ];
    let mut explaining = [None, None];
    for side in [0, 1] {
        if let Some(handle) = cells[side].handle(Pass::LOGPROBS, 0, handles[side].index.into())
            && !handle.failed
        {
            explaining[side] = Some(cells[side].run.response_with_logprobs(handle)?);
        }
    }
    let sample = &cells[0].sample_of(handles[0].index.into()).id;
    let whole = cells.iter().all(|cell| cell.workload().whole_messages);
    let explaining = explaining.each_ref().map(Option::as_ref);
    let difference = classify_messages(sample, timed.each_ref(), explaining, tolerance, whole);
    if difference.class != Class::Setup && saw_other_ids(cells, handles) {
        let plain = classify_messages(sample, timed.each_ref(), [None, None], tolerance, whole);
        return Ok(FirstDifference {
            class: Class::Setup,
            may_diverge: true,
            note: Some(Note::PromptIds),
            ..plain
        });
    }
    Ok(difference)
}

/// Where two texts part, with no class yet.
fn excerpts(sample: &str, texts: &[String; 2]) -> FirstDifference {
    let at = common_prefix(&texts[0], &texts[1]);
    let after = |side: usize| {
        let rest = &texts[side][at..];
        match rest.char_indices().nth(EXCERPT_AFTER) {
            Some((end, _)) => format!("{}…", &rest[..end]),
            None => rest.into(),
        }
    };
    FirstDifference {
        sample: sample.into(),
        class: Class::Identical,
        at,
        shift: None,
        shift_is_lower_bound: false,
        largest_difference_before: None,
        note: None,
        before: texts[0][texts[0].floor_char_boundary(at.saturating_sub(EXCERPT_BEFORE))..at]
            .into(),
        baseline: after(0),
        candidate: after(1),
        may_diverge: false,
        calls_differ: false,
        choices: [None, None],
    }
}

/// Classifies replies that may have calls, or that are compared as `whole` messages.
fn classify_messages(
    sample: &str,
    timed: [&Response; 2],
    explaining: [Option<&Response>; 2],
    tolerance: f64,
    whole: bool,
) -> FirstDifference {
    let by_text = classify(sample, timed, explaining, tolerance);
    let has_calls = timed.iter().any(|response| !response.tool_calls.is_empty());
    if !whole && !has_calls {
        return by_text;
    }
    let texts = timed.map(|response| response.message(whole));
    let shown = FirstDifference {
        calls_differ: messages::calls_differ(timed),
        ..excerpts(sample, &texts)
    };
    let with = |class, note| FirstDifference {
        class,
        may_diverge: matches!(class, Class::Setup | Class::Unexplained),
        note,
        ..shown.clone()
    };
    let same_content = messages::have_same_content(timed);
    if by_text.class == Class::Setup {
        return with(Class::Setup, by_text.note);
    } else if texts[0] == texts[1] || (same_content && timed.iter().any(|own| own.finish.is_none()))
    {
        return shown;
    } else if same_content {
        return with(Class::Parser, Some(Note::SameContent));
    }

    let (tokens, note) = match explaining {
        [Some(a), Some(b)] if a.logprobs.is_empty() || b.logprobs.is_empty() => {
            (Tokens::Unknown, Some(Note::NoLogprobs))
        }
        [Some(a), Some(b)] => (
            messages::compare_tokens(timed, [a, b]),
            Some(Note::NotCovered),
        ),
        _ => (Tokens::Unknown, None),
    };
    let swallows_a_call = |side: usize| {
        explaining[side].is_some_and(|again| messages::swallows_a_call(timed[side], again))
    };
    match tokens {
        Tokens::Same => with(Class::Parser, Some(Note::SameTokens)),
        Tokens::Differ(_) if [0, 1].into_iter().any(swallows_a_call) => {
            with(Class::Parser, Some(Note::SwallowedCall))
        }
        Tokens::Unknown if messages::look_alike(timed) => {
            with(Class::Parser, Some(Note::SameTokenCount))
        }
        _ if !has_calls => FirstDifference {
            at: shown.at,
            before: shown.before,
            baseline: shown.baseline,
            candidate: shown.candidate,
            ..by_text
        },
        Tokens::Differ(token) => judged(with(Class::Unexplained, None), *token, tolerance),
        _ if messages::look_alike(timed) => with(Class::Parser, Some(Note::SameTokenCount)),
        Tokens::NotReproduced => with(Class::Unexplained, Some(Note::NotAsUnstreamed)),
        Tokens::Unknown => with(Class::Unexplained, note),
    }
}

/// Classifies two texts. `explaining` are the same sample's responses from the logprobs pass.
pub fn classify(
    sample: &str,
    timed: [&Response; 2],
    explaining: [Option<&Response>; 2],
    tolerance: f64,
) -> FirstDifference {
    let texts = timed.map(Response::full_text);
    let mut difference = excerpts(sample, &texts);
    let at = difference.at;
    if let Some((a, b)) = timed[0]
        .usage
        .prompt_tokens
        .zip(timed[1].usage.prompt_tokens)
        .filter(|(a, b)| a != b)
    {
        return FirstDifference {
            class: Class::Setup,
            may_diverge: true,
            note: Some(Note::PromptTokens(a as u32, b as u32)),
            ..difference
        };
    }
    if texts[0] == texts[1] {
        return difference;
    }
    let shorter = texts.iter().position(|text| text.len() == at);
    (difference.class, difference.may_diverge) = (
        if shorter.is_some() {
            Class::Stop
        } else {
            Class::Unexplained
        },
        true,
    );
    if let Some(shorter) = shorter.filter(|side| timed[*side].finish == Some(Finish::Length)) {
        // Cut inside a character, some engines end with a replacement character and others drop it.
        difference.may_diverge = texts[1 - shorter][at..]
            .chars()
            .any(|c| c != char::REPLACEMENT_CHARACTER && c != ' ');
        return FirstDifference {
            note: Some(Note::ReachedLimit),
            ..difference
        };
    }
    let [Some(a), Some(b)] = explaining else {
        return difference;
    };
    match explain(&texts, at, [a, b]) {
        Ok(token) => judged(difference, token, tolerance),
        Err(note) => FirstDifference {
            note: Some(note),
            ..difference
        },
    }
}

fn explain(
    texts: &[String; 2],
    at: usize,
    explaining: [&Response; 2],
) -> Result<TokenDifference, Note> {
    let again = explaining.map(Response::full_text);
    for side in [0, 1] {
        if explaining[side].logprobs.is_empty() && !again[side].is_empty() {
            return Err(Note::NoLogprobs);
        }
    }
    for (again, text) in again.iter().zip(texts) {
        let reproduced = again.get(..at) == text.get(..at)
            && again[at..].chars().next() == text[at..].chars().next();
        if !reproduced {
            return Err(Note::NotReproduced);
        }
    }
    let tokens = explaining.map(|response| response.logprobs.as_slice());
    alignment::first_differing_token([&again[0], &again[1]], tokens).ok_or(Note::NotCovered)
}

fn judged(difference: FirstDifference, token: TokenDifference, tolerance: f64) -> FirstDifference {
    let class = match difference.class {
        _ if token.shift > tolerance => Class::Diverged,
        Class::Unexplained if token.exact => Class::Tie,
        unchanged => unchanged,
    };
    FirstDifference {
        class,
        may_diverge: class == Class::Unexplained,
        note: (class == Class::Unexplained).then_some(Note::NotACandidate),
        shift: Some(token.shift),
        shift_is_lower_bound: !token.exact,
        largest_difference_before: token.largest_before,
        choices: token.choices,
        ..difference
    }
}

/// How many samples have different texts in different rounds. `None` with one round.
pub fn unstable(side: CellView) -> Option<u64> {
    let mut count = None;
    for answers in side.answers() {
        if answers.rounds.len() < 2 {
            continue;
        }
        let answered: Vec<&RequestFacts> = answers
            .rounds
            .iter()
            .filter(|request| !request.handle.failed)
            .collect();
        let varies = answered.windows(2).any(|pair| {
            pair[0].prompt_hash == pair[1].prompt_hash && pair[0].text_hash != pair[1].text_hash
        });
        *count.get_or_insert(0) += u64::from(varies);
    }
    count
}
