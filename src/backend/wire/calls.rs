//! Puts a reply's tool calls together from the pieces in which they come.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Failure, FailureKind, ToolCall, plain_text};

const MOST_CALLS: usize = 4096;

#[derive(Default, Deserialize)]
pub struct CallPiece {
    index: Option<i64>,
    id: Option<Value>,
    function: Option<FunctionPiece>,
}

#[derive(Default, Deserialize)]
pub struct FunctionPiece {
    name: Option<String>,
    /// Some servers send an object here, and not its text.
    arguments: Option<Value>,
}

/// The older form of a call, of which a reply has only one.
impl From<FunctionPiece> for CallPiece {
    fn from(function: FunctionPiece) -> CallPiece {
        CallPiece {
            index: Some(0),
            id: None,
            function: Some(function),
        }
    }
}

#[derive(Default)]
struct Call {
    index: i64,
    id: Option<Value>,
    name: String,
    arguments: String,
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

    pub fn add(&mut self, piece: CallPiece) -> Result<(), Failure> {
        let FunctionPiece { name, arguments } = piece.function.unwrap_or_default();
        let name = name.unwrap_or_default();
        let arguments = arguments.as_ref().map(plain_text).unwrap_or_default();
        let id = piece.id.filter(|id| id != "");
        let index = piece
            .index
            .or(self.calls.last().map(|call| call.index))
            .unwrap_or(0);

        // Whole replies give no index, and some gateways give every call the same one.
        let begins_another = |call: &Call| match (&id, &call.id) {
            _ if name.is_empty() || call.name.is_empty() => false,
            (Some(new), Some(known)) if new != known => true,
            _ => piece.index.is_none() && !call.arguments.is_empty(),
        };
        let place = match self.calls.iter().rposition(|call| call.index == index) {
            Some(place) if !begins_another(&self.calls[place]) => place,
            _ if name.is_empty() && arguments.is_empty() && id.is_none() => return Ok(()),
            _ => {
                self.calls.push(Call {
                    index,
                    ..Call::default()
                });
                self.calls.len() - 1
            }
        };

        let call = &mut self.calls[place];
        let repeats_name = name == call.name && (id.is_some() || !call.arguments.is_empty());
        if !repeats_name {
            call.name += &name;
        }
        call.arguments += &arguments;
        call.id = call.id.take().or(id);
        self.bytes += name.len() + arguments.len();
        if self.calls.len() > MOST_CALLS {
            return Err(Failure::new(
                FailureKind::TooLarge,
                format!("the reply has over {MOST_CALLS} tool calls"),
            ));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<ToolCall> {
        self.calls.sort_by_key(|call| call.index);
        self.calls
            .iter()
            .map(|call| ToolCall::new(&call.name, &call.arguments))
            .collect()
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
                .add(serde_json::from_value(piece.clone()).unwrap())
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
        for pieces in [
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
