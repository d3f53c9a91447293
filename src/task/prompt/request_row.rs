//! A row that is a request, in any of the known forms, or a fine-tuning example.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::request_forms;
use super::request_forms::BATCH_KEYS;
use crate::model::{Input, LIMIT_FIELDS, Message, Prompt, Reference};
use crate::task::dataset::Row;
use crate::wording::some_of;

/// These say where a request goes and how its reply comes, or are no part of it.
const NOT_SENT: [&str; 7] = [
    "id",
    "custom_id",
    "answer",
    "completion",
    "model",
    "stream",
    "stream_options",
];

const ALWAYS_TEXT: [&str; 6] = ["id", "custom_id", "answer", "prompt", "completion", "user"];

pub struct RequestRow {
    pub prompt: Prompt,
    pub reference: Reference,
    pub max_tokens: Option<u64>,
    pub model: Option<String>,
    /// The keys of a batch line that are no part of its request.
    pub beside_body: Vec<String>,
}

pub fn read(row: &Row) -> Result<RequestRow> {
    read_fields(row).with_context(|| row.place.clone())
}

fn read_fields(row: &Row) -> Result<RequestRow> {
    let body = if row.only_text {
        from_cells(&row.fields)
    } else {
        row.as_written.as_ref().unwrap_or(&row.fields).clone()
    };
    let saved = request_forms::unwrapped(body)?;
    let mut body = saved.body;
    tidy(&mut body)?;
    let (mut body, mut written) = request_forms::as_chat(body, saved.route)?;
    let mut reference = Reference {
        answer: body
            .get("answer")
            .filter(|answer| *answer != "")
            .cloned()
            .unwrap_or_default(),
        ..Reference::default()
    };

    let mut take = |name: &str| body.shift_remove(name).filter(|value| !value.is_null());
    let (messages, text, completion) = (take("messages"), take("prompt"), take("completion"));
    let (input, last_turn) = match (messages, text) {
        (Some(_), Some(_)) => bail!("the row has both `messages` and `prompt`; keep one"),
        (Some(messages), None) => {
            let mut messages = read_messages(messages)?;
            let last_turn = take_last_turn(&mut messages, &body);
            ensure!(
                !messages.is_empty(),
                "the row's `messages` have nothing to answer; add a user's turn"
            );
            (Input::Messages(messages), last_turn)
        }
        (None, Some(text)) => (read_prompt(text)?, None),
        (None, None) => bail!(
            "the row has no `messages` or `prompt` (it has: {}); write it as the body of an \
             OpenAI request",
            some_of(&Vec::from_iter(body.keys()))
        ),
    };
    let completion = match completion {
        None => None,
        Some(Value::String(text)) => Some(Message::new("assistant", text)),
        Some(turn @ Value::Object(_)) => read_messages(vec![turn].into())?.pop(),
        Some(turns) => {
            let mut turns = read_messages(turns)
                .context("the row's `completion` is neither text nor a turn")?;
            ensure!(
                turns.len() <= 1,
                "the row's `completion` has several turns; move all but the last to `messages`"
            );
            turns.pop()
        }
    };
    ensure!(
        last_turn.is_none() || completion.is_none(),
        "the row has both a last turn by the assistant and a `completion`; keep one as the \
         reference"
    );
    if let Some(written) = &mut written {
        written.body.take_if(|_| last_turn.is_some());
        if let Some(own) = &mut written.body {
            own.retain(|name, _| !NOT_SENT.contains(&name.as_str()));
        }
    }
    if let Some(turn) = last_turn.or(completion)
        && reference.answer.is_null()
        && !(turn.text().is_empty() && turn.calls().is_empty())
    {
        reference.answer = turn.text().into();
        reference.calls = Some(turn.calls());
    }

    let model = body.get("model").and_then(Value::as_str).map(String::from);
    body.retain(|name, value| {
        let is_unset_limit = value.is_null() && LIMIT_FIELDS.contains(&name.as_str());
        !NOT_SENT.contains(&name.as_str()) && !is_unset_limit
    });
    Ok(RequestRow {
        max_tokens: output_limit(&body)?,
        model,
        prompt: Prompt {
            input,
            fields: body,
            written: written.map(Box::new),
        },
        reference,
        beside_body: saved.beside_body,
    })
}

