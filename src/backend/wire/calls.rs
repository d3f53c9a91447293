//! Puts a reply's tool calls together from the pieces in which they come.

use serde::Deserialize;
use serde_json::Value;

use crate::backend::http::failure;
use crate::model::{Failure, ToolCall, plain_text};

const MOST_CALLS: usize = 4096;

#[derive(Default, Deserialize)]
pub struct CallPiece {
    /// Some gateways write it as text.
    index: Option<Value>,
    id: Option<Value>,
    #[serde(alias = "custom")]
    function: Option<FunctionPiece>,
}

#[derive(Default, Deserialize)]
pub struct FunctionPiece {
    name: Option<String>,
    /// Some servers send an object here, and not its text.
    #[serde(alias = "input")]
    arguments: Option<Value>,
}

/// The older form of a call, of which a reply has only one.
impl From<FunctionPiece> for CallPiece {
    fn from(function: FunctionPiece) -> CallPiece {
        CallPiece {
            index: Some(0.into()),
            id: None,
            function: Some(function),
        }
    }
}

impl CallPiece {
    pub fn of(index: usize, name: Option<&str>, arguments: &str) -> CallPiece {
        let function = FunctionPiece {
            name: name.map(String::from),
            arguments: Some(arguments.into()),
        };
        CallPiece {
            index: Some(index.into()),
            id: None,
            function: Some(function),
        }
    }
}

struct Call {
    index: i64,
    id: Option<Value>,
    name: String,
    arguments: String,
}

impl Call {
    /// Whether a piece with a name begins another call. Some servers give every call one index, or
    /// none, and others repeat the name or change the id in every piece.
    fn is_followed_by(&self, piece: &Call) -> bool {
        let has_other_id = piece.id.is_some() && self.id.is_some() && piece.id != self.id;
        let is_whole = serde_json::from_str::<serde::de::IgnoredAny>(&self.arguments).is_ok();
        if self.name.is_empty() {
            return false;
        }
        if piece.name != self.name {
            // Otherwise the name itself is coming in pieces.
            return is_whole || has_other_id;
        }
        if is_whole {
            return has_other_id || !piece.arguments.is_empty();
        }
        // These are two calls of one tool that takes no arguments.
        has_other_id && self.arguments.is_empty() && piece.arguments.is_empty()
    }

    fn extend(&mut self, piece: Call) {
        let is_only_a_name =
            piece.id.is_none() && self.arguments.is_empty() && piece.arguments.is_empty();
        if piece.name != self.name || is_only_a_name {
            self.name += &piece.name;
        }
        self.arguments += &piece.arguments;
        self.id = self.id.take().or(piece.id);
    }
}

#[derive(Default)]
pub struct Calls {
    calls: Vec<Call>,
    bytes: usize,
}

impl Calls {
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// Adds the pieces of one event, or all the calls of a whole reply.
    pub fn add_all(&mut self, pieces: Vec<CallPiece>) -> Result<(), Failure> {
        for (place, piece) in pieces.into_iter().enumerate() {
            let is_listed_apart = place > 0 && piece.index.is_none();
            self.add(piece, is_listed_apart)?;
        }
        Ok(())
    }

    fn add(&mut self, piece: CallPiece, is_listed_apart: bool) -> Result<(), Failure> {
        let FunctionPiece { name, arguments } = piece.function.unwrap_or_default();
        let told = piece.index.as_ref().map(plain_text);
        let last = self.calls.last().map_or(0, |call| call.index);
        let new = Call {
            index: told.and_then(|index| index.parse().ok()).unwrap_or(last),
            id: piece.id.filter(|id| id != ""),
            name: name.unwrap_or_default(),
            arguments: arguments.as_ref().map(plain_text).unwrap_or_default(),
        };
        self.bytes += new.name.len() + new.arguments.len();
        let by_id = self
            .calls
            .iter()
            .rposition(|call| piece.index.is_none() && new.id.is_some() && call.id == new.id);
        let place = by_id.or_else(|| self.calls.iter().rposition(|call| call.index == new.index));
        match place.map(|place| &mut self.calls[place]) {
            Some(call)
                if new.name.is_empty() || !(is_listed_apart || call.is_followed_by(&new)) =>
            {
                call.extend(new)
            }
            _ if new.name.is_empty() && new.arguments.is_empty() && new.id.is_none() => {}
            _ => self.calls.push(new),
        }
        if self.calls.len() > MOST_CALLS {
            return Err(failure::too_large(format!(
                "the reply has over {MOST_CALLS} tool calls"
            )));
        }
        Ok(())
    }

    /// A client that assembles a stream by index would run such calls together.
    pub fn share_an_index(&self) -> bool {
        let indices =
            std::collections::HashSet::<i64>::from_iter(self.calls.iter().map(|call| call.index));
        indices.len() < self.calls.len()
    }

