//! Which of a row's columns each of a task's names stands for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::dataset::Row;
use crate::record::{Reference, plain_text};
use crate::scorer::Scoring;

pub const REMEDY: &str = "add the field, or map another to it under [fields] in the task file";

/// A name that is not listed stands for the column of that name.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Fields(#[serde(deserialize_with = "crate::lenient::text_lists")] pub BTreeMap<String, Vec<String>>);

impl Fields {
    /// In order of preference.
    pub fn columns(&self, name: &str) -> Vec<String> {
        self.0.get(name).cloned().unwrap_or_else(|| vec![name.to_owned()])
    }

    pub fn get(&self, row: &Row, name: &str) -> Option<Value> {
        let value = row.get(&self.columns(name))?;
        // A spreadsheet can hold a list only as its JSON text.
        let list = value.as_str().filter(|_| name == "options").and_then(|text| serde_json::from_str(text).ok());
        Some(list.filter(Value::is_array).unwrap_or_else(|| value.clone()))
    }

    pub fn require(&self, row: &Row, name: &str) -> Result<Value> {
        self.get(row, name).ok_or_else(|| row.lacks(&self.columns(name), REMEDY))
    }

    pub fn id(&self, row: &Row) -> String {
        row.id(&self.columns("id"))
    }

    /// `None` for a task that is not scored.
    pub fn reference(&self, row: &Row, scoring: &Scoring) -> Result<Option<Reference>> {
        if scoring.scorers.is_empty() {
            return Ok(None);
        }
        let text_if =
            |needed: bool, name| needed.then(|| self.require(row, name).map(|value| plain_text(&value))).transpose();
        let answer = if scoring.runs_a_command() {
            self.get(row, "answer").unwrap_or_default()
        } else {
            self.require(row, "answer")?
        };
        let reference = Reference {
            answer: scoring.label(&answer, self.get(row, "options").as_ref()).with_context(|| row.place.clone())?,
            original: text_if(scoring.needs_original() || self.0.contains_key("original"), "original")?,
            test: text_if(scoring.executes(), "test")?,
            program: self.get(row, "program").filter(|_| scoring.executes()).map(|value| plain_text(&value)),
        };
        scoring.check(&reference).with_context(|| row.place.clone())?;
        Ok(Some(reference))
    }
}
