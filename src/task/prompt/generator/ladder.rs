//! The beginning of a document of marked passages, and a question on one of them. More units give
//! a longer beginning of the same document.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::draw::Draw;
use crate::seed::Rng;
use crate::task::prompt::words::{ADJECTIVES, NOUNS, pick, sentence};

/// The first passage has at least this many words, and every other that is asked for has more.
const FEWEST_WORDS: usize = 2;
const ANSWER_WORDS: usize = 8;

/// A prompt this short fills its length without room for the reply, which would be most of it.
const SHORT: u64 = 256;

/// Room for the title of a twin.
const TITLE_TOKENS: u64 = 16;

struct Passage {
    name: String,
    words: Vec<String>,
}

/// The most tokens that a prompt may have on the rung of this length.
pub fn room(length: u64, max_tokens: u64) -> u64 {
    if length < SHORT {
        length
    } else {
        length.saturating_sub(max_tokens + TITLE_TOKENS)
    }
}

/// A unit is a word.
pub fn row(mut draw: Draw) -> Value {
    let passages = passages(draw.units.max(FEWEST_WORDS), &mut draw.rng);
    let mut askable = passages.len();
    if askable > 1 && passages[askable - 1].words.len() < ANSWER_WORDS {
        askable -= 1;
    }
    let asked = &passages[draw.place(askable)];

    // Two questions on one passage still differ.
    let given = (2 + draw.index as usize % 3).min(asked.words.len() / 2);
    let (opening, rest) = asked.words.split_at(given);
    let mut lines = Vec::new();
    for passage in &passages {
        lines.push(format!("[{}] {}", passage.name, passage.words.join(" ")));
    }
    json!({
        "context": lines.join("\n"),
        "name": asked.name,
        "opening": opening.join(" "),
        "answer": rest[..rest.len().min(ANSWER_WORDS)].join(" "),
    })
}

fn passages(mut words_left: usize, rng: &mut Rng) -> Vec<Passage> {
    let (mut passages, mut names) = (Vec::new(), HashSet::new());
    while words_left > 0 {
        let mut name = pick(NOUNS, rng).to_owned();
        while !names.insert(name.clone()) {
            name = format!("{} {name}", pick(ADJECTIVES, rng));
        }
        let text = format!("{} {}", sentence(rng), sentence(rng));
        let words: Vec<String> = text.split(' ').take(words_left).map(String::from).collect();
        words_left -= words.len();
        passages.push(Passage { name, words });
    }
    passages
}
