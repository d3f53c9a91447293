//! The flags that say which server to measure, and how to ask it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::sampling::RequestFields;
use crate::backend::{self, BackendSpec};
use crate::config::{self, Flags, TaskFlags, parse};
use crate::model::Route;
use crate::servers;

const KEY_VARIABLE: &str = "OPENAI_API_KEY";

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The server's URL, in place of --host and --port
    #[arg(long, visible_alias = "url", value_name = "URL")]
    base_url: Option<String>,
    /// [default: 127.0.0.1]
    #[arg(long)]
    host: Option<String>,
    /// [default: 8000, or that of the --launch command]
    #[arg(long)]
    port: Option<u16>,
    /// Start the server with this shell command, and stop it afterwards
    #[arg(long, value_name = "COMMAND")]
    launch: Option<String>,
    /// openai, vllm, openai-chat or sglang; the engine itself is found by probing
    #[arg(long, alias = "endpoint-type", default_value = "openai")]
    pub backend: String,
    /// /v1/completions, /v1/chat/completions, /v1/responses or /v1/messages [default: the task's]
    #[arg(long)]
    endpoint: Option<String>,
    /// [default: the one that is served]
    #[arg(long)]
    model: Option<String>,
    /// The route, in place of --endpoint
    #[arg(long, value_parser = parse::api())]
    api: Option<Route>,
    /// Deal the requests among these adapters, in turn
    #[arg(long, value_name = "NAME", num_args = 1..)]
    lora_modules: Vec<String>,
    /// The name to send, if it is not --model
    #[arg(long, value_name = "NAME")]
    served_model_name: Option<String>,
    /// [default: the model's]
    #[arg(long, value_name = "DIR|REPO")]
    pub tokenizer: Option<String>,
    /// Headers for every request; OPENAI_API_KEY is sent too, if it is set
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    header: Vec<String>,
    /// Wait this long for the server to be ready
    #[arg(long, default_value = "0", value_name = "SECONDS")]
    ready_check_timeout_sec: u32,
    /// [default: 0, greedy; vLLM's client leaves it to the server]
    #[arg(long, value_parser = parse::temperature)]
    temperature: Option<f64>,
    /// [default: 1]
    #[arg(long, value_parser = parse::share)]
    top_p: Option<f64>,
    /// For the prompts and the arrivals
    #[arg(long, default_value = "0")]
    seed: u64,
    /// Add an untimed pass under the server's profiler
    #[arg(long)]
    profile: bool,
    /// The run folder [default: a new one under reports/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    // Taken, so that scripts run unchanged; they ask for nothing that we would otherwise do.
    #[arg(long, hide = true)]
    trust_remote_code: bool,
    #[arg(long, hide = true)]
    disable_tqdm: bool,
    #[arg(long, hide = true)]
    tokenizer_mode: Option<String>,
    #[arg(long, hide = true)]
    request_id_prefix: Option<String>,
    #[command(flatten)]
    fields: RequestFields,
}

impl ServerFlags {
    /// The OpenAI route that --endpoint names, or else nothing.
    fn openai_route(&self) -> &str {
        match &self.endpoint {
            Some(endpoint)
                if ["/completions", "/responses", "/messages"]
                    .iter()
                    .any(|own| endpoint.ends_with(own)) =>
            {
                endpoint
            }
            _ => "",
        }
    }

    /// The engine for the server's own route, if it has one and --endpoint names no other.
    fn native_engine(&self) -> Option<&'static str> {
        if !self.openai_route().is_empty() {
            return None;
        }
        backend::native_engine(&self.backend)
    }

    pub fn is_native(&self) -> bool {
        self.native_engine().is_some()
    }

    fn url(&self) -> Result<String> {
        let url = match (&self.base_url, &self.launch) {
            (Some(url), _) => url.clone(),
            (None, Some(command)) if self.port.is_none() && command.contains("--port") => {
                config::launched_by(command)?.url
            }
            _ => format!(
                "http://{}:{}",
                self.host.as_deref().unwrap_or("127.0.0.1"),
                self.port.unwrap_or(8000)
            ),
        };
        let route = self.openai_route();
        let mut base = url.trim_end_matches('/');
        if route.starts_with("/v1") {
            base = base.trim_end_matches("/v1");
        }
        Ok(format!("{base}{route}"))
    }

    fn spec(&self) -> Result<BackendSpec> {
        let mut spec = BackendSpec::new("server", &self.url()?);
        spec.model = self.served_model_name.clone().or(self.model.clone());
        spec.engine = self.native_engine().map(String::from);
        if std::env::var(KEY_VARIABLE).is_ok_and(|key| !key.trim().is_empty()) {
            spec.api_key_env = Some(KEY_VARIABLE.into());
        }
        for header in &self.header {
            let (name, value) = header
                .split_once('=')
                .context("write each --header as NAME=VALUE")?;
            spec.headers.push((name.trim().into(), value.trim().into()));
        }
        Ok(spec)
    }

    fn api(&self) -> Result<Option<Route>> {
        match (self.backend.as_str(), self.endpoint.as_deref()) {
            (_, Some(endpoint)) if endpoint.ends_with("/responses") => Ok(Some(Route::Responses)),
            (_, Some(endpoint)) if endpoint.ends_with("/messages") => Ok(Some(Route::Messages)),
            (_, Some(endpoint)) if endpoint.ends_with("/chat/completions") => Ok(Some(Route::Chat)),
            (_, Some(endpoint))
                if !endpoint.ends_with("/completions") && endpoint != "/generate" =>
            {
                bail!(
                    "--endpoint {endpoint} generates no text; use /v1/completions or \
                     /v1/chat/completions"
                )
            }
            ("openai-chat" | "vllm-chat" | "sglang-oai-chat", _) => Ok(Some(Route::Chat)),
            // vLLM sends a chat task to this route with its template applied, which is what the
            // chat route does.
            ("openai" | "vllm" | "sglang" | "sglang-oai" | "llama.cpp", _) => Ok(None),
            (other, _) => bail!(
                "--backend {other} is not a text generation server; use openai, openai-chat or \
                 sglang"
            ),
        }
    }

    pub fn settings(&self) -> Result<Flags> {
        // With another name to send, --model can only be meant for its tokenizer.
        let model_as_tokenizer = self.served_model_name.as_ref().and(self.model.clone());
        let spec = self.spec()?;
        if self.launch.is_none() {
            let limit = Duration::from_secs(self.ready_check_timeout_sec.into());
            servers::wait_until_ready(&spec, limit)?;
        }
        Ok(Flags {
            extra_body: self.fields.extra_body(self.is_native()),
            backend: vec![spec],
            launch: self.launch.clone(),
            tokenizer: self.tokenizer.clone().or(model_as_tokenizer),
            options: TaskFlags {
                api: self.api.or(self.api()?),
                adapters: self.lora_modules.clone(),
                ..TaskFlags::default()
            },
            temperature: self.temperature,
            top_p: self.top_p,
            seed: Some(self.seed),
            profile: self.profile,
            out: self.out.clone(),
            ..Flags::default()
        })
    }
}
