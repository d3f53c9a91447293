//! The forms that a task's rows can have, and what each gives a request and its scorers.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bfcl::PossibleAnswers;
use super::fields::{ColumnMap, REQUEST_FIELDS};
use super::request_row;
use crate::json;
use crate::model::Reference;
use crate::task::dataset::{Dataset, Row};
use crate::task::scorer::Scoring;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RowFormat {
    /// A row's columns fill in the task's templates.
    #[default]
    Columns,
    Requests,
    Bfcl,
}

pub enum RowReader {
    /// With the request fields that the task file gives.
    Columns(Map<String, Value>),
    Requests,
    Bfcl(PossibleAnswers),
}

impl RowReader {
    /// `given` has a value, or none, for each of `REQUEST_FIELDS`. A generator has no `data`.
    pub fn new(
        format: RowFormat,
        given: [&Option<Value>; 3],
        data: Option<&Dataset>,
    ) -> Result<RowReader> {
        Ok(match format {
            RowFormat::Columns => {
                let mut fields = Map::new();
                for (key, value) in REQUEST_FIELDS.into_iter().zip(given) {
                    if let Some(value) = value {
                        add_request_field(&mut fields, key, value)?;
                    }
                }
                RowReader::Columns(fields)
            }
            RowFormat::Requests => RowReader::Requests,
            RowFormat::Bfcl => RowReader::Bfcl(PossibleAnswers::beside(
                data.context("BFCL's rows come from a file")?,
            )?),
        })
    }

    /// The fields beside the prompt: the task file's, and those of the columns that it maps.
    pub(super) fn request_fields(
        &self,
        row: &Row,
        columns: &ColumnMap,
    ) -> Result<Map<String, Value>> {
        let RowReader::Columns(given) = self else {
            return Ok(Map::new());
        };
        let mut fields = given.clone();
        for key in REQUEST_FIELDS {
            if columns.0.contains_key(key)
                && let Some(value) = row.filled(&columns.columns(key))
            {
                add_request_field(&mut fields, key, value).with_context(|| row.place.clone())?;
            }
        }
        Ok(fields)
    }

    /// `None` for a task that is not scored.
    pub fn reference(
        &self,
        row: &Row,
        columns: &ColumnMap,
        scoring: &Scoring,
    ) -> Result<Option<Reference>> {
        let (mut reference, fields) = match self {
            RowReader::Columns(_) => match columns.reference(row, scoring)? {
                Some(reference) => (reference, self.request_fields(row, columns)?),
                None => return Ok(None),
            },
            RowReader::Requests => {
                let request = request_row::read(row)?;
                (request.reference, request.prompt.fields)
            }
            RowReader::Bfcl(answers) => {
                let (prompt, reference) = answers.read(row)?;
                (reference, prompt.fields)
            }
        };
        for name in [
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "functions",
            "function_call",
            "response_format",
        ] {
            if let Some(value) = fields.get(name).filter(|value| !value.is_null()) {
                let mut value = value.clone();
                json::read_long_numbers(&mut value, json::as_float);
                reference.asked.insert(name.into(), value);
            }
        }
        json::read_long_numbers(&mut reference.answer, |digits| digits.into());
        if !matches!(self, RowReader::Columns(_)) {
            scoring
                .check(&reference)
                .with_context(|| row.place.clone())?;
        }
        Ok(Some(reference))
    }
}

/// TOML and spreadsheets are awkward for JSON, so a value may also be its text. A tool may be given
/// as its function alone, and a response format as its schema alone.
fn add_request_field(fields: &mut Map<String, Value>, key: &str, value: &Value) -> Result<()> {
    let mut value = match value.as_str() {
        Some(text) if text.trim_start().starts_with(['[', '{']) => {
            serde_json::from_str(text).with_context(|| format!("`{key}` is not valid JSON"))?
        }
        _ => value.clone(),
    };
    match key {
        "tools" => {
            for tool in value
                .as_array_mut()
                .context("`tools` is no list; give a list of functions")?
            {
                if tool.get("name").is_some() {
                    *tool = json!({"type": "function", "function": tool.take()});
                }
                ensure!(
                    tool["function"]["name"].is_string(),
                    "a function in `tools` has no `name`; add it"
                );
            }
        }
        "response-format" => {
            ensure!(
                value.is_object(),
                "`response-format` is no table; give OpenAI's object, or a JSON schema"
            );
            if !matches!(
                value["type"].as_str(),
                Some("text" | "json_object" | "json_schema" | "structural_tag")
            ) {
                value = json!({
                    "type": "json_schema",
                    "json_schema": {"name": "reply", "schema": value},
                });
            }
        }
        _ => {}
    }
    fields.insert(key.replace('-', "_"), value);
    Ok(())
}
