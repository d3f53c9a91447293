//! Sends the experiments' requests within their budget, and keeps them in the run folder.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use serde_json::json;

use super::query::{BASELINE, BothHeard, CANDIDATE, Condition, Heard, Query, Wanted, Wording};
use crate::backend::{
    self, Authorship, Backend, BackendSpec, CacheUse, Clock, Launch, ReadyRequest, Request,
};
use crate::config::Settings;
use crate::model::{FailureKind, Prompt, Response};
use crate::progress::Progress;
use crate::run::{self, Speller, TOP_LOGPROBS};
use crate::servers::{Servers, check_same_server};
use crate::store::{self, RunCell};
use crate::task::{Tokenizer, prompt};
use crate::{runtime, seed};

const REQUESTS: &str = "explain.jsonl";
/// The batch that stands for a load without a fixed concurrency.
const USUAL_BATCH: u32 = 8;

/// The next request could cost more tokens than are left.
#[derive(Debug)]
pub struct OverBudget;

impl std::fmt::Display for OverBudget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it would take more than twice the gate's uncached tokens")
    }
}

pub struct Lab<'a> {
    /// The two cells whose samples are asked about.
    pub cells: [RunCell<'a>; 2],
    /// A baseline that is only stored has none.
    pub specs: [Option<BackendSpec>; 2],
    pub tokenizer: Option<Tokenizer>,
    pub spent: u64,
    budget: u64,
    servers: Servers,
    settings: &'a Settings,
    progress: &'a Progress,
    log: File,
    /// Each cold request takes the next.
    next_salt: u64,
    /// The candidate is launched with other flags than in the gate.
    is_altered: bool,
}

impl<'a> Lab<'a> {
    pub fn open(
        cells: [RunCell<'a>; 2],
        specs: [Option<BackendSpec>; 2],
        budget: u64,
        settings: &'a Settings,
        progress: &'a Progress,
    ) -> Result<Lab<'a>> {
        let path = cells[CANDIDATE].run.folder.join(REQUESTS);
        let mut lab = Lab {
            cells,
            specs,
            tokenizer: None,
            spent: 0,
            budget,
            servers: Servers::new(settings, progress),
            settings,
            progress,
            log: File::options()
                .create(true)
                .append(true)
                .open(&path)
                .with_context(|| format!("cannot write {}", path.display()))?,
            next_salt: runtime::unix_micros(),
            is_altered: false,
        };
        lab.connect()?;
        lab.backend(CANDIDATE)?;
        // Only now, so that a server which is down does not cost the last explanation its requests.
        lab.log.set_len(0)?;
        lab.tokenizer = lab.servers.find_tokenizer().unwrap_or_default();
        Ok(lab)
    }

    fn connect(&mut self) -> Result<()> {
        let mut specs = Vec::from_iter(self.specs.iter().flatten().cloned());
        specs.dedup_by(|a, b| a.name == b.name);
        self.servers.connect(&specs)
    }

    /// Starts its server, if we launch it and it is not up.
    fn backend(&mut self, side: usize) -> Result<Arc<Backend>> {
        let name = &self.specs[side]
            .as_ref()
            .context("the baseline is only stored")?
            .name;
        if self.servers.needs_start(name, 0) {
            self.servers
                .start(name, 0, &self.cells[CANDIDATE].run.folder)?;
        }
        let backend = self
            .servers
            .get(name)
            .with_context(|| format!("backend {name} is not up"))?;
        if let Some(before) = self.cells[side].backend().filter(|_| !self.is_altered) {
            check_same_server(before, backend.info())?;
        }
        backend.guard_against_logprobs();
        Ok(backend)
    }

    /// From now on the candidate is launched so. This fails if it does not start.
    pub fn relaunch(&mut self, launch: &Launch) -> Result<()> {
        self.servers.stop_launched();
        self.is_altered = true;
        if let Some(spec) = &mut self.specs[CANDIDATE] {
            spec.launch = Some(launch.clone());
        }
        self.connect()?;
        self.backend(CANDIDATE).map(drop)
    }

    pub fn has_live_baseline(&self) -> bool {
        self.specs[BASELINE].is_some()
    }

    pub fn tokens_left(&self) -> u64 {
        self.budget.saturating_sub(self.spent)
    }

