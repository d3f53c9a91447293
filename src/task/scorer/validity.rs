//! Whether a reply has the form that its request asked for. That takes no label.

use jsonschema::Validator;
use serde_json::Value;

use crate::json::items;
use crate::model::{Mark, Reference, ToolCall, has_call_markup};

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
            .filter_map(|tool| tool.get("function").or(tool.get("custom")))
            .collect(),
        None => items(asked(reference, "functions")).iter().collect(),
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
    parameters
        .chain(reply_schema(reference))
        .find_map(why_unusable)
}

fn why_unusable(schema: &Value) -> Option<String> {
    compile(schema).err().filter(|_| !schema.is_null())
}

pub fn of_json(reference: &Reference, text: &str, calls: &[ToolCall]) -> Validity {
    // A model that was also offered tools may call one first.
    let (Some(schema), []) = (reply_schema(reference), calls) else {
        return Validity::NotJudged;
    };
    if why_unusable(schema).is_some() {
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

/// What `tool_choice`, or the older `function_call`, leaves to the model.
struct Choice<'a> {
    must_call: bool,
    /// `None` for any that is offered.
    names: Option<Vec<&'a str>>,
}

impl Choice<'_> {
    fn of(reference: &Reference) -> Choice<'_> {
        let choice = reference
            .asked
            .get("tool_choice")
            .unwrap_or(asked(reference, "function_call"));

        let allowed = choice.get("allowed_tools").unwrap_or(choice);
        let names = match allowed["tools"].as_array() {
            Some(tools) => Some(tools.iter().filter_map(name_of).collect()),
            None if choice == "none" => Some(Vec::new()),
            None => name_of(choice).map(|name| vec![name]),
        };
        Choice {
            must_call: choice == "required"
                || allowed["mode"] == "required"
                || name_of(choice).is_some(),
            names,
        }
    }
}

fn name_of(tool: &Value) -> Option<&str> {
    tool.get("function").or(tool.get("custom")).unwrap_or(tool)["name"].as_str()
}

/// A reply that was free to make no call, and made none, is not judged.
pub fn of_calls(reference: &Reference, text: &str, calls: &[ToolCall]) -> Validity {
    let (functions, choice) = (offered(reference), Choice::of(reference));
    // Such a row could fail but never pass, which would bend the mean.
    if functions
        .iter()
        .any(|function| why_unusable(&function["parameters"]).is_some())
    {
        return Validity::NotJudged;
    }
    if calls.is_empty() {
        let is_unparsed = choice.names != Some(Vec::new()) && has_call_markup(text);
        if !functions.is_empty() && (choice.must_call || is_unparsed) {
            return Validity::Invalid(Mark::MissingCall);
        }
        return Validity::NotJudged;
    }

    for (place, call) in calls.iter().enumerate() {
        let is_one_too_many = place > 0 && asked(reference, "parallel_tool_calls") == false;
        let may_be_called = !is_one_too_many
            && choice
                .names
                .as_ref()
                .is_none_or(|names| names.contains(&call.name.as_str()));
        let Some(function) = functions
            .iter()
            .find(|function| may_be_called && function["name"] == call.name)
        else {
            return Validity::Invalid(Mark::UnknownTool);
        };
        let takes_text = items(asked(reference, "tools"))
            .iter()
            .any(|tool| tool["custom"]["name"] == call.name);
        let own = match &call.arguments {
            _ if takes_text => Validity::Valid,
            Value::String(_) => Validity::Invalid(Mark::BadJson),
            Value::Object(_) => against(&function["parameters"], &call.arguments),
            _ => Validity::Invalid(Mark::SchemaMismatch),
        };
        if !matches!(own, Validity::Valid) {
            return own;
        }
    }
    Validity::Valid
}
