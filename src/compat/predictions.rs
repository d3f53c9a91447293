//! Turns other tools' prediction files into a run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::config::TaskFlags;
use crate::drivers::{Outcome, conclude};
use crate::model::{
    Api, BackendInfo, Cell, Failure, FailureKind, Finish, Manifest, Origin, PlannedCell, Record,
    Reference, Response, Sample, SampleBody, SampleEntry, ToolCall, Usage, Workload, answer_in,
    plain_text,
};
use crate::process::Sandbox;
use crate::progress::Progress;
use crate::run::{score_new, tell_skipped};
use crate::store::{NewFolder, Run, Writer};
use crate::task::dataset::{DataFile, Dataset, Row};
use crate::task::prompt::ColumnMap;
use crate::task::scorer::{self, Scoring};
use crate::task::{self, Rows, Task};

const ID: [&str; 3] = ["id", "question_id", "task_id"];
const PREDICTION: [&str; 2] = ["prediction", "pred"];
const LABEL: [&str; 2] = ["ground_truth", "label"];

pub struct Predictions {
    pub task: String,
    /// With the name that each has in reports.
    pub files: Vec<(String, PathBuf)>,
    /// `data` supplies what the files lack, such as an edit's input.
    pub options: TaskFlags,
    pub skip_bad_rows: bool,
    pub allow_code: bool,
}

struct Prediction {
    id: String,
    reference: Reference,
    response: Response,
    model: Option<String>,
}

pub fn import(given: &Predictions, out: &Path, progress: &Progress) -> Result<Outcome> {
    let (task, _) = task::load(&given.task, &[])?;
    let scoring = task.scoring(given.options.scorer_revision.unwrap_or_default());
    ensure!(
        !task.is_speed_workload(),
        "{} has no answers to score; choose a scored task",
        task.name
    );
    ensure!(
        given.allow_code || !scoring.executes(),
        "{} runs the model's code, inside bubblewrap; pass --allow-code to agree",
        task.name
    );
    ensure!(
        !task.has_whole_messages() || !given.options.data.is_empty(),
        "{} scores a reply by its request; name the task's rows with --data FILE",
        task.name
    );
    let known = references_in_data(given, &task, &scoring, progress)?;
    let mut fitting = vec![false; scoring.scorers.len()];
    for reference in known.iter().flat_map(HashMap::values) {
        scoring.note_fitting(reference, &mut fitting);
    }
    let scoring = scoring.with_only(&fitting);
    let mut folder = NewFolder::create(out)?;
    let mut manifest = Manifest::new(Origin::Imported);
    let (mut samples, mut places, mut records) = (Vec::new(), HashMap::new(), Vec::new());
    for (name, path) in &given.files {
        ensure!(
            manifest.backend(name).is_none(),
            "two files are both called `{name}`; rename one"
        );
        let (predictions, skipped) = read(path, given, &task, &scoring, known.as_ref(), progress)?;
        manifest
            .left_out
            .extend(tell_skipped(&skipped, name, progress));
        if let Some(rows) = known
            .as_ref()
            .map(HashMap::len)
            .filter(|rows| *rows > predictions.len())
        {
            manifest.left_out.push(format!(
                "{name} answers only {} of the data's {rows} rows, and is scored on those",
                predictions.len()
            ));
        }
        if scoring.executes() {
            scorer::check_imports(
                &Sandbox::new()?,
                predictions.iter().map(|prediction| &prediction.reference),
            )?;
        }
        manifest.backends.push(BackendInfo {
            name: name.clone(),
            model: predictions
                .iter()
                .find_map(|prediction| prediction.model.clone()),
            ..BackendInfo::default()
        });
        let cell = Cell {
            task: task.name.clone(),
            backend: name.clone(),
            ..Cell::default()
        };
        for Prediction {
            id,
            reference,
            response,
            ..
        } in predictions
        {
            // Rows with one id but different answers were not the same question, and must not pair.
            let hash = reference.fingerprint();
            let index = *places.entry((id.clone(), hash)).or_insert(samples.len());
            if index == samples.len() {
                let entry = SampleEntry {
                    id: id.as_str().into(),
                    reference_hash: Some(hash),
                    ..SampleEntry::default()
                };
                samples.push(folder.add_sample(Sample {
                    entry,
                    body: SampleBody {
                        reference: Some(reference),
                        ..SampleBody::default()
                    },
                })?);
            }
            records.push(Record {
                cell: cell.clone(),
                index: index as u64,
                sample: id,
                response,
                ..Record::default()
            });
        }
        manifest.cells.push(PlannedCell {
            cell,
            workload: 0,
            samples: 0,
            requests: None,
            duration_s: None,
            stopped_at: None,
        });
    }
    for planned in &mut manifest.cells {
        planned.samples = samples.len() as u64;
    }
    manifest.workloads.push(Workload {
        whole_messages: task.has_whole_messages(),
        label_free: task.label_free,
        scores_calls: scoring.scores_calls(),
        task: task.name,
        data: "imported".into(),
        scoring: json!(scoring),
        metrics: scoring.metrics(),
        ..Workload::default()
    });
    let mut writer = folder.finish(Run::planned(out, manifest, vec![samples]))?;
    let trouble = store_and_score(&mut writer, &records, progress).err();
    conclude(writer, trouble)
}