    pub fn finish(mut self) -> Vec<ToolCall> {
        self.calls.sort_by_key(|call| call.index);
        let whole = |call: &Call| ToolCall::new(&call.name, &call.arguments);
        self.calls.iter().map(whole).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::backend::wire::expected::Expected;
    use crate::backend::wire::format::Wire;
    use crate::backend::wire::reply::ReplyReader;

    fn assembled(pieces: &[Value]) -> Vec<String> {
        let mut calls = Calls::default();
        for piece in pieces {
            calls
                .add_all(vec![serde_json::from_value(piece.clone()).unwrap()])
                .unwrap();
        }
        calls.finish().iter().map(ToolCall::to_string).collect()
    }

    #[test]
    fn the_ways_in_which_servers_mark_a_second_call_are_read_alike() {
        let (f, g) = (
            json!({"name": "f", "arguments": "{}"}),
            json!({"name": "g", "arguments": {"a": 1}}),
        );
        let piece = |id: &str, name: &str, arguments: &str| {
            json!({
                "id": id,
                "function": {"name": name, "arguments": arguments},
            })
        };
        for pieces in [
            vec![
                piece("x", "f", "{"),
                piece("x", "f", "}"),
                piece("y", "g", "{\"a\""),
                piece("z", "g", ":1}"),
            ],
            vec![
                piece("x", "f", ""),
                piece("y", "g", "{\"a\""),
                piece("x", "", "{}"),
                piece("y", "", ":1}"),
            ],
            vec![
                json!({"index": 0, "function": f}),
                json!({"index": 0, "custom": {"name": "g", "input": "{\"a\":1}"}}),
            ],
            vec![json!({"function": f}), json!({"function": g})],
            vec![
                json!({"index": 1, "function": g}),
                json!({"index": 0, "function": f}),
            ],
            vec![
                json!({"index": 0, "id": "x", "function": f}),
                json!({"index": 0, "id": "y", "function": g}),
            ],
            vec![
                json!({"index": 0, "id": "x", "function": {"name": "f", "arguments": null}}),
                json!({"index": 0, "id": "x", "function": f}),
                json!({"index": 1, "id": "y", "function": {"name": "g", "arguments": "{\"a\""}}),
                json!({"index": 1, "id": "z", "function": {"name": "", "arguments": ":1}"}}),
                json!({"index": 2, "function": {}}),
            ],
        ] {
            assert_eq!(assembled(&pieces), ["f {}", "g {\"a\":1}"], "{pieces:?}");
        }
    }

    /// Cuts `text` after as many characters as each of `sizes` says.
    fn cut(text: &str, sizes: &mut impl Iterator<Item = usize>) -> Vec<String> {
        let (mut characters, mut pieces) = (text.chars().peekable(), Vec::new());
        while characters.peek().is_some() {
            pieces.push(characters.by_ref().take(sizes.next().unwrap()).collect());
        }
        pieces
    }

    proptest! {
        #![proptest_config(crate::seed::property_config(200))]

        #[test]
        fn any_split_of_a_stream_of_calls_assembles_alike(
            wanted in prop::collection::vec(("[a-z_]{1,12}", "\\PC{0,20}"), 1..4),
            sizes in prop::collection::vec(1..9_usize, 1..20),
        ) {
            let mut sizes = sizes.into_iter().cycle();
            let (mut queues, mut expected) = (Vec::new(), Vec::new());
            for (index, (name, text)) in wanted.iter().enumerate() {
                let arguments = json!({"text": text}).to_string();
                expected.push(ToolCall::new(name, &arguments));
                let mut queue = Vec::new();
                for (key, whole) in [("name", name), ("arguments", &arguments)] {
                    for piece in cut(whole, &mut sizes) {
                        queue.push(json!({"index": index, "function": {key: piece}}));
                    }
                }
                queue[0]["id"] = json!(format!("call-{index}"));
                queue.reverse();
                queues.push(queue);
            }

            // The calls take turns, several pieces share an event, and events are cut anywhere.
            let mut stream = String::new();
            while !queues.is_empty() {
                let turn = sizes.next().unwrap() % queues.len();
                let pieces = Vec::from_iter((0..sizes.next().unwrap()).map_while(|_| queues[turn].pop()));
                queues.retain(|queue| !queue.is_empty());
                stream += &format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": pieces}}]}));
            }
            stream += "data: {\"choices\": [{\"delta\": {}, \"finish_reason\": \"tool_calls\"}]}\n\n";
            let mut reader = ReplyReader::new(Wire::OpenAi, Expected::default());
            for bytes in stream.as_bytes().chunks(sizes.next().unwrap() * 3) {
                reader.feed(bytes, 7).unwrap();
            }
            let response = reader.finish(Ok(()), 9);
            prop_assert_eq!(response.tool_calls, expected);
            prop_assert_eq!(response.timing.unwrap().first_call_us, Some(7));
        }
    }
}
