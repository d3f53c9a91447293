//! A server's routes besides generation: its tokenizer, its cache reset and its profiler.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::Backend;
use crate::record::{Engine, Message, Prompt};

impl Backend {
    fn ask(&self, route: &str, body: &Value) -> Result<Value> {
        let answer = self.http.post(route, body)?;
        answer.json().ok_or_else(|| anyhow!("backend {} refused /{route}: {}", self.name(), answer.complaint()))
    }

    /// The ids that the server would make of this prompt, special tokens included.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let model = self.model();
        let mut reply = match (self.engine, prompt) {
            (_, Prompt::Ids(ids)) => return Ok(ids.clone()),
            (Engine::Llamacpp, Prompt::Text(text)) => {
                self.ask("tokenize", &json!({"content": text, "add_special": true}))?
            }
            (Engine::Llamacpp, Prompt::Messages(messages)) => {
                return self.tokenize(&Prompt::Text(self.apply_template(messages)?));
            }
            (Engine::Trtllm, Prompt::Text(text)) => self.ask("_internal/tokenize", &json!({"prompt": text}))?,
            (Engine::Trtllm | Engine::Triton, _) => {
                bail!("backend {} has no route to tokenize this prompt", self.name())
            }
            (_, Prompt::Text(text)) => {
                self.ask("tokenize", &json!({"model": model, "prompt": text, "add_special_tokens": true}))?
            }
            (_, Prompt::Messages(messages)) => {
                let mut body = json!({"model": model, "messages": messages, "add_generation_prompt": true});
                if let Some(options) = self.extra_body.get("chat_template_kwargs") {
                    body["chat_template_kwargs"] = options.clone();
                }
                self.ask("tokenize", &body)?
            }
        };
        let ids = reply.get_mut("tokens").and_then(|tokens| serde_json::from_value(tokens.take()).ok());
        ids.ok_or_else(|| anyhow!("backend {} gave no token ids on its tokenize route", self.name()))
    }

    fn apply_template(&self, messages: &[Message]) -> Result<String> {
        let options = self.extra_body.get("chat_template_kwargs").cloned().unwrap_or(json!({}));
        let reply = self.ask("apply-template", &json!({"messages": messages, "chat_template_kwargs": options}))?;
        reply["prompt"]
            .as_str()
            .map(String::from)
            .ok_or_else(|| anyhow!("backend {} applied no chat template", self.name()))
    }

    pub fn detokenize(&self, ids: &[u32]) -> Option<String> {
        let reply = self
            .ask("detokenize", &json!({"model": self.model(), "tokens": ids, "skip_special_tokens": false}))
            .ok()?;
        ["prompt", "text", "content"].into_iter().find_map(|key| reply[key].as_str()).map(String::from)
    }

    /// How `--cache cold` keeps this server's cache out of the timings, if it can.
    pub fn cold_cache_means(&self) -> Option<&'static str> {
        match self.engine {
            Engine::Vllm | Engine::Sglang | Engine::SglangNative => Some("cache_salt"),
            Engine::Trtllm => Some("cache_salt, on chat only"),
            Engine::Llamacpp => Some("cache_prompt: false"),
            Engine::Embedded => Some("it has no prefix cache"),
            Engine::Triton | Engine::Openai => None,
        }
    }

    fn lists_route(&self, route: &str) -> Option<bool> {
        Some(self.http.get_json("openapi.json")?["paths"].as_object()?.contains_key(route))
    }

    pub fn check_can_flush(&self) -> Result<()> {
        match self.engine {
            Engine::Sglang | Engine::SglangNative => Ok(()),
            Engine::Vllm if self.lists_route("/reset_prefix_cache") != Some(false) => Ok(()),
            Engine::Vllm => bail!(
                "backend {} resets its cache only when started with VLLM_SERVER_DEV_MODE=1; or use --cache cold",
                self.name()
            ),
            engine => bail!("backend {} ({engine}) has no cache reset; use --cache cold or --cache nonce", self.name()),
        }
    }

    pub fn flush_cache(&self) -> Result<()> {
        let route = if self.engine == Engine::Vllm { "reset_prefix_cache" } else { "flush_cache" };
        // Both refuse while requests run, and the last one may take a moment to be released.
        let mut complaint = String::new();
        for _ in 0..5 {
            let answer = self.http.post_as_admin(route, &json!({}))?;
            if answer.status == 200 && answer.json().is_none_or(|reply| reply["success"] != false) {
                return Ok(());
            }
            complaint = answer.complaint();
            crate::runtime::sleep(std::time::Duration::from_millis(200))?;
        }
        bail!(
            "backend {} did not reset its cache ({complaint}); stop its other traffic, or use --cache cold",
            self.name()
        )
    }

    pub fn check_can_profile(&self) -> Result<()> {
        let name = self.name();
        match self.engine {
            Engine::Vllm | Engine::Trtllm => ensure!(
                self.lists_route("/start_profile") != Some(false),
                "backend {name} has no profiler route; start vLLM with --profiler-config, or use a newer trtllm-serve"
            ),
            Engine::Sglang | Engine::SglangNative => {
                // Releases that know no admin key need none.
                let key = self.http.get_json("server_info").and_then(|info| info.get("admin_api_key").cloned());
                ensure!(
                    key.is_none_or(|key| !key.is_null() && self.http.has_admin_key()),
                    "backend {name} profiles only when started with --admin-api-key; name that key's variable with admin-key-env=NAME"
                );
            }
            engine => bail!("backend {name} ({engine}) has no profiler; leave out --profile"),
        }
        Ok(())
    }

    /// vLLM takes its folder at launch, not here.
    pub fn start_profile(&self, folder: Option<&str>) -> Result<()> {
        let body =
            folder.filter(|_| self.engine != Engine::Vllm).map_or(json!({}), |folder| json!({"output_dir": folder}));
        self.command_profiler("start_profile", &body)
    }

    pub fn stop_profile(&self) -> Result<()> {
        self.command_profiler("stop_profile", &json!({}))
    }

    fn command_profiler(&self, route: &str, body: &Value) -> Result<()> {
        let answer = self.http.post_as_admin(route, body)?;
        ensure!(answer.status == 200, "backend {} refused /{route}: {}", self.name(), answer.complaint());
        Ok(())
    }
}
