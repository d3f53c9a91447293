//! RULER's needle tasks (Hsieh et al., 2024): facts of the form key and value, in a haystack.

use std::num::NonZeroU8;

use rand::RngExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::draw::{Draw, uuid};
use crate::seed::Rng;
use crate::task::prompt::words::{ADJECTIVES, FILLER_LINE, NOUNS, pick, sentence};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Needles {
    haystack: Haystack,
    key: Form,
    value: Form,
    keys: NonZeroU8,
    values_per_key: NonZeroU8,
    keys_asked: NonZeroU8,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Haystack {
    Noise,
    Prose,
    /// Needles for other keys.
    Decoys,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Form {
    Word,
    Number,
    Uuid,
}

impl Form {
    fn draw(self, rng: &mut Rng) -> String {
        match self {
            Form::Word => format!("{}-{}", pick(ADJECTIVES, rng), pick(NOUNS, rng)),
            Form::Number => rng.random_range(1_000_000..10_000_000u32).to_string(),
            Form::Uuid => uuid(rng),
        }
    }

    fn draw_other_than(self, taken: &[String], rng: &mut Rng) -> String {
        std::iter::repeat_with(|| self.draw(rng))
            .find(|drawn| !taken.contains(drawn))
            .unwrap_or_default()
    }
}

fn needle(key: &str, value: &str) -> String {
    format!("A code filed under {key} is {value}.")
}

impl Needles {
    /// The first needle is at the sample's depth, and the others anywhere.
    pub(super) fn row(&self, mut draw: Draw) -> Value {
        let mut keys = Vec::new();
        for _ in 0..self.keys.max(self.keys_asked).get() {
            keys.push(self.key.draw_other_than(&keys, &mut draw.rng));
        }
        let asked = &keys[..self.keys_asked.get().into()];
        let facts: Vec<(&String, String, f64)> = keys
            .iter()
            .flat_map(|key| std::iter::repeat_n(key, self.values_per_key.get().into()))
            .map(|key| (key, self.value.draw(&mut draw.rng), draw.rng.random()))
            .collect();

        let rng = &mut draw.rng;
        let mut lines: Vec<String> = (0..draw.units)
            .map(|_| match self.haystack {
                Haystack::Noise => FILLER_LINE.into(),
                Haystack::Prose => sentence(rng),
                Haystack::Decoys => {
                    needle(&self.key.draw_other_than(&keys, rng), &self.value.draw(rng))
                }
            })
            .collect();
        for (number, (key, value, depth)) in facts.iter().enumerate().rev() {
            let place = if number == 0 {
                draw.place(lines.len() + 1)
            } else {
                (depth * lines.len() as f64) as usize
            };
            lines.insert(place, needle(key, value));
        }
        let answer: Vec<&String> = facts
            .iter()
            .filter(|(key, ..)| asked.contains(key))
            .map(|(_, value, _)| value)
            .collect();
        let context = lines.join(if self.haystack == Haystack::Prose {
            " "
        } else {
            "\n"
        });
        json!({"context": context, "keys": asked, "several": answer.len() > 1, "answer": answer})
    }
}
