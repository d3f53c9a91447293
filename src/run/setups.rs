//! When servers count a prompt differently, asks each how it tokenizes it. That is done while they are up, so that
//! reports need no server.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::Backend;
use crate::model::{Manifest, Pass, SetupNote};
use crate::store::{Prompts, Writer};
use crate::task::tokenizer::Tokenizer;

const SAMPLES_A_WORKLOAD: usize = 3;
const TOKENS_SHOWN: usize = 4;

/// Token ids by workload and sample, then by backend.
#[derive(Default)]
pub struct Setups(BTreeMap<(usize, String), BTreeMap<String, Vec<u32>>>);

impl Setups {
    /// Only an explanation depends on this, so whatever goes wrong is let pass.
    pub fn ask(&mut self, writer: &Writer, backend: &Backend) -> Option<()> {
        let run = &writer.run;
        let prompts = Prompts::open(writer.folder()).ok()?;
        for (workload, samples) in run.samples.iter().enumerate().filter(|_| run.manifest.backends.len() > 1) {
            let cells = || run.manifest.cells.iter().enumerate().filter(|(_, planned)| planned.workload == workload);
            let counts = |index: usize| {
                let records = cells().filter_map(|(cell, _)| run.record(cell, Pass::Timed, 0, index as u64));
                Vec::from_iter(records.filter_map(|record| record.response.usage.prompt_tokens))
            };
            // A launched server is stopped before the next has answered, so the first sample is taken on spec.
            let others_to_come = counts(0).len() < cells().count();
            let differs = |index: &usize| {
                (*index == 0 && others_to_come) || counts(*index).windows(2).any(|pair| pair[0] != pair[1])
            };
            for sample in (0..samples.len()).filter(differs).take(SAMPLES_A_WORKLOAD).map(|index| &samples[index]) {
                let ids = backend.tokenize(&prompts.read(sample).ok()?.prompt?).ok()?;
                self.0.entry((workload, sample.id.clone())).or_default().insert(backend.name().into(), ids);
            }
        }
        Some(())
    }

    pub fn conclude(self, manifest: &mut Manifest, tokenizer: Option<&Tokenizer>, any_backend: Option<Arc<Backend>>) {
        let decode = |ids: &[u32]| match tokenizer.and_then(Tokenizer::local) {
            Some(local) => local.decode(ids, false).ok(),
            None => any_backend.as_ref()?.detokenize(ids),
        };
        for ((workload, sample), by_backend) in self.0 {
            let sides =
                Vec::from_iter(manifest.backends.iter().filter_map(|info| by_backend.get_key_value(&info.name)));
            let Some((first, others)) = sides.split_first() else { continue };
            for other in others.iter().filter(|other| other.1 != first.1) {
                let position = first.1.iter().zip(other.1).take_while(|(a, b)| a == b).count();
                let ids =
                    [first.1, other.1].map(|ids| Vec::from_iter(ids.iter().copied().skip(position).take(TOKENS_SHOWN)));
                let texts = [decode(&ids[0]), decode(&ids[1])];
                let note = SetupNote {
                    workload,
                    sample: sample.clone(),
                    position,
                    backends: [first.0.clone(), other.0.clone()],
                    ids,
                    texts,
                };
                if !manifest.setups.contains(&note) {
                    manifest.setups.push(note);
                }
            }
        }
    }
}
