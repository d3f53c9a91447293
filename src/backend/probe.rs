//! Finds out what a server is, through routes that generate nothing.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::address::Address;
use super::http::{Answer, Http};
use super::triton::Layout;
use super::{Backend, BackendSpec, Dialect, without_secrets};
use crate::record::{BackendInfo, Engine, plain_text};
use crate::runtime;

/// Whether anything accepts connections at the URL's host and port.
pub fn answers_at(url: &str) -> Result<bool> {
    let address = Address::parse(url)?;
    let mut sockets = (address.host(), address.port()).to_socket_addrs().into_iter().flatten();
    Ok(sockets.any(|socket| TcpStream::connect_timeout(&socket, Duration::from_secs(1)).is_ok()))
}

/// A failure to probe that may pass by itself, since the server may still be starting.
#[derive(Debug)]
pub struct NotReady(String);

impl std::fmt::Display for NotReady {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn check_admitted(answer: &Answer) -> Result<()> {
    ensure!(
        !matches!(answer.status, 401 | 403),
        "{}; name the variable that holds its key with api-key-env=NAME",
        answer.complaint()
    );
    Ok(())
}

impl Backend {
    pub fn probe(spec: &BackendSpec, connect_timeout: Duration) -> Result<Backend> {
        let url = without_secrets(&spec.url);
        let context = || format!("backend {} at {url}", spec.name);
        let http = Http::new(spec, connect_timeout).with_context(context)?;
        let mut extra_body = spec.extra_body.clone();
        extra_body.extend(spec.remove_fields.iter().map(|field| (field.clone(), Value::Null)));
        let usual_limit = if http.address.host() == "api.openai.com" { "max_completion_tokens" } else { "max_tokens" };
        let mut backend = Backend {
            info: BackendInfo {
                name: spec.name.clone(),
                url: Some(url.clone()),
                model: spec.model.clone(),
                ..BackendInfo::default()
            },
            engine: Engine::Openai,
            model_sources: Vec::new(),
            http,
            dialect: Dialect::OpenAi,
            extra_body,
            limit_field: spec.limit_field.clone().unwrap_or_else(|| usual_limit.into()),
        };
        backend.identify(spec.engine).with_context(context)?;
        runtime::check_interrupt()?;
        backend.info.engine = Some(backend.engine);
        backend.info.settings.extend(spec.settings.clone());
        if spec.context.is_some() {
            (backend.info.context, backend.info.max_prompt) = (spec.context, None);
        }
        backend.model_sources.extend(backend.info.model.clone());
        Ok(backend)
    }

    /// A route that answers at once and starts no work.
    pub(super) fn cheap_route(&self) -> reqwest::Url {
        if self.engine == Engine::Triton { self.http.address.route("v2") } else { self.http.address.api("models") }
    }

    /// A server that is merely overloaded still answers, if only to refuse.
    pub fn is_alive(&self) -> bool {
        self.http.get(self.cheap_route()).is_ok_and(|answer| !matches!(answer.status, 500 | 502 | 504))
    }

