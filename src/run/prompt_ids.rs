//! When servers count a prompt differently, asks each how it tokenizes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::backend::Backend;
use crate::model::{Manifest, Pass, PromptMismatch};
use crate::store::{Prompts, Run, RunCell};
use crate::task::tokenizer::Tokenizer;

const SAMPLES_A_WORKLOAD: usize = 3;
const TOKENS_SHOWN: usize = 4;

/// Token ids by workload and sample, then by backend.
#[derive(Default)]
pub struct PromptIds(BTreeMap<(usize, String), BTreeMap<String, Vec<u32>>>);

impl PromptIds {
    pub fn ask(&mut self, run: &Run, backend: &Backend) {
        if run.manifest.backends.len() > 1 {
            // Only an explanation depends on this, so whatever goes wrong is let pass.
            let _ = self.try_asking(run, backend);
        }
    }

    fn try_asking(&mut self, run: &Run, backend: &Backend) -> Result<()> {
        let prompts = Prompts::open(&run.folder)?;
        let cells: Vec<RunCell> = run.cells().collect();
        for cells in cells.chunk_by(|a, b| a.planned().workload == b.planned().workload) {
            let workload = cells[0].planned().workload;
            for index in doubtful_samples(cells)? {
                let sample = &run.samples[workload][index];
                let prompt = prompts
                    .read(sample)?
                    .prompt
                    .context("the sample has no prompt")?;
                let by_backend = self.0.entry((workload, sample.id.to_string())).or_default();
                by_backend.insert(backend.name().into(), backend.tokenize(&prompt)?);
            }
        }
        Ok(())
    }

    /// Holds each backend against the first that was asked.
    pub fn mismatches(
        &self,
        manifest: &Manifest,
        tokenizer: Option<&Tokenizer>,
        any_backend: Option<&Arc<Backend>>,
    ) -> Vec<PromptMismatch> {
        let decode = |ids: &[u32]| match tokenizer.and_then(Tokenizer::local) {
            Some(local) => local.decode(ids, false).ok(),
            None => any_backend?.detokenize(ids),
        };
        let mut found = Vec::new();
        for ((workload, sample), by_backend) in &self.0 {
            let mut sides = manifest
                .backends
                .iter()
                .filter_map(|info| by_backend.get_key_value(&info.name));
            let Some((first_name, first_ids)) = sides.next() else {
                continue;
            };
            for (name, ids) in sides {
                if ids == first_ids {
                    continue;
                }
                let position = first_ids
                    .iter()
                    .zip(ids)
                    .take_while(|(a, b)| a == b)
                    .count();
                let ids: [Vec<u32>; 2] = [first_ids, ids]
                    .map(|ids| ids[position..].iter().copied().take(TOKENS_SHOWN).collect());
                found.push(PromptMismatch {
                    workload: *workload,
                    sample: sample.clone(),
                    position,
                    backends: [first_name.clone(), name.clone()],
                    texts: [decode(&ids[0]), decode(&ids[1])],
                    ids,
                });
            }
        }
        found
    }
}

/// The first few samples whose prompts the cells of one workload counted differently.
fn doubtful_samples(cells: &[RunCell]) -> Result<Vec<usize>> {
    let run = cells[0].run;
    let mut doubtful = Vec::new();
    for index in 0..run.samples[cells[0].planned().workload].len() {
        let mut counts = Vec::new();
        for cell in cells {
            if let Some(slot) = cell.slot(Pass::Timed, 0, index as u64) {
                counts.extend(run.response(slot)?.usage.prompt_tokens);
            }
        }
        // A launched server is stopped before the next has answered, so the first sample is asked
        // about in any case.
        let others_to_come = index == 0 && counts.len() < cells.len();
        if others_to_come || counts.windows(2).any(|pair| pair[0] != pair[1]) {
            doubtful.push(index);
        }
        if doubtful.len() == SAMPLES_A_WORKLOAD {
            break;
        }
    }
    Ok(doubtful)
}
