//! RULER's variable tracking: a value handed down a chain of five variables, scattered in order
//! through noise.

use rand::RngExt;
use serde_json::{Value, json};

use super::draw::Draw;
use crate::task::prompt::words::{FILLER_LINE, letters};

pub fn row(mut draw: Draw) -> Value {
    let rng = &mut draw.rng;
    let value = rng.random_range(10_000..100_000u32).to_string();
    let mut names: Vec<String> = Vec::new();
    while names.len() < 5 {
        names.extend(Some(letters(5, b'A', rng)).filter(|name| !names.contains(name)));
    }
    let mut depths: [f64; 5] = rng.random();
    depths.sort_by(f64::total_cmp);
    let mut lines = vec![FILLER_LINE.to_owned(); draw.units];
    for (link, name) in names.iter().enumerate().rev() {
        let source = link
            .checked_sub(1)
            .map_or(&value, |earlier| &names[earlier]);
        lines.insert(
            (depths[link] * draw.units as f64) as usize,
            format!("LET {name} = {source}"),
        );
    }
    json!({"context": lines.join("\n"), "value": value, "answer": names})
}