    fn identify(&mut self, stated: Option<Engine>) -> Result<()> {
        let listing = self.list_models()?;
        let models = listing.json().and_then(|listing| listing["data"].as_array().cloned());
        let is_triton = || self.http.get_json("v2").is_some_and(|server| server["name"] == "triton");
        if stated == Some(Engine::Triton) || (stated.is_none() && models.is_none() && is_triton()) {
            return self.read_triton();
        }
        check_admitted(&listing)?;
        match listing.status {
            300..=399 => bail!("{}", listing.complaint()),
            500.. => bail!(NotReady(format!("{}; has the server finished starting?", listing.complaint()))),
            _ => ensure!(
                models.is_some() || stated.is_some() || self.info.model.is_some(),
                "/v1/models lists no models (HTTP {}); check the URL's path, or state engine= and model=",
                listing.status
            ),
        }
        let models = models.unwrap_or_default();
        self.engine = stated.unwrap_or(match models.first().and_then(|model| model["owned_by"].as_str()) {
            Some("vllm") => Engine::Vllm,
            Some("sglang") => Engine::Sglang,
            Some("tensorrt_llm") => Engine::Trtllm,
            Some("llamacpp") => Engine::Llamacpp,
            Some("paribench") => Engine::Embedded,
            _ => Engine::Openai,
        });
        let model = self.choose_model(&models)?;
        self.info.context = model["max_model_len"].as_u64().or(model["context_length"].as_u64());
        self.model_sources.extend(model["root"].as_str().map(String::from));
        match self.engine {
            Engine::Vllm => self.read_vllm(),
            Engine::Sglang | Engine::SglangNative => self.read_sglang(),
            Engine::Llamacpp => self.read_llamacpp(&model["meta"])?,
            Engine::Trtllm | Engine::Embedded => self.read_version("version"),
            Engine::Openai | Engine::Triton => self.read_version("api/version"),
        }
        self.set("quantization", &model["quantization"]);
        Ok(())
    }

    fn list_models(&mut self) -> Result<Answer> {
        let listing = self.http.get(self.http.address.api("models")).map_err(|error| {
            let advice = if error.to_string().contains("certificate") {
                "give its CA with ca-file=FILE"
            } else {
                "check the URL, and that the server has finished starting"
            };
            anyhow!(NotReady(format!("cannot reach it ({error}); {advice}")))
        })?;
        if listing.status == 404
            && let Ok(unversioned) = self.http.get(self.http.address.route("models"))
            && unversioned.json().is_some_and(|listing| listing["data"].is_array())
        {
            self.http.address.versioned = false;
            return Ok(unversioned);
        }
        Ok(listing)
    }

    fn choose_model(&mut self, models: &[Value]) -> Result<Value> {
        let names = || models.iter().filter_map(|model| model["id"].as_str()).take(20).collect::<Vec<_>>().join(", ");
        let plain = self.engine == Engine::Openai;
        if let Some(wanted) = &self.info.model {
            let named = |model: &&Value| {
                model["id"] == **wanted
                    || model["aliases"].as_array().is_some_and(|aliases| aliases.contains(&json!(wanted)))
            };
            let found = models.iter().find(named);
            // Some engines serve any name, which would put the wrong model in the report. Gateways list incompletely.
            ensure!(
                found.is_some() || plain || models.is_empty(),
                "it serves no model `{wanted}`; use one of: {}",
                names()
            );
            return Ok(found.cloned().unwrap_or_default());
        }
        ensure!(!plain || models.len() < 2, "it serves several models; choose with model=NAME from: {}", names());
        let first = models.first().cloned().unwrap_or_default();
        self.info.model = first["id"].as_str().map(String::from);
        ensure!(
            self.info.model.is_some() || self.engine == Engine::SglangNative,
            "it names no model; state one with model=NAME"
        );
        Ok(first)
    }

    fn set(&mut self, setting: &str, value: &Value) {
        let text = plain_text(value);
        if !matches!(text.as_str(), "null" | "false" | "" | "none" | "None") {
            self.info.settings.insert(setting.into(), text);
        }
    }

    fn read_version(&mut self, route: &str) {
        self.info.version = self.http.get_json(route).and_then(|server| server["version"].as_str().map(String::from));
    }

    fn read_vllm(&mut self) {
        self.read_version("version");
        if let Some(metrics) = self.scrape() {
            self.set("speculation", &json!(metrics.mentions("vllm:spec_decode_").then_some("on")));
            self.set("kv_cache_dtype", &json!(metrics.label("vllm:cache_config_info", "cache_dtype")));
        }
        // Only in dev mode.
        let mut url = self.http.address.route("server_info");
        url.query_pairs_mut().append_pair("config_format", "json");
        let info = self.http.get(url).ok().and_then(|answer| answer.json()).unwrap_or_default();
        let config = &info["vllm_config"];
        self.set(
            "dtype",
            &json!(config["model_config"]["dtype"].as_str().map(|dtype| dtype.trim_start_matches("torch."))),
        );
        self.set("quantization", &config["model_config"]["quantization"]);
        self.set("speculation", &config["speculative_config"]["method"]);
        self.set("tensor_parallel", &config["parallel_config"]["tensor_parallel_size"]);
    }

