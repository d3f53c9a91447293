//! Any other server with the OpenAI routes. It is sent no extension, since some refuse what they do
//! not know.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::{Engine, ModelListing, usual_fields};
use crate::backend::request::{Fields, Request};
use crate::backend::server::Server;
use crate::model::THINKING_SWITCHES;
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

    fn model_listing(&self) -> ModelListing {
        ModelListing::Partial
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        // This is Ollama's route.
        server.read_version("api/version");
        Ok(())
    }

    /// Only OpenAI's own field is sure to be known.
    fn spell_thinking(&self, fields: &mut Fields) {
        let Some(Value::Object(options)) = fields.get_mut("chat_template_kwargs") else {
            return;
        };
        // Only --thinking sets both switches.
        let [Some(is_on), Some(_)] = THINKING_SWITCHES.map(|name| options.get(name)?.as_bool())
        else {
            return;
        };
        options.retain(|name, _| !THINKING_SWITCHES.contains(&name.as_str()));
        if options.is_empty() {
            fields.shift_remove("chat_template_kwargs");
        }
        if !is_on {
            fields.insert("reasoning_effort".into(), "none".into());
        } else if fields
            .get("reasoning_effort")
            .is_none_or(|own| own == "none")
        {
            fields.insert("reasoning_effort".into(), "medium".into());
        }
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = usual_fields(server, request);
        if let (Some(count), Api::Completions) = (request.logprobs, request.api()) {
            fields.insert(
                "logprobs".into(),
                json!(count.min(MOST_COMPLETION_LOGPROBS)),
            );
        }
        fields
    }
}
