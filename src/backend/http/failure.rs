//! Turns the many ways in which servers and sockets complain into typed failures.

use std::error::Error;
use std::io::ErrorKind;

use nix::errno::Errno;
use serde_json::Value;

use crate::model::{Failure, FailureKind, plain_text};
use crate::secret;

const MAX_MESSAGE_CHARS: usize = 600;
const OVER_WINDOW_SIGNS: [&str; 7] = [
    "should not exceed max_num_tokens",
    "exceeds maximum input length",
    "context length",
    "context_length_exceeded",
    "maximum model length",
    "exceed_context_size",
    "max_model_len",
];

/// A failure whose message may hold the server's words.
pub fn quoting(kind: FailureKind, message: &str) -> Failure {
    let message = secret::scrub(message);
    Failure::new(kind, format!("{:.MAX_MESSAGE_CHARS$}", message.trim()))
}

/// The message in any of the error envelopes: nested, flat, a string, or FastAPI's `detail`.
fn message_in(envelope: &Value) -> String {
    let places = [
        &envelope["error"]["message"],
        &envelope["message"],
        &envelope["error"],
        &envelope["detail"],
    ];
    let message = places.into_iter().find(|place| !place.is_null());
    plain_text(message.unwrap_or(envelope))
}

fn kind_of(status: Option<u64>, text: &str, otherwise: FailureKind) -> FailureKind {
    match status {
        Some(429 | 503) => FailureKind::Overloaded,
        _ if OVER_WINDOW_SIGNS.iter().any(|sign| text.contains(sign)) => FailureKind::OverWindow,
        _ => otherwise,
    }
}

pub fn from_status(status: u16, location: Option<&str>, body: &[u8]) -> Failure {
    let text = String::from_utf8_lossy(body);
    let is_redirect = (300..400).contains(&status);
    let said = match location {
        Some(target) if is_redirect => {
            format!("redirected to {target}; redirects are not followed, so give that URL")
        }
        // Triton words its refusal of a stream as an event.
        _ => serde_json::from_str(text.trim_start_matches("data:"))
            .map_or_else(|_| text.to_string(), |envelope| message_in(&envelope)),
    };
    let kind = kind_of(Some(status.into()), &text, FailureKind::Http);
    Failure {
        status: Some(status),
        ..quoting(kind, &format!("HTTP {status}: {said}"))
    }
}

/// An error inside a reply whose status was 200.
pub fn from_event(data: &str) -> Failure {
    let envelope = serde_json::from_str(data).unwrap_or_else(|_| Value::from(data));
    let code = envelope["error"]["code"]
        .as_u64()
        .or(envelope["code"].as_u64());
    let status = code.and_then(|code| u16::try_from(code).ok());
    let kind = kind_of(code, data, FailureKind::ServerError);
    Failure {
        status,
        ..quoting(kind, &message_in(&envelope))
    }
}

/// Python servers cannot write an unstreamed reply that holds a NaN, and say so in these words.
pub fn is_about_nan(failure: &Failure) -> bool {
    failure.message.contains("not JSON compliant")
}

pub fn malformed(why: impl std::fmt::Display, data: &str) -> Failure {
    let message = format!("cannot read the reply ({why}): {data}");
    quoting(FailureKind::Malformed, &message)
}

pub fn too_large(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::TooLarge, message)
}

pub fn cut(message: &str) -> Failure {
    Failure::new(FailureKind::StreamCut, message)
}

/// Whether this machine ran out of something.
fn is_exhaustion(error: &std::io::Error) -> bool {
    matches!(
        error.raw_os_error().map(Errno::from_raw),
        Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL | Errno::ENOBUFS | Errno::ENOMEM)
    )
}

pub fn from_connecting(error: &std::io::Error) -> Failure {
    let kind = if is_exhaustion(error) {
        FailureKind::Client
    } else {
        FailureKind::Connect
    };
    quoting(kind, &error.to_string())
}

pub fn from_http(error: &hyper::Error) -> Failure {
    if error.is_parse() {
        let message = format!("the reply is not HTTP ({error})");
        return quoting(FailureKind::Malformed, &message);
    }
    let Some(cause) = causes(error).find_map(|cause| cause.downcast_ref::<std::io::Error>()) else {
        return cut("the connection closed before a reply");
    };
    let kind = match cause.kind() {
        _ if is_exhaustion(cause) => FailureKind::Client,
        ErrorKind::InvalidData | ErrorKind::InvalidInput => FailureKind::Malformed,
        ErrorKind::UnexpectedEof => {
            return cut("the connection closed before the end of the reply");
        }
        _ => FailureKind::StreamCut,
    };
    quoting(kind, &cause.to_string())
}

fn causes(error: &impl Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

/// Whether the server's certificate was refused.
pub fn is_untrusted(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
