//! SGLang, on its native route, `/generate`.

use anyhow::Result;
use serde_json::{Value, json};
use url::Url;

use super::engine::{Engine, ModelListing, Outline};
use super::sglang::{Sglang, read_server_info};
use crate::backend::request::{Fields, Request, Sampling, object};
use crate::backend::server::Server;
use crate::backend::wire::format::Wire;
use crate::backend::wire::sglang;
use crate::model::{Capabilities, ChatInput, Counters};

pub struct SglangNative;

impl Engine for SglangNative {
    fn name(&self) -> &'static str {
        "sglang-native"
    }

    fn native_route_of(&self) -> Option<&'static str> {
        Some(Sglang.name())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            chat: ChatInput::Ids,
            ..Sglang.capabilities()
        }
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Optional
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        let info = read_server_info(server);
        server.wire = Wire::SglangNative {
            cumulative: info["incremental_streaming_output"] != true,
        };
        Ok(())
    }

    fn sampling_fields(&self, server: &Server, sampling: &Sampling) -> Fields {
        object(json!({"sampling_params": Sglang.sampling_fields(server, sampling)}))
    }

    fn route(&self, server: &Server, _: &Request) -> Url {
        server.http.address.route("generate")
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = sglang::fields(request);
        if server.capabilities.seed_may_crash
            && let Some(Value::Object(params)) = fields.get_mut("sampling_params")
        {
            params.shift_remove("sampling_seed");
        }
        fields
    }

    fn name_adapter(&self, server: &Server, name: &str, outline: &mut Outline) {
        Sglang.name_adapter(server, name, outline);
    }

    fn pin(&self, rank: u64, outline: &mut Outline) {
        Sglang.pin(rank, outline);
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
