//! A file for each engine. To add one, write its file and add its line below.

mod engine;

use anyhow::{Context, Result};
use serde_json::Value;

pub use self::engine::{Engine, ModelListing, Outline};
use super::server::Server;
use crate::model::{BackendInfo, Capabilities};

macro_rules! engines {
    ($($file:ident::$engine:ident,)*) => {
        $(mod $file;)*

        /// The first that recognises a server is its engine.
        pub const ALL: &[&dyn Engine] = &[$(&$file::$engine),*];
    };
}

engines! {
    vllm::Vllm,
    sglang::Sglang,
    sglang_native::SglangNative,
    trtllm::Trtllm,
    triton::Triton,
    dynamo::Dynamo,
    triton_openai::TritonOpenAi,
    llamacpp::Llamacpp,
    embedded::Embedded,
    plain::Plain,
}

/// A server that no engine recognises is taken to be a plain one.
pub(super) fn recognise(server: &Server, models: Option<&[Value]>) -> &'static dyn Engine {
    let found = ALL.iter().find(|engine| engine.recognises(server, models));
    found.copied().unwrap_or(&plain::Plain)
}

/// The engine that speaks this server's own route in place of OpenAI's, if there is one.
pub fn native_engine(server: &str) -> Option<&'static str> {
    let native = ALL
        .iter()
        .find(|engine| engine.native_route_of() == Some(server))?;
    Some(native.name())
}

/// Takes a name as people type it, such as `llama.cpp` or `vLLM`.
pub fn named(name: &str) -> Result<&'static dyn Engine> {
    let wanted = name.trim().replace('.', "").to_lowercase();
    let found = ALL.iter().find(|engine| engine.name() == wanted);
    found.copied().with_context(|| {
        let names: Vec<&str> = ALL.iter().map(|engine| engine.name()).collect();
        format!("`{name}` is not an engine; use one of {}", names.join(", "))
    })
}

/// What a backend can do: as its probe found, or else as far as its engine's name tells.
pub fn capabilities(info: &BackendInfo) -> Capabilities {
    if let Some(stored) = info.capabilities {
        return stored;
    }
    let of_engine = match info.engine.as_deref().map(named) {
        Some(Ok(engine)) => engine.capabilities(),
        _ => Capabilities::default(),
    };
    Capabilities {
        speculation: info.settings.contains_key("speculation"),
        ..of_engine
    }
}
