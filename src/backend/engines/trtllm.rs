//! TensorRT-LLM's `trtllm-serve`, which refuses any field that it does not know.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::engine::described_agents_fields;
use super::engine::{Engine, Outline, is_owned_by};
use crate::backend::request::{Fields, Request, Sampling, add};
use crate::backend::server::Server;
use crate::backend::wire::expected::Stopping;
use crate::backend::wire::openai;
use crate::model::{Api, Capabilities, ColdCache, Counters};
use std::collections::BTreeSet;

pub struct Trtllm;

impl Engine for Trtllm {
    fn name(&self) -> &'static str {
        "trtllm"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::SaltOnChat,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "tensorrt_llm")
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        server.read_version("version");
        server.known_fields = server.listed_fields();
        if server.known_fields[0].is_some() && server.knows(Api::Completions, "cache_salt") {
            server.capabilities.cold_cache = ColdCache::Salt;
        } else if !server.knows(Api::Chat, "cache_salt") {
            server.capabilities.cold_cache = ColdCache::Unsupported;
        }
        // Its route for these models accepts the salt, and drops it.
        if is_gpt_oss(server) {
            server.capabilities.cold_cache = ColdCache::Unsupported;
        }
        if server
            .scrape("prometheus/metrics")
            .and_then(|own| own.drafts("trtllm_"))
            .is_some_and(|drafts| drafts.proposed > 0)
        {
            server.note_setting("speculation", &json!("on"));
        }
        Ok(())
    }

    fn sampling_fields(&self, _: &Server, sampling: &Sampling) -> Fields {
        let top_k = u8::from(sampling.is_greedy());
        let own = json!({"top_k": top_k, "min_p": 0.0, "repetition_penalty": 1.0});
        openai::sampling_fields(sampling, own)
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = openai::fields(server.model(), &server.limit_field, request);
        openai::add_common_extensions(&mut fields, request);
        if !request.keep_tokens.is_empty() {
            add(&mut fields, json!({"spaces_between_special_tokens": false}));
        }
        // Its default is low, where other engines have the model's own.
        if is_gpt_oss(server) && request.api() == Api::Chat {
            add(&mut fields, json!({"reasoning_effort": "medium"}));
        }
        // Without this, the start of a stop string arrives and its end does not. And up to release
        // 1.2.1, logprobs fail when a reply ends on a model's second end token.
        if !request.stop.is_empty() || request.logprobs.is_some() {
            add(&mut fields, json!({"include_stop_str_in_output": true}));
        }
        if let Some(salt) = request.cache.salt()
            && (request.api() == Api::Chat || server.capabilities.cold_cache == ColdCache::Salt)
        {
            add(&mut fields, json!({"cache_salt": salt}));
        }
        fields
    }

    /// Up to release 1.2.1, a reply with logprobs that ends on a stop string fails an assertion.
    fn stopping(&self, _: &Server, request: &Request) -> Stopping {
        match request.logprobs {
            Some(_) => Stopping::NotTold,
            None => Stopping::LeaksTheStart,
        }
    }

    /// A reply has either ids or text.
    fn ask_for_ids(&self, _: &Server, _: &Request, leads: bool, outline: &mut Outline) {
        if leads {
            add(&mut outline.fields, json!({"detokenize": false}));
        }
    }

    /// No route tells whether it speculates, but a reply does.
    fn why_logprobs_would_crash(&self, server: &Server) -> Option<String> {
        let version = server.info.version.as_deref()?;
        if !asserts_under_speculation(version) {
            return None;
        }
        let drafts_tokens = || {
            let prompt = "one two three four ".repeat(8);
            let body = json!({
                "model": server.model(),
                "prompt": prompt,
                "max_tokens": 24,
                "temperature": 0,
            });
            let reply = server.ask("v1/completions", &body).unwrap_or_default();
            reply["choices"][0]["avg_decoded_tokens_per_iter"].as_f64() > Some(1.0)
        };
        (server.capabilities.speculation || drafts_tokens()).then(|| {
            format!(
                "logprobs are not supported under speculation, and would crash release {version}, \
                 so none were asked for"
            )
        })
    }

    fn agents_fields(&self, server: &Server) -> [BTreeSet<String>; 2] {
        described_agents_fields(server, [""; 2])
    }

    fn forcing_fields(&self, pattern: &str) -> Option<Value> {
        Some(json!({"response_format": {"type": "regex", "regex": pattern}}))
    }

    fn tokenize_text(&self, server: &Server, text: &str) -> Result<Vec<u32>> {
        server.ask_for_ids("_internal/tokenize", &json!({"prompt": text}))
    }

    fn tokenize_chat(&self, server: &Server, _: Fields) -> Result<Vec<u32>> {
        bail!("backend {} has no route to tokenize a chat", server.name())
    }

    fn counters(&self, server: &Server) -> Option<Counters> {
        // Its `/metrics` is a queue that reading would drain.
        let metrics = server.scrape("prometheus/metrics")?;
        let mut drafts = metrics.drafts("trtllm_");
        if let Some(drafts) = &mut drafts {
            // There is no counter of steps, but every step drafts position 0, so that count serves.
            let drafted =
                metrics.by_position("trtllm_spec_decode_drafted_tokens_total", "token_position");
            drafts.steps = drafts.steps.or(drafted.first().copied());
            drafts.accepted_by_position =
                metrics.by_position("trtllm_spec_decode_accepted_tokens_total", "token_position");
        }
        Some(Counters {
            drafts,
            preemptions: None,
            cached_tokens: metrics.total("trtllm_prompt_cached_tokens_total"),
        })
    }

    fn check_can_profile(&self, server: &Server) -> Result<()> {
        ensure!(
            !server.lacks_route("/start_profile"),
            "backend {} has no profiler route; use a newer trtllm-serve",
            server.name()
        );
        Ok(())
    }
}

fn is_gpt_oss(server: &Server) -> bool {
    server
        .model()
        .to_lowercase()
        .replace('_', "-")
        .contains("gpt-oss")
}

/// The assertion was taken out at the end of March 2026, among the release candidates of 1.3.0.
fn asserts_under_speculation(version: &str) -> bool {
    const FIRST_SAFE_CANDIDATE: u32 = 11;
    let number = |text: &str| {
        text.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let release = Vec::from_iter(version.split('.').take(3).map_while(number));
    let candidate = version.split_once("rc").and_then(|(_, rest)| number(rest));
    match release[..] {
        [1, 3, 0] => candidate.is_some_and(|number| number < FIRST_SAFE_CANDIDATE),
        [major, minor, _] => (major, minor) < (1, 3),
        _ => false,
    }
}
