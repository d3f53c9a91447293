//! vLLM.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::engine::described_agents_fields;
use super::engine::{Engine, Outline, is_owned_by};
use crate::backend::request::{Fields, Request, Sampling, add};
use crate::backend::server::Server;
use crate::backend::wire::openai;
use crate::model::{Capabilities, ColdCache, Counters};
use std::collections::BTreeSet;

pub struct Vllm;

impl Engine for Vllm {
    fn name(&self) -> &'static str {
        "vllm"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::Salt,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "vllm")
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        server.read_version("version");
        server.note_if_salt_is_unknown();
        if let Some(metrics) = server.scrape("metrics") {
            if metrics.mentions("vllm:spec_decode_") {
                server.note_setting("speculation", &json!("on"));
            }
            server.ranks = metrics.count_values("vllm:num_requests_running", "engine");
            let told = |label| metrics.label("vllm:cache_config_info", label);
            for (setting, label) in [
                ("kv_cache_dtype", "cache_dtype"),
                ("block_size", "block_size"),
                ("prefix_cache", "enable_prefix_caching"),
                ("sliding_window", "sliding_window"),
            ] {
                server.note_setting(setting, &json!(told(label).map(str::to_lowercase)));
            }
            let number = |label| told(label)?.parse::<u64>().ok();
            let in_blocks = || number("num_gpu_blocks")?.checked_mul(number("block_size")?);
            server.info.kv_tokens = number("kv_cache_size_tokens").or_else(in_blocks);
        }
        // This route is there only in development mode.
        let mut url = server.http.address.route("server_info");
        url.query_pairs_mut().append_pair("config_format", "json");
        let Some(info) = server.http.get(url).ok().and_then(|reply| reply.json()) else {
            return Ok(());
        };
        let config = &info["vllm_config"];
        if let Some(dtype) = config["model_config"]["dtype"].as_str() {
            server.note_setting("dtype", &json!(dtype.trim_start_matches("torch.")));
        }
        server.note_setting("quantization", &config["model_config"]["quantization"]);
        server.note_setting("speculation", &config["speculative_config"]["method"]);
        let parallel = &config["parallel_config"];
        server.note_setting("tensor_parallel", &parallel["tensor_parallel_size"]);
        Ok(())
    }

    fn sampling_fields(&self, _: &Server, sampling: &Sampling) -> Fields {
        let own = json!({"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0});
        openai::sampling_fields(sampling, own)
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = openai::fields(server.model(), &server.limit_field, request);
        openai::add_common_extensions(&mut fields, request);
        if !request.keep_tokens.is_empty() {
            add(&mut fields, json!({"spaces_between_special_tokens": false}));
        }
        if let Some(salt) = request.cache.salt() {
            add(&mut fields, json!({"cache_salt": salt}));
        }
        fields
    }

    fn ask_for_ids(&self, _: &Server, _: &Request, _: bool, outline: &mut Outline) {
        outline
            .fields
            .insert("return_tokens_as_token_ids".into(), json!(true));
    }

    fn pin(&self, rank: u64, outline: &mut Outline) {
        outline.header = Some(("x-data-parallel-rank", rank));
    }

    fn agents_fields(&self, server: &Server) -> [BTreeSet<String>; 2] {
        described_agents_fields(server, ["cache_salt ignore_eos", "cache_salt"])
    }

    fn forcing_fields(&self, pattern: &str) -> Option<Value> {
        Some(json!({"structured_outputs": {"regex": pattern}}))
    }

    fn id_fields(&self) -> Value {
        json!({"return_token_ids": true})
    }

    fn counters(&self, server: &Server) -> Option<Counters> {
        let metrics = server.scrape("metrics")?;
        Some(Counters {
            drafts: metrics.drafts("vllm:"),
            preemptions: metrics.total("vllm:num_preemptions_total"),
            cached_tokens: metrics
                .total("vllm:prompt_tokens_cached_total")
                .or(metrics.total("vllm:prefix_cache_hits_total")),
        })
    }

    fn cache_reset_route(&self, server: &Server) -> Result<&'static str> {
        ensure!(
            !server.lacks_route("/reset_prefix_cache"),
            "backend {} resets its cache only when started with VLLM_SERVER_DEV_MODE=1; or use \
             --cache cold",
            server.name()
        );
        Ok("reset_prefix_cache")
    }

    fn check_can_profile(&self, server: &Server) -> Result<()> {
        ensure!(
            !server.lacks_route("/start_profile"),
            "backend {} has no profiler route; start vLLM with --profiler-config",
            server.name()
        );
        Ok(())
    }

    /// vLLM takes its folder at launch.
    fn profile_options(&self, _: Option<&str>) -> Value {
        json!({})
    }
}
