use crate::json;
use anyhow::anyhow;
use serde_json::{Map, Value};

/// A million-token prompt is about 4 MiB.
pub const MAX_ROW_BYTES: usize = 64 << 20;

/// A row's fields, or why they cannot be read, with the line on which it starts.
pub type Found = (usize, Result<Map<String, Value>, String>);
pub type Visit<'a> = &'a mut dyn FnMut(Found) -> anyhow::Result<()>;

pub struct Row {
    /// `file:line`, for messages.
    pub place: String,
    /// Its position among the data's rows, from 0.
    pub number: usize,
    pub fields: Map<String, Value>,
    /// It is from CSV, where a list looks the same as its text.
    pub only_text: bool,
    /// If `fields` has the digits of very long numbers as text, the same with those marked.
    pub as_written: Option<Map<String, Value>>,
}

/// Column names differ in case, spaces and punctuation from one export to the next.
pub fn loose(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

impl Row {
    pub fn new(
        place: String,
        number: usize,
        mut fields: Map<String, Value>,
        only_text: bool,
    ) -> Row {
        let as_written = fields
            .values()
            .any(json::has_long_numbers)
            .then(|| fields.clone());
        for value in fields.values_mut().filter(|_| as_written.is_some()) {
            json::read_long_numbers(value, |digits| digits.into());
        }
        Row {
            place,
            number,
            fields,
            only_text,
            as_written,
        }
    }

    /// The first of `columns` that the row has a value for. `a.b` reaches into an object.
    pub fn get<S: AsRef<str>>(&self, columns: &[S]) -> Option<&Value> {
        let values = || {
            columns
                .iter()
                .filter_map(|column| find(&self.fields, column.as_ref()))
        };
        // A table has a cell for every column, also where the row has its value in another.
        values()
            .find(|value| !self.only_text || *value != "")
            .or_else(|| values().next())
    }

    /// The same, where empty text means nothing.
    pub fn filled<S: AsRef<str>>(&self, columns: &[S]) -> Option<&Value> {
        self.get(columns).filter(|value| *value != "")
    }

    /// A column whose value is null counts too.
    pub fn has_column(&self, columns: &[&str]) -> bool {
        self.fields
            .keys()
            .any(|name| columns.iter().any(|column| loose(name) == loose(column)))
    }

    /// A data frame writes 4 as 4.0 once its column has a gap. In CSV that looks like text.
    pub fn as_in_json(&self, value: &Value) -> Value {
        let text = value
            .as_str()
            .filter(|_| self.only_text)
            .unwrap_or_default()
            .trim();
        match serde_json::from_str::<serde_json::Number>(text) {
            Ok(number) if text.ends_with(".0") && number.to_string() == text => number.into(),
            _ => value.clone(),
        }
    }

    /// The row's own id, or else its position.
    pub fn id<S: AsRef<str>>(&self, columns: &[S]) -> String {
        match self
            .get(columns)
            .map(|value| self.as_in_json(value))
            .as_ref()
        {
            Some(Value::String(text)) if !text.trim().is_empty() => text.trim().to_owned(),
            Some(Value::Number(number)) => number.to_string().trim_end_matches(".0").to_owned(),
            Some(Value::String(_)) | None => self.number.to_string(),
            Some(other) => other.to_string(),
        }
    }

    pub fn lacks<S: AsRef<str>>(&self, columns: &[S], remedy: &str) -> anyhow::Error {
        if let Some(column) = columns.iter().find(|own| self.has_column(&[own.as_ref()])) {
            return anyhow!(
                "{}: the row's `{}` is empty; fill it in, or pass --skip-bad-rows",
                self.place,
                column.as_ref()
            );
        }
        let wanted: Vec<String> = columns
            .iter()
            .map(|column| format!("`{}`", column.as_ref()))
            .collect();
        let present = self
            .fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .take(12);
        let present: Vec<String> = present
            .map(|(name, _)| name.chars().take(40).collect())
            .collect();
        anyhow!(
            "{}: the row has no {} (it has: {}); {remedy}",
            self.place,
            wanted.join(" or "),
            present.join(", ")
        )
    }
}

fn find<'a>(fields: &'a Map<String, Value>, column: &str) -> Option<&'a Value> {
    let loosely = || {
        fields
            .iter()
            .find(|(name, _)| loose(name) == loose(column))
            .map(|(_, value)| value)
    };
    let nested = || {
        let (outer, inner) = column.split_once('.')?;
        find(find(fields, outer)?.as_object()?, inner)
    };
    fields
        .get(column)
        .or_else(loosely)
        .or_else(nested)
        .filter(|value| !value.is_null())
}
