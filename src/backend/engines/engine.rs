//! What we need to know of an engine. The defaults suit a server with only the OpenAI routes.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use url::Url;

use crate::backend::request::{Fields, Request, Sampling};
use crate::backend::server::Server;
use crate::backend::wire::expected::Stopping;
use crate::backend::wire::format::Wire;
use crate::backend::wire::openai;
use crate::model::{Capabilities, Counters};
use std::collections::BTreeSet;

pub trait Engine: Sync {
    /// Its name in `engine=NAME` and in reports.
    fn name(&self) -> &'static str;

    fn capabilities(&self) -> Capabilities;

    /// The server whose own route this speaks, where that server also has OpenAI's routes.
    fn native_route_of(&self) -> Option<&'static str> {
        None
    }

    /// Whether `server` runs this engine, given the models that `/v1/models` lists, if it has that
    /// route. By default an engine is used only when it is named.
    fn recognises(&self, _: &Server, _models: Option<&[Value]>) -> bool {
        false
    }

    /// Without `/v1/models`, `inspect` must find the model itself.
    fn model_listing(&self) -> ModelListing {
        ModelListing::Complete
    }

    /// The model to use when none is named, among those of a `Complete` listing.
    fn usual_model<'a>(&self, models: &'a [Value]) -> Result<Option<&'a Value>> {
        Ok(models.first())
    }

    /// Reads the server's version, window and settings. `model` is its entry in the list of models.
    fn inspect(&self, server: &mut Server, model: &Value) -> Result<()>;

    /// The fields that say how to sample, with every penalty and filter turned off.
    fn sampling_fields(&self, _: &Server, sampling: &Sampling) -> Fields {
        openai::sampling_fields(sampling, json!({}))
    }

    fn route(&self, server: &Server, request: &Request) -> Url {
        server.http.address.api(openai::route(request.api()))
    }

    /// The request's fields, other than the prompt and those for sampling.
    fn fields(&self, server: &Server, request: &Request) -> Fields {
        usual_fields(server, request)
    }

    fn stopping(&self, _: &Server, _: &Request) -> Stopping {
        Stopping::Cuts
    }

    /// Changes a request whose prompt is ids, so that its reply names tokens by their ids too.
    /// `leads` says that other servers will be given the reply's tokens, so that its ids matter
    /// more than its text.
    fn ask_for_ids(&self, _: &Server, _: &Request, _leads: bool, _: &mut Outline) {}

    /// This may send a request without logprobs to find out.
    fn why_logprobs_would_crash(&self, _: &Server) -> Option<String> {
        None
    }

    /// Those of its own fields that it takes on Responses, and on Messages.
    fn agents_fields(&self, _: &Server) -> [BTreeSet<String>; 2] {
        Default::default()
    }

    /// Puts the template's switch for reasoning into its own terms.
    fn spell_thinking(&self, _: &mut Fields) {}

    /// Sends a request to an adapter that the server lists.
    fn name_adapter(&self, _: &Server, name: &str, outline: &mut Outline) {
        outline.fields.insert("model".into(), name.into());
    }

    /// Sends a request to one data-parallel rank.
    fn pin(&self, _rank: u64, _: &mut Outline) {}

    /// The fields that make a chat's reply match a regular expression, beside `tools`.
    fn forcing_fields(&self, _pattern: &str) -> Option<Value> {
        None
    }

    /// The fields that make an unstreamed reply tell the ids of its prompt and its text.
    fn id_fields(&self) -> Value {
        json!({})
    }

    /// A route that answers at once and starts no work.
    fn cheap_route(&self, server: &Server) -> Url {
        server.http.address.api("models")
    }

    fn keeps_connections_open(&self) -> bool {
        true
    }

    /// The ids that the server would make of this text, special tokens included.
    fn tokenize_text(&self, server: &Server, text: &str) -> Result<Vec<u32>> {
        let body = json!({"model": server.model(), "prompt": text, "add_special_tokens": true});
        server.ask_for_ids("tokenize", &body)
    }

    /// `chat` has the model, the messages, and the fields that a template reads.
    fn tokenize_chat(&self, server: &Server, mut chat: Fields) -> Result<Vec<u32>> {
        chat.entry("add_generation_prompt").or_insert(true.into());
        server.ask_for_ids("tokenize", &chat.into())
    }

    fn counters(&self, _: &Server) -> Option<Counters> {
        None
    }

    /// The route that resets the prefix cache, or why there is none.
    fn cache_reset_route(&self, server: &Server) -> Result<&'static str> {
        bail!(
            "backend {} ({}) has no cache reset; use --cache cold or --cache nonce",
            server.name(),
            self.name()
        )
    }

    fn check_can_profile(&self, server: &Server) -> Result<()> {
        bail!(
            "backend {} ({}) has no profiler; leave out --profile",
            server.name(),
            self.name()
        )
    }

    /// The body for `/start_profile`.
    fn profile_options(&self, folder: Option<&str>) -> Value {
        match folder {
            Some(folder) => json!({"output_dir": folder}),
            None => json!({}),
        }
    }
}

/// A request without its prompt and the user's own fields.
pub struct Outline {
    pub url: Url,
    pub wire: Wire,
    pub fields: Fields,
    pub header: Option<(&'static str, u64)>,
}

/// How far an engine's `/v1/models` can be relied on.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelListing {
    /// It lists what it serves, and the first is the one to use.
    Complete,
    /// It may list many models, and leave some out, as gateways do.
    Partial,
    /// Its requests name no model, so it need not list one.
    Optional,
    Absent,
}

/// OpenAI's fields, and `ignore_eos` for a server that takes it.
pub fn usual_fields(server: &Server, request: &Request) -> Fields {
    let mut fields = openai::fields(server.model(), &server.limit_field, request);
    if request.forced && server.capabilities.forced_length {
        fields.insert("ignore_eos".into(), true.into());
    }
    fields
}

/// Whether the first of the listed models has this `owned_by`.
pub fn is_owned_by(models: Option<&[Value]>, owner: &str) -> bool {
    models
        .and_then(<[Value]>::first)
        .is_some_and(|model| model["owned_by"] == owner)
}

/// For an engine that describes its routes. Without a description, it is taken to know `usual`.
pub fn described_agents_fields(server: &Server, usual: [&str; 2]) -> [BTreeSet<String>; 2] {
    const OURS: &str = "cache_salt ignore_eos top_k min_p repetition_penalty presence_penalty \
                        frequency_penalty seed skip_special_tokens";
    let listed = server.fields_of([
        ("/v1/responses", "ResponsesRequest"),
        ("/v1/messages", "AnthropicMessagesRequest"),
    ]);
    [0, 1].map(|route| match &listed[route] {
        Some(known) => OURS
            .split(' ')
            .filter(|name| known.contains(*name))
            .map(String::from)
            .collect(),
        None => usual[route].split_whitespace().map(String::from).collect(),
    })
}
