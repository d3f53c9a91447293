//! A server that has been probed, and all that the rest of the program can ask of it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::curl;
use super::engines::{Engine, Outline};
use super::exchange::{self, ReadyRequest, Timeouts};
use super::http::clock::Clock;
use super::logprob_limits::LogprobLimits;
use super::request::{Fields, Request, Sampling, with_extra};
use super::server::Server;
use super::wire::agents;
use super::wire::expected::{Expected, Stopping};
use super::wire::format::Wire;
use super::wire::openai;
use crate::model::Route;
use crate::model::stop_strings;
use crate::model::thinking_fields;
use crate::model::{Api, BackendInfo, Capabilities, Counters, Input, Prompt, Response};
use crate::model::{TEMPLATE_FIELDS, template_options};
use crate::{runtime, secret};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

pub struct Backend {
    pub(super) server: Server,
    engine: &'static dyn Engine,
    /// How many requests it has kept turning away for as long as we would wait.
    outwaited: AtomicU32,
    pub(super) logprob_limits: LogprobLimits,
    has_tried_logprobs: Once,
}

impl Backend {
    pub(super) fn new(
        mut server: Server,
        engine: &'static dyn Engine,
        sampling: &Sampling,
    ) -> Backend {
        let mut fields = engine.sampling_fields(&server, sampling);
        server.keep_known_fields(Api::Completions, &mut fields);
        server.info.sampling = with_extra(fields, &server.extra_body).into();
        secret::hide_in_json(&mut server.info.sampling);
        Backend {
            server,
            engine,
            outwaited: AtomicU32::new(0),
            logprob_limits: LogprobLimits::default(),
            has_tried_logprobs: Once::new(),
        }
    }

    pub fn name(&self) -> &str {
        self.server.name()
    }

    pub fn info(&self) -> &BackendInfo {
        &self.server.info
    }

    pub fn capabilities(&self) -> Capabilities {
        self.server.capabilities
    }

    /// Names under which the model's tokenizer may be found.
    pub fn model_sources(&self) -> &[String] {
        &self.server.model_sources
    }

    pub fn prepare(&self, request: &Request) -> Result<ReadyRequest> {
        self.ready(request, request.api(), |_, _| {})
    }

    /// Prepares a request of ids, whose reply is to name its tokens by id where the engine can.
    /// `api` is the route that the prompt was made for, and `leads` says that other servers will be
    /// given the reply's tokens.
    pub fn prepare_by_ids(&self, request: &Request, api: Api, leads: bool) -> Result<ReadyRequest> {
        self.ready(request, api, |request, outline| {
            self.engine
                .ask_for_ids(&self.server, request, leads, outline)
        })
    }

    fn ready(
        &self,
        request: &Request,
        api: Api,
        adapt: impl FnOnce(&Request, &mut Outline),
    ) -> Result<ReadyRequest> {
        let Backend { server, engine, .. } = self;
        // A route that takes none of the prompt's own fields still stops at its strings.
        let mut stop = request.stop.to_vec();
        let chat_route = if server.wire == Wire::OpenAi {
            request.route()
        } else {
            Route::Chat
        };
        if (server.wire != Wire::OpenAi || chat_route == Route::Responses) && !request.forced {
            stop.extend(request.prompt.stop());
        }
        let route = request.api();
        let logprobs = request
            .logprobs
            .map(|count| self.logprob_limits.clamp(route, count));
        let request = &Request {
            stop: &stop,
            logprobs,
            ..request.clone()
        };
        let stopping = if request.stop_after_reasoning || chat_route == Route::Responses {
            Stopping::NotTold
        } else {
            engine.stopping(server, request)
        };
        let mut told = request.clone();
        if stopping == Stopping::NotTold {
            told.stop = &[];
        }
        let sampling = engine.sampling_fields(server, &told.sampling);
        let mut outline = Outline {
            url: engine.route(server, &told),
            wire: server.wire,
            fields: with_extra(engine.fields(server, &told), &sampling),
            header: None,
        };
        adapt(&told, &mut outline);
        if let Some(pin) = request.pin
            && server.ranks != Some(1)
        {
            engine.pin(pin % server.ranks.unwrap_or(1), &mut outline);
        }
        server.keep_known_fields(request.api(), &mut outline.fields);
        let is_adapter = |name: &&str| server.info.adapters.iter().any(|own| own == name);
        if let Some(name) = request
            .model
            .into_iter()
            .chain([server.model()])
            .find(is_adapter)
        {
            engine.name_adapter(server, name, &mut outline);
        }
        let mut written = None;
        if let Some(place) = chat_route.of_agents() {
            let is_known = |name: &str| {
                agents::STANDARD_FIELDS.contains(&name)
                    || server.agents_fields[place].contains(name)
            };
            outline.fields.retain(|name, _| is_known(name));
            outline.wire = [Wire::Responses, Wire::Messages][place];
            outline.url = server.http.address.api(&chat_route.to_string());
            written = request
                .prompt
                .written
                .as_ref()
                .filter(|own| own.route == chat_route)
                .and_then(|own| own.body.as_ref());
        }
        if written.is_some() {
            let bare = Prompt::chat(Vec::new());
            let bare = Request {
                prompt: &bare,
                ..request.clone()
            };
            openai::add_prompt_fields(&bare, &mut outline.fields);
        } else if outline.wire == Wire::OpenAi || chat_route.of_agents().is_some() {
            openai::add_prompt_fields(request, &mut outline.fields);
        }
        let mut fields = with_extra(outline.fields, &server.extra_body);
        if request.api() == Api::Chat {
            engine.spell_thinking(&mut fields);
        }
        // Only a chat has a template, and a strict server would refuse its options elsewhere.
        if request.api() == Api::Completions {
            fields.retain(|name, _| {
                !TEMPLATE_FIELDS.contains(&name.as_str())
                    || request.prompt.fields.contains_key(name)
            });
        }
        let choices = fields.get("n").and_then(Value::as_u64).unwrap_or(1);
        // The user's own `stop` replaces the task's, and null takes it away.
        let stop = match server.extra_body.get("stop") {
            Some(theirs) if outline.wire == Wire::Responses => stop_strings(theirs),
            Some(_) => Vec::new(),
            None => request.stop.to_vec(),
        };
        let expected = Expected {
            api,
            max_tokens: request.max_tokens.saturating_mul(choices),
            more_choices: if outline.wire == Wire::OpenAi {
                choices.saturating_sub(1)
            } else {
                0
            },
            stop,
            stopping,
            answer_limit: request.answer_limit,
            opens_reasoning: request.opens_reasoning,
        };
        Ok(ReadyRequest {
            url: outline.url,
            header: outline.header,
            body: match written {
                Some(body) => outline
                    .wire
                    .as_written(body, fields, request, &server.extra_body)?,
                None => outline.wire.body(fields, &request.prompt.input)?,
            },
            wire: outline.wire,
            expected,
            close_connection: !engine.keeps_connections_open(),
            logprobs: logprobs.map(|count| (route, count)),
        })
    }

