//! Which of a row's columns each of a task's names stands for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Reference, plain_text};
use crate::task::dataset::Row;
use crate::task::scorer::Scoring;

pub const REMEDY: &str = "add the field, or map another to it under [fields] in the task file";
/// A task that maps this takes each sample's output limit from its row.
pub const OUTPUT_TOKENS: &str = "output-tokens";
/// The fields of a request that a task file can give, or map to a column.
pub const REQUEST_FIELDS: [&str; 3] = ["tools", "tool-choice", "response-format"];

const READ_BY_NAME: [&str; 9] = [
    OUTPUT_TOKENS,
    "id",
    "answer",
    "original",
    "options",
    "test",
    "program",
    "context",
    "messages",
];

/// A name that is not listed stands for the column of that name.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct ColumnMap(
    #[serde(deserialize_with = "crate::lenient::text_lists")] pub BTreeMap<String, Vec<String>>,
);

impl ColumnMap {
    /// In order of preference.
    pub fn columns(&self, name: &str) -> Vec<String> {
        self.0
            .get(name)
            .cloned()
            .unwrap_or_else(|| vec![name.to_owned()])
    }

    pub fn get(&self, row: &Row, name: &str) -> Option<Value> {
        let value = row.get(&self.columns(name))?;
        if name == "options"
            && let Some(list) = list_in_text(value)
        {
            return Some(list);
        }
        Some(value.clone())
    }

    fn answer(&self, row: &Row, scoring: &Scoring) -> Result<Value> {
        if scoring.runs_a_command() {
            return Ok(self.get(row, "answer").unwrap_or_default());
        }
        let answer = row.as_in_json(&self.require(row, "answer")?);
        let Some(list) = list_in_text(&answer) else {
            return Ok(answer);
        };
        if !scoring.compares_whole_text() {
            return Ok(list);
        }
        ensure!(
            !(row.only_text && list[0].is_string()),
            "{}: the answer may be a list of labels, or one label with brackets; give the rows as \
             JSON, which tells them apart",
            row.place
        );
        Ok(answer)
    }

    /// A name that nothing reads, which may be a key of the task that was written below `[fields]`.
    pub fn unused(&self, template: &str) -> Option<&String> {
        self.0.keys().find(|name| {
            let name = name.as_str();
            !READ_BY_NAME.contains(&name)
                && !REQUEST_FIELDS.contains(&name)
                && !template.contains(name)
        })
    }

    pub fn require(&self, row: &Row, name: &str) -> Result<Value> {
        self.get(row, name)
            .ok_or_else(|| row.lacks(&self.columns(name), REMEDY))
    }

    pub fn id(&self, row: &Row) -> String {
        row.id(&self.columns("id"))
    }

    /// `None` for a task that is not scored.
    pub fn reference(&self, row: &Row, scoring: &Scoring) -> Result<Option<Reference>> {
        if scoring.scorers.is_empty() {
            return Ok(None);
        }
        if scoring.label_free || !scoring.reads_labels() {
            return Ok(Some(Reference::default()));
        }
        let text_if = |needed: bool, name| {
            needed
                .then(|| self.require(row, name).map(|value| plain_text(&value)))
                .transpose()
        };
        let answer = self.answer(row, scoring)?;
        let options = self.get(row, "options").filter(|options| options != "");
        let label = scoring.label(&answer, options.as_ref());
        let has_original = scoring.needs_original() || self.0.contains_key("original");
        let reference = Reference {
            answer: label.with_context(|| row.place.clone())?,
            original: text_if(has_original, "original")?,
            test: text_if(scoring.executes(), "test")?,
            program: match self.get(row, "program") {
                Some(program) if scoring.executes() && program != "" => Some(plain_text(&program)),
                _ => None,
            },
            ..Reference::default()
        };
        scoring
            .check(&reference)
            .with_context(|| row.place.clone())?;
        Ok(Some(reference))
    }
}

/// A spreadsheet can hold a list only as text: JSON's, or Python's.
fn list_in_text(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.starts_with('['))?;
    let list =
        serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.replace('\'', "\"")));
    list.ok().map(Value::Array)
}
