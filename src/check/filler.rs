//! Text that grows by one token at a time, by the server's own count.

use super::ask::{Stop, skip};
use super::subject::Subject;

/// Each is one token in every common tokenizer.
const WORDS: [&str; 13] = [
    " the", " day", " was", " long", " and", " we", " had", " time", " to", " look", " at", " it",
    " all",
];

#[derive(Clone, Copy)]
pub enum Filler {
    Words,
    /// For a tokenizer that has a token for each character.
    Characters,
}

impl Filler {
    pub fn of(subject: &Subject) -> Result<Filler, Stop> {
        subject.once("filler", || {
            for filler in [Filler::Words, Filler::Characters] {
                let [short, long] =
                    [3, 16].map(|units| count(subject, &format!("Then{}", filler.text(units))));
                if long? == short? + 13 {
                    return Ok(filler);
                }
            }
            // Neither adds exactly one token a unit, so the lengths will be approximate.
            Ok(Filler::Words)
        })
    }

    pub fn text(self, tokens: u64) -> String {
        let words = WORDS.into_iter().cycle();
        match self {
            Filler::Words => words.take(tokens as usize).collect(),
            Filler::Characters => {
                let letters = words.flat_map(str::chars).filter(|c| *c != ' ');
                letters.take(tokens as usize).collect()
            }
        }
    }
}

/// How many tokens the server makes of a request to go on with `text`.
pub fn count(subject: &Subject, text: &str) -> Result<u64, Stop> {
    let answer = subject.ask(&subject.continuing(text, 1)?)?;
    match answer.reply.prompt_tokens {
        Some(tokens @ 1..1_000_000) => Ok(tokens),
        _ => skip("the server does not count a prompt's tokens"),
    }
}

/// The longest prompt to send, with room for a short reply.
pub fn longest(subject: &Subject) -> u64 {
    let window = subject.backend.info().context.unwrap_or(u64::MAX);
    subject.options.longest.min(window.saturating_sub(32))
}
