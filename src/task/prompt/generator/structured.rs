//! Requests for a tool call or for JSON. Each dictates its values, so that a model has only to copy
//! them, and what goes wrong is mostly the server's parser or grammar.

use rand::RngExt;
use serde_json::{Value, json};

use crate::seed::Rng;
use crate::task::prompt::words::{ADJECTIVES, NOUNS, pick};

/// Text that parsers have been known to trim, convert or cut.
fn awkward_text(kind: u64, rng: &mut Rng) -> String {
    let (noun, adjective) = (pick(NOUNS, rng), pick(ADJECTIVES, rng));
    let number = rng.random_range(10..1000);
    match kind % 9 {
        0 => format!("  {adjective} {noun} "),
        1 => format!("the \"{adjective}\" {noun}'s"),
        2 => format!("00{number}"),
        3 => format!("<b>{noun}</b> & </tool_call> {adjective}"),
        4 => format!("if {noun}:\n    return {number}\n"),
        5 => format!("{noun} für 東京 🙂"),
        6 => format!("{{\"{noun}\": [{number}]}}"),
        7 => format!("C:\\{noun}\\new\\{number}"),
        _ => pick(&["true", "null", "1e5"], rng).into(),
    }
}

fn object(properties: Value) -> Value {
    let names = Vec::from_iter(
        properties
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys()),
    );
    json!({
        "type": "object",
        "properties": properties,
        "required": names,
        "additionalProperties": false,
    })
}

fn tool(name: &str, description: &str, properties: Value) -> Value {
    json!({
        "type": "function",
        "function": {"name": name, "description": description, "parameters": object(properties)},
    })
}

fn order_properties() -> Value {
    let line = object(json!({
        "item": {"type": "string", "maxLength": 80},
        "count": {"type": "integer", "minimum": 1, "maximum": 99},
    }));
    json!({
        "lines": {"type": "array", "items": line, "minItems": 1, "maxItems": 3},
        "urgent": {"type": "boolean"},
    })
}

fn order(kind: u64, rng: &mut Rng) -> Value {
    let lines = [kind, kind + 4]
        .map(|kind| json!({"item": awkward_text(kind, rng), "count": rng.random_range(1..100)}));
    json!({"lines": lines, "urgent": rng.random_bool(0.5)})
}

/// The rows are fine-tuning rows, whose last turn is the right reply.
pub fn tool_call(index: u64, rng: &mut Rng) -> Value {
    let note = |kind, rng: &mut Rng| ("save_note", json!({"text": awkward_text(kind, rng)}));
    let calls = match index % 5 {
        0 | 1 => vec![note(index, rng)],
        2 => vec![("place_order", order(index, rng))],
        3 => vec![note(index, rng), note(index + 1, rng)],
        _ => vec![("list_notes", json!({}))],
    };
    let mut question = format!(
        "This is job {}. Make exactly these calls, in order, and keep every character of their \
         values.",
        index + 1
    );
    let mut wanted = Vec::new();
    for (name, arguments) in calls {
        question += &format!("\n{name}, with the arguments {arguments}");
        wanted.push(json!({"name": name, "arguments": arguments}));
    }
    json!({
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "tool_calls": wanted}],
        "tools": [
            tool("save_note", "Saves a note as it is given.", json!({"text": {"type": "string"}})),
            tool("list_notes", "Lists the notes.", json!({})),
            tool("place_order", "Orders goods.", order_properties()),
        ],
    })
}

pub fn json_schema(index: u64, rng: &mut Rng) -> Value {
    let (properties, wanted) = match index % 4 {
        0 => (
            json!({"text": {"type": "string", "maxLength": 80}}),
            json!({"text": awkward_text(index, rng)}),
        ),
        1 => (order_properties(), order(index, rng)),
        2 => {
            // The choices begin alike, so that a grammar must keep several open.
            let noun = pick(NOUNS, rng);
            let choices = [noun.to_owned(), format!("{noun}s"), format!("{noun} (2)")];
            (
                json!({
                    "choice": {"enum": choices},
                    "remark": {"type": ["string", "null"], "maxLength": 20},
                }),
                json!({"choice": choices[rng.random_range(0..3)], "remark": null}),
            )
        }
        _ => (
            json!({
                "code": {"type": "string", "pattern": "^[0-9]{5}$"},
                "change": {"type": "integer", "minimum": -999, "maximum": 999},
            }),
            json!({
                "code": format!("00{}", rng.random_range(100..1000)),
                "change": rng.random_range(-999..0),
            }),
        ),
    };
    let mut question =
        "Reply with a JSON object of these values, and keep every character of them.".to_owned();
    for (name, value) in wanted.as_object().into_iter().flatten() {
        question += &format!("\n{name} is {value}");
    }
    json!({
        "messages": [{"role": "user", "content": question}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "values", "schema": object(properties)},
        },
        "answer": wanted,
    })
}
