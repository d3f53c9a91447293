//! Takes a request out of what it was saved in, and tells which route it was written for.

use anyhow::{Result, bail};

use super::{batch_line, litellm, messages, responses, sglang};
use crate::backend::Fields;
use crate::model::{Route, Written};

/// Logs have these keys, and no route takes them.
const OF_LOGS: [&str; 18] = [
    "response",
    "choices",
    "usage",
    "output",
    "request",
    "headers",
    "status",
    "status_code",
    "timestamp",
    "created",
    "created_at",
    "latency",
    "latency_ms",
    "ip",
    "ip_address",
    "client_ip",
    "requester_ip_address",
    "trace_id",
];
/// An object with one of these holds a request's settings, which would be lost there.
const SETTINGS: [&str; 7] = [
    "tools",
    "max_tokens",
    "maxTokens",
    "max_new_tokens",
    "temperature",
    "response_format",
    "stop",
];
/// These may hold anything.
const OPEN_FIELDS: [&str; 6] = [
    "metadata",
    "chat_template_kwargs",
    "answer",
    "completion",
    "extra_body",
    "reasoning",
];

pub struct Unwrapped {
    pub body: Fields,
    /// Where the form tells it.
    pub route: Option<Route>,
    /// The keys of a batch line that are no part of its request.
    pub beside_body: Vec<String>,
}

pub fn unwrapped(row: Fields) -> Result<Unwrapped> {
    let answer = row.get("answer").cloned();
    let mut beside_body = Vec::new();
    let (mut body, route) = if batch_line::is_it(&row) {
        beside_body = batch_line::other_keys(&row);
        batch_line::request(row)?
    } else if litellm::is_it(&row) {
        litellm::request(row)?
    } else if sglang::is_it(&row) {
        (sglang::request(row)?, None)
    } else {
        refuse_unknown_log(&row)?;
        (row, None)
    };
    body.extend(answer.map(|answer| ("answer".into(), answer)));
    Ok(Unwrapped {
        body,
        route,
        beside_body,
    })
}

fn refuse_unknown_log(row: &Fields) -> Result<()> {
    const REMEDY: &str = "so it looks like the record of a log whose form is not known; write \
                          only the request's body";
    for (name, value) in row.iter().filter(|(_, value)| !value.is_null()) {
        if OF_LOGS.contains(&name.as_str()) {
            bail!("the row has `{name}`, which is no field of a request, {REMEDY}");
        }
        let nested = SETTINGS.iter().find(|setting| value.get(setting).is_some());
        if let Some(setting) = nested.filter(|_| !OPEN_FIELDS.contains(&name.as_str())) {
            bail!(
                "the row has `{setting}` under `{name:.40}`, where no server would read it, \
                 {REMEDY}"
            );
        }
    }
    Ok(())
}

/// A body of any route as that of a chat or a completion, with what it was written as.
pub fn as_chat(body: Fields, route: Option<Route>) -> Result<(Fields, Option<Written>)> {
    let route = match route {
        Some(route) => route,
        None if responses::is_it(&body) => Route::Responses,
        None if messages::is_it(&body)? => Route::Messages,
        None => Route::Chat,
    };
    let mut beyond_chat = Vec::new();
    let chat = match route {
        Route::Chat | Route::Completions => return Ok((body, None)),
        Route::Responses => responses::as_chat(body.clone(), &mut beyond_chat)?,
        Route::Messages => messages::as_chat(body.clone(), &mut beyond_chat)?,
    };
    Ok((
        chat,
        Some(Written {
            route,
            body: Some(body),
            beyond_chat,
        }),
    ))
}
