//! What a request asks a model, apart from how it is to be sampled and sent.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::message::Message;
use crate::json;
use crate::secret;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Completions,
    #[default]
    Chat,
}

/// The route by which a prompt is sent. All but the first take chats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Completions,
    #[default]
    Chat,
    Responses,
    Messages,
}

impl Route {
    pub fn api(self) -> Api {
        match self {
            Route::Completions => Api::Completions,
            _ => Api::Chat,
        }
    }

    /// Agents use these two. Its place among them, if it is one.
    pub fn of_agents(self) -> Option<usize> {
        [Route::Responses, Route::Messages]
            .iter()
            .position(|own| *own == self)
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A request that was written for another route than chat. Its prompt is the same as a chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub route: Route,
    /// There is none once the prompt has been changed.
    pub body: Option<Map<String, Value>>,
    /// What it has that a chat cannot hold.
    pub beyond_chat: Vec<String>,
}

/// The two names of a request's output limit. The first wins.
pub const LIMIT_FIELDS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

/// The fields that greedy decoding replaces, in any engine's spelling.
pub const SAMPLING_FIELDS: [&str; 14] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "typical_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "repeat_penalty",
    "dry_multiplier",
    "xtc_probability",
    "mirostat",
    "n",
    "best_of",
];

/// The fields that a chat template may write into the prompt.
pub const TEMPLATE_FIELDS: [&str; 9] = [
    "tools",
    "tool_choice",
    "functions",
    "documents",
    "reasoning_effort",
    "chat_template",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
];

/// Chat templates know the switch for reasoning by one of these names.
pub const THINKING_SWITCHES: [&str; 2] = ["enable_thinking", "thinking"];

pub fn thinking_fields(is_on: bool) -> Map<String, Value> {
    let switches = Map::from_iter(THINKING_SWITCHES.map(|name| (name.to_owned(), is_on.into())));
    Map::from_iter([("chat_template_kwargs".to_owned(), switches.into())])
}

/// The variables that a request's fields give a chat template. Servers turn `reasoning_effort` into
/// the switches that templates read.
pub fn template_options(fields: &Map<String, Value>) -> Map<String, Value> {
    let mut options = Map::new();
    if let Some(effort) = fields.get("reasoning_effort").filter(|own| own.is_string()) {
        options.insert("reasoning_effort".into(), effort.clone());
        for switch in THINKING_SWITCHES {
            options.insert(switch.into(), (effort != "none").into());
        }
    }
    if let Some(Value::Object(given)) = fields.get("chat_template_kwargs") {
        options.extend(given.clone());
    }
    options
}

/// A request's `stop` is one string or a list.
pub fn stop_strings(stop: &Value) -> Vec<String> {
    match stop {
        Value::String(stop) => vec![stop.clone()],
        list => Vec::deserialize(list).unwrap_or_default(),
    }
}

/// A sample's hash is that of this form, so a key that is empty must be left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    #[serde(flatten)]
    pub input: Input,
    /// The request's other fields, such as `tools`, as they were written.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub fields: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Box<Written>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Text(String),
    Messages(Vec<Message>),
    Ids(Vec<u32>),
}

impl From<Input> for Prompt {
    fn from(input: Input) -> Prompt {
        Prompt {
            input,
            fields: Map::new(),
            written: None,
        }
    }
}

impl Prompt {
    pub fn new(api: Api, text: String) -> Prompt {
        match api {
            Api::Completions => Prompt::text(text),
            Api::Chat => Prompt::chat(vec![Message::new("user", text)]),
        }
    }

    pub fn text(text: String) -> Prompt {
        Input::Text(text).into()
    }

    pub fn chat(messages: Vec<Message>) -> Prompt {
        Input::Messages(messages).into()
    }

    pub fn ids(ids: Vec<u32>) -> Prompt {
        Input::Ids(ids).into()
    }

    pub fn api(&self) -> Api {
        match self.input {
            Input::Messages(_) => Api::Chat,
            Input::Text(_) | Input::Ids(_) => Api::Completions,
        }
    }

