//! Layers of Python functions, each calling one of the next layer and adding a constant.

use rand::RngExt;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::draw::Draw;

struct Function {
    id: usize,
    calls: Option<usize>,
    adds: i64,
}

pub fn row(mut draw: Draw) -> Value {
    let layers = 2 + 2 * (draw.index as usize % 5);
    let count = draw.units + layers;
    let rng = &mut draw.rng;
    let argument = rng.random_range(-10..=10i64);
    let mut ids = Vec::from_iter(1..=2 * count);
    ids.shuffle(rng);
    // Function `i` is in layer `i % layers`.
    let mut functions: Vec<Function> = (0..count)
        .map(|function| {
            let next_layer = function % layers + 1;
            let in_next_layer = (count - next_layer).div_ceil(layers) as u32;
            let calls = (next_layer < layers)
                .then(|| next_layer + layers * rng.random_range(0..in_next_layer) as usize);
            Function {
                id: ids[function],
                calls,
                adds: rng.random_range(-12..=17),
            }
        })
        .collect();
    let chain = std::iter::successors(functions.first(), |function| functions.get(function.calls?));
    let answer = argument + chain.map(|function| function.adds).sum::<i64>();

    functions.sort_by_key(|function| function.id);
    let define = |function: &Function| {
        let operand = function
            .calls
            .map_or("x".into(), |callee| format!("func_{}(x)", ids[callee]));
        let term = match function.adds {
            0 => String::new(),
            adds => format!(" {} {}", if adds > 0 { '+' } else { '-' }, adds.abs()),
        };
        format!("def func_{}(x):\n    return {operand}{term}", function.id)
    };
    let context = functions
        .iter()
        .map(define)
        .collect::<Vec<_>>()
        .join("\n\n");
    json!({
        "context": context,
        "input": format!("What does func_{}({argument}) return?", ids[0]),
        "answer": answer,
    })
}
