//! Any other server with the OpenAI routes. It is sent no extension, since some refuse what they do
//! not know.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::{Engine, ModelListing};
use crate::backend::request::{Fields, Request, add};
use crate::backend::server::Server;
use crate::backend::wire::openai;
use crate::model::{Api, Capabilities, ColdCache};

/// OpenAI itself allows no more on its completions route.
const MOST_COMPLETION_LOGPROBS: u32 = 5;

pub struct Plain;

impl Engine for Plain {
    fn name(&self) -> &'static str {
        "openai"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            forced_length: false,
            cold_cache: ColdCache::Unsupported,
            ..Capabilities::default()
        }
    }

    /// It stands in when no engine is recognised.
    fn recognises(&self, _: &Server, _: Option<&[Value]>) -> bool {
        false
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Partial
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        // This is Ollama's route.
        server.read_version("api/version");
        Ok(())
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = openai::fields(server.model(), &server.limit_field, request);
        if request.forced && server.capabilities.forced_length {
            add(&mut fields, json!({"ignore_eos": true}));
        }
        if let (Some(count), Api::Completions) = (request.logprobs, request.api()) {
            add(
                &mut fields,
                json!({"logprobs": count.min(MOST_COMPLETION_LOGPROBS)}),
            );
        }
        fields
    }
}
