//! llama.cpp's `llama-server`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::engine::{Engine, Outline, is_owned_by, usual_fields};
use crate::backend::request::{CacheUse, Fields, Request, Sampling, add};
use crate::backend::server::{Server, check_admitted};
use crate::backend::wire::format::Wire;
use crate::backend::wire::openai;
use crate::model::{Capabilities, ColdCache, Counters};
use std::collections::BTreeSet;

pub struct Llamacpp;

impl Engine for Llamacpp {
    fn name(&self) -> &'static str {
        "llamacpp"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::Switch,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "llamacpp")
    }

    /// In router mode it lists every model that it could load, each with its status.
    fn usual_model<'a>(&self, models: &'a [Value]) -> Result<Option<&'a Value>> {
        let is_loaded =
            |model: &&Value| model["status"]["value"] == "loaded" || model["status"] == "loaded";
        if models.len() < 2 || models.iter().all(|model| model["status"].is_null()) {
            return Ok(models.first());
        }
        let loaded: Vec<&Value> = models.iter().filter(is_loaded).collect();
        ensure!(
            loaded.len() == 1,
            "it is a router with {} models loaded",
            loaded.len()
        );
        Ok(Some(loaded[0]))
    }

    fn inspect(&self, server: &mut Server, model: &Value) -> Result<()> {
        let mut url = server.http.address.route("props");
        let mut reply = server.http.get(url.clone())?;
        // A router's own properties are those of no model.
        if reply.json().is_some_and(|props| {
            props["default_generation_settings"]["n_ctx"] == 0 || props["role"] == "router"
        }) {
            url.query_pairs_mut().append_pair("model", server.model());
            reply = server.http.get(url)?;
        }
        // It lists its models without a key, so a missing key shows only here.
        check_admitted(&reply)?;
        let props = reply.json().unwrap_or_default();
        let defaults = &props["default_generation_settings"];
        server.info.version = props["build_info"].as_str().map(String::from);
        server.info.context = defaults["n_ctx"]
            .as_u64()
            .or(model["meta"]["n_ctx"].as_u64());
        if let Some(path) = props["model_path"].as_str() {
            server.note_setting("weights", &json!(path.rsplit(['/', '\\']).next()));
        }
        server.note_setting("slots", &props["total_slots"]);
        server.note_setting("speculation", &defaults["params"]["speculative.types"]);
        Ok(())
    }

    fn sampling_fields(&self, _: &Server, sampling: &Sampling) -> Fields {
        let own = json!({
            "top_k": u8::from(sampling.is_greedy()), "min_p": 0.0, "typical_p": 1.0,
            "repeat_penalty": 1.0, "dry_multiplier": 0.0, "xtc_probability": 0.0, "mirostat": 0,
        });
        openai::sampling_fields(sampling, own)
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = usual_fields(server, request);
        if !request.keep_tokens.is_empty() {
            fields.insert("preserved_tokens".into(), json!(request.keep_tokens));
        }
        let may_use_cache = !matches!(request.cache, CacheUse::Never(_));
        add(&mut fields, json!({"cache_prompt": may_use_cache}));
        fields
    }

    /// Only the native route lists every token, also drafted ones and parts of characters.
    fn ask_for_ids(&self, server: &Server, request: &Request, _: bool, outline: &mut Outline) {
        outline.url = server.http.address.route("completion");
        outline.wire = Wire::LlamacppNative;
        for name in ["stream_options", "logprobs", "max_tokens"] {
            outline.fields.shift_remove(name);
        }
        // The whole reply would repeat the prompt.
        let wanted = [
            "content",
            "tokens",
            "completion_probabilities",
            "stop_type",
            "tokens_evaluated",
            "tokens_predicted",
            "timings",
        ];
        add(
            &mut outline.fields,
            json!({
                "stream": false,
                "n_predict": request.max_tokens,
                "n_probs": request.logprobs,
                "return_tokens": true,
                "response_fields": wanted
            }),
        );
    }

    /// It passes all fields of Responses on to its chat route, and only a few of Messages.
    fn agents_fields(&self, _: &Server) -> [BTreeSet<String>; 2] {
        let all = "cache_prompt ignore_eos top_k min_p typical_p repeat_penalty dry_multiplier \
                   xtc_probability mirostat presence_penalty frequency_penalty seed";
        [all, "top_k"].map(|names| names.split(' ').map(String::from).collect())
    }

    /// llama.cpp returns no ids, but `verbose` shows the prompt as the model saw it.
    fn id_fields(&self) -> Value {
        json!({"verbose": true})
    }

    /// It closes a connection after each stream without saying so, and reusing it would race with
    /// that.
    fn keeps_connections_open(&self) -> bool {
        false
    }

    fn tokenize_text(&self, server: &Server, text: &str) -> Result<Vec<u32>> {
        let body = json!({"model": server.model(), "content": text, "add_special": true});
        server.ask_for_ids("tokenize", &body)
    }

    fn tokenize_chat(&self, server: &Server, chat: Fields) -> Result<Vec<u32>> {
        let reply = server.ask("apply-template", &chat.into())?;
        let text = reply["prompt"]
            .as_str()
            .with_context(|| format!("backend {} applied no chat template", server.name()))?;
        self.tokenize_text(server, text)
    }

    fn counters(&self, server: &Server) -> Option<Counters> {
        let metrics = server.scrape("metrics")?;
        Some(Counters {
            drafts: metrics.drafts("llamacpp:"),
            ..Counters::default()
        })
    }
}
