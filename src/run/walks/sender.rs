//! Sends the requests of several walks side by side, and stores them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::spelling::Speller;
use super::walker::{Leg, Walker};
use crate::backend::{self, Authorship, Backend, CacheUse, ReadyRequest, Request};
use crate::config::Settings;
use crate::executor::{self, Ending, Job, Pacing};
use crate::model::{
    Api, Cache, Pass, Prompt, Record, Response, Spent, Token, Walk, WalkKind, Workload,
};
use crate::run::pass::{Batch, TOP_LOGPROBS};
use crate::run::requests::{authorship, in_form_for_backend};
use crate::seed::{self, Fingerprint};
use crate::store::{Prompts, RunCell, Writer};

use crate::run::{plain, reasoning, salts, windows};
use crate::tokens::kl;

/// A walk keeps every token's candidates, so it follows no more reasoning than this.
const MOST_REASONING: u64 = 512;

/// One sample on its way.
pub struct SampleWalk {
    pub(super) walker: Walker,
    /// The prompt's ids, unless the server takes none.
    pub(super) ids: Option<Vec<u32>>,
    /// The prompt as the timed pass sends it.
    pub(super) natural: Prompt,
    /// The route that the prompt was written for.
    api: Api,
    max_tokens: usize,
    opens_reasoning: bool,
    model: Option<Box<str>>,
    /// Its first reply is also the answer that is scored.
    gives_answer: bool,
    /// Its requests share cache entries only with those of the same salt.
    salt: String,
    /// Its prompt begins as others of that salt do.
    pub(super) shares_cache: bool,
}

/// The place of a member in its wave, what it asked, and what came.
pub(super) type LegReply = (usize, Leg, Response);

pub struct WalkSender<'a> {
    pub(super) batch: &'a Batch<'a>,
    backend: &'a Arc<Backend>,
    settings: &'a Settings,
    workload: Workload,
    prompts: Prompts,
    pub(super) speller: Speller<'a>,
    thinks: bool,
    /// This is unknown until the server has answered or refused a prompt of ids.
    takes_ids: Option<bool>,
    /// The ladder's document has been sent up to this rung.
    is_prefilled: bool,
    /// What that cost. The next walk to end carries it.
    prefill_spent: Spent,
}

