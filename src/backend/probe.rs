//! Finds out what a server is, through routes that generate nothing.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::credentials;
use super::engines::{self, Engine, ModelListing};
use super::http::address::{Address, without_secrets};
use super::http::client::{CallReply, Http};
use super::http::transport::Unanswered;
use super::probed::Backend;
use super::request::Sampling;
use super::server::{Dialect, NotReady, Server, check_admitted};
use super::spec::BackendSpec;
use super::wire::format::Wire;
use crate::json::items;
use crate::model::{BackendInfo, Capabilities, ChatInput, ColdCache};
use crate::runtime;

/// Whether anything accepts connections at the URL's host and port.
pub fn answers_at(url: &str) -> Result<bool> {
    let address = Address::parse(url)?;
    let found = (address.host(), address.port()).to_socket_addrs();
    let mut sockets = found.unwrap_or_default();
    Ok(sockets.any(|socket| TcpStream::connect_timeout(&socket, Duration::from_secs(1)).is_ok()))
}

/// `sampling` is stored with the backend's description.
pub fn probe(
    spec: &BackendSpec,
    sampling: &Sampling,
    connect_timeout: Duration,
) -> Result<Backend> {
    spec.remember_secrets();
    let context = || format!("backend {} at {}", spec.name, without_secrets(&spec.url));
    let mut server = connect(spec, connect_timeout).with_context(context)?;
    let engine = identify(&mut server, spec.engine.as_deref()).with_context(context)?;
    runtime::check_interrupt()?;

    server.info.engine = Some(engine.name().into());
    server.info.settings.extend(spec.without_secrets().settings);
    if spec.context.is_some() {
        server.info.context = spec.context;
        server.info.max_prompt = None;
    }
    // A router tells 0 for a window that it does not know.
    server.info.context = server.info.context.filter(|tokens| *tokens > 0);
    server.capabilities.forced_length |= spec.force_length;
    let is_set = |name: &str| server.extra_body.get(name).is_some_and(|own| *own != false);
    // The user's own field would replace the one by which we keep the cache cold.
    if is_set("cache_salt") || is_set("cache_prompt") {
        server.capabilities.cold_cache = ColdCache::Unsupported;
    }
    let cache_field = if server.capabilities.cold_cache == ColdCache::Switch {
        "cache_prompt"
    } else {
        "cache_salt"
    };
    server.capabilities.stays_warm_on = server
        .agents_fields
        .each_ref()
        .map(|known| !known.contains(cache_field));
    server.model_sources.extend(server.info.model.clone());
    server.capabilities.speculation = server.info.settings.contains_key("speculation");
    server.info.capabilities = Some(server.capabilities);
    let dialect = Dialect {
        wire: server.wire,
        known_fields: server.known_fields.clone(),
        agents_fields: server.agents_fields.clone(),
        unversioned: !server.http.address.versioned,
    };
    if dialect != Dialect::default() {
        server.info.dialect = json!(dialect);
    }
    Ok(Backend::new(server, engine, sampling))
}

/// A backend as a run stored it, to tell what it was sent. The server is not reached, and need not
/// be up.
pub fn restore(spec: &BackendSpec, info: &BackendInfo, sampling: &Sampling) -> Result<Backend> {
    let engine = engines::named(info.engine.as_deref().context("it was never reached")?)?;
    let http = Http::new(&spec.url, HeaderMap::new(), None, None, Duration::ZERO)?;
    let mut server = server_of(spec, http);
    let dialect = Dialect::deserialize(&info.dialect).unwrap_or_default();
    ensure!(
        dialect.wire != Wire::OpenAi || engine.capabilities().chat == ChatInput::Messages,
        "its run does not say which form of request it took; run it again"
    );
    server.info = info.clone();
    server.capabilities = engines::capabilities(info);
    server.wire = dialect.wire;
    server.known_fields = dialect.known_fields;
    server.agents_fields = dialect.agents_fields;
    server.http.address.versioned = !dialect.unversioned;
    Ok(Backend::new(server, engine, sampling))
}

fn connect(spec: &BackendSpec, connect_timeout: Duration) -> Result<Server> {
    let (headers, admin_key) = (credentials::headers(spec)?, credentials::admin_key(spec)?);
    let ca_file = spec.ca_file.as_deref();
    let http = Http::new(&spec.url, headers, admin_key, ca_file, connect_timeout)?;
    Ok(server_of(spec, http))
}

