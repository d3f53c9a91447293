//! Reads JSON whose shape is not ours to decide.

use serde_json::Value;

/// Anything that is not a list has no items.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
