//! A scripted vLLM with every stage that a reply goes through: a template, a model with ties and
//! rounding, a sampler, an end, a detokenizer and a parser. One stage can be given a fault, which a
//! trigger brings out.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::language_model::{Told, chance, tokenize, told};
use super::server::{Reply, Request, Server, describe};

const END: u32 = 0;
const THINK: u32 = 1;
const ANSWER: u32 = 2;
const REASONING_TOKENS: usize = 30;
/// A reply that misses its end still stops here, or it would fill the room for reasoning.
const MOST_TOKENS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Logits,
    /// These two leave the logits after one token alone. The first then grows with the context.
    Positions,
    Attention,
    LogitScale,
    CoarseRounding,
    Garbage,
    Picks,
    EndsEarly,
    RunsOn,
    Detokenizer,
    Template,
    Parser,
    SecondBos,
    RawLogits,
    OneDecimal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Always,
    /// Prompts of over 100 tokens.
    Length,
    /// One request has decoded this many tokens.
    Depth(usize),
    /// More than this many requests are in flight.
    Load(usize),
    CacheHit,
    ChatRoute,
    NoLogprobs,
    /// The answer that follows reasoning.
    Thinking,
}

#[derive(Clone, Copy, Debug)]
pub struct Engine {
    pub fault: Fault,
    pub trigger: Trigger,
    /// Engines of different builds round differently.
    pub build: u32,
    pub thinks: bool,
    pub answer_tokens: usize,
    /// Two tokens are all but tied at every so many.
    pub tie_every: usize,
    /// How far a fault in the logits moves them.
    pub error: f64,
}

pub const SOUND: Engine = Engine {
    fault: Fault::None,
    trigger: Trigger::Always,
    build: 0,
    thinks: false,
    answer_tokens: 14,
    tie_every: 6,
    error: 1.2,
};

pub fn faulty(fault: Fault, trigger: Trigger) -> Engine {
    Engine {
        fault,
        trigger,
        build: 1,
        ..SOUND
    }
}

#[derive(Default)]
struct State {
    in_flight: AtomicUsize,
    /// Each salt with the beginning of a prompt.
    cached: Mutex<HashSet<(String, Vec<u32>)>>,
}

fn spelled(id: u32) -> String {
    match id {
        END => "<eos>".into(),
        THINK => "<think>".into(),
        ANSWER => "</think>".into(),
        _ => format!(" w{id}"),
    }
}

fn word(text: &str) -> u32 {
    tokenize(text)[0]
}

impl Engine {
    pub fn serve(self) -> Server {
        let state = State::default();
        Server::start(move |request| self.reply(request, &state))
    }

    fn reply(&self, request: &Request, state: &State) -> Reply {
        match request.path.as_str() {
            "/tokenize" => Reply::json(
                json!({"tokens": self.prompt_ids(request, self.trigger == Trigger::Always)}),
            ),
            "/detokenize" => {
                let ids: Vec<u32> = serde_json::from_value(request.body["tokens"].clone()).unwrap();
                Reply::json(json!({"prompt": String::from_iter(ids.into_iter().map(spelled))}))
            }
            _ if request.generates() => self.generate(request, self.is_met(request, state)),
            _ => describe("vllm", request),
        }
    }

    /// For the triggers that hold for a whole request.
    fn is_met(&self, request: &Request, state: &State) -> bool {
        let ids = self.prompt_ids(request, false);
        match self.trigger {
            Trigger::Always | Trigger::Depth(_) => true,
            Trigger::Length => ids.len() > 100,
            Trigger::Load(most) => {
                let at_arrival = state.in_flight.fetch_add(1, Ordering::SeqCst) + 1;
                // This only lets a wave gather; a busy machine makes it gather less.
                std::thread::sleep(Duration::from_millis(if at_arrival > most {
                    10
                } else {
                    100
                }));
                state
                    .in_flight
                    .fetch_sub(1, Ordering::SeqCst)
                    .max(at_arrival)
                    > most
            }
            Trigger::CacheHit => {
                let key = (
                    request.body["cache_salt"].to_string(),
                    ids[..ids.len().min(8)].to_vec(),
                );
                !state.cached.lock().unwrap().insert(key)
            }
            Trigger::ChatRoute => request.path.contains("chat"),
            Trigger::NoLogprobs => request.body["logprobs"].is_null(),
            Trigger::Thinking => self.thinks,
        }
    }

    fn prompt_ids(&self, request: &Request, is_met: bool) -> Vec<u32> {
        let body = &request.body;
        if let Ok(ids) = serde_json::from_value(body["prompt"].clone()) {
            return ids;
        }
        let mut text = String::from(body["prompt"].as_str().unwrap_or_default());
        for message in body["messages"].as_array().into_iter().flatten() {
            if !(is_met && self.fault == Fault::Template) {
                text += &format!("<{}> ", message["role"].as_str().unwrap());
            }
            text += &format!("{} ", message["content"].as_str().unwrap());
        }
        if body["messages"].is_array() {
            text += "<reply>";
        }
        if self.fault == Fault::SecondBos {
            text.insert_str(0, "<s> ");
        }
        tokenize(&text)
    }

