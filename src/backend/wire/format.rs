//! Which wire format a server speaks.

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::update::Update;
use super::{agents::SoFar, messages, responses};
use super::{llamacpp, openai, sglang, triton};
use crate::backend::request::Fields;
use crate::backend::request::Request;
use crate::backend::request::{Authorship, with_extra};
use crate::json;
use crate::model::SAMPLING_FIELDS;
use crate::model::{Failure, Input, Message};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    #[default]
    OpenAi,
    Responses,
    Messages,
    LlamacppNative,
    SglangNative {
        cumulative: bool,
    },
    Triton {
        layout: triton::Layout,
        cumulative: bool,
        /// Only a decoupled model can stream.
        streams: bool,
    },
}

/// A prompt under the key that its route wants.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Keyed<'a> {
    Prompt(&'a str),
    #[serde(rename = "prompt")]
    PromptIds(&'a [u32]),
    Messages(&'a [Message]),
    Text(&'a str),
    #[serde(rename = "input_ids")]
    Ids(&'a [u32]),
    #[serde(rename = "text_input")]
    Tensor(&'a str),
}

#[derive(Serialize)]
struct RequestBody<'a> {
    #[serde(flatten)]
    fields: Fields,
    #[serde(flatten)]
    input: Keyed<'a>,
}

impl Wire {
    /// The prompt is written straight from where it is, since it can be megabytes.
    pub fn body(self, fields: Fields, input: &Input) -> Result<Bytes> {
        let input = match (self, input) {
            (Wire::Responses | Wire::Messages, Input::Messages(turns)) => {
                return as_bytes(&self.encode(fields, turns));
            }
            (Wire::OpenAi, Input::Text(text)) => Keyed::Prompt(text),
            (Wire::OpenAi | Wire::LlamacppNative, Input::Ids(ids)) => Keyed::PromptIds(ids),
            (Wire::OpenAi, Input::Messages(messages)) => Keyed::Messages(messages),
            (Wire::SglangNative { .. }, Input::Text(text)) => Keyed::Text(text),
            (Wire::SglangNative { .. }, Input::Ids(ids)) => Keyed::Ids(ids),
            (Wire::Triton { .. }, Input::Text(text)) => Keyed::Tensor(text),
            _ => bail!(
                "this route takes neither chat messages nor, on Triton, token ids; set the \
                 backend's `engine` in the suite"
            ),
        };
        as_bytes(&RequestBody { fields, input })
    }

    fn encode(self, fields: Fields, turns: &[Message]) -> Fields {
        match self {
            Wire::Responses => responses::encode(fields, turns),
            _ => messages::encode(fields, turns),
        }
    }

    /// A body that was written for this route, with `ours` laid over it. Those are in a chat's terms.
    pub fn as_written(
        self,
        body: &Fields,
        ours: Fields,
        request: &Request,
        extra_body: &Fields,
    ) -> Result<Bytes> {
        let mut body = body.clone();
        if request.authorship != Authorship::TheirSampling {
            body.retain(|name, _| !SAMPLING_FIELDS.contains(&name.as_str()));
        }
        if request.forced {
            body.shift_remove("stop_sequences");
        }
        body.retain(|name, _| extra_body.get(name) != Some(&serde_json::Value::Null));
        let ours = self.encode(ours, &[]);
        // A budget would not go with another type of thinking.
        if ours.contains_key("thinking") {
            body.shift_remove("thinking");
        }
        let is_ours_to_say =
            |name: &str| !["store", "cache_salt"].contains(&name) || !body.contains_key(name);
        let ours = Fields::from_iter(ours.into_iter().filter(|(name, _)| is_ours_to_say(name)));
        as_bytes(&with_extra(body, &ours))
    }

    /// Reads a streamed event, or a whole reply.
    pub fn parse<'a>(self, data: &'a str, so_far: &mut SoFar) -> Result<Update<'a>, Failure> {
        match self {
            Wire::Responses => responses::parse(data, so_far),
            Wire::Messages => messages::parse(data, so_far),
            Wire::OpenAi => openai::parse(data),
            Wire::LlamacppNative => llamacpp::parse(data),
            Wire::SglangNative { .. } => sglang::parse(data),
            Wire::Triton { .. } => triton::parse(data),
        }
    }

    /// Whether each event repeats all the text so far.
    pub fn is_cumulative(self) -> bool {
        match self {
            Wire::OpenAi | Wire::Responses | Wire::Messages | Wire::LlamacppNative => false,
            Wire::SglangNative { cumulative } | Wire::Triton { cumulative, .. } => cumulative,
        }
    }

    pub fn is_classic_triton(self) -> bool {
        matches!(self, Wire::Triton { layout, .. } if layout == triton::Layout::Classic)
    }
}

fn as_bytes(body: &impl Serialize) -> Result<Bytes> {
    let body = serde_json::to_string(body)?;
    // The vector has grown to up to twice its length, and many bodies are held at once.
    Ok(Bytes::copy_from_slice(
        json::unmark_long_numbers(&body).as_bytes(),
    ))
}