/// Undoes what exports and client libraries do to a body.
fn tidy(body: &mut Map<String, Value>) -> Result<()> {
    body.retain(|name, value| !(value.is_null() && BATCH_KEYS.contains(&name.as_str())));
    for name in ["messages", "tools", "response_format", "extra_body"] {
        if let Some(value) = body.get_mut(name)
            && let Some(text) = value.as_str().filter(|text| text.starts_with(['[', '{']))
        {
            *value = serde_json::from_str(text).with_context(|| {
                format!("the row's `{name}` is text, and no JSON; export it as JSON")
            })?;
        }
    }
    // OpenAI's client takes an engine's own fields under this name, and sends them beside the rest.
    match body.shift_remove("extra_body") {
        Some(Value::Object(extra)) => body.extend(extra),
        None | Some(Value::Null) => {}
        Some(_) => bail!("the row's `extra_body` is no object; give it as one, or leave it out"),
    }
    Ok(())
}

/// A spreadsheet holds lists, objects and numbers as text, and has a cell for every column.
fn from_cells(cells: &Map<String, Value>) -> Map<String, Value> {
    let mut fields = Map::new();
    for (heading, cell) in cells {
        let name = heading.trim().to_lowercase().replace([' ', '-'], "_");
        let text = cell.as_str().unwrap_or_default();
        let is_text =
            ALWAYS_TEXT.contains(&name.as_str()) || (name == "stop" && !text.starts_with('['));
        let value = match text.to_lowercase().as_str() {
            "" => continue,
            _ if is_text => cell.clone(),
            "true" => true.into(),
            "false" => false.into(),
            _ => serde_json::from_str(text).unwrap_or(cell.clone()),
        };
        fields.insert(name, value);
    }
    fields
}

pub fn read_messages(messages: Value) -> Result<Vec<Message>> {
    let Value::Array(turns) = messages else {
        bail!("`messages` is no list; give a list of turns, each with a `role`");
    };
    let mut read = Vec::new();
    for (number, turn) in (1..).zip(turns) {
        let message = serde_json::from_value(turn).ok();
        read.push(message.with_context(|| {
            format!("message {number} has no `role`; give it one, such as \"user\"")
        })?);
    }
    Ok(read)
}

/// A last turn by the assistant is the right reply, unless the model is asked to go on with it.
fn take_last_turn(messages: &mut Vec<Message>, body: &Map<String, Value>) -> Option<Message> {
    let is_set =
        |fields: &Map<String, Value>, name: &str| fields.get(name) == Some(&Value::Bool(true));
    messages.pop_if(|last| {
        let goes_on = is_set(body, "continue_final_message")
            || is_set(&last.rest, "prefix")
            || is_set(&last.rest, "partial");
        last.role == "assistant" && !goes_on
    })
}

fn read_prompt(prompt: Value) -> Result<Input> {
    match prompt {
        Value::String(text) => Ok(Input::Text(text)),
        Value::Array(mut items) if items.len() == 1 && !items[0].is_number() => {
            read_prompt(items.remove(0))
        }
        ids => match serde_json::from_value(ids) {
            Ok(ids) => Ok(Input::Ids(ids)),
            Err(_) => bail!(
                "the row's `prompt` is not one text or one list of token ids; give each prompt a \
                 row"
            ),
        },
    }
}

fn output_limit(body: &Map<String, Value>) -> Result<Option<u64>> {
    let Some((name, value)) = LIMIT_FIELDS
        .iter()
        .find_map(|name| body.get_key_value(*name))
    else {
        return Ok(None);
    };
    // A data frame writes 64 as 64.0 once its column has a gap.
    match value.as_f64() {
        Some(limit @ 1.0..=1e9) if limit.fract() == 0.0 => Ok(Some(limit as u64)),
        _ => bail!(
            "the row's `{name}` is {:.40}; give a whole number from 1 up, or leave it out",
            value.to_string()
        ),
    }
}
