//! Random prompts of exact length. They are built from words of one token each, so that a prompt's
//! length is its number of words plus a constant, and no long prompt but the first has to be
//! tokenized.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::Deserialize;

use super::builder::{Builder, Sink};
use super::fit::fit;
use super::words;
use crate::model::Prompt;
use crate::seed::{self, Rng};
use crate::task::tokenizer::Tokenizer;

const MAX_WORDS: usize = 8192;
const FEWEST_WORDS: usize = 16;
const OPENERS_TRIED: usize = 64;
/// That words add up to the token count is verified on this many; longer prompts tokenize the same
/// way.
const PROOF_WORDS: u64 = 4096;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RandomLengths {
    /// Lengths are drawn evenly from this share below the asked ones to this share above.
    #[serde(default)]
    range_ratio: f64,
    prefixes: Option<u64>,
    /// Part of the input length.
    #[serde(default)]
    pub prefix_length: u64,
}

/// A stretch of a prompt, whose text follows from its key.
pub(super) struct PromptBlock {
    pub key: u64,
    pub tokens: u64,
}

pub(super) struct Pieces {
    /// Each adds exactly one token after a space.
    words: Vec<String>,
    /// The first word has no space before it, and is tokenized differently.
    openers: Vec<String>,
    /// The tokens of a prompt that is only an opener.
    opener_tokens: u64,
}

impl Builder<'_> {
    pub(super) fn random(
        &self,
        shape: &RandomLengths,
        input_length: u64,
        count: u64,
        sink: Sink,
    ) -> Result<()> {
        let tokenizer = self.needed_tokenizer()?;
        let pieces = self.pieces(tokenizer, input_length)?;
        for index in 0..count {
            crate::runtime::check_interrupt()?;
            let mut rng = seed::rng(self.seed, &format!("{} {input_length} {index}", self.task));
            let mut vary = |length: u64| {
                let spread = length as f64 * shape.range_ratio;
                let (least, most) = (length as f64 - spread, length as f64 + spread);
                rng.random_range(least.floor() as u64..=most.ceil() as u64)
                    .max(1)
            };
            let tokens = shape.prefix_length + vary(input_length - shape.prefix_length);
            let max_tokens = vary(self.max_tokens);
            let prefix = index % shape.prefixes.unwrap_or(1);
            let prefix_rng = seed::rng(self.seed, &format!("{} prefix {prefix}", self.task));
            let mut stream = WordDraws {
                prefix_rng,
                rng,
                prefix_left: shape.prefix_length,
            };
            let prompt = match &pieces {
                Some(pieces) => tokens
                    .checked_sub(pieces.opener_tokens)
                    .map(|words| self.prompt(pieces.text(words, &mut stream))),
                None => self
                    .counted_text(tokenizer, "", tokens, stream)?
                    .map(|text| self.prompt(text)),
            };
            let prompt = prompt.with_context(|| {
                format!(
                    "cannot make a prompt of exactly {tokens} tokens, special tokens and any chat \
                     template included; raise --input-len"
                )
            })?;
            let mut sample = self.sample(index.to_string(), prompt, Some(tokens));
            sample.entry.max_tokens = max_tokens;
            sink(sample)?;
        }
        Ok(())
    }

    /// Returns the prompt and its length, which is the blocks' unless no prompt can be that short.
    pub(super) fn of_blocks(
        &self,
        pieces: Option<&Pieces>,
        blocks: &[PromptBlock],
    ) -> Result<(Prompt, u64)> {
        let (mut text, mut tokens, mut wanted) = (String::new(), 0, 0);
        for block in blocks {
            wanted += block.tokens;
            let mut stream = WordDraws::of(seed::rng(self.seed, &format!("block {}", block.key)));
            match pieces {
                Some(pieces) => {
                    if text.is_empty() {
                        text = pieces.text(0, &mut stream);
                        tokens = pieces.opener_tokens;
                    }
                    pieces.add_words(&mut text, wanted.saturating_sub(tokens), &mut stream);
                }
                None => {
                    let longer =
                        self.counted_text(self.needed_tokenizer()?, &text, wanted, stream)?;
                    text = longer.with_context(|| {
                        format!("this tokenizer gives no prompt of exactly {wanted} tokens")
                    })?;
                }
            }
            tokens = tokens.max(wanted);
        }
        Ok((self.prompt(text), tokens))
    }

    /// `None` for a tokenizer whose words do not add up, such as one of bytes.
    pub(super) fn pieces(
        &self,
        tokenizer: &Tokenizer,
        input_length: u64,
    ) -> Result<Option<Pieces>> {
        let mut candidates = tokenizer
            .local()
            .map(|local| local.vocabulary_words())
            .unwrap_or_default();
        if candidates.len() < words::COMMON.len() {
            candidates = Vec::from_iter(words::COMMON.iter().map(ToString::to_string));
        }
        candidates.truncate(MAX_WORDS);
        let count = |text: String| tokenizer.count(&self.prompt(text));
        let words = single_token_words(&candidates, count("the".into())?, &|words| {
            count(format!("the {}", words.join(" ")))
        })?;
        let alone = words
            .iter()
            .take(OPENERS_TRIED)
            .map(|word| Ok((count(word.clone())?, word.clone())))
            .collect::<Result<Vec<_>>>()?;
        let opener_tokens = match alone.iter().map(|(tokens, _)| *tokens).min() {
            Some(fewest) if words.len() >= FEWEST_WORDS => fewest,
            _ => return Ok(None),
        };
        let openers = alone
            .into_iter()
            .filter(|(tokens, _)| *tokens == opener_tokens)
            .map(|(_, word)| word)
            .collect();
        let pieces = Pieces {
            words,
            openers,
            opener_tokens,
        };

        let proof_words = input_length.min(PROOF_WORDS);
        let mut stream = WordDraws::of(seed::rng(self.seed, "proof"));
        let proof = pieces.text(proof_words, &mut stream);
        Ok((count(proof)? == opener_tokens + proof_words).then_some(pieces))
    }

    /// The slow way: adds random text to `start`, and cuts it where the count comes out right.
    fn counted_text(
        &self,
        tokenizer: &Tokenizer,
        start: &str,
        tokens: u64,
        mut stream: WordDraws,
    ) -> Result<Option<String>> {
        const ENDINGS: [&str; 4] = ["", ".", " a", " 1"];
        let mut text = String::new();
        for ending in ENDINGS {
            let build = |characters: u64| {
                while text.len() < characters as usize {
                    text.push_str(words::COMMON.choose(stream.next_rng()).unwrap_or(&"a"));
                    text.push(' ');
                }
                let whole = format!("{start}{}{ending}", &text[..characters as usize]);
                let tokens = tokenizer.count(&self.prompt(whole.clone()))?;
                Ok((whole, tokens))
            };
            if let Some(fitted) =
                fit(tokens, tokens, tokens, build)?.filter(|fitted| fitted.tokens == tokens)
            {
                return Ok(Some(fitted.built));
            }
        }
        Ok(None)
    }
}

