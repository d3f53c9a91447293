//! Picks tokens one by one, and turns them into text.

use anyhow::Result;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;

use super::model::{Model, SequenceCache};
use super::prefix_cache::{CachedPrefix, PrefixCache};
use crate::model::{Finish, Token, TokenLogprobs};
use crate::seed::{self, Rng};
use crate::task::tokenizer::LocalTokenizer;

pub struct Decoder {
    pub model: Model,
    pub tokenizer: LocalTokenizer,
}

pub struct Generation {
    pub prompt: Vec<u32>,
    pub max_tokens: usize,
    pub stop: Vec<String>,
    pub ignore_eos: bool,
    pub temperature: f64,
    pub top_p: f64,
    pub seed: u64,
    /// How many candidates to list at each token.
    pub logprobs: Option<usize>,
    /// Only a request with a salt uses the prefix cache.
    pub salt: Option<String>,
}

/// A token, with the text that became certain through it.
pub struct GeneratedToken {
    pub text: String,
    pub logprobs: Option<TokenLogprobs>,
    pub finish: Option<Finish>,
}

impl Decoder {
    /// Ends early when `emit` returns false.
    pub fn generate(
        &self,
        job: &Generation,
        earlier: &mut PrefixCache,
        emit: impl FnMut(GeneratedToken) -> bool,
    ) -> Result<()> {
        let mut cache = self.model.new_cache(job.prompt.len() + job.max_tokens);
        let mut cached = 0;
        if let Some(sequence) = job.salt.as_ref().and_then(|salt| earlier.take(salt)) {
            let shared = sequence
                .ids
                .iter()
                .zip(&job.prompt)
                .take_while(|(a, b)| a == b)
                .count();
            // The last token is always read, since its output is the first distribution.
            cached = shared.min(job.prompt.len().saturating_sub(1));
            cache.begin_with(&sequence.cache, cached)?;
        }
        let output = self.decode(job, &job.prompt[cached..], &mut cache, emit)?;
        if let Some(salt) = job.salt.clone() {
            earlier.keep(CachedPrefix {
                salt,
                ids: [&job.prompt, &output[..output.len() - 1]].concat(),
                cache,
            });
        }
        Ok(())
    }

    /// `unread` is the part of the prompt that `cache` lacks. Returns at least one token.
    fn decode(
        &self,
        job: &Generation,
        unread: &[u32],
        cache: &mut SequenceCache,
        mut emit: impl FnMut(GeneratedToken) -> bool,
    ) -> Result<Vec<u32>> {
        let (mut rng, mut output, mut sent) = (seed::rng(job.seed, "sampling"), Vec::new(), 0);
        loop {
            let logprobs = self
                .model
                .next_logprobs(output.last().map_or(unread, std::slice::from_ref), cache)?;
            let ranked = likeliest(
                &logprobs,
                if job.temperature > 0.0 {
                    logprobs.len()
                } else {
                    job.logprobs.unwrap_or(0).max(1)
                },
            );
            let id = if job.temperature > 0.0 {
                sample(&ranked, &logprobs, job, &mut rng)?
            } else {
                ranked[0]
            };
            output.push(id);

            let text = self.tokenizer.decode(&output, true)?;
            let stop_at = job.stop.iter().filter_map(|stop| text.find(stop)).min();
            let stopped =
                stop_at.is_some() || (id == self.model.config.eos_token_id && !job.ignore_eos);
            let finish = if stopped {
                Some(Finish::Stop)
            } else {
                (output.len() >= job.max_tokens).then_some(Finish::Length)
            };
            let certain = if finish.is_some() {
                stop_at.unwrap_or(text.len())
            } else {
                certain_length(&text, &job.stop)
            }
            .max(sent);
            let candidate = |id: &u32| {
                anyhow::Ok(Token {
                    text: self.tokenizer.decode(&[*id], false)?,
                    id: Some(*id),
                    logprob: logprobs[*id as usize].into(),
                })
            };
            let listed = |count| {
                anyhow::Ok(TokenLogprobs {
                    chosen: candidate(&id)?,
                    top: ranked
                        .iter()
                        .take(count)
                        .map(candidate)
                        .collect::<Result<_>>()?,
                    ..TokenLogprobs::default()
                })
            };
            let step = GeneratedToken {
                text: text.get(sent..certain).unwrap_or_default().into(),
                logprobs: job.logprobs.map(listed).transpose()?,
                finish,
            };
            sent = certain;
            if !emit(step) || finish.is_some() {
                return Ok(output);
            }
        }
    }
}

fn likeliest(logprobs: &[f32], count: usize) -> Vec<u32> {
    let order = |a: &u32, b: &u32| {
        logprobs[*b as usize]
            .total_cmp(&logprobs[*a as usize])
            .then(a.cmp(b))
    };
    let mut ids = Vec::from_iter(0..logprobs.len() as u32);
    ids.select_nth_unstable_by(count - 1, order);
    ids.truncate(count);
    ids.sort_unstable_by(order);
    ids
}

fn sample(ranked: &[u32], logprobs: &[f32], job: &Generation, rng: &mut Rng) -> Result<u32> {
    let weights = Vec::from_iter(ranked.iter().map(|id| {
        (f64::from(logprobs[*id as usize] - logprobs[ranked[0] as usize]) / job.temperature).exp()
    }));
    let mut room = job.top_p * weights.iter().sum::<f64>();
    let nucleus = weights.iter().take_while(|weight| {
        let had_room = room > 0.0;
        room -= **weight;
        had_room
    });
    Ok(ranked[WeightedIndex::new(nucleus)?.sample(rng)])
}

/// Without an unfinished character, or what may be the start of a stop string.
fn certain_length(text: &str, stops: &[String]) -> usize {
    let text = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    let may_stop = |start: &usize| stops.iter().any(|stop| stop.starts_with(&text[*start..]));
    text.char_indices()
        .map(|(start, _)| start)
        .find(may_stop)
        .unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_a_stop_string_or_a_character_is_held_back() {
        let stops = ["<end>".to_owned()];
        assert_eq!(
            ["a <en", "a <x", "a\u{fffd}"].map(|text| certain_length(text, &stops)),
            [2, 4, 1]
        );
    }
}
