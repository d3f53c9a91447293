//! A backend as the user describes it, in `--backend` or a suite's `[[backend]]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::engines;
use super::http::address;
use super::request::object;
use crate::model::is_default;
use crate::{lenient, secret, seed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct BackendSpec {
    pub name: String,
    pub url: String,
    #[serde(default, deserialize_with = "known_engine")]
    pub engine: Option<String>,
    pub model: Option<String>,
    #[serde(default, deserialize_with = "lenient::optional_size")]
    pub context: Option<u64>,
    /// How many GPUs serve it, for throughput per GPU.
    #[serde(
        default,
        deserialize_with = "lenient::optional",
        skip_serializing_if = "Option::is_none"
    )]
    pub gpus: Option<NonZeroU32>,
    pub api_key_env: Option<String>,
    /// The key for the profiler and the cache reset, where the engine has one.
    pub admin_key_env: Option<String>,
    /// Header names, and the environment variables that hold their values.
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    /// Headers with their values, as `bench serve --header` gives them. They are never stored.
    #[serde(skip)]
    pub headers: Vec<(String, String)>,
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub extra_body: Map<String, Value>,
    /// Fields of ours to leave out, since TOML has no `null`.
    #[serde(default)]
    pub remove_fields: Vec<String>,
    /// The name of the output limit on the chat route.
    pub limit_field: Option<String>,
    /// Facts that the server does not tell, such as its dtype, for reports.
    #[serde(default, deserialize_with = "lenient::text_map")]
    pub settings: BTreeMap<String, String>,
    /// Send `ignore_eos` to a server of no known engine, such as a router in front of one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_length: bool,
    pub launch: Option<Launch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Launch {
    pub command: String,
    #[serde(default, deserialize_with = "lenient::text_map")]
    pub env: BTreeMap<String, String>,
    pub stop_command: Option<String>,
    /// How many seconds it may take to start.
    #[serde(default, deserialize_with = "lenient::optional")]
    pub ready_timeout: Option<u64>,
    /// Whether to start it afresh each round; true by default.
    pub restart: Option<bool>,
    /// A backend for each combination of values, which replace `{name}`.
    #[serde(default, deserialize_with = "lenient::text_lists")]
    pub matrix: BTreeMap<String, Vec<String>>,
}

impl Launch {
    /// The command with its variables before it.
    pub fn with_variables(&self) -> String {
        let mut text = String::new();
        if !self.env.is_empty() {
            text += "export";
            for (name, value) in &self.env {
                text += &format!(" {name}={}", shlex::try_quote(value).unwrap_or_default());
            }
            text += "; ";
        }
        text + self.command.trim()
    }

    /// The same without secrets.
    pub fn shown(&self) -> String {
        secret::hide_in_command(&self.with_variables())
    }

    /// Its other keys as a suite file has them, without secrets.
    pub fn shown_options(&self) -> Map<String, Value> {
        let mut options = object(serde_json::json!({
            "stop-command": self.stop_command.as_deref().map(secret::hide_in_command),
            "ready-timeout": self.ready_timeout,
            "restart": self.restart,
        }));
        options.retain(|_, value| !value.is_null());
        options
    }

    fn remember_secrets(&self) {
        const SHORTEST_INHERITED: usize = 8;

        for command in [&self.command].into_iter().chain(&self.stop_command) {
            secret::remember_in_command(command);
            for name in secret::variables_in(command) {
                secret::remember(self.env.get(&name).map_or("", String::as_str));
            }
        }
        for (name, value) in &self.env {
            if secret::is_secret_name(name) {
                secret::remember(value);
            }
        }
        // The server inherits our environment, and may print what a variable in its command stood
        // for.
        for (name, value) in std::env::vars_os() {
            let is_secret = name != "PWD" && secret::is_secret_name(&name.to_string_lossy());
            if is_secret && value.len() >= SHORTEST_INHERITED {
                secret::remember(&value.to_string_lossy());
            }
        }
    }
}

impl BackendSpec {
    pub fn new(name: &str, url: &str) -> BackendSpec {
        BackendSpec {
            name: name.into(),
            url: url.into(),
            ..BackendSpec::default()
        }
    }

