//! The request for each place in a pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::pass::Step;
use super::{reasoning, salts, windows};
use crate::backend::{Authorship, Backend, CacheUse, ReadyRequest, Request};
use crate::config::Settings;
use crate::executor::{Job, NextTurn};
use crate::model::Message;
use crate::model::{
    Api, Cache, ChatInput, Chats, Input, Pass, PlannedCell, Prompt, SampleBody, SampleEntry,
    Workload,
};
use crate::model::{Freshness, WalkKind};
use crate::picture::{Picture, WHITE};
use crate::secret;
use crate::seed::Fingerprint;
use crate::store::{Prompts, Run, RunCell};
use crate::task::prompt;
use crate::{pace, seed};
use serde_json::json;

pub const WARM_UP_WORDS: u64 = 2048;
pub const WARM_UP_OUTPUT: u64 = 16;

/// What a request's record needs to know of it.
pub struct RequestLabel {
    pub index: u64,
    pub sample: String,
    pub prompt_hash: Option<Fingerprint>,
    pub salt: Option<String>,
    /// What it counts for in the estimate of the time left.
    pub tokens: u64,
}

pub struct RequestMaker<'a> {
    backend: &'a Backend,
    settings: &'a Settings,
    step: Step,
    planned: PlannedCell,
    workload: Workload,
    samples: Arc<Vec<Vec<SampleEntry>>>,

    salt: String,
    nonce_seed: u64,
    has_nonces: bool,
    window: Option<u64>,
    /// Where the KL pass has prefilled each sample and nothing is timed, the salts that it used.
    salts_of_walks: Vec<String>,
    /// Under `--equal-work`, each sample's forced length.
    lengths: Option<Vec<Option<u64>>>,
}

