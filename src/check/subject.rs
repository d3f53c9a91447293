//! The server under test: sends a rule's requests, and tells a refusal from a fault.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::ask::{Answer, Ask, Stop, if_possible, skip};
use super::refusal::{self, Reason};
use crate::backend::{Authorship, Backend, CacheUse, ReadyRequest, Request};
use crate::model::{Api, FailureKind, Prompt, Spent};
use crate::task::tokenizer::{LocalTokenizer, Tokenizer};
use crate::{runtime, seed};

const TOP_LOGPROBS: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_secs(60);
const BUSY_WAITS_S: [u64; 3] = [1, 2, 4];
const LEAST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(900);

#[derive(Clone, Copy)]
pub struct Options {
    pub seed: u64,
    /// The longest prompt that is meant to be answered, in tokens.
    pub longest: u64,
    pub stress: Option<Duration>,
    /// Without one, the wait follows from how fast the server has been.
    pub timeout: Option<Duration>,
}

pub struct Subject<'a> {
    pub backend: &'a Backend,
    pub tokenizer: Option<&'a Tokenizer>,
    pub options: Options,
    /// How often the rule at hand has been tried before. Each try draws other seeds and texts.
    pub attempt: Cell<u32>,
    pub spent: Cell<Spent>,
    /// One greedy request has been seen to give two replies.
    pub greedy_varies: Cell<bool>,
    /// The server has turned down a request since it was last asked whether it still answers.
    pub has_refused: Cell<bool>,
    /// A request of the rule at hand has failed, which no chance excuses.
    pub has_broken_down: Cell<bool>,
    /// The statistical rules that failed once and then held, each with its message.
    pub passing_failures: RefCell<Vec<(&'static str, String)>>,
    /// The server stayed busy for as long as we waited, so we wait no more.
    is_outwaited: Cell<bool>,
    /// This keeps cache salts apart from those of other runs.
    salt: String,
    slowest_token: Cell<Option<Duration>>,
    last_answered: RefCell<String>,
    known: RefCell<HashMap<&'static str, Box<dyn Any>>>,
}

