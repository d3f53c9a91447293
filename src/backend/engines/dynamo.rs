//! NVIDIA Dynamo's front end. It takes vLLM's extensions, though its OpenAPI description omits some,
//! and refuses any field that it does not know.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::described_agents_fields;
use super::engine::{Engine, ModelListing, Outline, is_owned_by};
use super::vllm::Vllm;
use crate::backend::request::{Fields, Request, Sampling};
use crate::backend::server::Server;
use crate::model::{Api, Capabilities, ColdCache};
use std::collections::BTreeSet;

const MOST_COMPLETION_LOGPROBS: u32 = 5;

pub struct Dynamo;

impl Engine for Dynamo {
    fn name(&self) -> &'static str {
        "dynamo"
    }

    fn capabilities(&self) -> Capabilities {
        Vllm.capabilities()
    }

    /// The owner alone is not enough, since catalogues of hosted models list it too.
    fn recognises(&self, server: &Server, models: Option<&[Value]>) -> bool {
        let tells_a_window = |model: &Value| model.get("context_window").is_some();
        let has_own_metrics = || {
            server
                .scrape("metrics")
                .is_some_and(|metrics| metrics.mentions("dynamo_"))
        };
        is_owned_by(models, "nvidia")
            && (models.unwrap_or_default().iter().any(tells_a_window) || has_own_metrics())
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Partial
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        let description = server.http.get_json("openapi.json").unwrap_or_default();
        server.info.version = description["info"]["version"].as_str().map(String::from);
        if !takes_extensions(server) {
            server.capabilities.cold_cache = ColdCache::Unsupported;
        }
        Ok(())
    }

    fn sampling_fields(&self, server: &Server, sampling: &Sampling) -> Fields {
        if takes_extensions(server) {
            Vllm.sampling_fields(server, sampling)
        } else {
            crate::backend::wire::openai::sampling_fields(sampling, json!({}))
        }
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = if takes_extensions(server) {
            Vllm.fields(server, request)
        } else {
            super::engine::usual_fields(server, request)
        };
        fields.shift_remove("spaces_between_special_tokens");
        if let (Some(count), Api::Completions) = (request.logprobs, request.api()) {
            fields.insert(
                "logprobs".into(),
                count.min(MOST_COMPLETION_LOGPROBS).into(),
            );
        }
        fields
    }

    fn ask_for_ids(&self, server: &Server, request: &Request, leads: bool, outline: &mut Outline) {
        if takes_extensions(server) {
            Vllm.ask_for_ids(server, request, leads, outline);
        }
    }

    fn agents_fields(&self, server: &Server) -> [BTreeSet<String>; 2] {
        described_agents_fields(server, [""; 2])
    }

    fn forcing_fields(&self, pattern: &str) -> Option<Value> {
        Some(json!({"guided_regex": pattern}))
    }

    fn id_fields(&self) -> Value {
        json!({"nvext": {"extra_fields": ["prompt_token_ids", "completion_token_ids"]}})
    }
}

/// Release 1.6.1 was seen to take them. Those before 1.0 may not.
fn takes_extensions(server: &Server) -> bool {
    server
        .info
        .version
        .as_deref()
        .is_none_or(|version| !version.starts_with("0."))
}
