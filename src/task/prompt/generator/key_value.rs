//! A JSON object of random UUIDs, and one key to look up.

use serde_json::{Value, json};

use super::draw::{Draw, uuid};

pub fn row(mut draw: Draw) -> Value {
    let pairs: Vec<[String; 2]> = (0..draw.units)
        .map(|_| [(); 2].map(|()| uuid(&mut draw.rng)))
        .collect();
    let [key, value] = &pairs[draw.place(pairs.len())];
    let entries: Vec<String> = pairs
        .iter()
        .map(|[key, value]| format!("\"{key}\": \"{value}\""))
        .collect();
    json!({
        "context": format!("The object:\n{{{}}}", entries.join(", ")),
        "input": format!("Key: \"{key}\"\nIn the object, the value of the key \"{key}\" is"),
        "answer": value,
    })
}