    /// How many requests the gate had in flight.
    pub fn batch_size(&self) -> usize {
        let of_cell = |cell: RunCell| cell.cell().load.concurrency().unwrap_or(USUAL_BATCH);
        of_cell(self.cells[BASELINE]).max(of_cell(self.cells[CANDIDATE])) as usize
    }

    pub fn fresh_salt(&mut self) -> String {
        self.next_salt += 1;
        seed::hash(format!("explain {}", self.next_salt))
    }

    /// Prose of our own, which may be published. Each `number` gives another.
    pub fn own_text(&self, number: u64, words: u64) -> String {
        let mut rng = seed::rng(
            self.cells[CANDIDATE].run.manifest.seed,
            &format!("explain {number}"),
        );
        let mut text = String::new();
        // A sentence has at least eight words, and the text begins anywhere in the first.
        for _ in 0..words / 8 + 2 {
            text += &(prompt::sentence(&mut rng) + " ");
        }
        Vec::from_iter(
            text.split(' ')
                .skip(number as usize % 8)
                .take(words as usize),
        )
        .join(" ")
    }

    /// The ids of such a text, after whatever every prompt begins with.
    pub fn own_ids(&mut self, number: u64, tokens: u64) -> Result<Vec<u32>> {
        let text = Prompt::text(self.own_text(number, tokens));
        let mut ids = self.encode(&text)?;
        ids.truncate(tokens as usize);
        Ok(ids)
    }

    pub fn encode(&mut self, prompt: &Prompt) -> Result<Vec<u32>> {
        match self.tokenizer.as_ref().and_then(Tokenizer::local) {
            Some(local) => local.encode_prompt(prompt),
            None => self.any_backend()?.tokenize(prompt),
        }
    }

    pub fn decode(&mut self, ids: &[u32]) -> Option<String> {
        match self.tokenizer.as_ref().and_then(Tokenizer::local) {
            Some(local) => local.decode(ids, false).ok(),
            None => self.any_backend().ok()?.detokenize(ids),
        }
    }

    /// One that is up, and can tokenize if any can.
    fn any_backend(&mut self) -> Result<Arc<Backend>> {
        let can_tokenize =
            |backend: &Arc<Backend>| backend.tokenize(&Prompt::text("a".into())).is_ok();
        self.servers
            .running()
            .into_iter()
            .find(can_tokenize)
            .context("no tokenizer was found")
    }

    /// The side that is up goes first, which saves a launch.
    pub fn ask_both(&mut self, queries: &[Query], condition: Condition) -> Result<BothHeard> {
        let is_up = |spec: &BackendSpec| !self.servers.needs_start(&spec.name, 0);
        let first = if self.specs[BASELINE].as_ref().is_some_and(is_up) {
            BASELINE
        } else {
            CANDIDATE
        };
        let mut heard = BothHeard::default();
        for side in [first, 1 - first] {
            heard[side] = self.ask(side, queries, condition)?;
        }
        Ok(heard)
    }

    pub fn ask(
        &mut self,
        side: usize,
        queries: &[Query],
        condition: Condition,
    ) -> Result<Vec<Heard>> {
        if self.specs[side].is_none() {
            return Ok(queries
                .iter()
                .map(|query| Heard {
                    response: query.stored.clone(),
                    curl: None,
                })
                .collect());
        }
        let backend = self.backend(side)?;
        let _stage = self.progress.stage(
            format!("asking {}, {}", backend.name(), condition.in_words()),
            None,
        );
        let size = if condition.is_batch() {
            self.batch_size().max(queries.len())
        } else {
            1
        };
        let mut heard = Vec::new();
        for group in queries.chunks(size) {
            // Repeats fill a batch. They go first, so that the queries meet a full one.
            let repeats = group.iter().cycle().take(size - group.len());
            let wave = Vec::from_iter(repeats.chain(group));
            heard.extend(
                self.send_wave(&backend, &wave, condition)?
                    .split_off(size - group.len()),
            );
        }
        Ok(heard)
    }

