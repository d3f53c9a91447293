//! Turns other tools' prediction files into a run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;

use super::prediction_file::{self, Prediction};
use crate::config::TaskFlags;
use crate::drivers::{Outcome, conclude};
use crate::model::{
    BackendInfo, Cell, Manifest, Origin, PlannedCell, Record, Reference, Sample, SampleBody,
    SampleEntry, Workload,
};
use crate::process::Sandbox;
use crate::progress::Progress;
use crate::run::{score_new, tell_skipped};
use crate::store::{NewFolder, Run, Writer};
use crate::task::scorer::{self, Scoring};
use crate::task::{self, Rows, Task};

pub struct Predictions {
    pub task: String,
    /// With the name that each has in reports.
    pub files: Vec<(String, PathBuf)>,
    /// `data` supplies what the files lack, such as an edit's input.
    pub options: TaskFlags,
    pub skip_bad_rows: bool,
    pub allow_code: bool,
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
    let data = given.options.data.iter().map(Path::new);
    folder.keep_as_private_as(
        given
            .files
            .iter()
            .map(|(_, path)| path.as_path())
            .chain(data),
    )?;
    let mut manifest = Manifest::new(Origin::Imported);
    let (mut samples, mut places, mut records) = (Vec::new(), HashMap::new(), Vec::new());
    for (name, path) in &given.files {
        ensure!(
            manifest.backend(name).is_none(),
            "two files are both called `{name}`; rename one"
        );
        let (predictions, skipped) = prediction_file::read(
            path,
            given.skip_bad_rows,
            task.api.api(),
            &scoring,
            known.as_ref(),
            progress,
        )?;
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
            ..PlannedCell::default()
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
        let reference = match reader.reference(&row, &task.fields, scoring) {
            Err(_) if given.skip_bad_rows => return Ok(()),
            reference => reference?.unwrap_or_default(),
        };
        let earlier = references.insert(id.clone(), reference);
        ensure!(
            earlier.is_none(),
            "{}: the id `{id}` is used twice; give each row its own id",
            row.place
        );
        Ok(())
    })?;
    Ok(Some(references))
}
