//! SGLang, on its native route, `/generate`.

use anyhow::Result;
use reqwest::Url;
use serde_json::{Value, json};

use super::engine::{Engine, ModelListing};
use super::sglang::{Sglang, read_server_info};
use crate::backend::request::{Fields, Request, Sampling, add, object};
use crate::backend::server::Server;
use crate::backend::wire::format::Wire;
use crate::model::{Capabilities, ChatInput, Counters};

pub const NAME: &str = "sglang-native";

pub struct SglangNative;

impl Engine for SglangNative {
    fn name(&self) -> &'static str {
        NAME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { chat: ChatInput::Ids, ..Sglang.capabilities() }
    }

    /// This route is used only when it is asked for.
    fn recognises(&self, _: &Server, _: Option<&[Value]>) -> bool {
        false
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Optional
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        let info = read_server_info(server);
        server.wire = Wire::SglangNative { cumulative: info["incremental_streaming_output"] != true };
        Ok(())
    }

    fn sampling_fields(&self, server: &Server, sampling: &Sampling) -> Fields {
        object(json!({"sampling_params": Sglang.sampling_fields(server, sampling)}))
    }

    fn route(&self, server: &Server, _: &Request) -> Url {
        server.http.address.route("generate")
    }

    fn fields(&self, _: &Server, request: &Request) -> Fields {
        let mut params = object(json!({
            "max_new_tokens": request.max_tokens,
            "skip_special_tokens": request.keep_tokens.is_empty(),
        }));
        if !request.keep_tokens.is_empty() {
            add(&mut params, json!({"spaces_between_special_tokens": false}));
        }
        if !request.sampling.is_greedy() {
            add(&mut params, json!({"sampling_seed": request.seed}));
        }
        if !request.stop.is_empty() {
            add(&mut params, json!({"stop": request.stop}));
        }
        if request.forced {
            add(&mut params, json!({"ignore_eos": true}));
        }

        let mut fields = object(json!({"sampling_params": params, "stream": true}));
        if let Some(salt) = request.cache.salt() {
            add(&mut fields, json!({"cache_salt": salt}));
        }
        if let Some(count) = request.logprobs {
            add(&mut fields, json!({"return_logprob": true, "top_logprobs_num": count, "return_text_in_logprobs": true}));
        }
        fields
    }

    fn counters(&self, server: &Server) -> Option<Counters> {
        Sglang.counters(server)
    }

    fn cache_reset_route(&self, server: &Server) -> Result<&'static str> {
        Sglang.cache_reset_route(server)
    }

    fn check_can_profile(&self, server: &Server) -> Result<()> {
        Sglang.check_can_profile(server)
    }
}
