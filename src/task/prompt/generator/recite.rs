//! A marked passage among prose of the same kind. Every token of the answer must be copied from one
//! distant place, past many sentences that look like it.

use serde_json::{Value, json};

use super::draw::Draw;
use crate::task::prompt::words::{NOUNS, pick, sentence};

const SENTENCES: usize = 4;
/// The answer's first words are given, so that a small model knows where to begin.
const OPENING_WORDS: usize = 3;

pub fn row(mut draw: Draw) -> Value {
    let name = pick(NOUNS, &mut draw.rng).to_uppercase();
    let passage = [(); SENTENCES].map(|()| sentence(&mut draw.rng)).join(" ");
    let mut lines: Vec<String> = (0..draw.units).map(|_| sentence(&mut draw.rng)).collect();
    lines.insert(
        draw.place(lines.len() + 1),
        format!("\n[{name}] {passage} [END]\n"),
    );
    let words: Vec<&str> = passage.split(' ').collect();
    let (opening, rest) = words.split_at(OPENING_WORDS);
    json!({
        "context": lines.join(" "),
        "name": name,
        "opening": opening.join(" "),
        "answer": rest.join(" "),
    })
}
