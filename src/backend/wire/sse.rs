//! Splits a byte stream into server-sent events, wherever the reads happen to end.

use crate::backend::http::failure;
use crate::model::Failure;

const MAX_EVENT_BYTES: usize = 16 << 20;

pub struct SseEvent<'a> {
    pub data: &'a [u8],
    pub name: EventName,
}

/// What an event's `event:` field says.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum EventName {
    #[default]
    Message,
    Error,
    /// Such as `ping`.
    Other,
}

#[derive(Default)]
pub struct Splitter {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    data: Vec<u8>,
    name: EventName,
    /// The last read ended in CR, so an LF that follows ends no second line.
    after_cr: bool,
    past_first_line: bool,
}

type Fed = Result<(), Failure>;

impl Splitter {
    pub fn feed(&mut self, mut bytes: &[u8], on_event: &mut impl FnMut(SseEvent) -> Fed) -> Fed {
        while let Some(first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && *first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                self.partial.extend_from_slice(bytes);
                return self.check_size(self.partial.len());
            };
            if let Some(data) = self.whole_event(bytes, end) {
                self.check_size(end)?;
                on_event(SseEvent {
                    data,
                    name: EventName::Message,
                })?;
                bytes = &bytes[end + 2..];
                continue;
            }
            if self.partial.is_empty() {
                self.line(&bytes[..end], on_event)?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&bytes[..end]);
                self.line(&line, on_event)?;
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// The usual event is one line and a blank one, within one read, and need not be copied.
    fn whole_event<'a>(&self, bytes: &'a [u8], line_end: usize) -> Option<&'a [u8]> {
        let is_between_events = self.past_first_line
            && self.partial.is_empty()
            && self.data.is_empty()
            && self.name == EventName::Message;
        let data = bytes[..line_end].strip_prefix(b"data:")?.trim_ascii();
        (is_between_events && bytes[line_end..].starts_with(b"\n\n") && !data.is_empty())
            .then_some(data)
    }

    /// Hands on a last event that lacks its blank line.
    pub fn finish(&mut self, on_event: &mut impl FnMut(SseEvent) -> Fed) -> Fed {
        self.feed(b"\n\n\n", on_event)
    }

    fn line(&mut self, mut line: &[u8], on_event: &mut impl FnMut(SseEvent) -> Fed) -> Fed {
        self.check_size(line.len())?;
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(message) = line.strip_prefix(b"error:") {
            // Older llama.cpp builds report errors in a field of this name.
            return on_event(SseEvent {
                data: message.trim_ascii(),
                name: EventName::Error,
            });
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.name = match name.trim_ascii() {
                b"" | b"message" => EventName::Message,
                b"error" => EventName::Error,
                _ => EventName::Other,
            };
        } else if line.is_empty() {
            let event = SseEvent {
                data: self.data.trim_ascii(),
                name: std::mem::take(&mut self.name),
            };
            if !event.data.is_empty() {
                on_event(event)?;
            }
            self.data.clear();
        }
        Ok(())
    }

    fn check_size(&self, line: usize) -> Fed {
        if self.data.len() + line > MAX_EVENT_BYTES {
            return Err(failure::too_large("an event of the stream is over 16 MiB"));
        }
        Ok(())
    }
}
