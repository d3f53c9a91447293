//! Measures of how much two texts share.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::lazy_regex::LazyRegex;

/// A multiset.
pub struct Bag<T>(HashMap<T, u64>);

impl<T: Copy + Eq + Hash> Bag<T> {
    pub fn of(items: impl IntoIterator<Item = T>) -> Bag<T> {
        let mut counts = HashMap::new();
        for item in items {
            *counts.entry(item).or_insert(0) += 1;
        }
        Bag(counts)
    }

    fn count(&self, item: &T) -> u64 {
        self.0.get(item).copied().unwrap_or(0)
    }

    pub fn less(&self, other: &Bag<T>) -> Bag<T> {
        let left = self
            .0
            .iter()
            .map(|(item, count)| (*item, count.saturating_sub(other.count(item))));
        Bag(left.filter(|(_, count)| *count > 0).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Matches {
    pub shared: u64,
    pub wanted: u64,
    pub given: u64,
}

impl Matches {
    pub fn between<T: Copy + Eq + Hash>(wanted: &Bag<T>, given: &Bag<T>) -> Matches {
        let shared = wanted
            .0
            .iter()
            .map(|(item, count)| given.count(item).min(*count))
            .sum();
        Matches {
            shared,
            wanted: wanted.0.values().sum(),
            given: given.0.values().sum(),
        }
    }

    /// Between two sets of changes to `original`, in which a gain and a loss are different items.
    pub fn of_changes<T: Copy + Eq + Hash>(
        original: &Bag<T>,
        wanted: &Bag<T>,
        given: &Bag<T>,
    ) -> Matches {
        let gains = Matches::between(&wanted.less(original), &given.less(original));
        let losses = Matches::between(&original.less(wanted), &original.less(given));
        Matches {
            shared: gains.shared + losses.shared,
            wanted: gains.wanted + losses.wanted,
            given: gains.given + losses.given,
        }
    }

    pub fn precision(&self) -> f64 {
        self.shared as f64 / self.given.max(1) as f64
    }

    pub fn recall(&self) -> f64 {
        self.shared as f64 / self.wanted.max(1) as f64
    }

    pub fn f1(&self) -> f64 {
        f_score(self.precision(), self.recall(), 1.0)
    }
}

/// The score against the label that suits the answer best.
pub fn best(labels: &[String], score: impl Fn(&str) -> f64) -> f64 {
    labels.iter().map(|label| score(label)).fold(0.0, f64::max)
}

pub fn f_score(precision: f64, recall: f64, beta: f64) -> f64 {
    let weight = beta * beta;
    if precision * recall == 0.0 {
        0.0
    } else {
        (1.0 + weight) * precision * recall / (weight * precision + recall)
    }
}

/// The published scorers are Python, whose white space includes the four separator controls.
pub fn is_python_space(c: char) -> bool {
    c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c)
}

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(is_python_space).filter(|word| !word.is_empty())
}

/// SQuAD's F1: on words, without case, ASCII punctuation or articles.
pub fn word_f1(text: &str, label: &str) -> f64 {
    static ARTICLES: LazyRegex = LazyRegex::new(r"\b(?:a|an|the)\b");
    let normalise = |text: &str| {
        let bare = text
            .to_lowercase()
            .replace(|c: char| c.is_ascii_punctuation(), "");
        ARTICLES.replace_all(&bare, " ").into_owned()
    };
    let [given, wanted] = [text, label].map(normalise);
    Matches::between(&Bag::of(words(&wanted)), &Bag::of(words(&given))).f1()
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum RougeVariant {
    #[serde(rename = "1")]
    One,
    #[serde(rename = "2")]
    Two,
    #[default]
    #[serde(rename = "l")]
    L,
    #[serde(rename = "lsum")]
    Lsum,
}

impl RougeVariant {
    pub fn metric(self) -> &'static str {
        ["rouge_1", "rouge_2", "rouge_l", "rouge_lsum"][self as usize]
    }
}

pub fn rouge(variant: RougeVariant, stem: bool, text: &str, label: &str) -> f64 {
    let name = ["rouge1", "rouge2", "rougeL", "rougeLsum"][variant as usize];
    let scorer = rougers::RougeScorer::new([name], stem).expect("these names are valid");
    scorer
        .score(label, text)
        .iter()
        .next()
        .map_or(0.0, |(_, score)| score.fmeasure)
}

/// Twice the longest common subsequence over the sum of the lengths.
pub fn indel_similarity(text: &str, label: &str) -> f64 {
    let label: Vec<char> = label.chars().collect();
    let mut longest = vec![0usize; label.len() + 1];
    for c in text.chars() {
        let mut diagonal = 0;
        for (place, other) in label.iter().enumerate() {
            let here = if c == *other {
                diagonal + 1
            } else {
                longest[place].max(longest[place + 1])
            };
            diagonal = std::mem::replace(&mut longest[place + 1], here);
        }
    }
    match text.chars().count() + label.len() {
        0 => 1.0,
        total => 2.0 * longest[label.len()] as f64 / total as f64,
    }
}