    fn read_sglang(&mut self) {
        let info =
            self.http.get_json("server_info").or_else(|| self.http.get_json("get_server_info")).unwrap_or_default();
        self.info.version = info["version"].as_str().map(String::from);
        self.info.context = info["max_req_len"].as_u64().or(self.info.context);
        self.info.max_prompt = info["max_req_input_len"].as_u64();
        self.model_sources.extend(info["tokenizer_path"].as_str().map(String::from));
        for (setting, key) in [
            ("dtype", "dtype"),
            ("quantization", "quantization"),
            ("kv_cache_dtype", "kv_cache_dtype"),
            ("speculation", "speculative_algorithm"),
            ("tensor_parallel", "tp_size"),
            ("deterministic", "enable_deterministic_inference"),
            ("auto_truncate", "allow_auto_truncate"),
        ] {
            self.set(setting, &info[key]);
        }
        if self.engine == Engine::SglangNative {
            self.dialect = Dialect::SglangNative { cumulative: info["incremental_streaming_output"] != true };
        }
    }

    fn read_llamacpp(&mut self, meta: &Value) -> Result<()> {
        let props = self.http.get(self.http.address.route("props"))?;
        // It lists its models without a key.
        check_admitted(&props)?;
        let props = props.json().unwrap_or_default();
        let defaults = &props["default_generation_settings"];
        self.info.version = props["build_info"].as_str().map(String::from);
        self.info.context = defaults["n_ctx"].as_u64().or(meta["n_ctx"].as_u64());
        self.set("weights", &json!(props["model_path"].as_str().and_then(|path| path.rsplit(['/', '\\']).next())));
        self.set("slots", &props["total_slots"]);
        self.set("speculation", &defaults["params"]["speculative.types"]);
        Ok(())
    }

    fn read_triton(&mut self) -> Result<()> {
        self.engine = Engine::Triton;
        self.read_version("v2");
        let names = self.info.model.clone().map_or_else(|| self.triton_models(), |model| vec![model]);
        let with_layout = |name: &String| {
            let config = self.http.get_json(&format!("v2/models/{name}/config"))?;
            Some((name.clone(), Layout::of(&config)?, config))
        };
        let (name, layout, config) = names.iter().find_map(with_layout).ok_or_else(|| {
            anyhow!(NotReady(format!(
                "none of its models ({}) takes `text_input` and a token limit; name one that does with model=NAME",
                names.join(", ")
            )))
        })?;
        let accumulates = config["parameters"]["accumulate_tokens"]["string_value"].as_str();
        let accumulates = accumulates.is_some_and(|value| matches!(&*value.to_lowercase(), "true" | "yes" | "1" | "t"));
        self.dialect = Dialect::Triton { layout, cumulative: layout == Layout::LlmApi || accumulates };
        self.set("layout", &json!(if layout == Layout::Classic { "classic" } else { "llm-api" }));
        self.info.model = Some(name);
        Ok(())
    }

    fn triton_models(&self) -> Vec<String> {
        let mut names = Vec::from(["ensemble", "tensorrt_llm_bls", "tensorrt_llm"].map(String::from));
        let index =
            self.http.post("v2/repository/index", &json!({"ready": true})).ok().and_then(|answer| answer.json());
        let listed = index.iter().filter_map(Value::as_array).flatten().filter_map(|model| model["name"].as_str());
        let others: Vec<String> = listed.map(String::from).filter(|name| !names.contains(name)).collect();
        names.extend(others);
        names
    }
}