impl<'a> RequestMaker<'a> {
    pub fn new(
        run: &Run,
        step: Step,
        backend: &'a Backend,
        settings: &'a Settings,
        lengths: Option<Vec<Option<u64>>>,
    ) -> RequestMaker<'a> {
        let cell = run.cell(step.cell);
        RequestMaker {
            backend,
            settings,
            step,
            planned: cell.planned().clone(),
            workload: cell.workload().clone(),
            samples: Arc::clone(&run.samples),

            nonce_seed: run.manifest.nonce_seed,
            lengths,
            salt: salts::of_pass(cell, step, settings),
            window: windows::smallest(&run.manifest.backends),
            has_nonces: cell.cell().cache == Cache::Nonce
                || (cell.has_nonces() && [Pass::TIMED, Pass::PROFILE].contains(&step.kind.pass)),
            salts_of_walks: salts_of_walks(cell, step),
        }
    }

    fn forced_length(&self, index: u64) -> Option<u64> {
        self.lengths.as_ref()?[(index % self.planned.samples) as usize]
    }

    /// A sample whose length is not known yet is left for `resume`.
    pub fn can_make(&self, index: u64) -> bool {
        self.lengths.is_none() || self.forced_length(index).is_some()
    }

    pub fn job(
        &self,
        prompts: &Prompts,
        index: u64,
        due: Option<Duration>,
    ) -> Result<Job<RequestLabel>> {
        let body = prompts.read(self.sample_of(index))?;
        let (tag, request) = self.request(body, index, self.salt_of(index))?;
        Ok(Job {
            tag,
            request,
            due,
            next_turn: self.next_turn(index, due),
        })
    }

    /// Only a timed pass sends chats turn by turn.
    fn next_turn(&self, index: u64, due: Option<Duration>) -> Option<NextTurn> {
        if self.step.pass() != Pass::TIMED
            || self.chats().opens(index + 1)
            || !self.can_make(index + 1)
        {
            return None;
        }
        let next = self.sample_of(index + 1).traffic.as_ref()?;
        let speedup = self.planned.cell.load.speedup();
        let recorded_due = || {
            let gap_ms = next.at_ms? - self.sample_of(index).at_ms()?;
            Some(due? + pace::replayed(gap_ms, speedup?))
        };
        Some(NextTurn {
            index: index + 1,
            due: recorded_due(),
            pause: match next.delay_ms {
                Some(delay_ms) => pace::replayed(delay_ms, speedup.unwrap_or(1.0)),
                None => pace::replayed(self.workload.think_time_s * 1000.0, 1.0),
            },
        })
    }

    fn chats(&self) -> Chats<'_> {
        Chats(&self.samples[self.planned.workload][..self.planned.samples as usize])
    }

    fn sample_of(&self, index: u64) -> &SampleEntry {
        &self.samples[self.planned.workload][(index % self.planned.samples) as usize]
    }

    pub fn request(
        &self,
        body: SampleBody,
        index: u64,
        salt: String,
    ) -> Result<(RequestLabel, ReadyRequest)> {
        let (kind, sample) = (self.step.kind, self.sample_of(index));
        let (occasion, cache) = (self.occasion(index), self.cache_use(index, salt));
        let mut label = RequestLabel {
            index,
            sample: sample.id.to_string(),
            prompt_hash: sample.prompt_hash,
            salt: cache.salt().map(String::from),
            tokens: if self.step.is_preparatory() {
                0
            } else {
                sample.most_tokens()
            },
        };
        let (mut prompt, mut max_tokens);
        if kind.filler {
            prompt = self.filler(
                body,
                sample,
                &format!("{} {} {occasion} {index}", self.nonce_seed, self.salt),
            );
            max_tokens = sample.max_tokens.min(WARM_UP_OUTPUT);
            label.sample = format!("warmup-{index}");
            label.prompt_hash = Some(Fingerprint::of(prompt.display()));
        } else {
            prompt = in_form_for_backend(body, self.backend, self.settings)?;
            max_tokens = kind.max_tokens.unwrap_or(sample.max_tokens);
            if self.has_nonces {
                let nonce = self.make_new(&mut prompt, &occasion);
                label.prompt_hash = sample
                    .prompt_hash
                    .map(|hash| Fingerprint::of(format!("{nonce}{hash}")));
            }
        }
        let is_timed = [Pass::TIMED, Pass::PROFILE].contains(&kind.pass);
        if is_timed
            && self.workload.freshness == Freshness::Retouched
            && self.planned.cell.cache != Cache::Warm
        {
            for (place, url) in prompt.pictures().into_iter().enumerate() {
                let nonce = seed::number(self.nonce_seed, &format!("{occasion} {place}"));
                *url = Picture::from_url(url)?.retouched(nonce).url()?;
            }
        }
        let (forced_length, mut answer_limit) = (self.forced_length(index), None);
        if self.planned.thinks && !kind.filler && kind.max_tokens.is_none() {
            let room = reasoning::room(&self.workload, sample, &prompt, self.window);
            // A whole message is compared as it came.
            answer_limit = (room > 0 && !self.workload.whole_messages).then_some(max_tokens);
            max_tokens += room;
        }
        max_tokens = forced_length.map_or(max_tokens, |length| length.min(max_tokens));
        let pin = self
            .salts_of_walks
            .get(index as usize)
            .map(|salt| seed::number(0, salt));
        let request = self.backend.prepare(&Request {
            prompt: &prompt,
            max_tokens,
            stop: if forced_length.is_some() {
                &[]
            } else {
                &self.workload.stop
            },
            stop_after_reasoning: self.planned.thinks,
            answer_limit,
            opens_reasoning: sample.opens_reasoning && !kind.filler,
            keep_tokens: &self.workload.keep_tokens,
            forced: self.workload.forced || forced_length.is_some(),
            sampling: self.settings.sampling,
            seed: (seed::number(self.settings.seed, &format!("sampling {occasion} {index}")) >> 33)
                as u32,
            cache,
            logprobs: kind.logprobs,
            authorship: authorship(&self.workload),
            pin,
            route: self.workload.route,
            model: sample.model.as_deref(),
        })?;
        Ok((label, request))
    }

    /// Changes a prompt so that no cache can have it, and returns its nonce.
    fn make_new(&self, prompt: &mut Prompt, occasion: &str) -> String {
        let nonce = prompt::nonce(self.nonce_seed, occasion);
        let shuffles = self.planned.cell.cache == Cache::Cold
            && self.workload.freshness == Freshness::Shuffled;
        match prompt.last_text() {
            Some(text) if shuffles => prompt::shuffle_opening(text, self.nonce_seed, occasion),
            _ => prompt.prepend(&nonce),
        }
        nonce
    }

    /// Requests with the same number are meant to hit each other's cache entries.
    fn sharing_group(&self, index: u64) -> u64 {
        if self.workload.shares_prefix {
            index / self.planned.samples
        } else {
            self.chats().of(index)
        }
    }

    /// What makes this request unlike any other of the run, on every backend alike.
    fn occasion(&self, index: u64) -> String {
        let cell = &self.planned.cell;
        let purpose = match self.lengths {
            Some(_) => " forced",
            None if self.step.pass() == Pass::PROFILE => " profiled",
            None => "",
        };
        format!(
            "{} {} {} {}{purpose}",
            cell.work_label(),
            cell.load,
            self.step.round,
            self.sharing_group(index)
        )
    }

    pub fn salt_of(&self, index: u64) -> String {
        if !self.salts_of_walks.is_empty() {
            return self.salts_of_walks[(index % self.planned.samples) as usize].clone();
        }
        match self.planned.cell.cache {
            Cache::Flush if !self.is_traffic() => format!("{}-{index}", self.salt),
            _ => format!("{}-{}", self.salt, self.sharing_group(index)),
        }
    }

    fn is_traffic(&self) -> bool {
        self.sample_of(0).traffic.is_some()
    }

    fn cache_use(&self, index: u64, salt: String) -> CacheUse {
        match self.planned.cell.cache {
            Cache::Cold
                if self.workload.shares_prefix
                    || self.workload.sessions
                    || !self.salts_of_walks.is_empty() =>
            {
                CacheUse::Within(salt)
            }
            Cache::Flush if self.is_traffic() && index >= self.planned.samples => {
                CacheUse::Within(salt)
            }
            Cache::Cold => CacheUse::Never(salt),
            // A flush cannot come between a sample and its repeat.
            Cache::Flush if index >= self.planned.samples => CacheUse::Never(salt),
            Cache::Warm | Cache::Flush | Cache::Nonce | Cache::Unknown => CacheUse::Shared,
        }
    }

    /// A prompt about as long as a real one, so that the same code is warmed, but sharing no text
    /// with one.
    fn filler(&self, body: SampleBody, like: &SampleEntry, purpose: &str) -> Prompt {
        const BYTES_A_WORD: u64 = 8;
        let has_pictures = body.prompt.as_ref().is_some_and(Prompt::has_media);
        let (bytes, own_api) = match body.prompt {
            Some(prompt) => (prompt.display().len() as u64, prompt.api()),
            None => (0, self.workload.api),
        };
        let words = (bytes / BYTES_A_WORD)
            .min(like.prompt_tokens.unwrap_or(u64::MAX) / 2)
            .min(WARM_UP_WORDS);
        let takes_messages =
            self.backend.capabilities().chat == ChatInput::Messages && !self.settings.token_ids;
        let api = if takes_messages {
            own_api
        } else {
            Api::Completions
        };
        let text = prompt::warm_up_text(words, purpose);
        if has_pictures
            && api == Api::Chat
            && let Ok(picture) = Picture::draw(256, 256, |_, _| WHITE)
                .retouched(seed::number(0, purpose))
                .part()
        {
            let mut turn = Message::new("user", String::new());
            turn.content = Some(json!([picture, {"type": "text", "text": text}]));
            return Prompt::chat(vec![turn]);
        }
        Prompt::new(api, text)
    }
}

