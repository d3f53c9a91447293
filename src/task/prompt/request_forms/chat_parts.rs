//! The pieces of a chat that the readers of other routes' bodies build.

use serde_json::{Value, json};

use crate::backend::Fields;

/// A list of text parts becomes its text, which every chat template takes.
pub fn content_of(parts: Vec<Value>) -> Value {
    let texts: Option<Vec<&str>> = parts.iter().map(|part| part["text"].as_str()).collect();
    match texts {
        Some(texts) => texts.join("\n").into(),
        None => parts.into(),
    }
}

pub fn call(id: &Value, name: &Value, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// `schema_key` is where `tool` has the schema of its arguments.
pub fn tool(tool: &Value, schema_key: &str) -> Value {
    let mut function = Fields::new();
    for (from, to) in [
        ("name", "name"),
        ("description", "description"),
        (schema_key, "parameters"),
        ("strict", "strict"),
    ] {
        if !tool[from].is_null() {
            function.insert(to.into(), tool[from].clone());
        }
    }
    json!({"type": "function", "function": function})
}

pub fn named_choice(name: &Value) -> Value {
    json!({"type": "function", "function": {"name": name}})
}

pub fn set_reasoning(turn: &mut Value, reasoning: &str) {
    if !reasoning.is_empty() {
        turn["reasoning"] = reasoning.into();
        turn["reasoning_content"] = reasoning.into();
    }
}

pub fn rename(body: &mut Fields, from: &str, to: &str) {
    if let Some(value) = body.shift_remove(from) {
        body.insert(to.into(), value);
    }
}
