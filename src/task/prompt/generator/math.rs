//! Long lists and long sums of small numbers.

use rand::RngExt;
use serde_json::{Value, json};

use super::draw::Draw;

/// A number of some rank among the distinct values, or the median.
pub fn find(mut draw: Draw) -> Value {
    const TARGETS: [&str; 7] = [
        "largest number",
        "second largest number",
        "third largest number",
        "smallest number",
        "second smallest number",
        "third smallest number",
        "median",
    ];
    let target = draw.index as usize % TARGETS.len();
    let rng = &mut draw.rng;
    // An end of the range is drawn too, or the answer would always be 0 or 99.
    let from_the_top = if target == 6 {
        rng.random()
    } else {
        target < 3
    };
    let range = if from_the_top {
        0..=rng.random_range(79..=99u32)
    } else {
        rng.random_range(0..=19)..=99
    };
    let numbers: Vec<u32> = (0..draw.units + 16)
        .map(|_| rng.random_range(range.clone()))
        .collect();
    let mut sorted = numbers.clone();
    sorted.sort_unstable();
    let answer = if target == 6 {
        json!(f64::from(sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0)
    } else {
        sorted.dedup();
        if from_the_top {
            sorted.reverse();
        }
        json!(sorted.get(target % 3))
    };
    json!({
        "context": format!("{numbers:?}"),
        "input": format!("The {} of the list is wanted, and nothing else.", TARGETS[target]),
        "answer": answer,
    })
}

/// Every running total stays within 0 to 99.
pub fn calc(mut draw: Draw) -> Value {
    let mut total = draw.rng.random_range(0..=99u32);
    let (mut expression, mut totals) = (total.to_string(), Vec::new());
    for _ in 0..draw.units {
        let adds: bool = draw.rng.random();
        let operand = draw
            .rng
            .random_range(0..=if adds { 99 - total } else { total });
        total = if adds {
            total + operand
        } else {
            total - operand
        };
        expression.push_str(&format!(" {} {operand}", if adds { '+' } else { '-' }));
        totals.push(total);
    }
    json!({"context": expression, "answer": [totals]})
}
