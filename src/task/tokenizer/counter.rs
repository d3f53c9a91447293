//! A tokenizer, wherever it is found.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::local::{self, LocalTokenizer};
use crate::backend::Backend;
use crate::model::{Api, Prompt};
use crate::progress::Progress;

enum TokenizerSource {
    Local(Box<LocalTokenizer>),
    Server(Arc<Backend>),
}

pub struct Tokenizer {
    source: TokenizerSource,
    /// A server that tokenizes chats for a local tokenizer that has no template.
    chats_by: Option<Arc<Backend>>,
    /// Servers to ask about a chat that the local template cannot write, as one with tools.
    servers: Vec<Arc<Backend>>,
    pub description: String,
    /// Text that will be put before every prompt, and so belongs in its count.
    pub prefix: Option<String>,
}

impl Tokenizer {
    /// The one that the user named; else the served model's; else a server's own route.
    pub fn find(
        named: Option<&str>,
        backends: &[Arc<Backend>],
        chat_options: &Map<String, Value>,
        progress: &Progress,
    ) -> Result<Option<Tokenizer>> {
        let able_to_tokenize = |prompt: Prompt| {
            let is_able = |backend: &&Arc<Backend>| {
                backend.tokenize(&prompt).is_ok_and(|ids| !ids.is_empty())
            };
            backends.iter().find(is_able).cloned()
        };
        let local = |source: &str, description: String| {
            let mut tokenizer = LocalTokenizer::load(source, progress)?;
            tokenizer.chat_options.clone_from(chat_options);
            let mut chats_by = None;
            if !tokenizer.can_render_chats() {
                chats_by = able_to_tokenize(Prompt::new(Api::Chat, "a b".into()));
            }
            anyhow::Ok(Tokenizer {
                chats_by,
                servers: backends.to_vec(),
                source: TokenizerSource::Local(Box::new(tokenizer)),
                description,
                prefix: None,
            })
        };
        if let Some(source) = named {
            return local(source, source.into()).map(Some);
        }
        let served = backends.iter().find_map(|backend| {
            let mut sources = backend
                .model_sources()
                .iter()
                .filter(|source| local::may_hold_tokenizer(source));
            sources.find_map(|source| {
                local(source, format!("that of {}'s model", backend.name())).ok()
            })
        });
        let by_route = || {
            let backend = able_to_tokenize(Prompt::text("a b".into()))?;
            let description = format!("{}'s tokenize route", backend.name());
            Some(Tokenizer {
                chats_by: None,
                servers: Vec::new(),
                source: TokenizerSource::Server(backend),
                description,
                prefix: None,
            })
        };
        Ok(served.or_else(by_route))
    }

    /// Only a local tokenizer applies a template itself.
    pub fn use_chat_template(&mut self, source: &str) {
        if let TokenizerSource::Local(local) = &mut self.source {
            local.use_chat_template(source);
            self.chats_by = None;
        }
    }

    pub fn local(&self) -> Option<&LocalTokenizer> {
        match &self.source {
            TokenizerSource::Local(local) => Some(local),
            TokenizerSource::Server(_) => None,
        }
    }

    /// With the chat template and special tokens.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        if let (Api::Chat, Some(backend)) = (prompt.api(), &self.chats_by) {
            return backend.tokenize(prompt);
        }
        match &self.source {
            TokenizerSource::Local(local) => match local.encode_prompt(prompt) {
                Err(why) if !prompt.template_fields().is_empty() => self
                    .servers
                    .iter()
                    .find_map(|server| server.tokenize(prompt).ok())
                    .ok_or(why),
                ids => ids,
            },
            TokenizerSource::Server(backend) => backend.tokenize(prompt),
        }
    }

    pub fn count(&self, prompt: &Prompt) -> Result<u64> {
        let prefixed = self.prefix.as_ref().map(|prefix| {
            let mut prompt = prompt.clone();
            prompt.prepend(prefix);
            prompt
        });
        Ok(self.encode(prefixed.as_ref().unwrap_or(prompt))?.len() as u64)
    }

    /// Without the tokens that every prompt begins with.
    pub fn count_text(&self, text: &str) -> Result<u64> {
        Ok(match &self.source {
            _ if text.is_empty() => 0,
            TokenizerSource::Local(local) => local.encode(text, false)?.len() as u64,
            TokenizerSource::Server(backend) => {
                let added = backend
                    .tokenize(&Prompt::text(String::new()))
                    .unwrap_or_default();
                let ids = backend.tokenize(&Prompt::text(text.into()))?;
                ids.len().saturating_sub(added.len()) as u64
            }
        })
    }

    /// The end of a prompt as the model sees it, with any chat template.
    pub fn ending_of(&self, prompt: &Prompt) -> Option<String> {
        let ids = self.encode(prompt).ok()?;
        let last = &ids[ids.len().saturating_sub(32)..];
        match &self.source {
            TokenizerSource::Local(local) => local
                .render_chat(prompt)
                .or_else(|_| local.decode(last, false))
                .ok(),
            TokenizerSource::Server(backend) => backend.detokenize(last),
        }
    }

    /// The id of the token that is spelled so, for servers that name tokens only by their text.
    pub fn id_of(&self, text: &str) -> Option<u32> {
        let ids = match &self.source {
            TokenizerSource::Local(local) => local.encode(text, false).ok()?,
            TokenizerSource::Server(backend) => {
                let added = backend
                    .tokenize(&Prompt::text(String::new()))
                    .unwrap_or_default();
                let ids = backend.tokenize(&Prompt::text(text.into())).ok()?;
                ids.strip_prefix(added.as_slice())?.to_vec()
            }
        };
        match ids[..] {
            [id] => Some(id),
            _ => None,
        }
    }

    /// `ids` with `text` before them, but after any tokens that every prompt begins with.
    pub fn after_text(&self, text: &str, ids: &[u32]) -> Result<Vec<u32>> {
        let opening = self
            .encode(&Prompt::text(String::new()))
            .unwrap_or_default();
        let mut all = self.encode(&Prompt::text(text.into()))?;
        all.extend(ids.strip_prefix(opening.as_slice()).unwrap_or(ids));
        Ok(all)
    }

    /// A chat as the text to give a route that adds special tokens of its own.
    pub fn render(&self, prompt: &Prompt) -> Result<String> {
        let TokenizerSource::Local(local) = &self.source else {
            bail!(
                "Triton has no chat route, so the chat template must be applied here; pass \
                 --tokenizer, or --api completions"
            );
        };
        Ok(local
            .without_added_bos(&local.render_chat(prompt)?)
            .to_owned())
    }

    /// The byte offsets at which `text` may be cut: between tokens if we can see them, else between
    /// characters.
    pub fn cut_points(&self, text: &str) -> Result<Vec<usize>> {
        match &self.source {
            TokenizerSource::Local(local) => local.token_starts(text),
            TokenizerSource::Server(_) => {
                Ok(text.char_indices().map(|(offset, _)| offset).collect())
            }
        }
    }
}