    pub fn messages(&self) -> &[Message] {
        match &self.input {
            Input::Messages(messages) => messages,
            Input::Text(_) | Input::Ids(_) => &[],
        }
    }

    /// `asked` is the route that the user has named, if any. Text goes to completions in any case.
    pub fn route(&self, asked: Option<Route>) -> Route {
        match self.api() {
            Api::Completions => Route::Completions,
            Api::Chat => asked
                .filter(|route| route.api() == Api::Chat)
                .or(self.written.as_ref().map(|own| own.route))
                .unwrap_or_default(),
        }
    }

    /// The URL of each picture.
    pub fn pictures(&mut self) -> Vec<&mut String> {
        let Input::Messages(messages) = &mut self.input else {
            return Vec::new();
        };
        let parts = messages
            .iter_mut()
            .filter_map(|turn| turn.content.as_mut()?.as_array_mut())
            .flatten();
        parts
            .filter_map(|part| match part.pointer_mut("/image_url/url")? {
                Value::String(url) => Some(url),
                _ => None,
            })
            .collect()
    }

    pub fn has_media(&self) -> bool {
        self.messages().iter().any(Message::has_media)
    }

    /// Whether it sets its own output limit.
    pub fn has_limit(&self) -> bool {
        LIMIT_FIELDS
            .iter()
            .any(|name| self.fields.contains_key(*name))
    }

    /// Whether its token ids would get the same greedy reply. Tools and schemas may constrain one.
    pub fn is_plain(&self) -> bool {
        const HARMLESS: [&str; 6] = [
            "stop",
            "seed",
            "user",
            "metadata",
            "reasoning_effort",
            "chat_template_kwargs",
        ];
        let is_harmless = |name: &str| {
            HARMLESS.contains(&name)
                || LIMIT_FIELDS.contains(&name)
                || SAMPLING_FIELDS.contains(&name)
        };
        !self.has_media()
            && self
                .written
                .as_ref()
                .is_none_or(|own| own.beyond_chat.is_empty())
            && self
                .fields
                .iter()
                .all(|(name, value)| value.is_null() || is_harmless(name))
    }

    /// Its own stop strings.
    pub fn stop(&self) -> Vec<String> {
        self.fields
            .get("stop")
            .map(stop_strings)
            .unwrap_or_default()
    }

    pub fn template_fields(&self) -> Map<String, Value> {
        let mut fields = self.fields.clone();
        fields.retain(|name, value| TEMPLATE_FIELDS.contains(&name.as_str()) && !value.is_null());
        fields
    }

    pub fn forget_written_body(&mut self) {
        if let Some(written) = &mut self.written {
            written.body = None;
        }
    }

    pub fn prepend(&mut self, prefix: &str) {
        self.forget_written_body();
        match &mut self.input {
            Input::Text(text) => text.insert_str(0, prefix),
            Input::Messages(messages) => {
                if let Some(first) = messages.first_mut() {
                    first.prepend(prefix);
                }
            }
            Input::Ids(_) => {}
        }
    }

    /// The text, or the last message's.
    pub fn last_text(&mut self) -> Option<&mut String> {
        self.forget_written_body();
        match &mut self.input {
            Input::Text(text) => Some(text),
            Input::Messages(messages) => messages.last_mut()?.text_mut(),
            Input::Ids(_) => None,
        }
    }

    /// For people to read.
    pub fn display(&self) -> String {
        let mut text = match &self.input {
            Input::Text(text) => text.clone(),
            Input::Messages(messages) => {
                Vec::from_iter(messages.iter().map(Message::display)).join("\n")
            }
            Input::Ids(ids) => format!("{ids:?}"),
        };
        for (name, value) in secret::hide_in_fields(&self.fields) {
            text += &format!(
                "\n⟦{name}⟧ {}",
                json::unmark_long_numbers(&value.to_string())
            );
        }
        text
    }
}
