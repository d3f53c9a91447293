//! A reply as a strict client would read it: with every choice, and nothing mended on chat or completions.

use serde::Deserialize;
use serde_json::Value;

use super::calls::{CallPiece, Calls};
use super::sse::{EventName, Splitter, SseEvent};
use super::{agents::SoFar, format::Wire, update::Update};
use super::{logprobs, openai, update};
use crate::backend::http::failure;
use crate::json::items;
use crate::model::{Failure, TokenLogprobs, ToolCall};
use std::collections::BTreeSet;

const MOST_CHOICES: u64 = 128;

#[derive(Clone, Default)]
pub struct ReplyChoice {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub calls_share_an_index: bool,
    /// The different ids that its calls were given.
    pub call_ids: BTreeSet<String>,
    /// As the server spelled it.
    pub finish: String,
    pub logprobs: Vec<TokenLogprobs>,
    pub ids: Vec<u32>,
}

#[derive(Clone, Default)]
pub struct Transcript {
    /// By their index.
    pub choices: Vec<ReplyChoice>,
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub prompt_ids: Option<Vec<u32>>,
    pub was_streamed: bool,
    pub failure: Option<Failure>,
}

impl Transcript {
    pub fn of_failure(failure: Failure) -> Transcript {
        Transcript {
            failure: Some(failure),
            ..Transcript::default()
        }
    }

    pub fn read(body: &[u8], wire: Wire) -> Transcript {
        let mut reader = Reader {
            wire,
            ..Reader::default()
        };
        reader.transcript.was_streamed = !body.trim_ascii_start().starts_with(b"{");
        let read = if reader.transcript.was_streamed {
            let mut splitter = Splitter::default();
            let mut on_event = |event: SseEvent| match event.name {
                EventName::Error => Err(failure::from_event(&String::from_utf8_lossy(event.data))),
                _ if event.data == b"[DONE]" => Ok(()),
                // Only the agents' routes name the events of a reply.
                EventName::Other if wire == Wire::OpenAi => Ok(()),
                _ => reader.add(event.data),
            };
            splitter
                .feed(body, &mut on_event)
                .and_then(|()| splitter.finish(&mut on_event))
        } else {
            reader.add(body)
        };

        let mut transcript = reader.transcript;
        for (choice, calls) in transcript.choices.iter_mut().zip(reader.calls) {
            choice.calls_share_an_index = transcript.was_streamed && calls.share_an_index();
            choice.calls = calls.finish();
        }
        transcript.failure = read.err().or(reader.ended_badly);
        let choices = &transcript.choices;
        if choices.is_empty() || choices.iter().any(|choice| choice.finish.is_empty()) {
            let cut = failure::cut("the reply ended without a finish reason");
            transcript.failure.get_or_insert(cut);
        }
        transcript
    }
}

#[derive(Default)]
struct Reader {
    wire: Wire,
    so_far: SoFar,
    transcript: Transcript,
    calls: Vec<Calls>,
    /// A finish reason such as `abort` has come.
    ended_badly: Option<Failure>,
}

impl Reader {
    fn add(&mut self, data: &[u8]) -> Result<(), Failure> {
        let data = str::from_utf8(data)
            .map_err(|error| failure::malformed(error, &String::from_utf8_lossy(data)))?;
        if self.wire != Wire::OpenAi {
            let update = self.wire.parse(data, &mut self.so_far)?;
            self.add_update(update)?;
            return self.check_agents_event(data);
        }
        let event =
            openai::as_plain_json(data).ok_or_else(|| failure::malformed("it is no JSON", data))?;
        if !event["error"].is_null() || event["object"] == "error" {
            return Err(failure::from_event(data));
        }
        let (own, usage) = (&mut self.transcript, &event["usage"]);
        own.prompt_tokens = usage["prompt_tokens"].as_u64().or(own.prompt_tokens);
        own.output_tokens = usage["completion_tokens"].as_u64().or(own.output_tokens);
        own.total_tokens = usage["total_tokens"].as_u64().or(own.total_tokens);
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
        own.cached_tokens = cached
            .or(event["timings"]["cache_n"].as_u64())
            .or(own.cached_tokens);
        for place in [&event, &event["choices"][0], &event["nvext"]] {
            if let Ok(ids) = Vec::deserialize(&place["prompt_token_ids"]) {
                own.prompt_ids = Some(ids);
            }
        }
        for choice in items(&event["choices"]) {
            self.add_choice(choice)
                .map_err(|why| failure::malformed(why, data))?;
        }
        if let Some(first) = self.transcript.choices.first_mut() {
            let ids = Vec::<u32>::deserialize(&event["nvext"]["completion_token_ids"]);
            first.ids.extend(ids.unwrap_or_default());
        }
        Ok(())
    }

