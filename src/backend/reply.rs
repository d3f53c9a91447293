//! Builds a response from the bytes of a reply and the instants at which they came. No clock is read here.

mod collected;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::collected::Collected;
pub use self::collected::answer_start;
use super::sse::{Event, Splitter};
use super::{Dialect, failure, openai, sglang, triton};
use crate::record::{Api, Drafts, Failure, FailureKind, Finish, Response, TokenLogprobs};

/// For the text of a reply, for a reply that is one JSON document, and for bytes that bring no token.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// A JSON string, borrowed from the event unless it has escapes.
#[derive(serde::Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// What one event says, in any dialect.
#[derive(Default)]
pub struct Update<'a> {
    pub text: Cow<'a, str>,
    pub reasoning: Cow<'a, str>,
    pub has_choice: bool,
    /// It carries generated text, reasoning or a tool call, for whichever choice.
    pub has_output: bool,
    /// It stands for a token that shows no text, such as part of a character.
    pub empty_token: bool,
    pub role_only: bool,
    pub finish: Option<Finish>,
    pub prompt_tokens: Option<u64>,
    /// So far.
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub preemptions: Option<u64>,
    pub drafts: Option<Drafts>,
    pub logprobs: Vec<TokenLogprobs>,
}

/// `None` for the words that mean "not finished yet".
pub fn finish_from(reason: &str) -> Result<Option<Finish>, Failure> {
    let ended = |kind| Err(Failure::new(kind, format!("the server ended the reply with the finish reason `{reason}`")));
    match reason {
        "" | "None" | "null" => Ok(None),
        "stop" | "eos" | "eos_token" | "stop_sequence" | "end_id" => Ok(Some(Finish::Stop)),
        "length" | "max_tokens" => Ok(Some(Finish::Length)),
        "abort" | "aborted" | "cancelled" | "timeout" | "server_interrupted" => ended(FailureKind::Aborted),
        "error" => ended(FailureKind::ServerError),
        _ => Ok(Some(Finish::Other)),
    }
}

enum Framing {
    /// Only white space so far. The content type is no guide: proxies mislabel it.
    Unknown,
    Events(Splitter),
    Document(Vec<u8>),
}

pub struct Reply {
    dialect: Dialect,
    framing: Framing,
    collected: Collected,
    bytes_since_token: usize,
    /// The start of the body, to quote if nothing in it can be read.
    head: Vec<u8>,
    events: u64,
    done: bool,
}

impl Reply {
    pub(super) fn new(dialect: Dialect, api: Api, max_tokens: u64) -> Reply {
        let cumulative =
            matches!(dialect, Dialect::SglangNative { cumulative: true } | Dialect::Triton { cumulative: true, .. });
        let collected = Collected::new(api, max_tokens, cumulative);
        Reply {
            dialect,
            framing: Framing::Unknown,
            collected,
            bytes_since_token: 0,
            head: Vec::new(),
            events: 0,
            done: false,
        }
    }

    /// Whether `[DONE]` has come.
    pub fn is_done(&self) -> bool {
        self.done
    }

    pub fn last_token_us(&self) -> Option<u64> {
        self.collected.last_token_us()
    }

    pub fn feed(&mut self, bytes: &[u8], now_us: u64) -> Result<(), Failure> {
        if self.events == 0 {
            self.head.extend(bytes.iter().take(200 - self.head.len()));
        }
        if matches!(self.framing, Framing::Unknown) {
            match bytes.trim_ascii_start().first() {
                Some(b'{') => self.framing = Framing::Document(Vec::new()),
                Some(_) => self.framing = Framing::Events(Splitter::default()),
                None => {}
            }
        }
        self.bytes_since_token += bytes.len();
        let mut framing = std::mem::replace(&mut self.framing, Framing::Unknown);
        match &mut framing {
            Framing::Events(splitter) => splitter.feed(bytes, &mut |event| self.read_event(event, now_us))?,
            Framing::Document(document) => document.extend_from_slice(bytes),
            Framing::Unknown => {}
        }
        self.framing = framing;
        if self.bytes_since_token.max(self.collected.size()) > MAX_REPLY_BYTES {
            return Err(Failure::new(FailureKind::TooLarge, "the reply is over 64 MiB"));
        }
        Ok(())
    }

    fn read_event(&mut self, event: Event, now_us: u64) -> Result<(), Failure> {
        self.events += 1;
        self.done |= event.data == b"[DONE]";
        if self.done {
            return Ok(());
        }
        if event.is_error {
            return Err(failure::from_event(&String::from_utf8_lossy(event.data)));
        }
        if self.collected.add(self.parse(event.data)?, now_us)? {
            self.bytes_since_token = 0;
        }
        Ok(())
    }

    fn parse<'a>(&self, data: &'a [u8]) -> Result<Update<'a>, Failure> {
        let data = str::from_utf8(data).map_err(|error| failure::malformed(error, &String::from_utf8_lossy(data)))?;
        if !data.trim_start().starts_with('{') {
            return Err(failure::malformed("not a JSON object", data));
        }
        match self.dialect {
            Dialect::OpenAi => openai::parse(data),
            Dialect::SglangNative { .. } => sglang::parse(data),
            Dialect::Triton { .. } => triton::parse(data),
        }
    }

    /// `ending` is how the reading ended: well, or with the failure that stopped it.
    pub fn finish(mut self, ending: Result<(), Failure>, now_us: u64) -> Response {
        let streamed = !matches!(self.framing, Framing::Document(_));
        let failure = match ending {
            Ok(()) => self.read_the_rest(now_us).and_then(|()| self.check_complete()).err(),
            // Nothing is lost if the connection breaks or hangs after everything has come.
            Err(failure) if matches!(failure.kind, FailureKind::StreamCut | FailureKind::Timeout) => {
                Some(failure).filter(|_| !self.collected.has_finish_and_usage())
            }
            Err(failure) => Some(failure),
        };
        self.collected.into_response(failure, streamed, now_us)
    }

    fn read_the_rest(&mut self, now_us: u64) -> Result<(), Failure> {
        match std::mem::replace(&mut self.framing, Framing::Unknown) {
            Framing::Events(mut splitter) => {
                splitter.finish(&mut |event| self.read_event(event, now_us)).map_err(|failure| {
                    let cut = Failure::new(FailureKind::StreamCut, "the stream ended inside an event");
                    if failure.kind == FailureKind::Malformed { cut } else { failure }
                })
            }
            Framing::Document(document) => self.collected.add(self.parse(&document)?, now_us).map(drop),
            Framing::Unknown => Ok(()),
        }
    }

    fn check_complete(&self) -> Result<(), Failure> {
        let tells_no_finish = matches!(self.dialect, Dialect::Triton { layout: triton::Layout::Classic, .. });
        if self.collected.finish.is_some() || (tells_no_finish && self.last_token_us().is_some()) {
            return Ok(());
        }
        let head = String::from_utf8_lossy(&self.head);
        if self.events == 0 && !head.trim().is_empty() && !head.starts_with(':') {
            return Err(failure::malformed("it is no completion", &head));
        }
        Err(Failure::new(FailureKind::StreamCut, "the stream ended without a finish reason"))
    }
}
