//! chrF and chrF++, as sacreBLEU computes them for a sentence.

use super::overlap::{Bag, Matches, f_score, is_python_space, words};

pub fn chrf(text: &str, label: &str, with_words: bool) -> f64 {
    let [given, wanted] = [text, label].map(|text| {
        text.chars()
            .filter(|c| !is_python_space(*c))
            .collect::<Vec<_>>()
    });
    let mut orders: Vec<Matches> = (1..=6)
        .map(|n| Matches::between(&Bag::of(wanted.windows(n)), &Bag::of(given.windows(n))))
        .collect();
    if with_words {
        let [given, wanted] = [text, label].map(words_and_punctuation);
        orders
            .extend((1..=2).map(|n| {
                Matches::between(&Bag::of(wanted.windows(n)), &Bag::of(given.windows(n)))
            }));
    }
    orders.retain(|order| order.wanted > 0 && order.given > 0);
    let mean = |measure: fn(&Matches) -> f64| {
        orders.iter().map(measure).sum::<f64>() / orders.len().max(1) as f64
    };
    f_score(mean(Matches::precision), mean(Matches::recall), 2.0)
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
