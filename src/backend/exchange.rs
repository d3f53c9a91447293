//! The timed path: sends a prepared request and stamps what comes back.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::reply::Reply;
use super::transport::{Incoming, Outgoing, Stamp, Unanswered};
use super::{Backend, Prepared, failure};
use crate::record::{Engine, Failure, FailureKind, Response};
use crate::runtime;

const MAX_ERROR_BODY: usize = 1 << 20;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(300);
/// A connection that closes this soon, with no reply begun, was idle when the server dropped it.
const STALE_WITHIN_US: u64 = 1_000_000;
const MAX_RESENDS: u32 = 2;
/// How long to wait after `[DONE]` for the end of the body, which lets the connection be used again.
const DRAIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub zero: Instant,
    pub epoch_us: u64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { zero: Instant::now(), epoch_us: runtime::unix_micros() }
    }

    pub fn now_us(&self) -> u64 {
        self.zero.elapsed().as_micros() as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub first_token: Duration,
    pub silence: Duration,
    pub total: Option<Duration>,
    /// For 429 and 503.
    pub retries: u32,
}

impl Patience {
    /// When the wait for a reply sent at `sent_us` ends, and which flag sets that.
    fn deadline(&self, sent_us: u64, last_token_us: Option<u64>) -> (u64, &'static str) {
        let after = |start: u64, wait: Duration| start + wait.as_micros() as u64;
        let next_token = match last_token_us {
            Some(last) => (after(last, self.silence), "the stream went silent (--silence-timeout)"),
            None => (after(sent_us, self.first_token), "no first token came in time (--first-token-timeout)"),
        };
        self.total
            .map_or(next_token, |total| next_token.min((after(sent_us, total), "the reply took too long (--timeout)")))
    }
}

struct Attempt {
    response: Response,
    stale_connection: bool,
    retry_after: Option<Duration>,
}

impl Backend {
    pub async fn exchange(&self, request: &Prepared, clock: Clock, patience: Patience) -> Response {
        let (mut retried, mut resends) = (Vec::new(), 0);
        loop {
            let Attempt { response, stale_connection, retry_after } =
                self.attempt(request, clock, patience, resends > 0).await;
            let busy = response
                .failure
                .as_ref()
                .and_then(|failure| failure.status)
                .filter(|status| matches!(status, 429 | 503));
            if stale_connection && resends < MAX_RESENDS {
                resends += 1;
            } else if let Some(status) = busy.filter(|_| retried.len() < patience.retries as usize) {
                let back_off = Duration::from_millis(500 << retried.len().min(6));
                retried.push(status);
                tokio::time::sleep(retry_after.unwrap_or(back_off).min(MAX_RETRY_WAIT)).await;
            } else {
                return Response { retried, resends, ..response };
            }
        }
    }

    async fn attempt(&self, request: &Prepared, clock: Clock, patience: Patience, fresh: bool) -> Attempt {
        let stamp = Stamp::new(clock);
        let mut reply = Reply::new(self.dialect, request.api, request.max_tokens);
        let (mut stale_connection, mut retry_after) = (false, None);
        let last_token_us = AtomicU64::new(0);
        let overdue = || {
            let last_token_us = Some(last_token_us.load(Ordering::Relaxed)).filter(|at| *at > 0);
            patience.deadline(stamp.sent_us(), last_token_us)
        };
        let mut end_us = None;

        let reading = async {
            // llama.cpp closes a connection after each stream without saying so, and reusing it would race with that.
            let outgoing = Outgoing {
                url: &request.url,
                body: Some(request.body.clone()),
                fresh,
                close: self.engine == Engine::Llamacpp,
            };
            let mut response =
                self.http.send(outgoing, &stamp).await.map_err(|Unanswered { failure, may_be_stale }| {
                    stale_connection = may_be_stale && clock.now_us() - stamp.sent_us() < STALE_WITHIN_US;
                    failure
                })?;
            if response.status() != 200 {
                retry_after = wait_asked_for(&response);
                return Err(refusal(response).await);
            }
            loop {
                let (mut read_us, mut fed) = (None, Ok(()));
                let feed = |bytes: &[u8]| {
                    if fed.is_ok() {
                        fed = reply.feed(bytes, *read_us.get_or_insert_with(|| clock.now_us()));
                    }
                };
                let has_more = response.read(feed).await;
                fed?;
                last_token_us.store(reply.last_token_us().unwrap_or(0), Ordering::Relaxed);
                if reply.is_done() {
                    end_us = read_us;
                    if has_more == Ok(true) {
                        let _ = tokio::time::timeout(DRAIN, response.read(|_| ())).await;
                    }
                    return Ok(());
                }
                if !has_more? {
                    return Ok(());
                }
            }
        };
        // One timer that looks again when it fires, rather than one reset for every chunk.
        let timing_out = async {
            loop {
                let (deadline_us, why) = overdue();
                let Some(left_us) = deadline_us.checked_sub(clock.now_us()) else { break why };
                tokio::time::sleep(Duration::from_micros(left_us).min(patience.silence)).await;
            }
        };
        let ending = {
            let (reading, timing_out) = (pin!(reading), pin!(timing_out));
            tokio::select! {
                biased;
                why = timing_out => Err(Failure::new(FailureKind::Timeout, why)),
                ending = reading => ending,
            }
        };

        let mut response = reply.finish(ending, end_us.unwrap_or_else(|| clock.now_us()));
        if let Some(timing) = &mut response.timing {
            (timing.epoch_us, timing.sent_us) = (clock.epoch_us, stamp.sent_us());
        }
        Attempt { response, stale_connection, retry_after }
    }

    /// Opens connections ahead of a pass, so that its first requests need no handshake.
    pub fn open_connections(&self, count: usize) -> anyhow::Result<()> {
        let (url, stamp) = (self.cheap_route(), Stamp::new(Clock::start()));
        let call = || async {
            let mut response =
                self.http.send(Outgoing { url: &url, body: None, fresh: false, close: false }, &stamp).await.ok()?;
            while response.read(|_| ()).await.ok()? {}
            Some(())
        };
        let open = |_| async { tokio::time::timeout(Duration::from_secs(2), call()).await };
        runtime::wait(futures_util::future::join_all((0..count).map(open))).map(drop)
    }
}

async fn refusal(mut response: Incoming<'_>) -> Failure {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY && response.read(|bytes| body.extend_from_slice(bytes)).await == Ok(true) {}
    failure::from_status(response.status(), response.header("location").map(super::without_secrets).as_deref(), &body)
}

/// `Retry-After`, in seconds or as a date.
fn wait_asked_for(response: &Incoming) -> Option<Duration> {
    let value = response.header("retry-after")?;
    let seconds = value.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(value).ok()?;
        Some(date.timestamp().duration_since(jiff::Timestamp::now()).as_secs_f64())
    })?;
    Duration::try_from_secs_f64(f64::max(seconds, 0.0)).ok()
}
