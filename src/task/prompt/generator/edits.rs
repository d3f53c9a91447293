//! A few lines of Python, and an instruction that leaves only one right way to edit them.

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use crate::seed::Rng;
use crate::task::prompt::words::NOUNS;

/// The kinds of edit take turns.
pub fn row(index: u64, rng: &mut Rng) -> Value {
    let names = Vec::from_iter(NOUNS.sample(rng, 4).copied());
    let (first, second, function, new_name) = (names[0], names[1], names[2], names[3]);
    let (number, other) = (rng.random_range(10..50), rng.random_range(50..100));
    let new_number = rng.random_range(100..1000);
    let code = |first: &str, number: u32, function: &str, sign: char| {
        format!(
            "{first} = {number}\n{second} = {other}\n\ndef {function}():\n    return {first} \
             {sign} {second}"
        )
    };
    let (instruction, edited) = match index % 4 {
        0 => (
            format!("Change the value of {first} from {number} to {new_number}."),
            code(first, new_number, function, '+'),
        ),
        1 => (
            format!("Rename the function {function} to {new_name}."),
            code(first, number, new_name, '+'),
        ),
        2 => (
            format!("Rename the variable {first} to {new_name}."),
            code(new_name, number, function, '+'),
        ),
        _ => (
            "Replace the + with a *.".into(),
            code(first, number, function, '*'),
        ),
    };
    json!({
        "input": code(first, number, function, '+'),
        "instruction": instruction,
        "output": edited,
    })
}