impl<'a> Subject<'a> {
    pub fn new(
        backend: &'a Backend,
        tokenizer: Option<&'a Tokenizer>,
        options: Options,
    ) -> Subject<'a> {
        Subject {
            backend,
            tokenizer,
            options,
            attempt: Cell::new(0),
            spent: Cell::default(),
            greedy_varies: Cell::new(false),
            has_refused: Cell::new(false),
            passing_failures: RefCell::default(),
            is_outwaited: Cell::new(false),
            has_broken_down: Cell::new(false),
            salt: seed::hash(format!("{} {}", runtime::unix_micros(), std::process::id())),
            slowest_token: Cell::new(None),
            last_answered: RefCell::default(),
            known: RefCell::default(),
        }
    }

    /// Finds out something that several rules need, unless that has been done.
    pub fn once<T: Clone + 'static>(
        &self,
        name: &'static str,
        find: impl FnOnce() -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        if let Some(known) = self.known.borrow().get(name)
            && let Some(known) = known.downcast_ref::<Result<T, Stop>>()
        {
            return known.clone();
        }

        let found = find();

        if matches!(found, Ok(_) | Err(Stop::Skip(_))) {
            let mut known = self.known.borrow_mut();
            known.insert(name, Box::new(found.clone()));
        }
        found
    }

    /// Forgets what was measured, so that one unlucky measurement does not decide every try.
    pub fn begin_again(&self, attempt: u32) {
        self.attempt.set(attempt);
        self.known.borrow_mut().clear();
    }

    pub fn number(&self, purpose: &str) -> u64 {
        let purpose = format!("{purpose} {}", self.attempt.get());
        seed::number(self.options.seed, &purpose)
    }

    pub fn local_tokenizer(&self) -> Option<&'a LocalTokenizer> {
        self.tokenizer?.local()
    }

    pub fn sampling_seed(&self, draw: usize) -> u32 {
        (self.number(&format!("draw {draw}")) >> 33) as u32
    }

    /// Skips the rule unless the server has this route.
    pub fn require(&self, api: Api) -> Result<(), Stop> {
        if !self.backend.has_openai_routes() {
            return skip("the rules need the OpenAI routes");
        }
        self.once(route_name(api), || {
            self.ask(&Ask::new(Prompt::new(api, "Hello".into()), 1))
                .map(drop)
        })
    }

    /// A request to go on with `text`, on whichever route the server has.
    pub fn continuing(&self, text: &str, max_tokens: u64) -> Result<Ask, Stop> {
        if if_possible(self.require(Api::Completions))?.is_some() {
            return Ok(Ask::new(Prompt::text(text.into()), max_tokens));
        }
        self.continuing_in_chat(text, max_tokens)
    }

    pub fn continuing_in_chat(&self, text: &str, max_tokens: u64) -> Result<Ask, Stop> {
        self.require(Api::Chat)?;
        let question = format!("Go on with this text.\n\n{text}");
        Ok(Ask::chat(&question, max_tokens))
    }

    /// A request to go on with `text` on each route that the server has.
    pub fn on_each_route(&self, text: &str, max_tokens: u64) -> Result<Vec<Ask>, Stop> {
        let mut asks = vec![self.continuing(text, max_tokens)?];
        if asks[0].prompt.api() == Api::Completions {
            asks.extend(if_possible(self.continuing_in_chat(text, max_tokens))?);
        }
        Ok(asks)
    }

    /// Whether it still generates anything, or is only asking us to slow down.
    pub fn is_responsive(&self) -> bool {
        for api in [Api::Completions, Api::Chat] {
            let replies = self.send(&[Ask::new(Prompt::new(api, "Hello".into()), 1)]);
            for answer in replies.unwrap_or_default().into_iter().flatten() {
                let failure = answer.reply.failure;
                if failure.is_none_or(|failure| failure.status == Some(429)) {
                    return true;
                }
            }
        }
        false
    }

    pub fn has_ever_answered(&self) -> bool {
        !self.last_answered.borrow().is_empty()
    }

    /// A refusal of the feature skips the rule, and a fault fails it.
    pub fn ask(&self, ask: &Ask) -> Result<Answer, Stop> {
        Ok(self.ask_together(std::slice::from_ref(ask))?.remove(0))
    }

    pub fn ask_together(&self, asks: &[Ask]) -> Result<Vec<Answer>, Stop> {
        let mut answers = Vec::new();
        for (answer, ask) in self.send(asks)?.into_iter().flatten().zip(asks) {
            let answer = self.outwait(answer, ask)?;
            answers.push(self.without_failure(answer, ask)?);
        }
        Ok(answers)
    }

    /// Asks again while the server says that it is busy.
    fn outwait(&self, mut answer: Answer, ask: &Ask) -> Result<Answer, Stop> {
        let is_busy = |answer: &Answer| {
            let failure = answer.reply.failure.as_ref();
            failure.is_some_and(|failure| failure.kind == FailureKind::Overloaded)
        };
        for seconds in BUSY_WAITS_S {
            if !is_busy(&answer) || self.is_outwaited.get() {
                return Ok(answer);
            }
            runtime::sleep(Duration::from_secs(seconds)).or(Err(Stop::Interrupted))?;
            answer = self
                .send(std::slice::from_ref(ask))?
                .remove(0)
                .unwrap_or(answer);
        }
        self.is_outwaited.set(is_busy(&answer));
        Ok(answer)
    }

    /// The same as `ask`, for a rule that has nothing to judge without logprobs.
    pub fn ask_for_logprobs(&self, ask: &Ask) -> Result<Answer, Stop> {
        let answer = self.ask(&ask.with_logprobs())?;
        if let Some(place) = answer.first_nan() {
            self.has_broken_down.set(true);
            return answer.fails(format!(
                "expected a number as the logprob of token {place}, but it is NaN"
            ));
        }
        if answer.logprobs.iter().all(|token| token.top.is_empty()) {
            return skip("the server gives no logprobs");
        }
        Ok(answer)
    }

    fn without_failure(&self, answer: Answer, ask: &Ask) -> Result<Answer, Stop> {
        let Some(failure) = &answer.reply.failure else {
            return Ok(answer);
        };
        let message = &failure.message;
        match refusal::reason(failure, ask) {
            Reason::LacksFeature => return skip(format!("the server refuses it ({message:.200})")),
            Reason::Unknown => {
                return Err(Stop::Untried(format!(
                    "the server turned a request away ({message:.200})"
                )));
            }
            Reason::Fault => self.has_broken_down.set(true),
        }
        let before = self.last_answered.borrow();
        if failure.kind == FailureKind::Connect && !before.is_empty() {
            return Err(Stop::Fail {
                message: format!(
                    "expected a reply, but the server was gone after this request ({})",
                    failure.message
                ),
                reproduce: before.clone(),
            });
        }
        answer.fails(format!(
            "expected a reply, but the request failed ({:.300})",
            failure.message
        ))
    }

    /// Sends them side by side. Failures are left in the answers, and a request on which we hung up
    /// has none.
    pub fn send(&self, asks: &[Ask]) -> Result<Vec<Option<Answer>>, Stop> {
        let mut requests = Vec::new();
        for ask in asks {
            requests.push(self.prepare(ask).or_else(|why| skip(format!("{why:#}")))?);
        }
        let size = |ask: &Ask| ask.prompt.display().len() as u64 / 3 + ask.max_tokens;
        let tokens: u64 = asks.iter().map(size).sum();
        let (limit, start) = (self.wait_for(tokens), Instant::now());
        let replies = requests
            .iter()
            .zip(asks)
            .map(|(request, ask)| self.backend.transcribe(request, limit, ask.hang_up));
        let replies =
            runtime::wait(futures_util::future::join_all(replies)).or(Err(Stop::Interrupted))?;
        if replies.iter().flatten().all(|own| own.failure.is_none()) {
            let per_token = start.elapsed().div_f64(tokens.max(1) as f64);
            self.slowest_token
                .set(self.slowest_token.get().max(Some(per_token)));
        }

        let mut answers = Vec::new();
        for (request, reply) in requests.iter().zip(replies) {
            let answer = reply.map(|reply| Answer {
                first: reply.choices.first().cloned().unwrap_or_default(),
                reply,
                curl: self.backend.curl(request),
            });
            if let Some(answer) = &answer {
                self.count(answer);
            }
            answers.push(answer);
        }
        Ok(answers)
    }

    fn count(&self, answer: &Answer) {
        let mut spent = self.spent.get();
        let capped = |tokens: u64| tokens.min(u32::MAX.into());
        spent.add(Spent {
            requests: 1,
            prompt_tokens: answer.reply.prompt_tokens.map_or(0, capped),
            cached_tokens: answer.reply.cached_tokens.map(capped),
            output_tokens: answer.reply.output_tokens.map_or(0, capped),
        });
        self.spent.set(spent);
        if answer.reply.failure.is_some() {
            self.has_refused.set(true);
        } else {
            self.last_answered.replace(answer.curl.clone());
        }
    }

    fn wait_for(&self, tokens: u64) -> Duration {
        match (self.options.timeout, self.slowest_token.get()) {
            (Some(timeout), _) => timeout,
            (None, Some(per_token)) => {
                LEAST_WAIT + per_token.mul_f64(4.0 * tokens as f64).min(LONGEST_WAIT)
            }
            (None, None) => FIRST_WAIT,
        }
    }

    fn prepare(&self, ask: &Ask) -> anyhow::Result<ReadyRequest> {
        let cache = match &ask.cache {
            Some(name) => CacheUse::Within(format!("{}-{name}-{}", self.salt, self.attempt.get())),
            None => CacheUse::Never(seed::hash(format!("{} {:?}", self.salt, Instant::now()))),
        };
        let mut request = Request {
            seed: ask.seed,
            route: ask.route,
            cache,
            logprobs: ask.logprobs.then_some(TOP_LOGPROBS),
            ..Request::greedy(&ask.prompt, ask.max_tokens)
        };
        request.sampling.temperature = ask.temperature;
        if !ask.prompt.fields.is_empty() {
            request.authorship = Authorship::TheirFields;
        }
        let mut changes = ask.changes.clone();
        if !ask.streamed {
            changes.extend(crate::backend::unstreamed());
        }
        self.backend.prepare_changed(&request, &changes)
    }
}

pub fn route_name(api: Api) -> &'static str {
    match api {
        Api::Chat => "chat",
        Api::Completions => "completions",
    }
}
