//! One line with a number, among copies of a filler line.

use rand::RngExt;
use serde_json::{Value, json};

use super::draw::Draw;
use crate::task::prompt::words::FILLER_LINE;

fn five_digits(draw: &mut Draw) -> String {
    format!("{:05}", draw.rng.random_range(0..100_000u32))
}

fn row(draw: &Draw, name: &str, key: &str) -> Value {
    let needle = format!("The {name} is {key}. Keep it in mind: {key} is the {name}.");
    let mut lines = vec![FILLER_LINE; draw.units];
    lines.insert(draw.place(draw.units + 1), &needle);
    json!({
        "context": lines.join("\n"),
        "input": format!("Which {name} did the text give?"),
        "answer": key,
    })
}

pub fn passkey(mut draw: Draw) -> Value {
    let key = five_digits(&mut draw);
    row(&draw, "pass key", &key)
}

/// Ten digits in runs, which are harder to copy.
pub fn number_string(mut draw: Draw) -> Value {
    let mut digits: Vec<char> = five_digits(&mut draw).chars().collect();
    for _ in 0..5 {
        let place = draw.rng.random_range(0..digits.len() as u32) as usize;
        digits.insert(place, digits[place]);
    }
    row(&draw, "sequence of digits", &String::from_iter(digits))
}
