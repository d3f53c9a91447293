//! BFCL's rule for its single-turn Python categories. Each parameter has a list of accepted values,
//! in which empty text means that it may be left out.

use serde_json::{Map, Value};

use crate::json::items;
use crate::model::{Reference, ToolCall};

pub fn is_right(reference: &Reference, calls: &[ToolCall]) -> bool {
    let wanted = items(&reference.answer);
    if wanted.is_empty() {
        // The authors take a reply that they cannot decode for one with no call.
        return calls.is_empty() || calls.iter().any(|call| !call.arguments.is_object());
    }
    let functions = reference.asked.get("functions").map_or(&[][..], items);
    let mut unmatched: Vec<&ToolCall> = calls.iter().collect();
    for (name, accepted) in wanted.iter().filter_map(Value::as_object).flatten() {
        let Some(function) = functions.iter().find(|function| function["name"] == **name) else {
            return false;
        };
        let matches = |call: &&ToolCall| {
            call.name.replace('.', "_") == name.replace('.', "_")
                && fits(&call.arguments, &function["parameters"], accepted)
        };
        match unmatched.iter().position(matches) {
            Some(place) => unmatched.remove(place),
            None => return false,
        };
    }
    unmatched.is_empty()
}

fn fits(arguments: &Value, parameters: &Value, accepted: &Value) -> bool {
    let Value::Object(arguments) = arguments else {
        return false;
    };
    for required in items(&parameters["required"])
        .iter()
        .filter_map(Value::as_str)
    {
        if !arguments.contains_key(required) {
            return false;
        }
    }
    for (name, value) in arguments {
        match parameters["properties"].get(name) {
            Some(schema) if is_accepted(value, schema, items(&accepted[name])) => {}
            _ => return false,
        }
    }
    lacks_only_optional(arguments, accepted)
}

fn lacks_only_optional(given: &Map<String, Value>, accepted: &Value) -> bool {
    let mut keys = accepted.as_object().into_iter().flatten();
    keys.all(|(key, values)| {
        given.contains_key(key) || items(values).iter().any(|value| value == "")
    })
}

/// The rule tells Python's types apart, so 5 is an integer and 5.0 is none.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Text,
    Integer,
    Float,
    Boolean,
    List,
    Dict,
    Nothing,
}

impl Type {
    fn of(value: &Value) -> Type {
        match value {
            Value::String(_) => Type::Text,
            Value::Number(number) if number.is_f64() => Type::Float,
            Value::Number(_) => Type::Integer,
            Value::Bool(_) => Type::Boolean,
            Value::Array(_) => Type::List,
            Value::Object(_) => Type::Dict,
            Value::Null => Type::Nothing,
        }
    }

    fn declared_in(schema: &Value) -> Type {
        match schema["type"].as_str() {
            Some("integer") => Type::Integer,
            Some("float") => Type::Float,
            Some("boolean") => Type::Boolean,
            Some("array" | "tuple") => Type::List,
            Some("dict") => Type::Dict,
            _ => Type::Text,
        }
    }

    /// It is not the declared one where the question names a variable in place of a value.
    fn of_accepted(accepted: &[Value]) -> Option<Type> {
        accepted.iter().find(|value| *value != "").map(Type::of)
    }
}

fn is_accepted(value: &Value, schema: &Value, accepted: &[Value]) -> bool {
    let (declared, usual) = (Type::declared_in(schema), Type::of_accepted(accepted));
    let given = match Type::of(value) {
        Type::Integer if declared == Type::Float => Type::Float,
        given => given,
    };
    if given != declared && Some(given) != usual {
        return false;
    }
    let item_type = Type::declared_in(&schema["items"]);
    let allows_item_types = |list: &Value| {
        let is_allowed = |item| {
            Type::of(item) == item_type || Some(Type::of(item)) == Type::of_accepted(items(list))
        };
        !list.is_array() || items(value).iter().all(is_allowed)
    };
    if given == declared && declared == Type::List && !accepted.iter().any(allows_item_types) {
        return false;
    }

    accepted.iter().any(|wanted| match declared {
        _ if usual.is_some_and(|usual| usual != declared) => are_equal(value, wanted),
        Type::Dict => is_same_dict(value, wanted),
        Type::List if item_type == Type::Dict => are_same_items(value, wanted, is_same_dict),
        Type::List => are_same_items(value, wanted, are_alike),
        _ => are_alike(value, wanted),
    })
}

fn are_same_items(list: &Value, wanted: &Value, same: fn(&Value, &Value) -> bool) -> bool {
    let (given, wanted) = (items(list), items(wanted));
    given.len() == wanted.len() && given.iter().zip(wanted).all(|(a, b)| same(a, b))
}

/// `wanted` has a list of accepted values under each key.
fn is_same_dict(value: &Value, wanted: &Value) -> bool {
    let (Value::Object(given), Value::Object(_)) = (value, wanted) else {
        return false;
    };
    let is_listed = |(key, value): (&String, &Value)| {
        items(&wanted[key]).iter().any(|own| are_alike(value, own))
    };
    given.iter().all(is_listed) && lacks_only_optional(given, wanted)
}

/// Texts are compared without case, spaces and some punctuation.
fn are_alike(a: &Value, b: &Value) -> bool {
    let plain = |text: &str| {
        text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "")
            .replace('\'', "\"")
            .to_lowercase()
    };
    match (a, b) {
        (Value::String(a), Value::String(b)) => plain(a) == plain(b),
        _ => are_equal(a, b),
    }
}

/// As in Python, 1 equals 1.0 and true.
fn are_equal(a: &Value, b: &Value) -> bool {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    match (a, b) {
        (Value::Array(_), Value::Array(_)) => are_same_items(a, b, are_equal),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, value)| b.get(key).is_some_and(|other| are_equal(value, other)))
        }
        _ => a == b || (number(a).is_some() && number(a) == number(b)),
    }
}
