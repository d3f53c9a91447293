//! What a server can do. Code outside `backend` asks this, and never which engine a server is.

use super::prompt::Api;
use super::prompt::Route;
use super::stored::is_default;
use serde::{Deserialize, Serialize};

/// The default is what we assume of a server that has not been probed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub chat: ChatInput,
    /// It takes a prompt of token ids.
    pub token_ids: bool,
    /// It can be told to ignore end-of-sequence, and so to write a reply of a given length.
    pub forced_length: bool,
    pub cold_cache: ColdCache,
    /// It resets its prefix cache on request, however it was started.
    pub cache_reset: bool,
    /// It was started with speculative decoding.
    pub speculation: bool,
    /// It decodes each token alone, so that a character of several tokens comes out as U+FFFD.
    #[serde(skip_serializing_if = "is_default")]
    pub garbles_split_characters: bool,
    /// Its Responses route, and its Messages route, lack the field that keeps the cache cold.
    #[serde(skip_serializing_if = "is_default")]
    pub stays_warm_on: [bool; 2],
    /// A request with a seed has been seen to crash a server like it.
    #[serde(skip_serializing_if = "is_default")]
    pub seed_may_crash: bool,
}

impl Default for Capabilities {
    fn default() -> Capabilities {
        Capabilities {
            chat: ChatInput::Messages,
            token_ids: true,
            forced_length: true,
            cold_cache: ColdCache::Unknown,
            cache_reset: false,
            speculation: false,
            garbles_split_characters: false,
            seed_may_crash: false,
            stays_warm_on: [false; 2],
        }
    }
}

impl Capabilities {
    pub fn can_be_cold_on(&self, route: Route) -> bool {
        self.cold_cache.works_on(route.api())
            && !route
                .of_agents()
                .is_some_and(|place| self.stays_warm_on[place])
    }
}

/// The form in which a chat must be sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatInput {
    /// We apply the chat template and the tokenizer.
    Ids,
    /// We apply the chat template.
    Text,
    #[serde(other)]
    Messages,
}

/// How a request is kept from hitting the prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColdCache {
    Salt,
    SaltOnChat,
    /// A field of the request turns the cache off.
    Switch,
    /// The server has no prefix cache.
    NoCache,
    /// The server may have a cache, and offers no way around it.
    Unsupported,
    #[serde(other)]
    Unknown,
}

impl ColdCache {
    /// Whether a request on this route can be kept from the cache, as far as is known.
    pub fn works_on(self, api: Api) -> bool {
        match self {
            ColdCache::Unsupported => false,
            ColdCache::SaltOnChat => api == Api::Chat,
            _ => true,
        }
    }
}
