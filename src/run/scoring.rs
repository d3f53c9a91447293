//! Scores a run's records, from the run folder alone.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Outcome, conclude};
use crate::config::{TaskOptions, load_task};
use crate::model::{Finish, Pass, Reference, Run, Score, Workload};
use crate::progress::Progress;
use crate::seed;
use crate::store::{Prompts, Writer};
use crate::task::scorer::{Revision, ScorerInput, Scoring};

/// Equal for the forms of one label that different tools write.
pub fn reference_hash(reference: &Reference) -> String {
    seed::hash(reference.labels().join("\0"))
}

/// Scores the answers that have no score yet.
pub fn score_new(writer: &mut Writer, progress: &Progress) -> Result<()> {
    let prompts = Prompts::open(writer.folder())?;
    for cell in 0..writer.run.manifest.cells.len() {
        let scores = score_cell(&writer.run, cell, &prompts, |line| writer.run.score(line).is_none(), progress)?;
        writer.add_scores(scores)?;
    }
    Ok(())
}

/// Scores a stored run afresh, and the task of that name by the scorers that `task` has now. The old scores stay until
/// all the new ones are known.
pub fn rescore(
    folder: &Path,
    task: Option<&str>,
    revision: Option<Revision>,
    allow_code: bool,
    progress: &Progress,
) -> Result<Outcome> {
    let mut writer = Writer::reopen(folder)?;
    let prompts = Prompts::open(folder)?;
    let replaced = task.map(|task| replace_scorers(&mut writer.run, task, &prompts)).transpose()?;
    for workload in writer.run.manifest.workloads.iter_mut().filter(|workload| !workload.metrics.is_empty()) {
        let mut scoring = Scoring::from_stored(&workload.scoring)?;
        let runs_code = scoring.executes() || (scoring.runs_a_command() && replaced.as_ref() != Some(&workload.task));
        ensure!(
            allow_code || !runs_code,
            "scoring {} runs code: the model's, or a command named in run.json; pass --allow-code to agree",
            workload.task
        );
        scoring.revision = revision.unwrap_or(scoring.revision);
        (workload.metrics, workload.scoring) = (scoring.metrics(), json!(scoring));
    }
    let cells = 0..writer.run.manifest.cells.len();
    let scores =
        cells.map(|cell| score_cell(&writer.run, cell, &prompts, |_| true, progress)).collect::<Result<Vec<_>>>()?;
    writer.replace_scores(scores.concat())?;
    writer.save_manifest()?;
    Ok(conclude(writer, None))
}

/// Returns the task's name.
fn replace_scorers(run: &mut Run, task: &str, prompts: &Prompts) -> Result<String> {
    let (task, scoring, _) = load_task(task, &TaskOptions::default())?;
    let is_it = |workload: &Workload| workload.task == task.name && !workload.metrics.is_empty();
    ensure!(
        run.manifest.workloads.iter().any(is_it) && !task.is_speed_workload(),
        "{} has no scored task `{}`; give the task file the `name` that the run's report shows",
        run.name,
        task.name
    );
    for (workload, entries) in
        run.manifest.workloads.iter_mut().zip(&run.samples).filter(|(workload, _)| is_it(workload))
    {
        for entry in entries {
            let reference = prompts.read(entry)?.reference.unwrap_or_default();
            let is_enough = (reference.original.is_some() || !scoring.needs_original())
                && (reference.test.is_some() || !scoring.executes());
            ensure!(is_enough, "these scorers need fields that the run did not keep; run the task again");
            scoring.check(&reference).with_context(|| format!("sample {}", entry.id))?;
        }
        workload.scoring =
            json!(Scoring { revision: Scoring::from_stored(&workload.scoring)?.revision, ..scoring.clone() });
    }
    Ok(task.name)
}

fn score_cell(
    run: &Run,
    cell: usize,
    prompts: &Prompts,
    wanted: impl Fn(usize) -> bool,
    progress: &Progress,
) -> Result<Vec<Score>> {
    let planned = &run.manifest.cells[cell];
    let workload = &run.manifest.workloads[planned.workload];
    // A sample that is repeated to fill a load is scored once a round.
    let records: Vec<_> = run
        .lines(cell, Pass::Timed)
        .filter(|(line, record)| record.index < planned.samples && record.response.is_ok() && wanted(*line))
        .collect();
    if workload.metrics.is_empty() || records.is_empty() {
        return Ok(Vec::new());
    }
    let _stage = progress.stage(format!("scoring {}", planned.cell), None);
    let mut references = BTreeMap::new();
    for (_, record) in &records {
        if let Some(entry) = run.sample(planned, record.index).filter(|_| !references.contains_key(&record.index)) {
            references.insert(
                record.index,
                prompts.read(entry)?.reference.with_context(|| format!("sample {} has no reference", entry.id))?,
            );
        }
    }
    let answers = Vec::from_iter(records.iter().map(|(_, record)| ScorerInput {
        sample: &record.sample,
        backend: &record.cell.backend,
        output: &record.response.output,
        reached_limit: record.response.finish == Some(Finish::Length),
        reference: &references[&record.index],
    }));
    let scores = Scoring::from_stored(&workload.scoring)?.score(&answers);
    let scores = scores.with_context(|| {
        format!("cannot score {} (the answers are kept: `paribench score {}` tries again, with --task FILE for corrected scorers)", workload.task, run.name)
    })?;
    Ok(scores
        .into_iter()
        .zip(&records)
        .map(|(score, (line, record))| Score { record: *line, answer_hash: Some(record.answer_hash()), ..score })
        .collect())
}