fn salts_of_walks(cell: RunCell, step: Step) -> Vec<String> {
    if step.kind.pass != Pass::LEFTOVERS || !cell.was_answered_by_ids() {
        return Vec::new();
    }
    (0..cell.planned().samples as u32)
        .map(|index| salts::of_walk(cell, WalkKind::Main, index))
        .collect()
}

pub fn authorship(workload: &Workload) -> Authorship {
    if workload.row_sampling {
        Authorship::TheirSampling
    } else if workload.whole_messages {
        Authorship::TheirFields
    } else {
        Authorship::Ours
    }
}

pub fn in_form_for_backend(
    body: SampleBody,
    backend: &Backend,
    settings: &Settings,
) -> Result<Prompt> {
    let written = body.prompt.context("the sample has no prompt")?;
    secret::remember_in_fields(&written.fields);
    let is_chat = written.api() == Api::Chat;
    let input = match backend.capabilities().chat {
        _ if settings.token_ids => body.ids.map(Input::Ids),
        ChatInput::Ids if is_chat => body.ids.map(Input::Ids),
        ChatInput::Text if is_chat => body.rendered.map(Input::Text),
        _ => return Ok(written),
    };
    let mut fields = written.fields;
    fields.retain(|name, _| name == "stop");
    let prompt = input.map(|input| Prompt {
        input,
        fields,
        written: None,
    });
    prompt.with_context(|| {
        format!(
            "backend {} has no chat route; state its `engine` in the suite, so that prompts are \
             prepared for it",
            backend.name()
        )
    })
}
