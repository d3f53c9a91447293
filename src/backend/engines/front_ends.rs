//! NVIDIA's OpenAI front ends, Dynamo and Triton's. Both take `ignore_eos`, and refuse any field
//! that they do not know.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::{Engine, ModelListing, is_owned_by};
use crate::backend::request::{Fields, Request, add};
use crate::backend::server::Server;
use crate::backend::wire::openai;
use crate::model::{Capabilities, ColdCache};

pub struct Dynamo;
pub struct TritonOpenAi;

fn capabilities() -> Capabilities {
    Capabilities {
        cold_cache: ColdCache::Unsupported,
        ..Capabilities::default()
    }
}

fn fields(server: &Server, request: &Request) -> Fields {
    let mut fields = openai::fields(server.model(), &server.limit_field, request);
    if request.forced {
        add(&mut fields, json!({"ignore_eos": true}));
    }
    fields
}

impl Engine for Dynamo {
    fn name(&self) -> &'static str {
        "dynamo"
    }

    fn capabilities(&self) -> Capabilities {
        capabilities()
    }

    /// The owner alone is not enough, since catalogues of hosted models list it too.
    fn recognises(&self, server: &Server, models: Option<&[Value]>) -> bool {
        let tells_a_window = models
            .into_iter()
            .flatten()
            .any(|model| model.get("context_window").is_some());
        is_owned_by(models, "nvidia")
            && (tells_a_window
                || server
                    .scrape("metrics")
                    .is_some_and(|metrics| metrics.mentions("dynamo_")))
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Partial
    }

    fn inspect(&self, _: &mut Server, _: &Value) -> Result<()> {
        Ok(())
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        fields(server, request)
    }
}

impl Engine for TritonOpenAi {
    fn name(&self) -> &'static str {
        "triton-openai"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            token_ids: false,
            ..capabilities()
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

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        fields(server, request)
    }
}
