//! What is known of one server: how to reach it, and what it has said of itself.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http::client::{CallReply, Http};
use super::metrics::Metrics;
use super::request::Fields;
use super::spec::BackendSpec;
use super::wire::format::Wire;
use crate::model::{Api, BackendInfo, Capabilities, ColdCache, plain_text};

pub struct Server {
    /// Its OpenAPI description, once that has been needed.
    pub description: std::sync::OnceLock<Value>,
    pub spec: BackendSpec,
    pub http: Http,
    pub info: BackendInfo,
    pub capabilities: Capabilities,
    pub wire: Wire,
    /// Names under which the model's tokenizer may be found.
    pub model_sources: Vec<String>,
    pub extra_body: Fields,
    /// The name of the output limit on the chat route.
    pub limit_field: String,
    /// How many data-parallel ranks it has, if it tells.
    pub ranks: Option<u64>,
    /// For a server that refuses any other: the fields that it takes on completions, and on chat.
    pub known_fields: [Option<BTreeSet<String>>; 2],
    /// Those of our extensions that it takes on Responses, and on Messages.
    pub agents_fields: [BTreeSet<String>; 2],
}

/// What probing found out about the form of a server's requests, as a run stores it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    pub wire: Wire,
    pub known_fields: [Option<BTreeSet<String>>; 2],
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub agents_fields: [BTreeSet<String>; 2],
    /// Its OpenAI routes have no `/v1`.
    pub unversioned: bool,
}

/// A failure to probe that may pass by itself, since the server may still be starting.
#[derive(Debug)]
pub struct NotReady(pub String);

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn check_admitted(reply: &CallReply) -> Result<()> {
    ensure!(
        !matches!(reply.status, 401 | 403),
        "{}; name the variable that holds its key with api-key-env=NAME",
        reply.complaint()
    );
    Ok(())
}

impl Server {
    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn model(&self) -> &str {
        self.info.model.as_deref().unwrap_or_default()
    }

    /// Notes a setting for reports, unless it is unset or off.
    pub fn note_setting(&mut self, name: &str, value: &Value) {
        let text = plain_text(value);
        if !matches!(
            text.as_str(),
            "null" | "false" | "" | "none" | "None" | "{}"
        ) {
            self.info.settings.insert(name.into(), text);
        }
    }

    pub fn read_version(&mut self, route: &str) {
        let reply = self.http.get_json(route).unwrap_or_default();
        self.info.version = reply["version"].as_str().map(String::from);
    }

    pub fn ask(&self, route: &str, body: &Value) -> Result<Value> {
        let reply = self.http.post(route, body)?;
        reply.json().with_context(|| self.refusal(route, &reply))
    }

    pub fn refusal(&self, route: &str, reply: &CallReply) -> String {
        let (name, complaint) = (self.name(), reply.complaint());
        format!("backend {name} refused /{route}: {complaint}")
    }

    /// Calls a route that answers with token ids.
    pub fn ask_for_ids(&self, route: &str, body: &Value) -> Result<Vec<u32>> {
        let (name, reply) = (self.name(), self.ask(route, body)?);
        let ids = Vec::deserialize(&reply["tokens"]).ok();
        ids.with_context(|| format!("backend {name} gave no token ids on its tokenize route"))
    }

    /// Whether its OpenAPI description shows that it has no such route.
    pub fn lacks_route(&self, route: &str) -> bool {
        let description = self.http.get_json("openapi.json").unwrap_or_default();
        description["paths"]
            .as_object()
            .is_some_and(|paths| !paths.contains_key(route))
    }

    /// The fields that its OpenAPI description lists for completions and for chat, where it has
    /// one.
    pub fn listed_fields(&self) -> [Option<BTreeSet<String>>; 2] {
        self.fields_of([
            ("/v1/completions", "CompletionRequest"),
            ("/v1/chat/completions", "ChatCompletionRequest"),
        ])
    }

    /// Each route comes with the usual name of its schema.
    pub fn fields_of(&self, routes: [(&str, &str); 2]) -> [Option<BTreeSet<String>>; 2] {
        let description = self
            .description
            .get_or_init(|| self.http.get_json("openapi.json").unwrap_or_default());
        routes.map(|(route, usual_name)| {
            let mut schema = &description["paths"][route]["post"]["requestBody"]["content"]
                ["application/json"]["schema"];
            if let Some(reference) = schema["$ref"].as_str() {
                schema = description.pointer(reference.trim_start_matches('#'))?;
            } else if schema["properties"].is_null() {
                schema = &description["components"]["schemas"][usual_name];
            }
            Some(schema["properties"].as_object()?.keys().cloned().collect())
        })
    }

    /// A server that lists no fields is taken to know them all.
    pub fn knows(&self, api: Api, field: &str) -> bool {
        self.known_fields[usize::from(api == Api::Chat)]
            .as_ref()
            .is_none_or(|known| known.contains(field))
    }

    /// Leaves out those of our fields that the server would refuse.
    pub fn keep_known_fields(&self, api: Api, fields: &mut Fields) {
        fields.retain(|name, _| self.knows(api, name));
    }

    /// Older releases of engines that take a salt ignore it in silence.
    pub fn note_if_salt_is_unknown(&mut self) {
        let mut listed = self.listed_fields().into_iter().flatten();
        if listed.any(|known| !known.contains("cache_salt")) {
            self.capabilities.cold_cache = ColdCache::Unsupported;
        }
    }

    pub fn scrape(&self, route: &str) -> Option<Metrics> {
        let reply = self.http.get(self.http.address.route(route)).ok()?;
        if reply.status != 200 {
            return None;
        }
        String::from_utf8(reply.body).ok().map(Metrics)
    }
}
