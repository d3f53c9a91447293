//! Triton's OpenAI front end. It takes `ignore_eos`, and refuses any field that it does not know.

use anyhow::Result;
use serde_json::Value;

use super::engine::{Engine, ModelListing, is_owned_by};
use crate::backend::server::Server;
use crate::model::{Capabilities, ColdCache};

pub struct TritonOpenAi;

impl Engine for TritonOpenAi {
    fn name(&self) -> &'static str {
        "triton-openai"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            token_ids: false,
            cold_cache: ColdCache::Unsupported,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "Triton Inference Server")
    }

    /// It lists every model of the repository, the steps of an ensemble too.
    fn model_listing(&self) -> ModelListing {
        ModelListing::Partial
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        server.known_fields = server.listed_fields();
        Ok(())
    }
}
