//! Asks each server how it tokenizes the prompts, since equal counts of tokens can hide different
//! ids.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::backend::Backend;
use crate::config::Settings;
use crate::model::{Api, ChatInput, Prompt, Split, Tokenized};
use crate::runtime;
use crate::seed::Fingerprint;
use crate::store::{Prompts, RunCell, Writer};
use crate::task::tokenizer::Tokenizer;

/// Of each workload, only the samples within these two bounds are asked about.
const MOST_SAMPLES: usize = 2000;
const MOST_TOKENS: u64 = 4 << 20;
/// For each workload and backend.
const SPLITS_KEPT: usize = 3;
const TOKENS_SHOWN: usize = 4;

#[derive(Default)]
pub struct IdsInquiry {
    /// The first backend that told each sample's ids, and those ids.
    first: HashMap<(usize, u32), (String, Vec<u32>)>,
    /// The backends and workloads that have been asked about.
    asked: HashSet<(String, usize)>,
}

impl IdsInquiry {
    pub fn ask(
        &mut self,
        writer: &mut Writer,
        backend: &Backend,
        settings: &Settings,
        tokenizer: Option<&Tokenizer>,
    ) -> Result<()> {
        let prompts = Prompts::open(&writer.run().folder)?;

        for place in 0..writer.run().manifest.cells.len() {
            let cell = writer.run().cell(place);
            let tokenizes_itself = !settings.token_ids
                && (cell.workload().api == Api::Completions
                    || backend.capabilities().chat == ChatInput::Messages);
            if cell.cell().backend != backend.name()
                || cell.workload().forced
                || !tokenizes_itself
                || !self
                    .asked
                    .insert((backend.name().into(), cell.planned().workload))
            {
                continue;
            }
            let mut splits = 0;
            for index in within_bounds(cell) {
                runtime::check_interrupt()?;
                let cell = writer.run().cell(place);
                if cell.tokenized(index).is_some() {
                    continue;
                }
                let Some(prompt) = prompts.read(cell.sample_of(index.into()))?.prompt else {
                    break;
                };
                let ids = match backend.tokenize(&prompt) {
                    Ok(ids) => ids,
                    // It may refuse one request's fields, and take the next.
                    Err(_) if prompt.has_media() || !prompt.template_fields().is_empty() => {
                        continue;
                    }
                    Err(_) => break,
                };
                if !is_what_it_generates_from(cell, index, &ids)? {
                    continue;
                }
                let mut line = against_model(cell, index, &prompt, &ids, backend, tokenizer);
                if splits < SPLITS_KEPT {
                    line.from_first = self.against_first(cell, index, &ids, backend, tokenizer);
                    splits += usize::from(line.from_first.is_some());
                }
                writer.add_tokenized(line)?;
            }
        }
        Ok(())
    }

    fn against_first(
        &mut self,
        cell: RunCell,
        index: u32,
        ids: &[u32],
        backend: &Backend,
        tokenizer: Option<&Tokenizer>,
    ) -> Option<(String, Split)> {
        if cell.run.manifest.backends.len() < 2 {
            return None;
        }
        let workload = cell.planned().workload;
        let (first, theirs) = self
            .first
            .entry((workload, index))
            .or_insert_with(|| (backend.name().into(), ids.to_vec()));
        Some((first.clone(), split([theirs, ids], backend, tokenizer)?))
    }
}

fn within_bounds(cell: RunCell) -> Vec<u32> {
    let (mut indices, mut tokens) = (Vec::new(), 0);
    let due = (cell.planned().samples_due() as usize).min(MOST_SAMPLES);
    for (sample, index) in cell.samples()[..due].iter().zip(0..) {
        if tokens > MOST_TOKENS {
            break;
        }
        tokens += sample.prompt_tokens.unwrap_or(0);
        if cell.run.shard().owns_walk(index.into()) {
            indices.push(index);
        }
    }
    indices
}

/// A tokenize route that disagrees with the server's own count of a request says nothing of that
/// request.
fn is_what_it_generates_from(cell: RunCell, index: u32, ids: &[u32]) -> Result<bool> {
    let Some(handle) = cell.handle(cell.answer_pass(), 0, index.into()) else {
        return Ok(true);
    };
    if cell.was_answered_by_ids() || cell.has_nonces() {
        return Ok(true);
    }
    let counted = cell.run.response(handle)?.usage.prompt_tokens;
    Ok(counted.is_none_or(|count| count == ids.len() as u64))
}

fn against_model(
    cell: RunCell,
    index: u32,
    prompt: &Prompt,
    ids: &[u32],
    backend: &Backend,
    tokenizer: Option<&Tokenizer>,
) -> Tokenized {
    let expected = tokenizer
        .and_then(Tokenizer::local)
        .and_then(|local| local.encode_prompt(prompt).ok());
    Tokenized {
        backend: backend.name().into(),
        workload: cell.planned().workload,
        index,
        ids_hash: Some(Fingerprint::of_ids(ids)),
        from_first: None,
        checked: expected.is_some(),
        departure: expected.and_then(|expected| split([&expected, ids], backend, tokenizer)),
    }
}

fn split(sides: [&[u32]; 2], backend: &Backend, tokenizer: Option<&Tokenizer>) -> Option<Split> {
    if sides[0] == sides[1] {
        return None;
    }
    let position = sides[0]
        .iter()
        .zip(sides[1])
        .take_while(|(a, b)| a == b)
        .count();
    let ids: [Vec<u32>; 2] =
        sides.map(|ids| ids[position..].iter().copied().take(TOKENS_SHOWN).collect());
    let pieces = ids.each_ref().map(|ids| {
        let pieces: Option<Vec<String>> = ids
            .iter()
            .map(|id| decode(&[*id], backend, tokenizer))
            .collect();
        pieces.unwrap_or_default()
    });
    Some(Split {
        position,
        ids,
        pieces,
    })
}

fn decode(ids: &[u32], backend: &Backend, tokenizer: Option<&Tokenizer>) -> Option<String> {
    match tokenizer.and_then(Tokenizer::local) {
        Some(local) => local.decode(ids, false).ok(),
        None => backend.detokenize(ids),
    }
}