    /// Prepares a request with `changes` laid over all its fields. Null removes one.
    pub fn prepare_changed(&self, request: &Request, changes: &Fields) -> Result<ReadyRequest> {
        let mut ready = self.prepare(request)?;
        let fields = with_extra(serde_json::from_slice(&ready.body)?, changes);
        ready.body = serde_json::to_vec(&fields)?.into();
        Ok(ready)
    }

    /// Asks for one token, untimed.
    pub fn try_out(&self, request: &Request, timeouts: Timeouts) -> Result<Response> {
        let request = self.prepare(&Request {
            max_tokens: 1,
            ..request.clone()
        })?;
        runtime::wait(self.exchange(&request, Clock::start(), timeouts))
    }

    /// Finds out whether a server that we do not know takes `ignore_eos`.
    pub fn try_forced_length(&mut self, timeouts: Timeouts) -> Result<()> {
        if self.server.capabilities.forced_length {
            return Ok(());
        }
        self.server.capabilities.forced_length = true;
        let mut takes_it = false;
        for api in [Api::Chat, Api::Completions] {
            let prompt = Prompt::new(api, "Warming up".into());
            let request = Request {
                forced: true,
                ..Request::greedy(&prompt, 1)
            };
            takes_it = takes_it
                || self
                    .try_out(&request, timeouts)
                    .is_ok_and(|reply| reply.is_ok());
        }
        self.server.capabilities.forced_length = takes_it;
        self.server.info.capabilities = Some(self.server.capabilities);
        runtime::check_interrupt()
    }

    /// Call this before asking for logprobs, which crash some servers. Those are then never asked.
    pub fn guard_against_logprobs(&self) {
        self.has_tried_logprobs.call_once(|| {
            if let Some(why) = self.engine.why_logprobs_would_crash(&self.server) {
                for api in [Api::Completions, Api::Chat] {
                    self.logprob_limits.refuse(api, &why);
                }
            }
        });
    }

    pub fn has_openai_routes(&self) -> bool {
        self.server.wire == Wire::OpenAi
    }

    /// Whether this is among the sampling fields that the backend is sent.
    pub fn samples_by(&self, field: &str) -> bool {
        self.server.info.sampling.get(field).is_some()
    }

    /// The fields that make a chat's reply match `pattern`, and still go through the tool parser.
    pub fn forcing_fields(&self, pattern: &str) -> Option<Value> {
        self.engine.forcing_fields(pattern)
    }

    /// The fields that make an unstreamed reply tell the ids of its prompt and its text.
    pub fn id_fields(&self) -> Value {
        self.engine.id_fields()
    }

    /// The request as a command for a shell.
    pub fn curl(&self, request: &ReadyRequest) -> String {
        curl::command(&self.server.spec, &request.url, &request.body)
    }

