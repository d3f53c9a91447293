//! Whether a reply has the form that its request asked for. That takes no label.

use jsonschema::Validator;
use serde_json::Value;

use crate::model::{Mark, Reference, ToolCall};

/// What models write to begin a call. In a reply's text, it is a call that no parser took out.
const CALL_MARKUP: [&str; 7] = [
    "<tool_call>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<function=",
    "<|tool_call",
    "<｜tool▁call",
    "<minimax:tool_call>",
];

/// What is wrong with a reply, if it can be judged at all.
pub enum Validity {
    NotJudged,
    Valid,
    Invalid(Mark),
}

/// The crate is built without its means to fetch, so a remote or file reference is an error.
fn compile(schema: &Value) -> Result<Validator, String> {
    jsonschema::validator_for(schema).map_err(|error| format!("{:.200}", error.to_string()))
}

fn against(schema: &Value, value: &Value) -> Validity {
    if schema.is_null() {
        return Validity::Valid;
    }
    match compile(schema) {
        Ok(validator) if validator.is_valid(value) => Validity::Valid,
        Ok(_) => Validity::Invalid(Mark::SchemaMismatch),
        Err(_) => Validity::NotJudged,
    }
}

fn asked<'a>(reference: &'a Reference, name: &str) -> &'a Value {
    reference.asked.get(name).unwrap_or(&Value::Null)
}

pub fn offered(reference: &Reference) -> Vec<&Value> {
    match asked(reference, "tools").as_array() {
        Some(tools) => tools
            .iter()
            .filter_map(|tool| tool.get("function"))
            .collect(),
        None => asked(reference, "functions")
            .as_array()
            .into_iter()
            .flatten()
            .collect(),
    }
}

/// It is null if any JSON object will do.
pub fn reply_schema(reference: &Reference) -> Option<&Value> {
    let format = asked(reference, "response_format");
    let schema = format
        .pointer("/json_schema/schema")
        .unwrap_or(&format["schema"]);
    matches!(format["type"].as_str()?, "json_schema" | "json_object").then_some(schema)
}

/// Why one of the request's schemas cannot be used, if so.
pub fn unusable_schema(reference: &Reference) -> Option<String> {
    let parameters = offered(reference)
        .into_iter()
        .map(|function| &function["parameters"]);
    let mut schemas = parameters
        .chain(reply_schema(reference))
        .filter(|schema| !schema.is_null());
    schemas.find_map(|schema| compile(schema).err())
}

pub fn of_json(reference: &Reference, text: &str, calls: &[ToolCall]) -> Validity {
    // A model that was also offered tools may call one first.
    let (Some(schema), []) = (reply_schema(reference), calls) else {
        return Validity::NotJudged;
    };
    if !schema.is_null() && compile(schema).is_err() {
        return Validity::NotJudged;
    }
    match serde_json::from_str::<Value>(text) {
        Err(_) => Validity::Invalid(Mark::BadJson),
        Ok(value) if schema.is_null() && !value.is_object() => {
            Validity::Invalid(Mark::SchemaMismatch)
        }
        Ok(value) => against(schema, &value),
    }
}

/// A reply that was free to make no call, and made none, is not judged.
pub fn of_calls(reference: &Reference, text: &str, calls: &[ToolCall]) -> Validity {
    let (functions, choice) = (offered(reference), asked(reference, "tool_choice"));
    let named = choice["function"]["name"].as_str();
    if calls.is_empty() {
        let is_unparsed =
            choice != "none" && CALL_MARKUP.iter().any(|markup| text.contains(markup));
        if !functions.is_empty() && (choice == "required" || named.is_some() || is_unparsed) {
            return Validity::Invalid(Mark::MissingCall);
        }
        return Validity::NotJudged;
    }

    let mut validity = Validity::Valid;
    for call in calls {
        let may_be_called = choice != "none" && named.is_none_or(|name| name == call.name);
        let function = functions
            .iter()
            .find(|function| function["name"] == call.name);
        let own = match (function, &call.arguments) {
            (Some(_), Value::String(_)) if may_be_called => Validity::Invalid(Mark::BadJson),
            (Some(function), Value::Object(_)) if may_be_called => {
                against(&function["parameters"], &call.arguments)
            }
            (Some(_), _) if may_be_called => Validity::Invalid(Mark::SchemaMismatch),
            _ => Validity::Invalid(Mark::UnknownTool),
        };
        match own {
            Validity::Valid => {}
            Validity::NotJudged => validity = Validity::NotJudged,
            Validity::Invalid(_) => return own,
        }
    }
    validity
}
