//! Our own server, which `paribench demo` starts.

use anyhow::Result;
use serde_json::{Value, json};

use super::engine::{Engine, Outline, is_owned_by};
use crate::backend::request::{Fields, Request, add};
use crate::backend::server::Server;
use crate::backend::wire::openai;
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

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        let mut fields = openai::fields(server.model(), &server.limit_field, request);
        if request.forced {
            add(&mut fields, json!({"ignore_eos": true}));
        }
        fields
    }

    /// The embedded server caches a prefix only for a request that has a salt.
    fn ask_for_ids(&self, _: &Server, request: &Request, _: bool, outline: &mut Outline) {
        add(
            &mut outline.fields,
            json!({"cache_salt": request.cache.salt()}),
        );
    }
}
