//! Triton's generate extension, over either of TensorRT-LLM's model layouts.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use url::Url;

use super::engine::{Engine, ModelListing};
use crate::backend::request::{Fields, Request, Sampling, add, object};
use crate::backend::server::{NotReady, Server};
use crate::backend::wire::expected::Stopping;
use crate::backend::wire::format::Wire;
use crate::backend::wire::triton::Layout;
use crate::json::items;
use crate::model::{Capabilities, ChatInput, ColdCache};

pub struct Triton;

impl Engine for Triton {
    fn name(&self) -> &'static str {
        "triton"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            chat: ChatInput::Text,
            token_ids: false,
            cold_cache: ColdCache::Unsupported,
            ..Capabilities::default()
        }
    }

    fn recognises(&self, server: &Server, models: Option<&[Value]>) -> bool {
        models.is_none() && server.http.get_json("v2").unwrap_or_default()["name"] == "triton"
    }

    fn model_listing(&self) -> ModelListing {
        ModelListing::Absent
    }

    fn inspect(&self, server: &mut Server, _: &Value) -> Result<()> {
        server.read_version("v2");
        let names = match &server.info.model {
            Some(name) => vec![name.clone()],
            None => model_names(server),
        };
        let mut usable = Vec::new();
        for name in &names {
            let route = format!("v2/models/{name}/config");
            let config = server.http.get_json(&route).unwrap_or_default();
            if let Some(layout) = layout_of(&config) {
                usable.push((name, layout, config));
            }
        }
        // The BLS model serves the same engine as `ensemble`, and can decode it rightly.
        let accumulating = usable
            .iter()
            .find(|(name, _, config)| *name == "tensorrt_llm_bls" && accumulates(config));
        let Some((name, layout, config)) = accumulating.or(usable.first()) else {
            bail!(NotReady(format!(
                "none of its models ({}) takes `text_input` and a token limit; name one that does \
                 with model=NAME",
                names.join(", ")
            )));
        };
        let cumulative = *layout == Layout::LlmApi || accumulates(config);
        let streams = config["model_transaction_policy"]["decoupled"] != false;
        server.wire = Wire::Triton {
            layout: *layout,
            cumulative,
            streams,
        };
        server.capabilities.garbles_split_characters = streams && !cumulative;
        let inputs = items(&config["input"]).iter();
        let names = inputs.filter_map(|input| input["name"].as_str().map(String::from));
        server.known_fields[0] = Some(names.collect());
        let layout = match layout {
            Layout::Classic => "classic",
            Layout::LlmApi => "llm-api",
        };
        server.note_setting("layout", &json!(layout));
        server.info.model = Some((*name).clone());
        Ok(())
    }

    fn sampling_fields(&self, server: &Server, sampling: &Sampling) -> Fields {
        // Top-k 1 is greedy in every version, whereas some refuse a temperature of 0.
        let (temperature, top_k) = if sampling.is_greedy() {
            (1.0, 1)
        } else {
            (sampling.temperature, 0)
        };
        if server.wire.is_classic_triton() {
            return object(json!({
                "temperature": temperature,
                "top_k": top_k,
                "top_p": sampling.top_p,
                "repetition_penalty": 1.0,
            }));
        }
        object(json!({
            "sampling_param_temperature": temperature,
            "sampling_param_top_k": top_k,
            "sampling_param_top_p": sampling.top_p,
        }))
    }

    fn route(&self, server: &Server, _: &Request) -> Url {
        let route = if streams(server) {
            "generate_stream"
        } else {
            "generate"
        };
        let path = format!("v2/models/{}/{route}", server.model());
        server.http.address.route(&path)
    }

    fn fields(&self, server: &Server, request: &Request) -> Fields {
        if server.wire.is_classic_triton() {
            classic_fields(request, streams(server))
        } else {
            llm_api_fields(request, streams(server))
        }
    }

    /// The LLM API model hands a stop string to its tokenizer as bytes, which fails the request.
    fn stopping(&self, server: &Server, _: &Request) -> Stopping {
        if server.wire.is_classic_triton() {
            Stopping::Cuts
        } else {
            Stopping::NotTold
        }
    }

    fn cheap_route(&self, server: &Server) -> Url {
        server.http.address.route("v2")
    }

    fn tokenize_text(&self, server: &Server, _: &str) -> Result<Vec<u32>> {
        bail!("backend {} has no route to tokenize a text", server.name())
    }

    fn tokenize_chat(&self, server: &Server, _: Fields) -> Result<Vec<u32>> {
        bail!("backend {} has no route to tokenize a chat", server.name())
    }
}

fn streams(server: &Server) -> bool {
    matches!(server.wire, Wire::Triton { streams: true, .. })
}

/// NVIDIA's usual names come first.
fn model_names(server: &Server) -> Vec<String> {
    let mut names = Vec::from(["ensemble", "tensorrt_llm_bls", "tensorrt_llm"].map(String::from));
    let index = server
        .ask("v2/repository/index", &json!({"ready": true}))
        .unwrap_or_default();
    for model in items(&index) {
        if let Some(name) = model["name"].as_str()
            && !names.iter().any(|known| known == name)
        {
            names.push(name.into());
        }
    }
    names
}

/// Returns `None` for a model that does not take text.
fn layout_of(config: &Value) -> Option<Layout> {
    let inputs = config["input"].as_array()?;
    let has = |name: &str| inputs.iter().any(|input| input["name"] == name);
    if !has("text_input") {
        None
    } else if has("sampling_param_max_tokens") {
        Some(Layout::LlmApi)
    } else {
        has("max_tokens").then_some(Layout::Classic)
    }
}

fn accumulates(config: &Value) -> bool {
    let value = config["parameters"]["accumulate_tokens"]["string_value"]
        .as_str()
        .unwrap_or_default();
    matches!(value.to_lowercase().as_str(), "true" | "yes" | "1" | "t")
}

/// Up to release 25.04 two inputs had other names. Only those that the model lists are sent.
fn classic_fields(request: &Request, streams: bool) -> Fields {
    let mut fields = object(json!({
        "max_tokens": request.max_tokens,
        "stream": streams,
        "exclude_input_in_output": true,
        "return_num_input_tokens": true,
    }));
    if request.forced {
        fields.insert("min_tokens".into(), request.max_tokens.into());
        fields.insert("min_length".into(), request.max_tokens.into());
    }
    if !request.sampling.is_greedy() {
        fields.insert("seed".into(), request.seed.into());
        fields.insert("random_seed".into(), request.seed.into());
    }
    if !request.stop.is_empty() {
        add(&mut fields, json!({"stop_words": request.stop}));
    }
    fields
}

fn llm_api_fields(request: &Request, streams: bool) -> Fields {
    let mut fields = object(json!({
        "sampling_param_max_tokens": request.max_tokens,
        "streaming": streams,
        "sampling_param_exclude_input_from_output": true,
        "return_finish_reason": true,
    }));
    if !request.sampling.is_greedy() {
        add(&mut fields, json!({"sampling_param_seed": request.seed}));
    }

    fields
}
