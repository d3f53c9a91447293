//! Untimed requests whose replies are kept exactly as they came, for the rules of `check`.

use std::time::Duration;

use super::exchange::{ReadyRequest, refusal};
use super::http::client::Http;
use super::http::clock::Clock;
use super::http::failure;
use super::http::transport::{Outgoing, Stamp};
use super::probed::Backend;
use super::wire::transcript::Transcript;
use crate::model::{Failure, FailureKind};

const MAX_REPLY_BYTES: usize = 16 << 20;

/// When to close the connection on a reply that has not ended, as an impatient client would.
#[derive(Clone, Copy)]
pub enum HangUp {
    After(Duration),
    AtChunk(usize),
}

impl Backend {
    /// `None` if we hung up.
    pub async fn transcribe(
        &self,
        request: &ReadyRequest,
        limit: Duration,
        hang_up: Option<HangUp>,
    ) -> Option<Transcript> {
        let limits = &self.logprob_limits;
        if let Some(refusal) = limits.refusal_of(request) {
            return Some(Transcript::of_failure(refusal));
        }
        let reply = self.transcribe_once(request, limit, hang_up).await?;
        match limits.learn(request, reply.failure.as_ref()) {
            Some(fewer) => self.transcribe_once(&fewer, limit, hang_up).await,
            None => Some(reply),
        }
    }

    async fn transcribe_once(
        &self,
        request: &ReadyRequest,
        limit: Duration,
        hang_up: Option<HangUp>,
    ) -> Option<Transcript> {
        let (wait, most_chunks) = match hang_up {
            Some(HangUp::After(wait)) => (wait, usize::MAX),
            Some(HangUp::AtChunk(chunks)) => (limit, chunks),
            None => (limit, usize::MAX),
        };
        match tokio::time::timeout(wait, read(&self.server.http, request, most_chunks)).await {
            Ok(Ok(body)) => Some(Transcript::read(&body?, request.wire)),
            Ok(Err(failure)) => Some(Transcript::of_failure(failure)),
            Err(_) if wait < limit => None,
            Err(_) => {
                let message = format!("no whole reply came in {} s", limit.as_secs());
                let failure = Failure::new(FailureKind::Timeout, message);
                Some(Transcript::of_failure(failure))
            }
        }
    }
}

async fn read(
    http: &Http,
    request: &ReadyRequest,
    most_chunks: usize,
) -> Result<Option<Vec<u8>>, Failure> {
    let outgoing = Outgoing {
        fresh: true,
        close: true,
        ..Outgoing::post(&request.url, request.body.clone())
    };
    let stamp = Stamp::new(Clock::start());
    let sent = http.transport.send(outgoing, &stamp).await;
    let mut response = sent.map_err(|unanswered| unanswered.failure)?;
    if response.status() != 200 {
        return Err(refusal(response).await);
    }
    let (mut body, mut chunks) = (Vec::new(), 0);
    // A gateway may keep a stream open after its end.
    while !body.trim_ascii_end().ends_with(b"data: [DONE]")
        && let Some(bytes) = response.next_part().await?
    {
        body.extend_from_slice(&bytes);
        chunks += 1;
        if chunks >= most_chunks {
            return Ok(None);
        }
        if body.len() > MAX_REPLY_BYTES {
            return Err(failure::too_large("the reply is over 16 MiB"));
        }
    }
    Ok(Some(body))
}
