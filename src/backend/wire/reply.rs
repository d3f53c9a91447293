//! Builds a response from the bytes of a reply and the instants at which they came. No clock is
//! read here.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::agents::SoFar;
use super::collected::Collected;
use super::envelope::Envelope;
use super::expected::Expected;
use super::format::Wire;
use super::openai;
use super::sse::{EventName, Splitter, SseEvent};
use crate::backend::http::failure;
use crate::model::{Failure, FailureKind, Response};

/// The limit on each of: a reply's text, a reply that is one JSON document, and bytes that bring no
/// token.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// More than a message quotes, so that a secret is struck out whole before that is shortened.
const HEAD_BYTES: usize = 4096;

#[derive(Default)]
enum Framing {
    /// Only white space so far. The content type is no guide: proxies mislabel it.
    #[default]
    Unknown,
    Events(Splitter),
    Document(Vec<u8>),
}

#[derive(Default)]
pub struct ReplyReader {
    wire: Wire,
    framing: Framing,
    envelope: Envelope,
    so_far: SoFar,
    collected: Collected,
    bytes_since_token: usize,
    /// The start of the body, to quote if nothing in it can be read.
    head: Vec<u8>,
    events: u64,
    done: bool,
}

impl ReplyReader {
    pub fn new(wire: Wire, expected: Expected) -> ReplyReader {
        ReplyReader {
            wire,
            collected: Collected::new(expected, wire.is_cumulative()),
            ..ReplyReader::default()
        }
    }

    /// Once the reply is whole: how long to wait for what may still follow it. The end of the body
    /// lets the connection be used again.
    pub fn time_to_linger(&self) -> Option<Duration> {
        if self.collected.has_stopped_here() {
            Some(Duration::ZERO)
        } else if self.done {
            Some(Duration::from_millis(50))
        } else if !self.collected.has_finish_and_usage() {
            None
        } else if self.collected.may_count_again() {
            Some(Duration::from_millis(250))
        } else {
            Some(Duration::from_millis(20))
        }
    }

    pub fn last_token_us(&self) -> Option<u64> {
        self.collected.last_token_us()
    }

    pub fn feed(&mut self, bytes: &[u8], now_us: u64) -> Result<(), Failure> {
        if self.events == 0 {
            self.head
                .extend_from_slice(&bytes[..bytes.len().min(HEAD_BYTES - self.head.len())]);
        }
        if matches!(self.framing, Framing::Unknown) {
            match bytes.trim_ascii_start().first() {
                Some(b'{') => self.framing = Framing::Document(Vec::new()),
                Some(_) => self.framing = Framing::Events(Splitter::default()),
                None => {}
            }
        }
        self.bytes_since_token += bytes.len();
        let mut framing = std::mem::take(&mut self.framing);
        match &mut framing {
            Framing::Events(splitter) => {
                splitter.feed(bytes, &mut |event| self.read_event(event, now_us))?
            }
            Framing::Document(document) => document.extend_from_slice(bytes),
            Framing::Unknown => {}
        }
        self.framing = framing;
        if self.bytes_since_token.max(self.collected.size()) > MAX_REPLY_BYTES {
            return Err(failure::too_large("the reply is over 64 MiB"));
        }
        Ok(())
    }

    fn read_event(&mut self, event: SseEvent, now_us: u64) -> Result<(), Failure> {
        self.events += 1;
        self.done |= event.data == b"[DONE]";
        if self.done || self.collected.has_stopped_here() {
            return Ok(());
        }
        if event.name == EventName::Error {
            return Err(failure::from_event(&String::from_utf8_lossy(event.data)));
        }
        // A named event, such as a ping, may hold anything. But the agents' routes name all of theirs.
        let is_aside = event.name == EventName::Other
            && !(matches!(self.wire, Wire::Responses | Wire::Messages)
                && event.data.starts_with(b"{"));
        match self.add(event.data, now_us) {
            Ok(true) => self.bytes_since_token = 0,
            Err(failure) if failure.kind != FailureKind::Malformed || !is_aside => {
                return Err(failure);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether the data bore a token.
    fn add(&mut self, data: &[u8], now_us: u64) -> Result<bool, Failure> {
        let data = str::from_utf8(data)
            .map_err(|error| failure::malformed(error, &String::from_utf8_lossy(data)))?;
        // If this shortcut fails, the whole event is parsed below and gives the error.
        if self.wire == Wire::OpenAi
            && let Some(contents) = self.envelope.contents_of(data)
            && let Ok(update) = openai::parse(contents)
        {
            return self.collected.add(update, now_us);
        }
        if !data.trim_start().starts_with('{') {
            return Err(failure::malformed("not a JSON object", data));
        }
        match self.wire.parse(data, &mut self.so_far) {
            Err(failure) if failure.kind == FailureKind::Malformed => {
                let Some(mended) = openai::as_plain_json(data).map(|event| event.to_string())
                else {
                    return Err(failure);
                };
                self.collected.add(
                    self.wire
                        .parse(&mended, &mut self.so_far)
                        .or(Err(failure))?,
                    now_us,
                )
            }
            update => self.collected.add(update?, now_us),
        }
    }

    /// `ending` is how the reading ended: well, or with the failure that stopped it.
    pub fn finish(mut self, ending: Result<(), Failure>, now_us: u64) -> Response {
        let streamed = !matches!(self.framing, Framing::Document(_));
        let failure = match ending {
            Ok(()) => self
                .read_the_rest(now_us)
                .err()
                .or_else(|| self.check_complete().err()),
            // Nothing is lost if the connection breaks or hangs after everything has come.
            Err(Failure {
                kind: FailureKind::StreamCut | FailureKind::Timeout,
                ..
            }) if self.collected.has_finish_and_usage() => None,
            Err(failure) => Some(failure),
        };
        if self.wire == Wire::Responses {
            self.collected.suspect_a_cut();
        }
        self.collected.into_response(failure, streamed, now_us)
    }

    fn read_the_rest(&mut self, now_us: u64) -> Result<(), Failure> {
        match std::mem::take(&mut self.framing) {
            Framing::Events(mut splitter) => splitter
                .finish(&mut |event| self.read_event(event, now_us))
                .map_err(|failure| match failure.kind {
                    FailureKind::Malformed => failure::cut("the stream ended inside an event"),
                    _ => failure,
                }),
            Framing::Document(document) => self.add(&document, now_us).map(drop),
            Framing::Unknown => Ok(()),
        }
    }

    fn check_complete(&self) -> Result<(), Failure> {
        // Triton's classic layout gives no finish reason.
        let tells_no_finish = self.wire.is_classic_triton();
        if self.collected.is_finished() || (tells_no_finish && self.last_token_us().is_some()) {
            return Ok(());
        }
        if self.collected.first_choice_is_finished() {
            return Err(failure::cut(
                "the stream ended before each of the choices asked for had finished",
            ));
        }
        let head = String::from_utf8_lossy(&self.head);
        if self.events == 0 && !head.trim().is_empty() && !head.starts_with(':') {
            return Err(failure::malformed("it is no completion", &head));
        }
        Err(failure::cut("the stream ended without a finish reason"))
    }
}
