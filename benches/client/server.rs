//! A server that only keeps time. The model's name sets its pace, as `FIRST_MS-GAP_MS`, and the
//! text of each first token is the server's own TTFT in microseconds, so that any client's figure
//! can be held against it.

use std::io::IoSliceMut;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

/// Unpaced events share writes, or this server would be the limit.
const EVENTS_A_WRITE: u64 = 32;

/// Prints its plain port and its TLS port, then serves until it is killed.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (plain, secure, tls) = (listen()?, listen()?, tls()?);
    println!(
        "{} {}",
        plain.local_addr()?.port(),
        secure.local_addr()?.port()
    );
    loop {
        tokio::select! {
            accepted = plain.accept() => tokio::spawn(converse(accepted?.0)),
            accepted = secure.accept() => tokio::spawn(converse_over_tls(accepted?.0, tls.clone())),
        };
    }
}

/// Connections inherit these options, so a request is stamped even before it is accepted.
fn listen() -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    Ok(socket.listen(4096)?)
}

fn tls() -> Result<TlsAcceptor> {
    let pem = include_bytes!("../../tests/fixtures/tls/server.pem");
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(pem)?],
            PrivateKeyDer::from_pem_slice(pem)?,
        )?;
    Ok(Arc::new(config).into())
}

/// When the next request reached the kernel, so that our own backlog is not the client's error.
async fn arrival(socket: &TcpStream) -> Result<Instant> {
    let peek = || {
        let (mut byte, mut space) = ([0], nix::cmsg_space!(nix::sys::time::TimeSpec));
        let mut parts = [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_PEEK;
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
        Ok(message.cmsgs()?.next())
    };
    let Some(ControlMessageOwned::ScmTimestampns(stamp)) =
        socket.async_io(Interest::READABLE, peek).await?
    else {
        return Ok(Instant::now());
    };
    let arrived = SystemTime::UNIX_EPOCH + Duration::from(stamp);
    Ok(Instant::now() - arrived.elapsed().unwrap_or_default())
}

async fn converse(socket: TcpStream) -> Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let received = arrival(socket.get_ref()).await?;
        let (head, body) = read_request(&mut socket).await?;
        answer(&mut socket, &head, &body, received).await?;
    }
}

/// Only rates are measured over TLS, so its arrivals need no stamp.
async fn converse_over_tls(socket: TcpStream, tls: TlsAcceptor) -> Result<()> {
    let mut socket = BufReader::new(tls.accept(socket).await?);
    loop {
        let (head, body) = read_request(&mut socket).await?;
        answer(&mut socket, &head, &body, Instant::now()).await?;
    }
}

async fn read_request(socket: &mut (impl AsyncBufReadExt + Unpin)) -> Result<(String, Vec<u8>)> {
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
    Ok((head, body))
}

async fn answer(
    socket: &mut (impl AsyncWrite + Unpin),
    head: &str,
    body: &[u8],
    received: Instant,
) -> Result<()> {
    if head.starts_with("post /v1/completions") {
        stream(socket, received, &serde_json::from_slice(body)?).await?;
    } else {
        let (status, reply) = if head.starts_with("get /v1/models") {
            (200, r#"{"data":[]}"#)
        } else {
            (404, "{}")
        };
        let length = reply.len();
        let reply = format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n\r\n{reply}");
        socket.write_all(reply.as_bytes()).await?;
    }
    Ok(socket.flush().await?)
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

async fn stream(
    socket: &mut (impl AsyncWrite + Unpin),
    received: Instant,
    request: &Value,
) -> Result<()> {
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
            let usage = json!({
                "prompt_tokens": words,
                "completion_tokens": tokens,
                "total_tokens": words as u64 + tokens,
            });
            waiting += &(event("", &usage.to_string()) + &chunk("[DONE]") + "0\r\n\r\n");
        } else if gap_ms == 0 && place % EVENTS_A_WRITE != 0 {
            continue;
        }
        socket.write_all(waiting.as_bytes()).await?;
        waiting.clear();
    }
    Ok(())
}
