//! Gives tokens the ids or the texts that their server left out.

use std::collections::HashMap;

use crate::backend::Backend;
use crate::model::{Token, TokenLogprobs};
use crate::task::tokenizer::Tokenizer;

/// It remembers each answer, since one may take a call to the server.
pub struct Speller<'a> {
    backend: &'a Backend,
    tokenizer: Option<&'a Tokenizer>,
    texts: HashMap<u32, String>,
    ids: HashMap<String, Option<u32>>,
}

impl<'a> Speller<'a> {
    pub fn new(backend: &'a Backend, tokenizer: Option<&'a Tokenizer>) -> Speller<'a> {
        Speller {
            backend,
            tokenizer,
            texts: HashMap::new(),
            ids: HashMap::new(),
        }
    }

    /// Texts are needed to show tokens, and to match them with those of a server that gives no ids.
    pub fn add_texts(&mut self, tokens: &mut [TokenLogprobs]) {
        for token in tokens {
            self.add_text(&mut token.chosen);
            for candidate in &mut token.top {
                self.add_text(candidate);
            }
        }
    }

    fn add_text(&mut self, candidate: &mut Token) {
        let (Some(id), "") = (candidate.id, candidate.text.as_str()) else {
            return;
        };
        let spell = || match self.tokenizer.and_then(Tokenizer::local) {
            Some(local) => local.decode(&[id], false).ok(),
            None => self.backend.detokenize(&[id]),
        };
        candidate.text.clone_from(
            self.texts
                .entry(id)
                .or_insert_with(|| spell().unwrap_or_default()),
        );
    }

    /// The ids of the chosen tokens are needed to put another server on this text.
    pub fn add_ids(&mut self, tokens: &mut [TokenLogprobs]) {
        for token in tokens {
            self.add_id(&mut token.chosen);
        }
    }

    pub fn add_id(&mut self, token: &mut Token) {
        if let Some(tokenizer) = self.tokenizer
            && token.id.is_none()
            && !token.text.contains(char::REPLACEMENT_CHARACTER)
        {
            token.id = *self
                .ids
                .entry(token.text.clone())
                .or_insert_with(|| tokenizer.id_of(&token.text));
        }
    }
}
