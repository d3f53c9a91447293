//! What the Responses and Messages routes share: a request is written from its chat form, and a stream
//! is read with a memory of what it has told so far.

use anyhow::{Result, bail};
use serde_json::Value;

use super::calls::CallPiece;
use super::update::Update;
use crate::backend::request::Fields;
use crate::json::items;
use crate::model::{Prompt, Route};

/// Of the fields that we send to chat, these have a form on any server's other routes.
pub const STANDARD_FIELDS: [&str; 8] = [
    "model",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "temperature",
    "top_p",
    "stop",
    "reasoning_effort",
];
/// OpenAI's fields for chat that neither route has.
const ONLY_OF_CHAT: [&str; 8] = [
    "logit_bias",
    "functions",
    "function_call",
    "audio",
    "modalities",
    "prediction",
    "web_search_options",
    "logprobs",
];

/// Refuses a prompt of which the route that it would take cannot carry a part.
pub fn check_can_carry(prompt: &Prompt, asked: Option<Route>) -> Result<()> {
    let route = prompt.route(asked);
    let what = match &prompt.written {
        Some(written) if written.route == route && written.body.is_some() => None,
        Some(written) if !written.beyond_chat.is_empty() => written.beyond_chat.first().cloned(),
        _ if route.of_agents().is_none() => None,
        _ => beyond(prompt, route),
    };
    match what {
        Some(what) => bail!(
            "it has {what}, which the route `{route}` cannot carry; leave out --api, or pass \
             --skip-bad-rows"
        ),
        None => Ok(()),
    }
}

fn beyond(prompt: &Prompt, route: Route) -> Option<String> {
    let field = |name: &str| prompt.fields.get(name).unwrap_or(&Value::Null);
    let is_set = |name: &&str| !field(name).is_null() && field(name) != false;
    let continues = (route == Route::Responses).then_some("continue_final_message");
    if let Some(name) = ONLY_OF_CHAT.into_iter().chain(continues).find(is_set) {
        return Some(format!("`{name}`"));
    }
    let mut kinds = Vec::from_iter(
        items(field("tools"))
            .iter()
            .chain([field("tool_choice"), field("response_format")]),
    );
    let mut has_begun = false;
    for turn in prompt.messages() {
        let is_system = ["system", "developer"].contains(&turn.role.as_str());
        if is_system && has_begun && route == Route::Messages {
            return Some("a system message after its first turn".into());
        }
        has_begun |= !is_system;
        if let Some(name) = ["function_call", "audio", "name", "refusal"]
            .into_iter()
            .find(|name| {
                turn.role != "tool" && turn.rest.get(*name).is_some_and(|own| !own.is_null())
            })
        {
            return Some(format!("a message with `{name}`"));
        }
        kinds.extend(turn.content.iter().flat_map(items));
    }
    let known = [
        "function",
        "text",
        "image_url",
        "json_object",
        "json_schema",
    ];
    let other = kinds
        .into_iter()
        .filter_map(|own| own["type"].as_str())
        .find(|kind| !known.contains(kind))?;
    Some(format!("a tool, format or part of the type `{other:.40}`"))
}

/// Takes a field out, or gives null.
pub fn take(fields: &mut Fields, name: &str) -> Value {
    fields.shift_remove(name).unwrap_or_default()
}

pub fn take_limit(fields: &mut Fields) -> Value {
    let (newer, older) = (
        take(fields, "max_completion_tokens"),
        take(fields, "max_tokens"),
    );
    if newer.is_null() { older } else { newer }
}

/// Leaves out a null.
pub fn put(fields: &mut Fields, name: &str, value: Value) {
    if !value.is_null() {
        fields.insert(name.into(), value);
    }
}

/// What a stream has told so far. Its later events repeat it, or rely on it.
#[derive(Default)]
pub struct SoFar {
    pub has_text: bool,
    pub has_reasoning: bool,
    pub calls: usize,
    /// The last call has had no arguments yet.
    pub awaits_arguments: bool,
}

impl SoFar {
    pub fn text(&mut self, text: &Value, update: &mut Update) {
        let text = text.as_str().unwrap_or_default();
        self.has_text |= !text.is_empty();
        update.has_output |= !text.is_empty();
        update.text.to_mut().push_str(text);
    }

