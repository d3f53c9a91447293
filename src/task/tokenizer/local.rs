//! A model's `tokenizer.json` and chat template, from a folder or the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::chat_template::ChatTemplate;
use crate::hub::Repo;
use crate::model::{Api, Input, Prompt};
use crate::progress::Progress;

const TOKENIZER_FILE: &str = "tokenizer.json";

pub struct LocalTokenizer {
    tokenizer: tokenizers::Tokenizer,
    chat_template: Option<ChatTemplate>,
    /// Some models have another template for chats with tools.
    tool_template: Option<ChatTemplate>,
    /// Templates take the special tokens from it.
    config: Value,
    /// The text of the token that encoding puts first, if it does.
    added_bos: Option<String>,
    /// Variables for the chat template, as in `chat_template_kwargs`.
    pub chat_options: Map<String, Value>,
}

fn is_repo_name(source: &str) -> bool {
    let plain = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    source.split('/').count() <= 2 && source.split('/').all(plain)
}

/// For a name that a server gave: a bare alias is not worth asking the hub about.
pub fn may_hold_tokenizer(source: &str) -> bool {
    let on_the_hub = source.contains('/') && is_repo_name(source) && !source.ends_with(".gguf");
    on_the_hub || Path::new(source).join(TOKENIZER_FILE).is_file()
}

/// A configuration has one template, or a list of them by name.
fn template_in(config: &Value) -> Option<String> {
    let only_one = config["chat_template"].as_str().map(String::from);
    only_one.or_else(|| named_template(config, "default"))
}

fn named_template(config: &Value, name: &str) -> Option<String> {
    let entry = config["chat_template"]
        .as_array()?
        .iter()
        .find(|entry| entry["name"] == name)?;
    entry["template"].as_str().map(String::from)
}

impl LocalTokenizer {
    /// `source` is a folder, a `tokenizer.json`, or a repository on the hub.
    pub fn load(source: &str, progress: &Progress) -> Result<LocalTokenizer> {
        let path = Path::new(source);
        let advice =
            "give --tokenizer a folder that holds tokenizer.json, or a model's name on the hub";
        let loaded = if path.exists() {
            let file = if path.is_dir() {
                path.join(TOKENIZER_FILE)
            } else {
                path.into()
            };
            LocalTokenizer::read(&file, |name| {
                Some(file.with_file_name(name)).filter(|path| path.is_file())
            })
        } else {
            ensure!(
                is_repo_name(source),
                "there is no tokenizer at {source}; {advice}"
            );
            let repo = Repo::model(source)?;
            repo.download(TOKENIZER_FILE, progress).and_then(|file| {
                LocalTokenizer::read(&file, |name| repo.download(name, progress).ok())
            })
        };
        loaded.with_context(|| format!("cannot load the tokenizer {source} ({advice})"))
    }

    fn read(file: &Path, beside: impl Fn(&str) -> Option<PathBuf>) -> Result<LocalTokenizer> {
        let mut tokenizer = tokenizers::Tokenizer::from_file(file)
            .map_err(|error| anyhow!("{}: {error}", file.display()))?;
        // Some files ask for these, and every long prompt would then count the same.
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(anyhow::Error::from_boxed)?;
        let json_beside = |name: &str| match beside(name) {
            Some(path) => serde_json::from_reader(crate::text_file::open(&path)?)
                .with_context(|| path.display().to_string()),
            None => Ok(Map::new()),
        };
        let mut config = json_beside("tokenizer_config.json")?;
        // Older models keep their special tokens in a file of their own.
        if !config.contains_key("added_tokens_decoder") {
            config.extend(json_beside("special_tokens_map.json")?);
        }
        let config = Value::Object(config);
        // As in `transformers`, a template in a file of its own comes first.
        let mut source = beside("chat_template.jinja")
            .map(|path| crate::text_file::read(&path))
            .transpose()?
            .or_else(|| template_in(&config));
        if source.is_none() {
            source = template_in(&json_beside("chat_template.json")?.into());
        }
        let chat_template = source.map(|source| ChatTemplate::new(source, &config));
        let tool_template =
            named_template(&config, "tool_use").map(|source| ChatTemplate::new(source, &config));
        let mut local = LocalTokenizer {
            tokenizer,
            chat_template,
            tool_template,
            config,
            added_bos: None,
            chat_options: Map::new(),
        };
        let (with, without) = (local.encode("a", true)?, local.encode("a", false)?);
        local.added_bos = with
            .first()
            .filter(|first| Some(*first) != without.first())
            .and_then(|id| local.tokenizer.id_to_token(*id));
        Ok(local)
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self
            .tokenizer
            .encode_fast(text, add_special_tokens)
            .map_err(|error| anyhow!("cannot tokenize: {error}"))?;
        Ok(encoding.get_ids().to_vec())
    }

    pub fn encode_prompt(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        match &prompt.input {
            Input::Text(text) => self.encode(text, true),
            Input::Messages(_) => self.encode(&self.render_chat(prompt)?, false),
            Input::Ids(ids) => Ok(ids.clone()),
        }
    }

    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        self.tokenizer
            .decode(ids, skip_special_tokens)
            .map_err(|error| anyhow!("cannot decode: {error}"))
    }

    pub fn use_chat_template(&mut self, source: &str) {
        self.chat_template = Some(ChatTemplate::new(source.into(), &self.config));
        self.tool_template = None;
    }

    /// A template may be missing, or use what our Jinja lacks.
    pub fn can_render_chats(&self) -> bool {
        self.render_chat(&Prompt::new(Api::Chat, "a".into()))
            .is_ok()
    }

    pub fn render_chat(&self, prompt: &Prompt) -> Result<String> {
        let template = match &self.tool_template {
            Some(template) if prompt.fields.contains_key("tools") => Some(template),
            _ => self.chat_template.as_ref(),
        };
        let template = template.context(
            "the tokenizer has no chat template; use --api completions, or another --tokenizer",
        )?;
        template.render(prompt, &self.chat_options)
    }

    /// Routes for text add the beginning-of-sequence token themselves, so one in the text would be
    /// a second.
    pub fn without_added_bos<'a>(&self, text: &'a str) -> &'a str {
        self.added_bos
            .as_deref()
            .and_then(|bos| text.strip_prefix(bos))
            .unwrap_or(text)
    }

    pub fn token_starts(&self, text: &str) -> Result<Vec<usize>> {
        let encoding = self
            .tokenizer
            .encode(text, false)
            .map_err(|error| anyhow!("cannot tokenize: {error}"))?;
        Ok(encoding
            .get_offsets()
            .iter()
            .map(|(start, _)| text.floor_char_boundary(*start))
            .collect())
    }

    /// The plain lower-case words that begin a word in the vocabulary, in the order of their ids.
    pub fn vocabulary_words(&self) -> Vec<String> {
        let tokens = (0..self.tokenizer.get_vocab_size(false) as u32)
            .filter_map(|id| self.tokenizer.id_to_token(id));
        let word = |token: String| {
            let word = token.strip_prefix(['Ġ', '▁', ' '])?;
            (word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
                .then(|| word.to_owned())
        };
        tokens.filter_map(word).collect()
    }
}
