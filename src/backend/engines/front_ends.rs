//! NVIDIA's OpenAI front ends, Dynamo and Triton's. Both take `ignore_eos`, and refuse any field
//! that they do not know.

use anyhow::Result;
use serde_json::Value;

use super::engine::{Engine, ModelListing, is_owned_by};
use crate::backend::server::Server;
use crate::model::{Capabilities, ColdCache};

pub struct Dynamo;
pub struct TritonOpenAi;

impl Engine for Dynamo {
    fn name(&self) -> &'static str {
        "dynamo"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::Unsupported,
            ..Capabilities::default()
        }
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

    fn inspect(&self, _: &mut Server, _: &Value) -> Result<()> {
        Ok(())
    }
}

impl Engine for TritonOpenAi {
    fn name(&self) -> &'static str {
        "triton-openai"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            token_ids: false,
            ..Dynamo.capabilities()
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
