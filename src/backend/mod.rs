//! Servers: what each one is, how to ask it, and how to read its replies.

mod address;
mod body;
#[cfg(test)]
pub mod captures;
mod control;
mod direct;
mod exchange;
mod failure;
mod http;
mod logprobs;
mod metrics;
mod openai;
mod probe;
mod reply;
mod request;
mod sglang;
mod spec;
mod sse;
mod transport;
mod triton;

use anyhow::Result;
use bytes::Bytes;
use serde_json::{Map, Value};

pub use address::{remember_secrets, without_secrets};
pub use exchange::{Clock, Patience};
pub use metrics::growth;
pub use probe::{NotReady, answers_at};
pub use reply::answer_start;
pub use request::{CacheUse, Request, Sampling};
pub use spec::{BackendSpec, Launch};

use crate::record::{Api, BackendInfo, Engine};

/// A server that has been probed.
pub struct Backend {
    pub info: BackendInfo,
    pub engine: Engine,
    /// Names under which the model's tokenizer may be found.
    pub model_sources: Vec<String>,
    http: http::Http,
    dialect: Dialect,
    extra_body: Map<String, Value>,
    limit_field: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Dialect {
    OpenAi,
    SglangNative { cumulative: bool },
    Triton { layout: triton::Layout, cumulative: bool },
}

/// A request ready to leave.
#[derive(Clone)]
pub struct Prepared {
    url: reqwest::Url,
    body: Bytes,
    api: Api,
    /// Over all the choices asked for.
    max_tokens: u64,
}

impl Prepared {
    pub fn size(&self) -> usize {
        self.body.len()
    }
}

impl Backend {
    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn has_chat_route(&self) -> bool {
        self.dialect == Dialect::OpenAi
    }

    fn model(&self) -> &str {
        self.info.model.as_deref().unwrap_or_default()
    }

    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        let (url, fields) = match self.dialect {
            Dialect::OpenAi => (self.http.address.api(openai::route(request.api())), openai::fields(self, request)),
            Dialect::SglangNative { .. } => (self.http.address.route("generate"), sglang::fields(request)),
            Dialect::Triton { layout, .. } => {
                (self.http.address.route(&triton::route(self.model())), triton::fields(layout, request))
            }
        };
        let fields = request::with_extra(fields, &self.extra_body);
        let choices = fields.get("n").and_then(Value::as_u64).unwrap_or(1);
        let body = request::body(fields, self.dialect, request.prompt)?;
        Ok(Prepared { url, body, api: request.api(), max_tokens: request.max_tokens.saturating_mul(choices) })
    }

    /// The sampling fields that its requests carry, for the manifest.
    pub fn sampling_fields(&self, sampling: &Sampling) -> Value {
        let fields = match self.dialect {
            Dialect::OpenAi => openai::sampling_fields(self.engine, sampling),
            Dialect::SglangNative { .. } => {
                request::object(serde_json::json!({"sampling_params": sglang::sampling_fields(sampling)}))
            }
            Dialect::Triton { layout, .. } => triton::sampling_fields(layout, sampling),
        };
        let mut fields = Value::Object(request::with_extra(fields, &self.extra_body));
        crate::secret::hide_in_json(&mut fields);
        fields
    }
}
