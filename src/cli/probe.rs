use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::console;
use super::exit::Exit;
use super::output::PlainFormat;
use crate::backend::{self, BackendSpec, Sampling};
use crate::config::{Flags, Settings};
use crate::model::{ChatInput, ColdCache, Prompt, plain_text};
use crate::report::visible;
use crate::store::pretty_json;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench probe http://localhost:8000,api-key-env=VLLM_API_KEY"
)]
pub struct Probe {
    /// The server, with any of the keys that --backend takes
    #[arg(value_name = "URL[,KEY=VALUE...]")]
    url: String,
    /// What to print
    #[arg(long, value_enum, default_value_t, help_heading = "Output")]
    format: PlainFormat,
}

impl Probe {
    pub fn execute(self) -> Result<Exit> {
        let spec: BackendSpec = format!("probed={}", self.url)
            .parse()
            .map_err(|why: String| anyhow!(why))?;
        let backend = backend::probe(
            &spec,
            &Sampling {
                temperature: 0.0,
                top_p: 1.0,
            },
            Duration::from_secs(10),
        )?;
        let info = backend.info();
        let patient = Settings::of(&Flags {
            timeout: Some(60.0),
            ..Flags::default()
        });
        let facts = json!({
            "url": info.url,
            "engine": info.engine,
            "version": info.version,
            "model": info.model,
            "context": info.context,
            "kv_tokens": info.kv_tokens,
            "adapters": info.adapters,
            "settings": info.settings,
            "thinks": backend.thinks(patient.timeouts),
            "chat_route": backend.capabilities().chat == ChatInput::Messages,
            "tokenize_route": backend.tokenize(&Prompt::text("a".into())).is_ok(),
            "counters": backend.counters().is_some(),
            "cold_cache_by": cold_cache_means(backend.capabilities().cold_cache),
            "cache_flush": backend.check_can_flush().is_ok(),
            "profiler": backend.check_can_profile().is_ok(),
        });
        console::print(&if self.format == PlainFormat::Json {
            pretty_json(&facts)?
        } else {
            lines(&facts)
        })
        .map(|()| Exit::Done)
    }
}

fn lines(facts: &Value) -> String {
    let line = |(name, value): (&String, &Value)| {
        let text = match value {
            Value::Object(_) => return lines(value),
            Value::Null => "unknown".into(),
            Value::Array(names) if names.is_empty() => "none".into(),
            Value::Array(names) => Vec::from_iter(names.iter().map(plain_text)).join(", "),
            Value::Bool(has) => if *has { "yes" } else { "no" }.into(),
            other => plain_text(other),
        };
        visible(&format!("{:17}{text}\n", name.replace('_', " ")))
    };
    facts.as_object().into_iter().flatten().map(line).collect()
}

fn cold_cache_means(means: ColdCache) -> &'static str {
    match means {
        ColdCache::Salt => "cache_salt",
        ColdCache::SaltOnChat => "cache_salt, on chat only",
        ColdCache::Switch => "cache_prompt: false",
        ColdCache::NoCache => "it has no prefix cache",
        ColdCache::Unsupported | ColdCache::Unknown => "a nonce in each prompt",
    }
}
