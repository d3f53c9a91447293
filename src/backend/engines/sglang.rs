//! SGLang, on its OpenAI routes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::engine::described_agents_fields;
use super::engine::{Engine, Outline, is_owned_by};
use crate::backend::request::{Fields, Request, Sampling, add, object, with_extra};
use crate::backend::server::Server;
use crate::backend::wire::format::Wire;
use crate::backend::wire::{openai, sglang};
use crate::model::{Capabilities, ColdCache, Counters};
use std::collections::BTreeSet;

pub struct Sglang;

/// Notes what the server says of itself, and returns all of it.
pub fn read_server_info(server: &mut Server) -> Value {
    let http = &server.http;
    let info = http
        .get_json("server_info")
        .or_else(|| http.get_json("get_server_info"))
        .unwrap_or_default();
    server.info.version = info["version"].as_str().map(String::from);
    server.info.context = info["max_req_len"].as_u64().or(server.info.context);
    server.note_if_salt_is_unknown();
    // Seeded sampling takes a compiled kernel, which a plain PyTorch installation lacks.
    server.capabilities.seed_may_crash = info["device"] == "cpu";
    server.info.max_prompt = info["max_req_input_len"].as_u64();
    server.info.kv_tokens = info["max_total_num_tokens"].as_u64();
    server.ranks = info["dp_size"].as_u64().filter(|ranks| *ranks > 0);
    if let Some(path) = info["tokenizer_path"].as_str() {
        server.model_sources.push(path.into());
    }
    for (setting, key) in [
        ("dtype", "dtype"),
        ("quantization", "quantization"),
        ("kv_cache_dtype", "kv_cache_dtype"),
        ("speculation", "speculative_algorithm"),
        ("tensor_parallel", "tp_size"),
        ("deterministic", "enable_deterministic_inference"),
        ("auto_truncate", "allow_auto_truncate"),
        ("attention", "attention_backend"),
        ("block_size", "page_size"),
        ("prefill_chunk", "chunked_prefill_size"),
        ("no_prefix_cache", "disable_radix_cache"),
        ("no_cuda_graph", "disable_cuda_graph"),
        ("model_overrides", "json_model_override_args"),
    ] {
        server.note_setting(setting, &info[key]);
    }
    info
}

impl Engine for Sglang {
    fn name(&self) -> &'static str {
        "sglang"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::Salt,
            cache_reset: true,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "sglang")
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        read_server_info(server);
        Ok(())
    }

    fn sampling_fields(&self, _: &Server, sampling: &Sampling) -> Fields {
        let own = json!({"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0});
        openai::sampling_fields(sampling, own)
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = openai::fields(server.model(), &server.limit_field, request);
        openai::add_common_extensions(&mut fields, request);
        if server.capabilities.seed_may_crash {
            fields.shift_remove("seed");
        }
        if let Some(salt) = request.cache.salt() {
            add(&mut fields, json!({"cache_salt": salt}));
        }
        if server.capabilities.speculation {
            add(&mut fields, json!({"return_spec_tokens_details": true}));
        }
        fields
    }

    /// Only the native route gives the ids of the candidates.
    fn ask_for_ids(&self, server: &Server, request: &Request, _: bool, outline: &mut Outline) {
        let sampling = self.sampling_fields(server, &request.sampling);
        let own = object(json!({"sampling_params": sampling, "stream": false}));
        outline.url = server.http.address.route("generate");
        outline.wire = Wire::SglangNative { cumulative: false };
        outline.fields = with_extra(sglang::fields(request), &own);
    }

    /// It lists its adapters as models, but answers their bare names with the base model.
    fn name_adapter(&self, server: &Server, name: &str, outline: &mut Outline) {
        let (field, value) = match outline.wire {
            Wire::SglangNative { .. } => ("lora_path", name.to_owned()),
            _ => ("model", format!("{}:{name}", server.model())),
        };
        outline.fields.insert(field.into(), value.into());
    }

    fn pin(&self, rank: u64, outline: &mut Outline) {
        outline.fields.insert("routed_dp_rank".into(), rank.into());
    }

    fn agents_fields(&self, server: &Server) -> [BTreeSet<String>; 2] {
        described_agents_fields(server, ["cache_salt"; 2])
    }

    fn forcing_fields(&self, pattern: &str) -> Option<Value> {
        Some(json!({"regex": pattern}))
    }

    fn id_fields(&self) -> Value {
        json!({"return_token_ids": true})
    }

    fn counters(&self, server: &Server) -> Option<Counters> {
        let metrics = server.scrape("metrics")?;
        Some(Counters {
            drafts: None,
            preemptions: metrics.total("sglang:num_retracted_requests_total"),
            cached_tokens: metrics.total("sglang:cached_tokens_total"),
        })
    }

    fn cache_reset_route(&self, _: &Server) -> Result<&'static str> {
        Ok("flush_cache")
    }

    fn check_can_profile(&self, server: &Server) -> Result<()> {
        let info = server.http.get_json("server_info").unwrap_or_default();
        // Releases that know no admin key need none.
        if let Some(key) = info.get("admin_api_key") {
            ensure!(
                !key.is_null() && server.http.has_admin_key(),
                "backend {} profiles only when started with --admin-api-key; name that key's \
                 variable with admin-key-env=NAME",
                server.name()
            );
        }
        Ok(())
    }
}