fn store_and_score(writer: &mut Writer, records: &[Record], progress: &Progress) -> Result<()> {
    for record in records {
        writer.add_record(record)?;
    }
    score_new(writer, progress)
}

fn references_in_data(
    given: &Predictions,
    task: &Task,
    scoring: &Scoring,
    progress: &Progress,
) -> Result<Option<HashMap<String, Reference>>> {
    let Some(name) = given.options.data.first() else {
        return Ok(None);
    };
    let mut references = HashMap::new();
    let data = Rows::named(name, task, given.options.split.as_ref())?
        .open(given.skip_bad_rows, progress)?;
    let reader = task.row_reader(Some(&data))?;
    data.visit_rows(|row| {
        let id = task.fields.id(&row);
        let earlier = references.insert(
            id.clone(),
            reader
                .reference(&row, &task.fields, scoring)?
                .unwrap_or_default(),
        );
        ensure!(
            earlier.is_none(),
            "{}: the id `{id}` is used twice; give each row its own id",
            row.place
        );
        Ok(())
    })?;
    Ok(Some(references))
}

/// With notes on the rows that were skipped.
fn read(
    path: &Path,
    given: &Predictions,
    task: &Task,
    scoring: &Scoring,
    known: Option<&HashMap<String, Reference>>,
    progress: &Progress,
) -> Result<(Vec<Prediction>, Vec<String>)> {
    let fields = ColumnMap([("answer".to_owned(), LABEL.map(String::from).into())].into());
    let (mut predictions, mut places) = (Vec::new(), HashMap::new());
    let data = Dataset {
        files: vec![DataFile::Path(path.into())],
        skip_bad_rows: given.skip_bad_rows,
    };
    let skipped = data.visit_rows(|row| {
        let id = row.id(&ID);
        if let Some(first) = places.insert(id.clone(), row.place.clone()) {
            bail!(
                "{}: the id `{id}` is already that of {first}; keep one answer for each id",
                row.place
            );
        }
        let reference = match known {
            Some(known) => {
                if predictions.is_empty() && !row.has_column(&ID) {
                    progress.note(format!(
                        "{} has no `id`, so its rows are paired with the data's by position",
                        path.display()
                    ));
                }
                reference_for(&row, &id, known)?
            }
            None => {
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
                Reference {
                    original,
                    ..fields.reference(&row, scoring)?.unwrap_or_default()
                }
            }
        };
        predictions.push(Prediction {
            id,
            reference,
            response: response_of(&row, task.api)?,
            model: row.filled(&["model_id"]).map(plain_text),
        });
        Ok(())
    })?;
    Ok((predictions, skipped))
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
    let overlaps = |own: &String| {
        reference
            .labels()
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
    let first = |value: &Value| {
        value
            .as_array()
            .and_then(|items| items.first())
            .unwrap_or(value)
            .clone()
    };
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
