//! Reads one file of another tool's predictions.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::json::items;
use crate::model::{
    Api, Failure, FailureKind, Finish, Reference, Response, ToolCall, Usage, answer_in, plain_text,
};
use crate::progress::Progress;
use crate::task::dataset::{DataFile, Dataset, Row};
use crate::task::prompt::ColumnMap;
use crate::task::scorer::Scoring;

const ID: [&str; 3] = ["id", "question_id", "task_id"];
const PREDICTION: [&str; 2] = ["prediction", "pred"];
const LABEL: [&str; 2] = ["ground_truth", "label"];

pub struct Prediction {
    pub id: String,
    pub reference: Reference,
    pub response: Response,
    pub model: Option<String>,
}

/// With notes on the rows that were skipped.
pub fn read(
    path: &Path,
    skip_bad_rows: bool,
    api: Api,
    scoring: &Scoring,
    known: Option<&HashMap<String, Reference>>,
    progress: &Progress,
) -> Result<(Vec<Prediction>, Vec<String>)> {
    let mut unusable = Vec::new();
    let (mut predictions, mut places) = (Vec::new(), HashMap::new());
    let data = Dataset {
        files: vec![DataFile::Path(path.into())],
        skip_bad_rows,
    };
    let skipped = data.visit_rows(|row| {
        let id = row.id(&ID);
        if let Some(first) = places.insert(id.clone(), row.place.clone()) {
            bail!(
                "{}: the id `{id}` is already that of {first}; keep one answer for each id",
                row.place
            );
        }
        if known.is_some() && places.len() == 1 && !row.has_column(&ID) {
            progress.note(format!(
                "{} has no `id`, so its rows are paired with the data's by position",
                path.display()
            ));
        }
        let reference = match known {
            // The wrong data is no bad row.
            Some(known) => Ok(reference_for(&row, &id, known)?),
            None => own_reference(&row, scoring),
        };
        match reference.and_then(|reference| Ok((reference, response_of(&row, api)?))) {
            Ok((reference, response)) => predictions.push(Prediction {
                id,
                reference,
                response,
                model: row.filled(&["model_id"]).map(plain_text),
            }),
            Err(why) if skip_bad_rows => unusable.push(format!("{why:#}")),
            Err(why) => return Err(why),
        }
        Ok(())
    })?;
    Ok((predictions, [skipped, unusable].concat()))
}

fn own_reference(row: &Row, scoring: &Scoring) -> Result<Reference> {
    let fields = ColumnMap([("answer".to_owned(), LABEL.map(String::from).into())].into());
    let remedy = "add it, or name the task's rows with --data FILE";
    let needed = [
        (true, &LABEL[..]),
        (scoring.needs_original(), &["original"]),
        (scoring.executes(), &["test"]),
    ];
    for (is_needed, columns) in needed {
        if is_needed && row.get(columns).is_none() {
            return Err(row.lacks(columns, remedy));
        }
    }
    let original = if scoring.needs_original() {
        row.get(&["original"])
    } else {
        row.filled(&["original"])
    };
    let original = original.map(plain_text);
    Ok(Reference {
        original,
        ..fields.reference(row, scoring)?.unwrap_or_default()
    })
}

fn reference_for(row: &Row, id: &str, known: &HashMap<String, Reference>) -> Result<Reference> {
    let reference = known.get(id).with_context(|| {
        format!(
            "{}: the data has no row with the id `{id}`; check --data",
            row.place
        )
    })?;
    // Tools write a label whole or in part, as an option's letter or a solution's result.
    let own = Reference {
        answer: row.get(&LABEL).cloned().unwrap_or_default(),
        ..Reference::default()
    }
    .labels();
    let labels = reference.labels();
    let overlaps = |own: &String| {
        labels
            .iter()
            .any(|label| label.contains(own.trim()) || own.contains(label.trim()))
    };
    ensure!(
        own.is_empty() || own.iter().any(overlaps),
        "{}: the row's label is not that of the data's row `{id}`; check --data, and that both \
         call their ids `id`",
        row.place
    );
    Ok(reference.clone())
}

fn response_of(row: &Row, api: Api) -> Result<Response> {
    // A null prediction is an empty answer; a missing one is a file of another kind.
    ensure!(
        row.has_column(&PREDICTION) || row.has_column(&["tool_calls"]),
        row.lacks(&PREDICTION, "is it a prediction file?")
    );
    let first = |value: &Value| items(value).first().unwrap_or(value).clone();
    let failure = row.filled(&["failure"]).map(|failure| {
        serde_json::from_value(failure.clone())
            .unwrap_or_else(|_| Failure::new(FailureKind::ServerError, plain_text(failure)))
    });
    let mut text = row
        .get(&PREDICTION)
        .map(|prediction| plain_text(&first(prediction)))
        .unwrap_or_default();
    let answer = answer_in(&text, api);
    text.truncate(answer.end);
    Ok(Response {
        output: text.split_off(answer.start),
        reasoning: text,
        tool_calls: calls_of(row)?,
        failure,
        finish: row
            .get(&["finish_reason"])
            .filter(|reason| *reason == "length")
            .map(|_| Finish::Length),
        usage: Usage {
            prompt_tokens: row
                .get(&["input_lengths"])
                .and_then(|lengths| first(lengths).as_u64())
                .filter(|tokens| *tokens < 1 << 32),
            ..Usage::default()
        },
        ..Response::default()
    })
}

fn calls_of(row: &Row) -> Result<Vec<ToolCall>> {
    let written = match row.filled(&["tool_calls"]) {
        None => return Ok(Vec::new()),
        // A spreadsheet holds the list as text.
        Some(Value::String(text)) => serde_json::from_str(text).unwrap_or_default(),
        Some(list) => list.clone(),
    };
    let calls = ToolCall::list(&written);
    ensure!(
        written
            .as_array()
            .is_some_and(|list| list.len() == calls.len()),
        "{}: `tool_calls` must be a list of calls, each with `name` and `arguments`",
        row.place
    );
    Ok(calls)
}
