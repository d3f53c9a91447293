//! The messages of a chat, and the calls that a reply makes.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

/// One turn of a chat, with everything that it was written with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    /// Text, a list of parts, or null. A message may also have none.
    #[serde(
        default,
        deserialize_with = "even_null",
        skip_serializing_if = "Option::is_none"
    )]
    pub content: Option<Value>,
    /// Tool calls, a result's id, reasoning and the like.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

fn even_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Message {
        Message {
            role: role.into(),
            content: Some(Value::String(content.into())),
            rest: Map::new(),
        }
    }

    fn parts(&self) -> &[Value] {
        match &self.content {
            Some(Value::Array(parts)) => parts,
            _ => &[],
        }
    }

    /// Its text, with a line for each part. A part that is no text shows only its type.
    pub fn text(&self) -> String {
        if let Some(Value::String(text)) = &self.content {
            return text.clone();
        }
        let mut lines = Vec::new();
        for part in self.parts() {
            lines.push(match text_of(part) {
                Some(text) => text.to_owned(),
                None => format!("⟦{}⟧", part["type"].as_str().unwrap_or("part")),
            });
        }
        lines.join("\n")
    }

    pub fn text_mut(&mut self) -> Option<&mut String> {
        match &mut self.content {
            Some(Value::String(text)) => Some(text),
            _ => None,
        }
    }

    /// Whether it holds an image, or another part whose tokens only a server can count.
    pub fn has_media(&self) -> bool {
        self.parts().iter().any(|part| text_of(part).is_none())
    }

    pub fn prepend(&mut self, prefix: &str) {
        match &mut self.content {
            Some(Value::String(text)) => text.insert_str(0, prefix),
            Some(Value::Array(parts)) => parts.insert(0, json!({"type": "text", "text": prefix})),
            content => *content = Some(prefix.into()),
        }
    }

    pub fn calls(&self) -> Vec<ToolCall> {
        let mut calls = ToolCall::list(self.rest.get("tool_calls").unwrap_or(&Value::Null));
        calls.extend(self.rest.get("function_call").and_then(ToolCall::read));
        calls
    }

    /// For people to read.
    pub fn display(&self) -> String {
        format!(
            "[{}]\n{}",
            self.role,
            with_calls(self.text(), &self.calls())
        )
    }
}

fn text_of(part: &Value) -> Option<&str> {
    part.as_str().or(part["text"].as_str())
}

/// It has no id, since ids are random and no two servers agree on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    /// Arguments that are no JSON stay text.
    pub arguments: Value,
    /// The digits of those whole numbers in them that are too long to be read exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub long_numbers: Vec<String>,
}

impl ToolCall {
    pub fn new(name: &str, arguments: &str) -> ToolCall {
        let mut long_numbers = crate::json::long_numbers(arguments);
        long_numbers.sort();
        ToolCall {
            name: name.into(),
            long_numbers,
            arguments: match serde_json::from_str(arguments) {
                // JSON that was encoded twice keeps its quotes, so that the fault shows.
                Ok(Value::String(_)) | Err(_) => arguments.into(),
                Ok(parsed) => parsed,
            },
        }
    }

    /// Reads our own form, or OpenAI's.
    pub fn read(call: &Value) -> Option<ToolCall> {
        let call = call.get("function").or(call.get("custom")).unwrap_or(call);
        let name = call["name"].as_str()?;
        Some(match call.get("input").unwrap_or(&call["arguments"]) {
            Value::String(text) => ToolCall::new(name, text),
            Value::Null => ToolCall::new(name, "{}"),
            arguments => ToolCall::new(
                name,
                &crate::json::unmark_long_numbers(&arguments.to_string()),
            ),
        })
    }

    pub fn list(calls: &Value) -> Vec<ToolCall> {
        calls
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(ToolCall::read)
            .collect()
    }
}

/// Calls that differ only in spacing or in the order of their keys are written alike.
impl fmt::Display for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Value::String(text) = &self.arguments {
            return write!(f, "{} ⟦no JSON object⟧ {text}", self.name);
        }
        let mut arguments = self.arguments.clone();
        arguments.sort_all_objects();
        write!(f, "{} {arguments}", self.name)?;
        for digits in &self.long_numbers {
            write!(f, " ⟦exactly {digits}⟧")?;
        }
        Ok(())
    }
}

/// Whether `text` holds what models write to begin a call.
pub fn has_call_markup(text: &str) -> bool {
    const OPENINGS: [&str; 7] = [
        "<tool_call>",
        "[TOOL_CALLS]",
        "<|python_tag|>",
        "<function=",
        "<|tool_call",
        "<｜tool▁call",
        "<minimax:tool_call>",
    ];
    OPENINGS.iter().any(|opening| text.contains(opening))
}

/// `text`, and then a line for each call.
pub fn with_calls(mut text: String, calls: &[ToolCall]) -> String {
    for call in calls {
        if !text.is_empty() {
            text.push('\n');
        }
        text += &format!("⟦call⟧ {call}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_written_as_it_was_read() {
        for text in [
            r#"{"role":"user","content":"hi"}"#,
            r#"{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]}"#,
            r#"{"role":"assistant","reasoning":"so"}"#,
            r#"{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}"#,
        ] {
            let message: Message = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&message).unwrap(), text);
        }
    }

    #[test]
    fn calls_differ_by_what_a_client_would_read() {
        let shown = |arguments| ToolCall::new("f", arguments).to_string();
        assert_eq!(
            shown(r#"{"a": 1, "b": {"d": 2, "c": 3}}"#),
            shown(r#"{"b":{"c":3,"d":2},"a":1}"#)
        );
        assert_ne!(shown(r#"{"a": 1}"#), shown(r#"{"a": "1"}"#));
        assert_ne!(shown("{}"), shown(r#""{}""#));
        assert_ne!(shown("{}"), shown(""));
    }
}
