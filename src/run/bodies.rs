//! The request for each place in a pass.

use std::time::Duration;

use anyhow::{Context, Result};

use super::order::Step;
use crate::backend::{Backend, CacheUse, Request};
use crate::config::Settings;
use crate::executor::Job;
use crate::model::{Api, Cache, Pass, PlannedCell, Prompt, SampleBody, SampleEntry, Workload};
use crate::seed;
use crate::servers::sampling;
use crate::store::Prompts;
use crate::task::prompt;

const WARM_UP_WORDS: u64 = 2048;
const WARM_UP_OUTPUT: u64 = 16;

/// A request's place in its pass, its sample's id, and its prompt's hash.
pub type Tag = (u64, String, Option<String>);

pub struct Bodies<'a> {
    pub backend: &'a Backend,
    pub settings: &'a Settings,
    pub step: Step,
    pub planned: PlannedCell,
    pub workload: Workload,
    pub samples: Vec<SampleEntry>,
    pub prompts: Prompts,
    /// Unique to this pass, so that not even an earlier run has used it.
    pub salt: String,
}

impl Bodies<'_> {
    pub fn job(&self, index: u64, due: Option<Duration>) -> Result<Job<Tag>> {
        let sample = &self.samples[(index % self.planned.samples) as usize];
        let (seed, Step { pass, round, .. }, cell) = (self.settings.seed.unwrap_or(0), self.step, &self.planned.cell);
        // What makes this request unlike any other of the run, on every backend alike.
        let sharing = if self.workload.shares_prefix { index / self.planned.samples } else { index };
        let occasion = format!("{} {} {round} {sharing}", cell.work_label(), cell.load);

        let (mut prompt, mut tag, max_tokens) = if pass == Pass::Warmup {
            let (prompt, max_tokens) = self.warm_up(sample, &format!("{occasion} {index}"))?;
            (prompt.clone(), (index, format!("warmup-{index}"), Some(seed::hash(prompt.display()))), max_tokens)
        } else {
            (
                self.in_form_for_backend(self.prompts.read(sample)?)?,
                (index, sample.id.clone(), sample.prompt_hash.clone()),
                sample.max_tokens,
            )
        };
        if cell.cache == Cache::Nonce && pass != Pass::Warmup {
            let nonce = prompt::nonce(seed, &occasion);
            prompt.prepend(&nonce);
            tag.2 = tag.2.map(|hash| seed::hash(nonce + &hash));
        }
        let cache = match cell.cache {
            Cache::Cold if self.workload.shares_prefix => CacheUse::Within(format!("{}-{sharing}", self.salt)),
            Cache::Cold => CacheUse::Never(format!("{}-{index}", self.salt)),
            // A flush cannot come between a sample and its repeat.
            Cache::Flush if index >= self.planned.samples => CacheUse::Never(format!("{}-{index}", self.salt)),
            Cache::Warm | Cache::Flush | Cache::Nonce => CacheUse::Shared,
        };
        let request = self.backend.prepare(&Request {
            prompt: &prompt,
            max_tokens: if pass == Pass::Prime { 1 } else { max_tokens },
            stop: &self.workload.stop,
            keep_tokens: &self.workload.keep_tokens,
            forced: self.workload.forced,
            sampling: sampling(self.settings),
            seed: (seed::number(seed, &format!("sampling {occasion} {index}")) >> 33) as u32,
            cache,
            logprobs: (pass == Pass::Logprobs).then_some(10),
        })?;
        Ok(Job { tag, request, due })
    }

    /// About as long as a real prompt, so that the same code is warmed, but sharing no text with one.
    fn warm_up(&self, like: &SampleEntry, purpose: &str) -> Result<(Prompt, u64)> {
        const BYTES_A_WORD: u64 = 8;
        let bytes = self.prompts.read(like)?.prompt.map_or(0, |prompt| prompt.display().len() as u64);
        let words = (bytes / BYTES_A_WORD).min(like.prompt_tokens.unwrap_or(u64::MAX) / 2).min(WARM_UP_WORDS);
        let api = if self.backend.capabilities().chat == crate::model::ChatInput::Messages && !self.settings.token_ids {
            self.workload.api
        } else {
            Api::Completions
        };
        Ok((Prompt::new(api, prompt::warm_up_text(words, purpose)), like.max_tokens.min(WARM_UP_OUTPUT)))
    }

    fn in_form_for_backend(&self, body: SampleBody) -> Result<Prompt> {
        let is_chat = matches!(body.prompt, Some(Prompt::Messages(_)));
        let prompt = match self.backend.capabilities().chat {
            _ if self.settings.token_ids => body.ids.map(Prompt::Ids),
            crate::model::ChatInput::Ids if is_chat => body.ids.map(Prompt::Ids),
            crate::model::ChatInput::Text if is_chat => body.rendered.map(Prompt::Text),
            _ => body.prompt,
        };
        prompt.with_context(|| {
            format!(
                "backend {} has no chat route; state its `engine` in the suite, so that prompts are prepared for it",
                self.backend.name()
            )
        })
    }
}
