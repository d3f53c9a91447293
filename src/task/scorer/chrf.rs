//! chrF and chrF++, as sacreBLEU computes them for a sentence.

use std::hash::Hash;

use super::overlap::{Bag, Matches, f_score, is_python_space, words};

pub fn chrf(text: &str, label: &str, with_words: bool) -> f64 {
    let characters = |text: &str| Vec::from_iter(text.chars().filter(|c| !is_python_space(*c)));
    let mut orders = n_grams([text, label].map(characters), 6);
    if with_words {
        orders.extend(n_grams([text, label].map(words_and_punctuation), 2));
    }
    orders.retain(|order| order.wanted > 0 && order.given > 0);
    let mean = |measure: fn(&Matches) -> f64| {
        orders.iter().map(measure).sum::<f64>() / orders.len().max(1) as f64
    };
    f_score(mean(Matches::precision), mean(Matches::recall), 2.0)
}

fn n_grams<T: Eq + Hash>([given, wanted]: [Vec<T>; 2], longest: usize) -> Vec<Matches> {
    let of_order = |n| Matches::between(&Bag::of(wanted.windows(n)), &Bag::of(given.windows(n)));
    (1..=longest).map(of_order).collect()
}

/// One punctuation mark is split off a word's end, or else its start.
fn words_and_punctuation(text: &str) -> Vec<&str> {
    let is_mark = |c: char| c.is_ascii_punctuation();
    let split = |word| -> [&str; 2] {
        let word: &str = word;
        match word {
            _ if word.ends_with(is_mark) => word.split_at(word.len() - 1).into(),
            _ if word.starts_with(is_mark) => word.split_at(1).into(),
            _ => [word, ""],
        }
    };
    words(text)
        .flat_map(split)
        .filter(|part| !part.is_empty())
        .collect()
}