fn server_of(spec: &BackendSpec, http: Http) -> Server {
    let mut extra_body = spec.extra_body.clone();
    for field in &spec.remove_fields {
        extra_body.insert(field.clone(), Value::Null);
    }
    let usual_limit = if http.address.host() == "api.openai.com" {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    Server {
        description: Default::default(),
        spec: spec.clone(),
        http,
        info: BackendInfo {
            name: spec.name.clone(),
            url: Some(without_secrets(&spec.url)),
            model: spec.model.clone(),
            ..BackendInfo::default()
        },
        capabilities: Capabilities::default(),
        wire: Wire::OpenAi,
        model_sources: Vec::new(),
        extra_body,
        ranks: None,
        known_fields: [None, None],
        agents_fields: Default::default(),
        limit_field: spec.limit_field.clone().unwrap_or(usual_limit.into()),
    }
}

fn identify(server: &mut Server, stated: Option<&str>) -> Result<&'static dyn Engine> {
    let listing = list_models(&mut server.http)?;
    let listed = listing.json().unwrap_or_default();
    let models = listed["data"].as_array().map(Vec::as_slice);
    let engine = match stated {
        Some(name) => engines::named(name)?,
        None => engines::recognise(server, models),
    };
    server.capabilities = engine.capabilities();
    if engine.model_listing() == ModelListing::Absent {
        engine.inspect(server, &Value::Null)?;
        return Ok(engine);
    }

    check_admitted(&listing)?;
    match listing.status {
        300..=399 => bail!("{}", listing.complaint()),
        500.. => bail!(NotReady(format!(
            "{}; has the server finished starting?",
            listing.complaint()
        ))),
        _ => ensure!(
            models.is_some() || stated.is_some() || server.info.model.is_some(),
            "/v1/models lists no models (HTTP {}); check the URL's path, or state engine= and \
             model=",
            listing.status
        ),
    }
    let models = models.unwrap_or_default();
    let adapters = models.iter().filter(|model| is_adapter(model));
    server.info.adapters = adapters
        .filter_map(|model| Some(model["id"].as_str()?.to_owned()))
        .collect();
    let was_named = server.info.model.is_some();
    let mut model = choose_model(server, engine, models)?;
    // Not every server marks its adapters, but another name for the model has the same root.
    let is_unmarked = |other: &&Value| {
        !was_named
            && !is_adapter(other)
            && other["id"] != model["id"]
            && other["status"].is_null()
            && (other["root"].is_null() || other["root"] != model["root"])
    };
    let unmarked = models
        .iter()
        .filter(is_unmarked)
        .filter_map(|own| own["id"].as_str());
    server.info.adapters.extend(unmarked.map(String::from));
    // An adapter has the window and the tokenizer of its model.
    if let Some(parent) = models
        .iter()
        .find(|own| is_adapter(&model) && own["id"] == model["parent"])
    {
        model = parent.clone();
    }
    server.info.context = model["max_model_len"]
        .as_u64()
        .or(model["context_length"].as_u64())
        .or(model["context_window"].as_u64());
    if let Some(root) = model["root"].as_str() {
        server.model_sources.push(root.into());
    }
    engine.inspect(server, &model)?;
    server.agents_fields = engine.agents_fields(server);
    server.note_setting("quantization", &model["quantization"]);
    Ok(engine)
}

fn list_models(http: &mut Http) -> Result<CallReply> {
    let listing = match http.get(http.address.api("models")) {
        Ok(listing) => listing,
        Err(error) => {
            let advice = match error.downcast_ref::<Unanswered>() {
                Some(error) if error.untrusted_certificate => "give its CA with ca-file=FILE",
                _ => "check the URL, and that the server has finished starting",
            };
            bail!(NotReady(format!("cannot reach it ({error}); {advice}")));
        }
    };
    if listing.status == 404
        && let Ok(unversioned) = http.get(http.address.route("models"))
        && unversioned.json().unwrap_or_default()["data"].is_array()
    {
        http.address.versioned = false;
        return Ok(unversioned);
    }
    Ok(listing)
}

/// Returns the model's entry in the list, which is null if it has none.
fn choose_model(server: &mut Server, engine: &dyn Engine, models: &[Value]) -> Result<Value> {
    let listing = engine.model_listing();
    let ids = models.iter().filter_map(|model| model["id"].as_str());
    let names = Vec::from_iter(ids.take(20)).join(", ");

    if let Some(wanted) = &server.info.model {
        for model in models {
            if model["id"] == **wanted || items(&model["aliases"]).contains(&json!(wanted)) {
                return Ok(model.clone());
            }
        }
        // Some engines serve any name, which would put the wrong model in the report.
        ensure!(
            listing == ModelListing::Partial || models.is_empty(),
            "it serves no model `{wanted}`; use one of: {names}"
        );
        return Ok(Value::Null);
    }

    let models = &Vec::from_iter(models.iter().filter(|model| !is_adapter(model)).cloned());
    ensure!(
        listing != ModelListing::Partial || models.len() < 2,
        "it serves several models; choose with model=NAME from: {names}"
    );
    let first = engine
        .usual_model(models)
        .map_err(|error| anyhow::anyhow!("{error}; choose with model=NAME from: {names}"))?
        .cloned()
        .unwrap_or_default();
    server.info.model = first["id"].as_str().map(String::from);
    ensure!(
        server.info.model.is_some() || listing == ModelListing::Optional,
        "it names no model; state one with model=NAME"
    );
    Ok(first)
}

fn is_adapter(model: &Value) -> bool {
    model["parent"].is_string() && model["parent"] != model["id"]
}