impl<'a> WalkSender<'a> {
    pub fn new(cell: RunCell, batch: &'a Batch) -> Result<WalkSender<'a>> {
        let backend = batch.backend;
        Ok(WalkSender {
            batch,
            backend,
            settings: batch.due.settings,
            workload: cell.workload().clone(),
            prompts: Prompts::open(&cell.run.folder)?,
            speller: Speller::new(backend, batch.tokenizer),
            thinks: cell.planned().thinks,
            takes_ids: (!backend.capabilities().token_ids).then_some(false),
            is_prefilled: false,
            prefill_spent: Spent::default(),
        })
    }

    /// Without a `reference`, the server writes a text of its own.
    pub fn sample_walk(
        &self,
        cell: RunCell,
        kind: WalkKind,
        index: u32,
        reference: Option<&Walk>,
    ) -> Result<SampleWalk> {
        let sample = cell.sample_of(index.into());
        let mut body = self.prompts.read(sample)?;
        if kind == WalkKind::Twin {
            body = *body.twin.context("the sample has no twin")?;
        }
        let ids = if self.takes_ids == Some(false) {
            None
        } else {
            body.ids.clone()
        };
        let walk = Walk {
            cell: cell.cell().clone(),
            kind,
            index,
            sample: sample.id.to_string(),
            ids_hash: ids.as_deref().map(Fingerprint::of_ids),
            ..Walk::default()
        };
        let has_answer = cell
            .handle(Pass::TIMED, 0, index.into())
            .is_some_and(|handle| !handle.failed);
        let gives_answer = kind == WalkKind::Main
            && cell.was_answered_by_ids()
            && !has_answer
            && !self.thinks
            && u64::from(index) >= plain::asked_as_users_do(cell.planned());
        let mut max_tokens = sample.max_tokens as usize;
        if let Some(prompt) = body.prompt.as_ref().filter(|_| self.thinks) {
            let window = windows::smallest(&cell.run.manifest.backends);
            max_tokens += reasoning::room(&self.workload, sample, prompt, window)
                .min(MOST_REASONING) as usize;
        }
        if let (WalkKind::Twin, Some(main)) = (kind, reference) {
            max_tokens = main.tokens.len().min(self.room_after(body.ids.as_deref()));
        }
        let can_follow = |reference: &Walk| {
            ids.is_some() && (kind == WalkKind::Twin || kl::same_prompt(reference, &walk))
        };
        let mut walker = match reference {
            Some(reference) if can_follow(reference) => {
                let mut path: Vec<Token> = reference
                    .tokens
                    .iter()
                    .map(|own| own.next_in_text().clone())
                    .collect();
                if kind == WalkKind::Twin {
                    path.truncate(max_tokens);
                }
                let limit = if gives_answer { max_tokens } else { path.len() };
                match kind {
                    WalkKind::Floor => Walker::in_pieces(walk, path),
                    _ => Walker::following(walk, path, limit),
                }
            }
            _ => Walker::leading(walk, max_tokens),
        };
        walker.has_one_leg = cell.planned().cache_missed;

        Ok(SampleWalk {
            walker,
            ids,
            api: body.prompt.as_ref().map_or(self.workload.api, Prompt::api),
            natural: in_form_for_backend(body, self.backend, self.settings)?,
            max_tokens,
            opens_reasoning: sample.opens_reasoning,
            model: sample.model.clone(),
            gives_answer,
            salt: salts::of_walk(cell, kind, index),
            shares_cache: salts::shares_cache(cell, index),
        })
    }

    /// How many tokens the window has left after a prompt. A title may take some of a reply's.
    pub(super) fn room_after(&self, ids: Option<&[u32]>) -> usize {
        match (self.backend.info().context, ids) {
            (Some(window), Some(ids)) => (window as usize).saturating_sub(ids.len()).max(1),
            _ => usize::MAX,
        }
    }

    /// Sends the first question alone, so that a wave does not prefill the document many times over.
    pub fn prefill_document(&mut self, cell: RunCell, kind: WalkKind) -> Result<()> {
        if !self.is_prefilled {
            self.is_prefilled = true;
            self.ask_first_question(cell, kind)?;
        }
        Ok(())
    }

    /// Whether a question that is asked twice is prefilled twice. A server that tells nothing of its
    /// cache is taken to have none.
    pub fn misses_cache(&mut self, cell: RunCell) -> Result<bool> {
        self.prefill_document(cell, WalkKind::Main)?;
        let backend = self.backend;
        let counted = || backend.counters()?.cached_tokens;
        let before = counted();
        let Some(spent) = self.ask_first_question(cell, WalkKind::Main)? else {
            return Ok(false);
        };

        let cached = spent
            .cached_tokens
            .or_else(|| counted()?.checked_sub(before.unwrap_or(0)));
        Ok(2 * cached.unwrap_or(0) < cell.sample_of(0).prompt_tokens.unwrap_or(1))
    }

    /// Asks for one token, and returns what that cost if it came. The walks will meet any trouble again.
    fn ask_first_question(&mut self, cell: RunCell, kind: WalkKind) -> Result<Option<Spent>> {
        let mut member = self.sample_walk(cell, kind, 0, None)?;
        member.walker = Walker::leading(member.walker.walk, 1);
        let (_, mut replies) = self.wave(&[member], 0)?;
        let Some((_, _, response)) = replies.pop().filter(|(_, _, own)| own.is_ok()) else {
            return Ok(None);
        };
        let spent = Spent::of(&response.usage);
        self.prefill_spent.add(spent);
        Ok(Some(spent))
    }

    /// Puts into the cache what the workload's own requests would find there. The priming pass has
    /// done so for a warm cell's prompts, but not for their twins.
    pub(super) fn prime(&mut self, cell: RunCell, members: &[SampleWalk]) -> Result<()> {
        let mut primers = Vec::new();
        for Walk { kind, index, .. } in members.iter().map(|member| &member.walker.walk) {
            let traffic = cell.sample_of((*index).into()).traffic.as_ref();
            let tokens = match traffic.and_then(|traffic| traffic.reusable_tokens) {
                _ if cell.cell().cache == Cache::Warm && *kind == WalkKind::Twin => usize::MAX,
                Some(tokens @ 1..) if salts::shares_cache(cell, *index) => tokens as usize,
                _ => continue,
            };
            let mut primer = self.sample_walk(cell, *kind, *index, None)?;
            primer.walker = Walker::leading(primer.walker.walk, 1);
            if let Some(ids) = &mut primer.ids {
                ids.truncate(tokens);
            }
            primers.push(primer);
        }
        if !primers.is_empty() {
            for (_, _, response) in self.wave(&primers, 0)?.1 {
                self.prefill_spent.add(Spent::of(&response.usage));
            }
        }
        Ok(())
    }

    /// Sends waves of one request for each member, until all have ended. With fewer members than
    /// `slots`, the first wave is filled up with repeats, so that the server still works in a full
    /// batch.
    pub fn send(
        &mut self,
        mut members: Vec<SampleWalk>,
        slots: usize,
        writer: &mut Writer,
    ) -> Result<Ending> {
        let mut repeats = slots.saturating_sub(members.len());
        while !members.is_empty() {
            let (ending, replies) = self.wave(&members, std::mem::take(&mut repeats))?;
            let mut trouble = None;
            for (place, leg, response) in replies {
                trouble = trouble.or(response.failure.clone());
                if let Some(answer) = self.take(&mut members[place], leg, response) {
                    let (of, index) = (
                        writer.run().cell(self.batch.due.step.cell),
                        u64::from(members[place].walker.walk.index),
                    );
                    let sample = of.sample_of(index);
                    writer.add_record(&Record {
                        cell: of.cell().clone(),
                        index,
                        sample: sample.id.to_string(),
                        prompt_hash: sample.prompt_hash,
                        response: answer,
                        ..Record::default()
                    })?;
                }
            }
            for member in members.extract_if(.., |member| member.walker.next_leg().is_none()) {
                let mut walk = member.walker.finish();
                walk.spent.add(std::mem::take(&mut self.prefill_spent));
                writer.add_walk(&walk)?;
            }
            if ending != Ending::Finished {
                return Ok(ending);
            }
            if let Some(failure) = trouble
                && !failure.is_refusal()
                && !self.backend.is_alive()
            {
                return Ok(Ending::BackendDied(failure.message));
            }
        }
        Ok(Ending::Finished)
    }

    pub(super) fn wave(
        &self,
        members: &[SampleWalk],
        repeats: usize,
    ) -> Result<(Ending, Vec<LegReply>)> {
        let mut jobs = Vec::new();
        for (place, member) in members
            .iter()
            .enumerate()
            .cycle()
            .take(members.len() + repeats)
        {
            let Some(leg) = member.walker.next_leg() else {
                continue;
            };
            let is_repeat = jobs.len() >= members.len();
            let salt = if is_repeat && !member.shares_cache {
                format!("{}-{}", member.salt, jobs.len())
            } else {
                member.salt.clone()
            };
            jobs.push(Job {
                tag: (!is_repeat).then_some((place, leg)),
                request: self.request(member, leg, salt)?,
                due: None,
                next_turn: None,
            });
        }
        // The repeats go first, so that the members meet a full batch.
        jobs.sort_by_key(|job| job.tag.is_some());
        let pacing = Pacing {
            slots: Some(jobs.len()),
            in_batches: false,
            stagger: Duration::ZERO,
            duration: None,
            timeouts: self.settings.timeouts,
        };
        let mut replies = Vec::new();
        let keep = |tag: Option<(usize, Leg)>, response| {
            if let Some((place, leg)) = tag {
                replies.push((place, leg, response));
            }
            Ok(())
        };
        let (ending, _) = executor::execute(
            self.backend,
            pacing,
            jobs.into_iter().map(Ok),
            |_| unreachable!("these jobs have no later turns"),
            || Ok(()),
            keep,
        )?;
        Ok((ending, replies))
    }

    fn request(&self, member: &SampleWalk, leg: Leg, salt: String) -> Result<ReadyRequest> {
        let walker = &member.walker;
        let by_ids = member
            .ids
            .as_ref()
            .map(|ids| Prompt::ids(ids.iter().copied().chain(walker.ids_before(leg)).collect()));
        let writes_freely = walker.is_at_start() && (walker.leads() || member.gives_answer);
        let mut stop = Vec::new();
        if writes_freely {
            stop.clone_from(&self.workload.stop);
            // A prompt that goes as it was written brings its own.
            if by_ids.is_some() {
                stop.extend(member.natural.stop());
            }
        }
        let request = Request {
            prompt: by_ids.as_ref().unwrap_or(&member.natural),
            max_tokens: leg.tokens as u64,
            stop: &stop,
            stop_after_reasoning: self.thinks,
            answer_limit: None,
            opens_reasoning: member.opens_reasoning,
            keep_tokens: &self.workload.keep_tokens,
            forced: false,
            sampling: self.settings.sampling,
            seed: 0,
            pin: Some(seed::number(0, &salt)),
            cache: match walker.walk.cell.cache {
                Cache::Warm => CacheUse::Shared,
                _ if walker.is_at_start() && !member.shares_cache => CacheUse::Never(salt),
                _ => CacheUse::Within(salt),
            },
            logprobs: Some(TOP_LOGPROBS),
            route: None,
            model: member.model.as_deref(),
            authorship: if by_ids.is_some() {
                Authorship::Ours
            } else {
                authorship(&self.workload)
            },
        };
        match by_ids {
            Some(_) => self
                .backend
                .prepare_by_ids(&request, member.api, walker.leads()),
            None => self.backend.prepare(&request),
        }
    }

    /// Returns the reply as the sample's answer, if it is that too.
    pub(super) fn take(
        &mut self,
        member: &mut SampleWalk,
        leg: Leg,
        mut response: Response,
    ) -> Option<Response> {
        let walker = &mut member.walker;
        let is_first = walker.is_at_start();
        if member.ids.is_some() && is_first {
            match &response.failure {
                None => self.takes_ids = Some(true),
                Some(failure)
                    if failure.is_refusal()
                        && !backend::is_about_nan(failure)
                        && self.takes_ids != Some(true) =>
                {
                    self.takes_ids = Some(false);
                    member.ids = None;
                    *walker = Walker::leading(
                        Walk {
                            ids_hash: None,
                            ..walker.walk.clone()
                        },
                        member.max_tokens,
                    );
                    return None;
                }
                Some(_) => {}
            }
        }
        self.speller.add_texts(&mut response.logprobs);
        if walker.leads() && member.ids.is_some() {
            self.speller.add_ids(&mut response.logprobs);
        }
        walker.take(leg, &response);
        // What failed here, came as ids without text or needs room is left to be asked plainly.
        let has_text = !response.full_text().is_empty() || response.logprobs.len() <= 1;
        let is_plain = response.is_ok() && has_text && response.reasoning.is_empty();
        if is_first && member.gives_answer && is_plain {
            return Some(Response {
                timing: None,
                logprobs: Vec::new(),
                ..response
            });
        }
        None
    }
}