    /// Call this before anything that may quote these settings is printed or stored.
    pub fn remember_secrets(&self) {
        address::remember_secrets(&self.url);
        secret::remember_in_json(&Value::Object(self.extra_body.clone()));
        let keys = self.api_key_env.iter().chain(&self.admin_key_env);
        for name in keys.chain(self.headers_env.values()) {
            secret::remember(std::env::var(name).unwrap_or_default().trim());
        }
        for (name, value) in &self.settings {
            if secret::is_secret_name(name) {
                secret::remember(value);
            }
        }
        for (_, value) in &self.headers {
            secret::remember(value);
        }
        if let Some(launch) = &self.launch {
            launch.remember_secrets();
        }
    }

    /// The form that is stored in a run folder. A launch's hash lets `resume` tell whether it has
    /// changed.
    pub fn without_secrets(&self) -> BackendSpec {
        let launch = self.launch.as_ref().map(|launch| {
            let mut whole = launch.command.clone();
            for (name, value) in &launch.env {
                if !secret::is_secret_name(name) {
                    whole = format!("{name}={value} {whole}");
                }
            }
            Launch {
                command: format!("{} {}", secret::HIDDEN, seed::hash(secret::scrub(&whole))),
                ..Launch::default()
            }
        });
        let mut extra_body = Value::Object(self.extra_body.clone());
        secret::hide_in_json(&mut extra_body);
        let extra_body = object(extra_body);
        let mut settings = self.settings.clone();
        for (name, value) in &mut settings {
            // A value that was a table is JSON by now.
            if secret::is_secret_name(name) {
                *value = secret::HIDDEN.into();
            } else if let Ok(mut table @ Value::Object(_)) = serde_json::from_str(value) {
                secret::hide_in_json(&mut table);
                *value = table.to_string();
            }
            *value = secret::scrub_settings(value);
        }
        BackendSpec {
            url: address::without_secrets(&self.url),
            launch,
            extra_body,
            settings,
            ..self.clone()
        }
    }

    /// Whether its own fields raise our temperature of 0, or take it away.
    pub fn turns_sampling_on(&self) -> bool {
        let nested = ["sampling_params", "parameters"]
            .into_iter()
            .filter_map(|name| self.extra_body.get(name));
        let mut given = nested
            .filter_map(|fields| fields.get("temperature"))
            .chain(self.extra_body.get("temperature"));
        given.any(|value| value.as_f64() != Some(0.0))
            || self.remove_fields.iter().any(|name| name == "temperature")
    }

    /// Applies `KEY=VALUE`, as `--backend` takes it.
    pub fn set(&mut self, setting: &str) -> Result<(), String> {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let text = Some(value.trim().to_owned()).filter(|text| !text.is_empty());
        let missing = text.is_none();
        match key.trim().replace('_', "-").as_str() {
            "engine" => self.engine = Some(parse_engine(value)?),
            "context" => self.context = Some(lenient::size(value)?),
            "gpus" => match value.trim().parse() {
                Ok(count) => self.gpus = Some(count),
                Err(_) => return Err("`gpus` is a whole number from 1 up, as in gpus=8".into()),
            },
            "model" => self.model = text,
            "api-key-env" => self.api_key_env = text,
            "admin-key-env" => self.admin_key_env = text,
            "ca-file" => self.ca_file = text.map(PathBuf::from),
            "limit-field" => self.limit_field = text,
            _ if key.contains('@') => {
                return Err("a comma in a URL's password must be written as %2C".into());
            }
            _ => {
                return Err(format!(
                    "`{key}` is not a backend key; use engine, model, context, gpus, api-key-env, \
                     admin-key-env, ca-file or limit-field"
                ));
            }
        }
        if missing {
            Err(format!("`{key}` needs a value, as in {key}=VALUE"))
        } else {
            Ok(())
        }
    }
}

fn parse_engine(name: &str) -> Result<String, String> {
    match engines::named(name) {
        Ok(engine) => Ok(engine.name().into()),
        Err(error) => Err(error.to_string()),
    }
}

fn known_engine<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(input)? {
        Some(name) => parse_engine(&name).map(Some).map_err(D::Error::custom),
        None => Ok(None),
    }
}

impl FromStr for BackendSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let first = parts.next().unwrap_or_default();
        let named = first
            .split_once('=')
            .filter(|(name, _)| !name.contains("://"));
        let (name, url) = named.ok_or("write NAME=URL, as in vllm=http://localhost:8000")?;
        let mut spec = BackendSpec::new(name.trim(), url.trim());
        for setting in parts {
            spec.set(setting)?;
        }
        Ok(spec)
    }
}