    fn send_wave(
        &mut self,
        backend: &Backend,
        wave: &[&Query],
        condition: Condition,
    ) -> Result<Vec<Heard>> {
        let (mut commands, mut requests) = (Vec::new(), Vec::new());
        for query in wave {
            let mut cache = match &query.salt {
                Some(salt) => CacheUse::Within(format!("{salt}-{}", seed::hash(backend.name()))),
                None => CacheUse::Never(self.fresh_salt()),
            };
            if condition.is_cached() {
                let primer = self.prepare(backend, query, &cache)?;
                commands.push(backend.curl(&primer) + " >/dev/null");
                self.send(backend, &[(query, primer)])?;
                cache = CacheUse::Within(cache.salt().unwrap_or_default().into());
            }
            requests.push((*query, self.prepare(backend, query, &cache)?));
        }
        let curls = Vec::from_iter(requests.iter().map(|(_, request)| backend.curl(request)));
        commands.push(curls.join(" &\n") + if curls.len() > 1 { " &\nwait" } else { "" });
        let curl = Some(commands.join("\n"));
        let responses = self.send(backend, &requests)?;
        Ok(responses
            .into_iter()
            .map(|response| Heard {
                response,
                curl: curl.clone(),
            })
            .collect())
    }

    fn send(
        &mut self,
        backend: &Backend,
        requests: &[(&Query, ReadyRequest)],
    ) -> Result<Vec<Response>> {
        if requests
            .iter()
            .map(|(query, _)| query.tokens())
            .sum::<u64>()
            > self.tokens_left()
        {
            bail!(OverBudget);
        }
        let (clock, timeouts) = (Clock::start(), self.settings.timeouts);
        let exchanges = requests
            .iter()
            .map(|(_, request)| backend.exchange(request, clock, timeouts));
        let mut responses = runtime::wait(join_all(exchanges))?;
        let local = self.tokenizer.as_ref().filter(|own| own.local().is_some());
        let mut speller = Speller::new(backend, local);
        for ((query, request), response) in requests.iter().zip(&mut responses) {
            if let Some(failure) = response
                .failure
                .as_ref()
                .filter(|own| own.kind == FailureKind::Connect)
            {
                bail!("backend {} was lost: {}", backend.name(), failure.message);
            }
            speller.add_texts(&mut response.logprobs);
            speller.add_ids(&mut response.logprobs);
            let usage = &response.usage;
            self.spent += usage
                .prompt_tokens
                .unwrap_or(query.tokens())
                .saturating_sub(usage.cached_tokens.unwrap_or(0));
            let line = json!({
                "backend": backend.name(),
                "sample": query.sample.id,
                "curl": backend.curl(request),
                "response": response,
            });
            self.log
                .write_all(&store::json_line(&line)?)
                .with_context(|| format!("cannot write {REQUESTS}"))?;
        }
        Ok(responses)
    }

    fn prepare(&self, backend: &Backend, query: &Query, cache: &CacheUse) -> Result<ReadyRequest> {
        let (cell, sample) = (self.cells[CANDIDATE], &query.sample);
        let (workload, thinks) = (cell.workload(), cell.planned().thinks);
        let prompt = match &query.wording {
            Wording::Ids(ids) => Prompt::ids(ids.clone()),
            Wording::AsWritten(body) => {
                run::in_form_for_backend(*body.clone(), backend, self.settings)?
            }
        };
        let request = Request {
            keep_tokens: &workload.keep_tokens,
            opens_reasoning: sample.opens_reasoning,
            model: sample.model.as_deref(),
            pin: Some(seed::number(0, cache.salt().unwrap_or_default())),
            cache: cache.clone(),
            logprobs: (query.wants == Wanted::Logprobs).then_some(TOP_LOGPROBS),
            ..Request::greedy(&prompt, sample.max_tokens)
        };
        if let Wording::Ids(_) = query.wording {
            return backend.prepare_by_ids(&request, workload.api, true);
        }
        let request = Request {
            stop: &workload.stop,
            stop_after_reasoning: thinks,
            route: workload.route,
            authorship: match run::authorship(workload) {
                Authorship::Ours => Authorship::Ours,
                _ => Authorship::TheirFields,
            },
            ..request
        };
        if query.wants == Wanted::UnstreamedReply && backend.has_openai_routes() {
            return backend.prepare_changed(&request, &backend::unstreamed());
        }
        backend.prepare(&request)
    }
}
