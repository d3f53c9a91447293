//! The OpenAI routes.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::generate::{Decoder, GeneratedToken, Generation};
use super::model::MODEL;
use super::prefix_cache::PrefixCache;
use crate::model::{Message, Prompt, Token};
use crate::{lenient, runtime};

const MOST_LOGPROBS: usize = 20;

struct Shared {
    engine: Decoder,
    /// Whoever holds this has the engine.
    earlier: Mutex<PrefixCache>,
}

#[derive(Deserialize)]
struct CompletionRequest {
    prompt: Option<Value>,
    messages: Option<Vec<Message>>,
    #[serde(alias = "max_completion_tokens")]
    max_tokens: Option<usize>,
    stop: Option<Value>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    seed: Option<u64>,
    logprobs: Option<Value>,
    top_logprobs: Option<usize>,
    cache_salt: Option<String>,
    #[serde(default)]
    ignore_eos: bool,
    #[serde(default)]
    stream: bool,
}

pub fn serve(port: u16, engine: Decoder) -> Result<()> {
    let model = json!({
    "id": MODEL,
    "object": "model",
    "owned_by": "paribench",
    "max_model_len": engine.model.config.max_position_embeddings,
        });
    let routes = Router::new()
        .route(
            "/v1/models",
            get(Json(json!({"object": "list", "data": [model]}))),
        )
        .route(
            "/version",
            get(Json(json!({"version": env!("CARGO_PKG_VERSION")}))),
        )
        .route("/v1/completions", post(complete))
        .route("/v1/chat/completions", post(complete))
        .with_state(Arc::new(Shared {
            engine,
            earlier: Mutex::default(),
        }));
    runtime::finish(async {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        Ok(axum::serve(
            listener.tap_io(|socket| drop(socket.set_nodelay(true))),
            routes,
        )
        .await?)
    })
}

fn job_of(request: &CompletionRequest, engine: &Decoder) -> Result<Generation> {
    let prompt = match (&request.messages, &request.prompt) {
        (Some(messages), _) => Prompt::chat(messages.clone()),
        (_, Some(Value::String(text))) => Prompt::text(text.clone()),
        (_, ids) => Prompt::ids(
            serde_json::from_value(json!(ids))
                .context("give `messages`, or `prompt` as text or token ids")?,
        ),
    };
    let prompt = engine.tokenizer.encode_prompt(&prompt)?;
    let room = engine
        .model
        .config
        .max_position_embeddings
        .saturating_sub(prompt.len());
    let max_tokens = request.max_tokens.unwrap_or(room);
    ensure!(
        (1..=room).contains(&max_tokens),
        "the context length leaves room for 1 to {room} output tokens, not {max_tokens}"
    );
    let asked = request.logprobs.as_ref().and_then(|asked| {
        asked
            .as_u64()
            .map(|count| count as usize)
            .or((*asked == true).then(|| request.top_logprobs.unwrap_or(0)))
    });
    Ok(Generation {
        prompt,
        max_tokens,
        stop: request
            .stop
            .iter()
            .flat_map(lenient::as_texts)
            .filter(|stop| !stop.is_empty())
            .collect(),
        ignore_eos: request.ignore_eos,
        temperature: request.temperature.unwrap_or(1.0),
        top_p: request.top_p.unwrap_or(1.0),
        seed: request.seed.unwrap_or_else(runtime::unix_micros),
        logprobs: asked.map(|count| count.min(MOST_LOGPROBS)),
        salt: request.cache_salt.clone(),
    })
}

fn complaint(error: &anyhow::Error) -> Value {
    json!({"error": {"message": format!("{error:#}")}})
}

async fn complete(State(server): State<Arc<Shared>>, body: Bytes) -> Response {
    let parsed = serde_json::from_slice(&body)
        .map_err(anyhow::Error::from)
        .and_then(|request: CompletionRequest| Ok((job_of(&request, &server.engine)?, request)));
    let (job, request) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return (StatusCode::BAD_REQUEST, Json(complaint(&error))).into_response(),
    };
    let stream = request.stream;
    let (sender, mut events) = mpsc::unbounded_channel();
    tokio::task::spawn_blocking(move || {
        let mut earlier = server
            .earlier
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (mut steps, mut count) = (Vec::new(), 0);
        let generated = server.engine.generate(&job, &mut earlier, |step| {
            count += 1;
            let is_due = stream || step.finish.is_some();
            steps.push(step);
            if is_due {
                let _ = sender.send(event(
                    &request,
                    &std::mem::take(&mut steps),
                    job.prompt.len(),
                    count,
                ));
            }
            !sender.is_closed()
        });
        if let Err(error) = generated {
            let _ = sender.send(complaint(&error));
        }
    });
    if !stream {
        let reply = events.recv().await.unwrap_or_default();
        return (
            if reply["error"].is_null() {
                StatusCode::OK
            } else {
                StatusCode::BAD_REQUEST
            },
            Json(reply),
        )
            .into_response();
    }
    let lines = futures_util::stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let (data, events) = events
            .recv()
            .await
            .map_or(("[DONE]".into(), None), |event| {
                (event.to_string(), Some(events))
            });
        Some((anyhow::Ok(format!("data: {data}\n\n")), events))
    });
    (
        [("content-type", "text/event-stream")],
        Body::from_stream(lines),
    )
        .into_response()
}

/// Logprobs have the chat route's shape on both routes, as llama.cpp's do, since that has room for
/// token ids.
fn event(
    request: &CompletionRequest,
    steps: &[GeneratedToken],
    prompt_tokens: usize,
    output_tokens: usize,
) -> Value {
    let text: String = steps.iter().map(|step| step.text.as_str()).collect();
    let entry = |candidate: &Token| {
        json!({
            "id": candidate.id,
            "token": candidate.text,
            "logprob": candidate.logprob,
        })
    };
    let tokens = Vec::from_iter(steps.iter().filter_map(|step| step.logprobs.as_ref()).map(
        |token| {
            let mut chosen = entry(&token.chosen);
            chosen["top_logprobs"] = token.top.iter().map(entry).collect();
            chosen
        },
    ));
    let (object, field, content) = match (request.messages.is_some(), request.stream) {
        (false, _) => ("text_completion", "text", json!(text)),
        (true, true) => ("chat.completion.chunk", "delta", json!({"content": text})),
        (true, false) => (
            "chat.completion",
            "message",
            json!({"role": "assistant", "content": text}),
        ),
    };
    json!({
        "object": object,
        "model": MODEL,
        "choices": [{
            "index": 0, field: content, "finish_reason": steps.last().and_then(|step| step.finish),
            "logprobs": (!tokens.is_empty()).then(|| json!({"content": tokens})),
        }],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": prompt_tokens + output_tokens,
        },
    })
}