    pub async fn exchange(
        &self,
        request: &ReadyRequest,
        clock: Clock,
        mut timeouts: Timeouts,
    ) -> Response {
        // A server that stays busy would otherwise cost a long wait for every request.
        const MOST_OUTWAITED: u32 = 2;
        timeouts.is_patient &= self.outwaited.load(Ordering::Relaxed) < MOST_OUTWAITED;
        let (http, limits) = (&self.server.http, &self.logprob_limits);
        if let Some(refusal) = limits.refusal_of(request) {
            return Response {
                failure: Some(refusal),
                ..Response::default()
            };
        }
        let mut response = exchange::exchange(http, request, clock, timeouts).await;
        if let Some(fewer) = limits.learn(request, response.failure.as_ref()) {
            response = Box::pin(exchange::exchange(http, &fewer, clock, timeouts)).await;
        }
        if !response.is_ok() {
            response.failure = limits.refusal_of(request).or(response.failure);
        }
        if !response.retried.is_empty() && !response.is_ok() {
            self.outwaited.fetch_add(1, Ordering::Relaxed);
        }
        response
    }

    pub fn open_connections(&self, count: usize) -> Result<()> {
        let url = self.engine.cheap_route(&self.server);
        self.server.http.open_connections(&url, count)
    }

    /// A server that is merely overloaded still answers, if only to refuse.
    pub fn is_alive(&self) -> bool {
        let reply = self.server.http.get(self.engine.cheap_route(&self.server));
        reply.is_ok_and(|reply| !matches!(reply.status, 500 | 502 | 504))
    }

    /// The ids that the server would make of this prompt, special tokens included.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let Backend { server, engine, .. } = self;
        match &prompt.input {
            Input::Ids(ids) => Ok(ids.clone()),
            Input::Text(text) => engine.tokenize_text(server, text),
            Input::Messages(messages) => {
                ensure!(
                    !prompt.has_media(),
                    "only a server that answers it can count an image"
                );
                let mut chat = prompt.template_fields();
                let mut options = template_options(&chat);
                options.extend(template_options(&server.extra_body));
                if !options.is_empty() {
                    chat.insert("chat_template_kwargs".into(), options.into());
                }
                chat.insert("model".into(), server.model().into());
                chat.insert("messages".into(), json!(messages));
                engine.tokenize_chat(server, chat)
            }
        }
    }

    /// Whether it reasons when it is not told either way. This may generate a few tokens.
    pub fn thinks(&self, timeouts: Timeouts) -> Option<bool> {
        let question = || Prompt::new(Api::Chat, "What is 17 times 23?".into());
        let rendered = |fields| {
            self.tokenize(&Prompt {
                fields,
                ..question()
            })
            .ok()
        };
        let [unset, on, off] =
            [Fields::new(), thinking_fields(true), thinking_fields(false)].map(rendered);
        if on.is_some() && on != off {
            return Some(unset == on);
        }
        let request = self.prepare(&Request::greedy(&question(), 8)).ok()?;
        let reply = runtime::wait(self.exchange(&request, Clock::start(), timeouts)).ok()?;
        reply.is_ok().then_some(!reply.reasoning.is_empty())
    }

    pub fn detokenize(&self, ids: &[u32]) -> Option<String> {
        let body =
            json!({"model": self.server.model(), "tokens": ids, "skip_special_tokens": false});
        let reply = self.server.ask("detokenize", &body).ok()?;
        let text_at = |key: &str| reply[key].as_str().map(String::from);
        ["prompt", "text", "content"].into_iter().find_map(text_at)
    }

    pub fn counters(&self) -> Option<Counters> {
        self.engine.counters(&self.server)
    }

    pub fn check_can_flush(&self) -> Result<()> {
        self.engine.cache_reset_route(&self.server)?;
        Ok(())
    }

    pub fn flush_cache(&self) -> Result<()> {
        let route = self.engine.cache_reset_route(&self.server)?;
        // Servers refuse while requests run, and the last one may take a moment to be released.
        let mut complaint = String::new();
        for _ in 0..5 {
            let reply = self.server.http.post_as_admin(route, &json!({}))?;
            if reply.status == 200 && reply.json().is_none_or(|reply| reply["success"] != false) {
                return Ok(());
            }
            complaint = reply.complaint();
            runtime::sleep(Duration::from_millis(200))?;
        }
        bail!(
            "backend {} did not reset its cache ({complaint}); stop its other traffic, or use \
             --cache cold",
            self.name()
        )
    }

    pub fn check_can_profile(&self) -> Result<()> {
        self.engine.check_can_profile(&self.server)
    }

    pub fn start_profile(&self, folder: Option<&str>) -> Result<()> {
        self.command_profiler("start_profile", &self.engine.profile_options(folder))
    }

    pub fn stop_profile(&self) -> Result<()> {
        self.command_profiler("stop_profile", &json!({}))
    }

    fn command_profiler(&self, route: &str, body: &Value) -> Result<()> {
        let reply = self.server.http.post_as_admin(route, body)?;
        ensure!(reply.status == 200, self.server.refusal(route, &reply));
        Ok(())
    }
}