/// Tests all the words at once, and splits only the groups that fail.
fn single_token_words(
    words: &[String],
    empty: u64,
    count: &impl Fn(&[String]) -> Result<u64>,
) -> Result<Vec<String>> {
    let added = count(words)?.saturating_sub(empty);
    if added == words.len() as u64 {
        return Ok(words.to_vec());
    }
    if words.len() == 1 || added >= 2 * words.len() as u64 {
        return Ok(Vec::new());
    }
    let (first, second) = words.split_at(words.len() / 2);
    let mut found = single_token_words(first, empty, count)?;
    found.extend(single_token_words(second, empty, count)?);
    Ok(found)
}

/// Draws for the shared prefix first, then for the prompt's own part.
struct WordDraws {
    prefix_rng: Rng,
    rng: Rng,
    prefix_left: u64,
}

impl WordDraws {
    fn of(rng: Rng) -> WordDraws {
        WordDraws {
            prefix_rng: seed::rng(0, "no prefix"),
            rng,
            prefix_left: 0,
        }
    }

    fn next_rng(&mut self) -> &mut Rng {
        let in_prefix = self.prefix_left > 0;
        self.prefix_left = self.prefix_left.saturating_sub(1);
        if in_prefix {
            &mut self.prefix_rng
        } else {
            &mut self.rng
        }
    }
}

impl Pieces {
    fn text(&self, words: u64, stream: &mut WordDraws) -> String {
        let mut text = self
            .openers
            .choose(stream.next_rng())
            .cloned()
            .unwrap_or_default();
        self.add_words(&mut text, words, stream);
        text
    }

    fn add_words(&self, text: &mut String, words: u64, stream: &mut WordDraws) {
        for _ in 0..words {
            text.push(' ');
            text.push_str(
                &self.words[stream.next_rng().random_range(0..self.words.len() as u32) as usize],
            );
        }
    }
}

impl RandomLengths {
    pub fn check(&self, input_length: u64) -> Result<()> {
        ensure!(
            (0.0..1.0).contains(&self.range_ratio),
            "`range-ratio` must be at least 0 and below 1"
        );
        ensure!(self.prefixes != Some(0), "`prefixes` must be at least 1");
        ensure!(
            self.prefix_length < input_length,
            "the prefix ({} tokens) is part of the input; raise --input-len above it",
            self.prefix_length
        );
        Ok(())
    }
}
