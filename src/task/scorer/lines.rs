//! F1 on the lines that an edit adds.

use super::overlap::{Bag, Matches};

pub fn added_line_f1(original: &str, expected: &str, actual: &str) -> f64 {
    let [original, expected, actual] = [original, expected, actual]
        .map(|text| Bag::of(text.split('\n').filter(|line| !line.trim().is_empty())));
    let (wanted, given) = (expected.less(&original), actual.less(&original));
    if !wanted.is_empty() || !given.is_empty() {
        return Matches::between(&wanted, &given).f1();
    }
    // A pure deletion is judged by what it removes.
    let (wanted, given) = (original.less(&expected), original.less(&actual));
    if wanted.is_empty() && given.is_empty() {
        1.0
    } else {
        Matches::between(&wanted, &given).f1()
    }
}
