//! A scripted vLLM with a prefix cache, whose model behaves as real ones do under twins. A title
//! moves it a little, rounding is rolled anew by any change to the context, and a fault is not.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::language_model::{Dialect, Told, chance, respond, told};
use super::server::{Reply, Request, Server, WINDOW};

/// This gives a KL of about 0.001, as bfloat16 does.
pub const BFLOAT16: f64 = 0.13;

#[derive(Clone, Copy)]
pub struct Engine {
    /// How far rounding moves a logit.
    pub rounding: f64,
    /// Engines of different builds round differently.
    pub build: u32,
    /// How far the fault moves a logit, in contexts longer than `onset`.
    pub fault: f64,
    pub onset: usize,
    pub has_cache: bool,
    pub window: usize,
    pub ranks: usize,
}

pub const BASELINE: Engine = Engine {
    rounding: BFLOAT16,
    build: 0,
    fault: 0.0,
    onset: 0,
    has_cache: true,
    window: WINDOW,
    ranks: 1,
};
pub const HEALTHY: Engine = Engine {
    build: 1,
    ..BASELINE
};

#[derive(Default)]
struct Cache {
    /// The rank and the salt, and a prompt that was sent with them.
    prompts: Vec<(String, Vec<u32>)>,
    prefilled: usize,
}

pub struct Served {
    pub server: Server,
    cache: Arc<Mutex<Cache>>,
}

impl Served {
    /// The prompt tokens that were not in the cache.
    pub fn prefilled(&self) -> usize {
        self.cache.lock().unwrap().prefilled
    }
}

impl Engine {
    pub fn next_token(&self, context: &[u32]) -> Told {
        let recent = chance(&context[context.len().saturating_sub(3)..]).to_bits();
        // Hashing all of a long context would be slow.
        let whole = chance((&context[..context.len().min(32)], recent, context.len())).to_bits();
        let fault = if context.len() > self.onset {
            self.fault
        } else {
            0.0
        };
        told(|id| {
            6.0 * chance((recent, id))
                + 0.3 * chance((whole, id, "title"))
                + self.rounding * chance((whole, id, self.build))
                + fault * chance((recent, id, "fault"))
        })
    }

    pub fn serve(self) -> Served {
        self.serve_until(usize::MAX)
    }

    /// It fails every request from this one on.
    pub fn serve_until(self, end: usize) -> Served {
        let cache = Arc::new(Mutex::new(Cache::default()));
        let shared = cache.clone();
        let server = Server::start(move |request| {
            if request.number >= end {
                return Reply::error(500, "gone");
            }
            self.reply(request, &shared)
        });
        Served { server, cache }
    }

    fn reply(&self, request: &Request, cache: &Mutex<Cache>) -> Reply {
        if request.path == "/v1/models" {
            let model = json!({"id": "m", "owned_by": "vllm", "max_model_len": self.window});
            return Reply::json(json!({"data": [model]}));
        }
        if request.path == "/metrics" {
            let line = |rank| format!("vllm:num_requests_running{{engine=\"{rank}\"}} 0\n");
            return Reply::text(200, String::from_iter((0..self.ranks).map(line)));
        }
        if request.generates() && request.prompt_tokens() + request.max_tokens() > self.window {
            return Reply::error(400, "the maximum context length is exceeded");
        }
        let mut reply = respond(Dialect::Vllm, request, &|_, context| {
            self.next_token(context)
        });
        if request.generates() {
            let cached = self.prefill(request, &mut cache.lock().unwrap());
            let usage =
                format!(r#""usage":{{"prompt_tokens_details":{{"cached_tokens":{cached}}},"#);
            reply.body = reply.body.replace(r#""usage":{"#, &usage);
        }
        reply
    }

    /// Returns how many tokens were cached. A request that names no rank goes to the next one.
    fn prefill(&self, request: &Request, cache: &mut Cache) -> usize {
        let ids: Vec<u32> = serde_json::from_value(request.body["prompt"].clone())
            .unwrap_or_else(|_| super::language_model::tokenize(&request.prompt()));
        let rank = match request.headers.get("x-data-parallel-rank") {
            Some(rank) => rank.parse().unwrap(),
            None => request.number % self.ranks,
        };
        let key = format!("{rank} {}", request.body["cache_salt"]);
        let mut cached = 0;
        for (_, known) in cache.prompts.iter().filter(|(own, _)| *own == key) {
            cached = cached.max(known.iter().zip(&ids).take_while(|(a, b)| a == b).count());
        }
        cache.prefilled += request.prompt_tokens() - cached;
        if self.has_cache {
            cache.prompts.push((key, ids));
        }
        cached
    }
}
