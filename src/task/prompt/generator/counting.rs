//! RULER's aggregation tasks: which words occur most.

use std::collections::HashSet;
use std::iter::repeat_n;

use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::draw::Draw;
use crate::seed::Rng;
use crate::task::prompt::words::{ADJECTIVES, NOUNS, letters, pick};

fn distinct(count: usize, rng: &mut Rng, make: impl Fn(usize, &mut Rng) -> String) -> Vec<String> {
    let (mut seen, mut words) = (HashSet::new(), Vec::new());
    while words.len() < count {
        words.extend(Some(make(words.len(), rng)).filter(|word| seen.insert(word.clone())));
    }
    words
}

/// Ten words occur 30 times and the rest 3 times; in short lists, 6 times and once. `units` counts
/// the other entries.
pub fn common_words(mut draw: Draw) -> Value {
    const SHORT_LIST: usize = 400;
    let (often, seldom, others) = match draw.units {
        ..SHORT_LIST => (6, 1, draw.units),
        // The repeats take the place of other entries, so that the list grows evenly across the
        // switch.
        units => (30, 3, units - 10 * (30 - 6)),
    };
    let pairs = ADJECTIVES.len() * NOUNS.len();
    let words = distinct(10 + others.div_ceil(seldom), &mut draw.rng, |made, rng| {
        let word = format!("{}-{}", pick(ADJECTIVES, rng), pick(NOUNS, rng));
        if made < pairs / 2 {
            word
        } else {
            format!("{}-{}", letters(4, b'a', rng), pick(NOUNS, rng))
        }
    });
    let (common, rest) = words.split_at(10);
    let rest = rest
        .iter()
        .flat_map(|word| repeat_n(word, seldom))
        .take(others);
    let mut list: Vec<&String> = common
        .iter()
        .flat_map(|word| repeat_n(word, often))
        .chain(rest)
        .collect();
    list.shuffle(&mut draw.rng);
    let numbered: Vec<String> = list
        .iter()
        .zip(1..)
        .map(|(word, number)| format!("{number}. {word}"))
        .collect();
    json!({"context": numbered.join(" "), "answer": common})
}

/// The word of rank k occurs in proportion to 1/k². The first is shown as dots, and the next three
/// are the answer.
pub fn frequent_words(mut draw: Draw) -> Value {
    // Enough for ranks 2 to 5 to have different counts.
    const FEWEST: usize = 80;
    let total = draw.units + FEWEST;
    let ranks = total.isqrt();
    let mut words = distinct(ranks, &mut draw.rng, |_, rng| letters(6, b'a', rng));
    words[0] = "...".into();
    let count = |rank: usize| {
        (total as f64 / (rank * rank) as f64 / (std::f64::consts::PI.powi(2) / 6.0)) as usize
    };
    let mut text: Vec<&str> = words
        .iter()
        .zip(1..)
        .flat_map(|(word, rank)| repeat_n(word.as_str(), count(rank)))
        .collect();
    text.resize(total, "...");
    text.shuffle(&mut draw.rng);
    json!({"context": text.join(" "), "answer": words[1..4]})
}
