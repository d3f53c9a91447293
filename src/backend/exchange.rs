//! The timed path: sends a prepared request and stamps what comes back.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use url::Url;

use super::http::address::without_secrets;
use super::http::client::Http;
use super::http::clock::Clock;
use super::http::failure;
use super::http::transport::{Incoming, Outgoing, Stamp};
use super::wire::expected::Expected;
use super::wire::format::Wire;
use super::wire::reply::ReplyReader;
use crate::model::Api;
use crate::model::{ArrivalClock, Failure, FailureKind, Response};
use crate::runtime;

const MAX_ERROR_BODY: usize = 1 << 20;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(300);
/// A connection that closes this soon, with no reply begun, was idle when the server dropped it.
const STALE_WITHIN_US: u64 = 1_000_000;
const MAX_RESENDS: u32 = 2;
const PATIENT_RETRIES: u32 = 4;
/// A server may go on sending pings after a whole reply.
const LONGEST_LINGER_US: u64 = 250_000;

/// A request that is ready to leave, with what is needed to read its reply.
#[derive(Clone)]
pub struct ReadyRequest {
    pub(super) url: Url,
    pub(super) header: Option<(&'static str, u64)>,
    pub(super) body: Bytes,
    pub(super) wire: Wire,
    pub(super) expected: Expected,
    pub(super) close_connection: bool,
    /// Its route and how many candidates it asks for, if any.
    pub(super) logprobs: Option<(Api, u32)>,
}

impl ReadyRequest {
    pub fn size(&self) -> usize {
        self.body.len()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub first_token: Duration,
    pub silence: Duration,
    pub total: Option<Duration>,
    /// How often a request is sent again after a 429 or 503.
    pub retries: u32,
    /// It is also sent again when the server asks us to wait.
    pub is_patient: bool,
}

impl Timeouts {
    /// When the wait for a reply sent at `sent_us` ends, and which flag sets that.
    fn deadline(&self, sent_us: u64, last_token_us: Option<u64>) -> (u64, &'static str) {
        let after = |start: u64, wait: Duration| start + wait.as_micros() as u64;
        let silent = "the stream went silent (--silence-timeout)";
        let late = "no first token came in time (--first-token-timeout)";
        let next_token = match last_token_us {
            Some(last) => (after(last, self.silence), silent),
            None => (after(sent_us, self.first_token), late),
        };
        self.total.map_or(next_token, |total| {
            next_token.min((after(sent_us, total), "the reply took too long (--timeout)"))
        })
    }
}

struct Attempt {
    response: Response,
    stale_connection: bool,
    retry_after: Option<Duration>,
}

pub async fn exchange(
    http: &Http,
    request: &ReadyRequest,
    clock: Clock,
    timeouts: Timeouts,
) -> Response {
    let (mut retried, mut resends) = (Vec::new(), 0);
    loop {
        let tried = attempt(http, request, clock, timeouts, resends > 0).await;
        let response = tried.response;
        if tried.stale_connection && resends < MAX_RESENDS {
            resends += 1;
            continue;
        }
        let status = response.failure.as_ref().and_then(|failure| failure.status);
        let asks_to_wait = status == Some(429) || tried.retry_after.is_some();
        let retries = if timeouts.is_patient && asks_to_wait {
            PATIENT_RETRIES
        } else {
            timeouts.retries
        };
        match status {
            Some(status @ (429 | 503)) if retried.len() < retries as usize => {
                let back_off = Duration::from_millis(500 << retried.len().min(6));
                retried.push(status);
                tokio::time::sleep(tried.retry_after.unwrap_or(back_off).min(MAX_RETRY_WAIT)).await;
            }
            _ => {
                return Response {
                    retried,
                    resends,
                    ..response
                };
            }
        }
    }
}

async fn attempt(
    http: &Http,
    request: &ReadyRequest,
    clock: Clock,
    timeouts: Timeouts,
    fresh: bool,
) -> Attempt {
    let stamp = Stamp::new(clock);
    let mut reply = ReplyReader::new(request.wire, request.expected.clone());
    let (mut stale_connection, mut retry_after) = (false, None);
    let last_token_us = AtomicU64::new(0);
    let overdue = || {
        let last_token_us = Some(last_token_us.load(Ordering::Relaxed)).filter(|at| *at > 0);
        timeouts.deadline(stamp.sent_us(), last_token_us)
    };
    let (mut end_us, mut arrival_clock) = (None, ArrivalClock::Read);

    let reading = async {
        let outgoing = Outgoing {
            fresh,
            close: request.close_connection,
            header: request.header,
            ..Outgoing::post(&request.url, request.body.clone())
        };
        let mut response = match http.transport.send(outgoing, &stamp).await {
            Ok(response) => response,
            Err(unanswered) => {
                let closed_at_once = clock.now_us() - stamp.sent_us() < STALE_WITHIN_US;
                stale_connection = unanswered.may_be_stale && closed_at_once;
                return Err(unanswered.failure);
            }
        };
        if response.status() != 200 {
            retry_after = wait_asked_for(&response);
            return Err(refusal(response).await);
        }
        let mut last_arrival_us = None;
        while let Some(bytes) = response.next_part().await? {
            let arrived_us = clock.at(response.arrived_us());
            last_arrival_us = Some(arrived_us);
            arrival_clock = response.arrival_clock();
            reply.feed(&bytes, arrived_us)?;
            if let Some(at_us) = reply.last_token_us()
                && last_token_us.swap(at_us, Ordering::Relaxed) == 0
            {
                runtime::give_way();
            }
            if reply.time_to_linger().is_some() {
                // What comes after a whole reply, or fails to, is not part of its time.
                end_us = Some(arrived_us);
                return Box::pin(linger(&mut response, &mut reply, clock)).await;
            }
        }
        end_us = last_arrival_us;
        Ok(())
    };
    // One timer looks again whenever it fires, which costs less than resetting it for every chunk.
    let timing_out = async {
        loop {
            let (deadline_us, why) = overdue();
            let Some(left_us) = deadline_us.checked_sub(clock.now_us()) else {
                break why;
            };
            tokio::time::sleep(Duration::from_micros(left_us).min(timeouts.silence)).await;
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
        timing.arrival_clock = arrival_clock;
    }
    Attempt {
        response,
        stale_connection,
        retry_after,
    }
}

/// Reads what follows a whole reply, for a short while.
async fn linger(
    response: &mut Incoming<'_>,
    reply: &mut ReplyReader,
    clock: Clock,
) -> Result<(), Failure> {
    let until_us = clock.now_us() + LONGEST_LINGER_US;
    while let Some(wait) = reply.time_to_linger()
        && !wait.is_zero()
        && clock.now_us() <= until_us
    {
        let Ok(Ok(Some(bytes))) = tokio::time::timeout(wait, response.next_part()).await else {
            break;
        };
        reply.feed(&bytes, clock.at(response.arrived_us()))?;
    }
    Ok(())
}

pub(super) async fn refusal(mut response: Incoming<'_>) -> Failure {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY
        && let Ok(Some(bytes)) = response.next_part().await
    {
        body.extend_from_slice(&bytes);
    }
    let location = response.header("location").map(without_secrets);
    failure::from_status(response.status(), location.as_deref(), &body)
}

/// `Retry-After`, in seconds or as a date.
fn wait_asked_for(response: &Incoming) -> Option<Duration> {
    let value = response.header("retry-after")?;
    let seconds = value.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(value).ok()?;
        let wait = date.timestamp().duration_since(jiff::Timestamp::now());
        Some(wait.as_secs_f64())
    })?;
    Duration::try_from_secs_f64(f64::max(seconds, 0.0)).ok()
}
