//! Delta chrF, the measure that Zed uses for edit predictions: chrF on what changed, rather than on
//! the whole text.

use super::overlap::{Bag, Matches, f_score};

pub const BETA: f64 = 0.5;
const ORDERS: usize = 6;
/// The characters on each side of a change that some n-gram through it reaches.
const CONTEXT: usize = ORDERS - 1;

pub struct DeltaChrf {
    pub precision: f64,
    pub recall: f64,
}

impl DeltaChrf {
    pub fn f_score(&self, beta: f64) -> f64 {
        f_score(self.precision, self.recall, beta)
    }
}

pub fn measure(original: &str, expected: &str, actual: &str) -> DeltaChrf {
    let [original, expected, actual] = [original, expected, actual].map(squeeze);
    let widest_change = window(&original, &expected).max(window(&original, &actual));
    let (mut precision, mut recall) = (0.0, 0.0);
    for order in 1..=ORDERS {
        if widest_change < order {
            (precision, recall) = (precision + 1.0, recall + 1.0);
            continue;
        }
        let [original, expected, actual] =
            [&original, &expected, &actual].map(|text| Bag::of(text.windows(order)));
        let matches = Matches::of_changes(&original, &expected, &actual);
        (precision, recall) = (precision + matches.precision(), recall + matches.recall());
    }
    DeltaChrf {
        precision: precision / ORDERS as f64,
        recall: recall / ORDERS as f64,
    }
}

/// Each run of newlines becomes one, and each run of other white space a space.
fn squeeze(text: &str) -> Vec<char> {
    let spaced = text.replace(|c: char| c != '\n' && c.is_whitespace(), " ");
    let mut chars: Vec<char> = spaced.chars().collect();
    chars.dedup_by(|a, b| a == b && a.is_whitespace());
    chars
}

/// The length of the changed span with its context.
fn window(before: &[char], after: &[char]) -> usize {
    if before == after {
        return 0;
    }
    let prefix = before.iter().zip(after).take_while(|(a, b)| a == b).count();
    let suffix = before[prefix..]
        .iter()
        .rev()
        .zip(after[prefix..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    before.len().max(after.len()) - prefix - suffix + prefix.min(CONTEXT) + suffix.min(CONTEXT)
}
