//! A server that only keeps time. The model's name sets its pace, as `FIRST_MS-GAP_MS`, and the
//! text of each first token is the server's own TTFT in microseconds, so that any client's figure
//! can be held against it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until};

/// Unpaced events share writes, or this server would be the limit.
const EVENTS_A_WRITE: u64 = 32;

/// Prints its port, then serves until it is killed.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> Result<()> {
    let (_, most_files) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?;
    nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        most_files,
        most_files,
    )?;
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(converse(BufReader::new(socket)));
    }
}

async fn converse(mut socket: BufReader<TcpStream>) -> Result<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            anyhow::ensure!(
                socket.read_line(&mut head).await? > 0,
                "the client has gone"
            );
        }
        let head = head.to_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .map_or(Ok(0), str::parse)?;
        let mut body = vec![0; length];
        socket.read_exact(&mut body).await?;
        if head.starts_with("post /v1/completions") {
            stream(
                socket.get_mut(),
                Instant::now(),
                &serde_json::from_slice(&body)?,
            )
            .await?;
        } else {
            let (status, reply) = if head.starts_with("get /v1/models") {
                (200, json!({"data": []}))
            } else {
                (404, json!({}))
            };
            let reply = reply.to_string();
            socket
                .write_all(
                    format!(
                        "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{reply}",
                        reply.len()
                    )
                    .as_bytes(),
                )
                .await?;
        }
    }
}

fn chunk(data: &str) -> String {
    format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8)
}

/// In the shape and at the size of vLLM's.
fn event(choices: &str, usage: &str) -> String {
    chunk(&format!(
        r#"{{"id":"cmpl-0123456789abcdef","object":"text_completion","created":1798177186,"model":"paced","choices":[{choices}],"usage":{usage}}}"#
    ))
}

fn token(text: &str, is_last: bool, candidates: Option<u64>) -> String {
    let finish = if is_last { "\"length\"" } else { "null" };
    let mut logprobs = Value::Null;
    if let Some(count) = candidates {
        let mut top = json!({text: -0.1});
        for place in 1..count {
            top[format!(" other{place}")] = json!(-3.0 - place as f64 / 7.0);
        }
        logprobs = json!({"tokens": [text], "token_logprobs": [-0.1], "top_logprobs": [top]});
    }
    event(
        &format!(
            r#"{{"index":0,"text":"{text}","logprobs":{logprobs},"finish_reason":{finish},"stop_reason":null}}"#
        ),
        "null",
    )
}

async fn stream(socket: &mut TcpStream, received: Instant, request: &Value) -> Result<()> {
    let (first_ms, gap_ms) = request["model"]
        .as_str()
        .and_then(|pace| pace.split_once('-'))
        .context("no pace")?;
    let (first_ms, gap_ms): (u64, u64) = (first_ms.parse()?, gap_ms.parse()?);
    let tokens = request["max_tokens"].as_u64().context("no limit")?;
    let words = request["prompt"].as_str().map_or(0, |prompt| {
        memchr::memchr_iter(b' ', prompt.as_bytes()).count() + 1
    });
    socket
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        .await?;
    let candidates = request["logprobs"].as_u64();
    let (middle, mut waiting) = (token(" word", false, candidates), String::new());
    for place in 0..tokens {
        let due_ms = first_ms + place * gap_ms;
        if due_ms > 0 {
            sleep_until(received + Duration::from_millis(due_ms)).await;
        }
        match place {
            0 => {
                waiting += &token(
                    &received.elapsed().as_micros().to_string(),
                    tokens == 1,
                    candidates,
                )
            }
            _ if place + 1 == tokens => waiting += &token(" word", true, candidates),
            _ => waiting += &middle,
        }
        if place + 1 == tokens {
            let usage = json!({"prompt_tokens": words, "completion_tokens": tokens, "total_tokens": words as u64 + tokens});
            waiting += &(event("", &usage.to_string()) + &chunk("[DONE]") + "0\r\n\r\n");
        } else if gap_ms == 0 && place % EVENTS_A_WRITE != 0 {
            continue;
        }
        socket.write_all(waiting.as_bytes()).await?;
        waiting.clear();
    }
    Ok(())
}