    pub fn reasoning(&mut self, text: &Value, update: &mut Update) {
        let text = text.as_str().unwrap_or_default();
        self.has_reasoning |= !text.is_empty();
        update.has_output |= !text.is_empty();
        update.reasoning.to_mut().push_str(text);
    }

    pub fn call(&mut self, name: &Value, update: &mut Update) {
        update
            .calls
            .push(CallPiece::of(self.calls, name.as_str(), ""));
        update.has_output = true;
        (self.calls, self.awaits_arguments) = (self.calls + 1, true);
    }

    /// They belong to the last call.
    pub fn arguments(&mut self, text: &str, update: &mut Update) {
        if !text.is_empty() {
            update
                .calls
                .push(CallPiece::of(self.calls.saturating_sub(1), None, text));
            (update.has_output, self.awaits_arguments) = (true, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::backend::wire::{expected::Expected, format::Wire, reply::ReplyReader};
    use crate::backend::{Transcript, captures};
    use crate::model::Response;

    /// Each recorded reply of the two routes, with its file's name.
    fn recorded() -> Vec<(String, Wire, Vec<u8>)> {
        let mut found = Vec::new();
        for engine in std::fs::read_dir(captures::folder()).unwrap() {
            for file in std::fs::read_dir(engine.unwrap().path()).unwrap() {
                let path = file.unwrap().path();
                let wire = match path.file_name().unwrap().to_str().unwrap() {
                    name if !name.ends_with(".response") => continue,
                    name if name.starts_with("responses") => Wire::Responses,
                    name if name.starts_with("messages") => Wire::Messages,
                    _ => continue,
                };
                let reply = std::fs::read_to_string(&path).unwrap();
                found.push((
                    path.display().to_string(),
                    wire,
                    reply.split_once("\r\n\r\n").unwrap().1.into(),
                ));
            }
        }
        found
    }

    fn read(wire: Wire, body: &[u8], sizes: &[usize]) -> Response {
        let mut reader = ReplyReader::new(
            wire,
            Expected {
                max_tokens: 1000,
                ..Expected::default()
            },
        );
        let (mut rest, mut fed) = (body, Ok(()));
        for size in sizes.iter().cycle() {
            if rest.is_empty() || fed.is_err() {
                break;
            }
            let (bytes, later) = rest.split_at(rest.len().min(*size));
            (fed, rest) = (reader.feed(bytes, 1), later);
        }
        reader.finish(fed, 2)
    }

    #[test]
    fn real_engines_replies_say_the_same_streamed_and_not() {
        let all = recorded();
        assert!(all.len() >= 20);
        for (name, wire, body) in &all {
            let reply = read(*wire, body, &[usize::MAX]);
            assert!(
                reply.is_ok() && reply.usage.prompt_tokens > Some(0) && !reply.lacks_an_answer(),
                "{name}: {reply:?}"
            );
            if let Some((_, _, whole)) = all.iter().find(|own| own.0 == name.replace("_stream", ""))
            {
                let whole = read(*wire, whole, &[usize::MAX]);
                assert_eq!(
                    (reply.message(true), reply.usage.prompt_tokens),
                    (whole.message(true), whole.usage.prompt_tokens),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn a_call_without_an_id_and_a_last_event_of_another_text_are_faults() {
        for (name, wire, body) in recorded() {
            let fails = |body: &str| Transcript::read(body.as_bytes(), wire).failure.is_some();
            let body = String::from_utf8(body).unwrap();
            assert!(!fails(&body), "{name}");
            if name.contains("call") {
                assert!(fails(&body.replace("id\":", "x\":")), "{name}");
            } else if name.contains("responses_stream") && name.contains("vllm") {
                assert!(
                    fails(&body.replacen("\"delta\":\"", "\"delta\":\"x", 1)),
                    "{name}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_split_of_a_stream_assembles_alike(sizes in proptest::collection::vec(1..200_usize, 1..20)) {
            for (name, wire, body) in recorded() {
                let [split, whole] = [&sizes[..], &[usize::MAX]].map(|sizes| serde_json::json!(read(wire, &body, sizes)));
                prop_assert_eq!(split, whole, "{}", name);
            }
        }
    }
}