    /// `occasion` is all that rounding depends on besides the context.
    fn next_token(&self, context: &[u32], occasion: (bool, bool), fault: Fault) -> Told {
        // The words of a prompt have larger ids than those of a reply.
        let start = context
            .iter()
            .rposition(|id| *id >= 100)
            .map_or(0, |last| last + 1);
        let (prompt, reply) = context.split_at(start);
        let thinks = self.thinks && prompt.last() == Some(&word("<reply>"));
        let answer_start = if thinks { REASONING_TOKENS + 2 } else { 0 };
        let fixed = match reply.len() {
            0 if thinks => Some(THINK),
            place if place + 1 == answer_start => Some(ANSWER),
            place if place == answer_start + self.answer_tokens => Some(END),
            _ => None,
        };
        let question = &prompt[prompt.len().saturating_sub(6)..];
        let recent = chance((
            question,
            reply.last(),
            reply.len(),
            prompt.contains(&word("<user>")),
        ))
        .to_bits();
        let whole = chance((
            &context[..context.len().min(8)],
            recent,
            self.build,
            occasion,
        ))
        .to_bits();
        let first = fixed.unwrap_or(3 + (recent % 13) as u32);
        let second = 3 + (first + 3) % 13;
        let is_tied = fixed.is_none() && reply.len() % self.tie_every == self.tie_every - 1;
        told(|id| {
            let logit = match id {
                _ if id == first => 8.0,
                _ if id == second => {
                    if is_tied {
                        8.0
                    } else {
                        6.0
                    }
                }
                END | THINK | ANSWER => -9.0,
                _ => 4.0 * chance((recent, id)),
            };
            let error = match fault {
                Fault::Logits => self.error * chance((recent, id, "fault")),
                Fault::Positions => {
                    self.error * chance((recent, id, "fault")) * (context.len() - 1) as f64
                        / (context.len() + 60) as f64
                }
                Fault::Attention if context.len() > 1 => self.error * chance((recent, id, "fault")),
                Fault::LogitScale => 0.25 * logit,
                Fault::CoarseRounding if context.len() > 1 => {
                    self.error * chance((whole, id, "coarse"))
                }
                Fault::Garbage if id == 3 + (first + 7) % 13 => 14.0,
                _ => 0.0,
            };
            logit + error + 0.1 * chance((whole, id))
        })
    }

    fn generate(&self, request: &Request, is_met: bool) -> Reply {
        let (body, is_chat) = (&request.body, request.path.contains("chat"));
        let mut context = self.prompt_ids(request, is_met);
        let prompt_tokens = context.len();
        let (mut events, mut finish, mut in_reasoning) = (Vec::new(), "length", false);
        while events.len() < request.max_tokens() {
            let is_due = match self.trigger {
                Trigger::Depth(tokens) => events.len() >= tokens,
                Trigger::Thinking => context.contains(&ANSWER),
                _ => true,
            };
            let fault = if is_met && is_due {
                self.fault
            } else {
                Fault::None
            };
            if events.len() == MOST_TOKENS || (fault == Fault::EndsEarly && events.len() >= 3) {
                finish = "stop";
                break;
            }
            let mut token = self.next_token(&context, (is_chat, body["logprobs"].is_null()), fault);
            if fault == Fault::Picks {
                token.pick = token.top[8].0;
            }
            context.push(token.pick);
            in_reasoning = token.pick == THINK || (in_reasoning && token.pick != ANSWER);
            let text = match (token.pick, fault) {
                (END, _) => String::new(),
                (THINK | ANSWER, _) if is_chat => String::new(),
                (id, Fault::Detokenizer) => spelled(id).replace(' ', ""),
                (_, Fault::Parser) if is_chat && events.len() % 3 == 1 => String::new(),
                (id, _) => spelled(id),
            };
            let mut event = request.chunk(&text, None);
            if is_chat && in_reasoning {
                event["choices"][0]["delta"] = json!({"reasoning": text});
            }
            event["choices"][0]["logprobs"] = self.logprobs(body, &token);
            events.push(event);
            if token.pick == END && fault != Fault::RunsOn && body["ignore_eos"] != true {
                finish = "stop";
                break;
            }
        }
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": events.len()});
        events.extend([
            request.chunk("", Some(finish)),
            json!({"choices": [], "usage": usage}),
        ]);
        Reply::stream(events)
    }

    fn logprobs(&self, body: &Value, token: &Told) -> Value {
        let name = |id: u32| {
            if body["return_tokens_as_token_ids"] == true {
                format!("token_id:{id}")
            } else {
                spelled(id)
            }
        };
        let written = |logprob: f64| match self.fault {
            Fault::RawLogits => logprob + 13.0,
            Fault::OneDecimal => (logprob * 10.0).round() / 10.0,
            _ => logprob,
        };
        let own = written(
            token
                .top
                .iter()
                .find(|(id, _)| *id == token.pick)
                .unwrap()
                .1,
        );
        if body["logprobs"] == true {
            let entry = |(id, logprob): &(u32, f64)| json!({"token": name(*id), "logprob": written(*logprob)});
            let top = Vec::from_iter(token.top.iter().map(entry));
            return json!({"content": [{"token": name(token.pick), "logprob": own, "top_logprobs": top}]});
        }
        if body["logprobs"].is_null() {
            return Value::Null;
        }
        let top = Map::from_iter(
            token
                .top
                .iter()
                .map(|(id, logprob)| (name(*id), json!(written(*logprob)))),
        );
        json!({"tokens": [name(token.pick)], "token_logprobs": [own], "top_logprobs": [top]})
    }
}
