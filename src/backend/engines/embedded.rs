//! Our own server, which `paribench demo` starts.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::{Engine, Outline, is_owned_by};
use crate::backend::request::Request;
use crate::backend::server::Server;
use crate::model::{Capabilities, ColdCache};

pub struct Embedded;

impl Engine for Embedded {
    fn name(&self) -> &'static str {
        "embedded"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            cold_cache: ColdCache::NoCache,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, _: &Server, models: Option<&[Value]>) -> bool {
        is_owned_by(models, "paribench")
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        server.read_version("version");
        Ok(())
    }

    /// The embedded server caches a prefix only for a request that has a salt.
    fn ask_for_ids(&self, _: &Server, request: &Request, _: bool, outline: &mut Outline) {
        outline
            .fields
            .insert("cache_salt".into(), json!(request.cache.salt()));
    }
}