    /// An agent answers a call by its id, and may read either the pieces or the whole reply that ends them.
    fn check_agents_event(&self, data: &str) -> Result<(), Failure> {
        let event = openai::as_plain_json(data).unwrap_or_default();
        let whole = items(&event["output"])
            .iter()
            .chain(items(&event["content"]));
        for part in whole.chain([&event["item"], &event["content_block"]]) {
            let id = match part["type"].as_str() {
                Some("function_call") => &part["call_id"],
                Some("tool_use") => &part["id"],
                _ => continue,
            };
            if id.as_str().is_none_or(str::is_empty) {
                return Err(failure::malformed("a call has no id", data));
            }
        }
        if event["type"] == "response.completed" {
            let repeated = self.wire.parse(data, &mut SoFar::default())?.text;
            if self.transcript.choices[0]
                .text
                .split_whitespace()
                .ne(repeated.split_whitespace())
            {
                return Err(failure::malformed(
                    "the last event's text is not the one that was streamed",
                    data,
                ));
            }
        }
        Ok(())
    }

    /// An event of another route, in a chat's terms.
    fn add_update(&mut self, update: Update) -> Result<(), Failure> {
        self.calls.resize_with(1, Calls::default);
        let own = &mut self.transcript;
        own.choices.resize(1, ReplyChoice::default());
        own.prompt_tokens = update.prompt_tokens.or(own.prompt_tokens);
        own.output_tokens = update.output_tokens.or(own.output_tokens);
        own.choices[0].text += &update.text;
        own.choices[0].reasoning += &update.reasoning;
        if let Some(finish) = update.finish {
            own.choices[0].finish = crate::model::plain_text(&serde_json::json!(finish));
        }
        self.calls[0].add_all(update.calls)
    }

    fn add_choice(&mut self, piece: &Value) -> Result<(), String> {
        let index = piece["index"].as_u64().unwrap_or(0);
        if index >= MOST_CHOICES {
            return Err(format!("it has a choice {index}"));
        }
        let index = index as usize;
        while self.calls.len() <= index {
            self.calls.push(Calls::default());
            self.transcript.choices.push(ReplyChoice::default());
        }
        let choice = &mut self.transcript.choices[index];
        let message = piece.get("delta").unwrap_or(&piece["message"]);
        let first_text = |places: [&Value; 2]| {
            let mut texts = places.into_iter().filter_map(Value::as_str);
            texts.find(|text| !text.is_empty()).unwrap_or("").to_owned()
        };
        choice.text += &first_text([&piece["text"], &message["content"]]);
        choice.reasoning += &first_text([&message["reasoning"], &message["reasoning_content"]]);
        let reason = piece["finish_reason"].as_str().unwrap_or_default();
        if !reason.is_empty() {
            choice.finish = reason.into();
            if let Err(failure) = update::finish_from(reason) {
                self.ended_badly = Some(failure);
            }
        }
        let tokens = logprobs::from_openai(&piece["logprobs"]);
        choice.logprobs.extend(tokens);
        for name in ["token_ids", "response_token_ids"] {
            let ids = Vec::<u32>::deserialize(&piece[name]);
            choice.ids.extend(ids.unwrap_or_default());
        }
        let ids = items(&message["tool_calls"])
            .iter()
            .filter_map(|call| call["id"].as_str());
        choice
            .call_ids
            .extend(ids.filter(|id| !id.is_empty()).map(String::from));
        let calls = Option::<Vec<CallPiece>>::deserialize(&message["tool_calls"])
            .map_err(|error| error.to_string())?;
        self.calls[index]
            .add_all(calls.unwrap_or_default())
            .map_err(|failure| failure.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aborted_reply_has_failed() {
        let ending_with = |reason| {
            let body = serde_json::json!({"choices": [{"text": "a", "finish_reason": reason}]});
            Transcript::read(body.to_string().as_bytes(), Wire::OpenAi).failure
        };
        assert!(ending_with("abort").is_some());
        assert!(ending_with("stop").is_none());
    }
}
