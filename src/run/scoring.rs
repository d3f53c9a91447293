//! Scores a run's records, from the run folder alone.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::model::{Finish, SampleBody, SampleEntry, Score, Workload};
use crate::progress::Progress;
use crate::store::{Handle, Prompts, Run, RunCell, Writer};
use crate::task::Task;
use crate::task::scorer::{Revision, ScorerInput, Scoring};
use crate::{secret, task};

const ANSWERS_AT_A_TIME: usize = 1024;
const RUNS_CODE: &str =
    "runs code: the model's, or a command named in run.json; pass --allow-code to agree";

/// Scores the answers that have no score yet, or all of them if a scorer has changed since.
pub fn score_new(writer: &mut Writer, progress: &Progress) -> Result<()> {
    if writer.run().manifest.workloads.iter().any(is_outdated) {
        return rescore(writer, None, None, true, progress);
    }
    let prompts = Prompts::open(&writer.run().folder)?;
    for index in 0..writer.run().manifest.cells.len() {
        let cell = writer.run().cell(index);
        let mut answers = answers_to_score(cell)?;
        answers.retain(|handle| !writer.is_scored(*handle));
        if answers.is_empty() {
            continue;
        }
        let scoring = Scoring::from_stored(&cell.workload().scoring)?;
        let _stage = progress.stage(format!("scoring {}", cell.cell()), None);
        for handles in answers.chunks(at_a_time(&scoring)) {
            for score in score(writer.run().cell(index), handles, &scoring, &|entry| {
                prompts.read(entry)
            })? {
                writer.add_score(&score)?;
            }
        }
    }
    Ok(())
}

/// A run folder may come from anyone, and it names its scorers.
pub fn check_code_is_allowed(run: &Run, allow_code: bool) -> Result<()> {
    for workload in run
        .manifest
        .workloads
        .iter()
        .filter(|own| !own.metrics.is_empty())
    {
        let scoring = Scoring::from_stored(&workload.scoring)?;
        ensure!(
            allow_code || !(scoring.executes() || scoring.runs_a_command()),
            "scoring {} {RUNS_CODE}",
            workload.task
        );
    }
    Ok(())
}

/// Whether an earlier revision of its scorers gave its scores.
pub fn is_outdated(workload: &Workload) -> bool {
    let Ok(scoring) = Scoring::from_stored(&workload.scoring) else {
        return false;
    };
    let now = scoring.metrics();
    workload
        .metrics
        .iter()
        .zip(now)
        .any(|(then, now)| then.revision < now.revision)
}

/// Scores a stored run afresh, and the task of that name by the scorers that `task` has now. The
/// old scores stay until all the new ones are known.
pub fn rescore(
    writer: &mut Writer,
    task: Option<&str>,
    revision: Option<Revision>,
    allow_code: bool,
    progress: &Progress,
) -> Result<()> {
    let run = writer.run();
    let prompts = Prompts::open(&run.folder)?;
    recall_commands(run);
    let mut workloads = run.manifest.workloads.clone();
    let mut replaced = None;
    if let Some(name) = task {
        let (task, _) = task::load(name, &[])?;
        replace_scorers(run, &mut workloads, &task, &prompts)?;
        replaced = Some(task.name);
    }
    for workload in &mut workloads {
        if workload.metrics.is_empty() {
            continue;
        }
        let mut scoring = Scoring::from_stored(&workload.scoring)?;
        let runs_code = scoring.executes()
            || (scoring.runs_a_command() && replaced.as_ref() != Some(&workload.task));
        ensure!(
            allow_code || !runs_code,
            "scoring {} {RUNS_CODE}",
            workload.task
        );
        scoring.revision = revision.unwrap_or(scoring.revision);

        workload.metrics = scoring.metrics();
        workload.label_free = scoring.label_free;
        workload.scores_calls = scoring.scores_calls();
        workload.scoring = json!(scoring);
    }

    replace_scores(
        writer,
        workloads,
        |_| true,
        &|entry| prompts.read(entry),
        progress,
    )
}

/// Scores again the outdated tasks of `copy`, which is a baseline and so has no references, with
/// those of `run`. A task stays as it is if it would run code that `allow_code` does not allow, or
/// if `run` lacks some of its samples.
pub fn rescore_baseline(copy: &mut Writer, run: &Run, allow_code: bool) -> Result<()> {
    let Ok(prompts) = Prompts::open(&run.folder) else {
        return Ok(());
    };
    let mut entries = HashMap::new();
    for entry in run.samples.iter().flatten() {
        entries.insert((&entry.id, entry.reference_hash), entry);
    }
    let find = |own: &SampleEntry| entries.get(&(&own.id, own.reference_hash)).copied();
    let mut workloads = copy.run().manifest.workloads.clone();
    for (workload, samples) in workloads.iter_mut().zip(copy.run().samples.iter()) {
        if is_outdated(workload) && samples.iter().all(|own| find(own).is_some()) {
            let scoring = Scoring::from_stored(&workload.scoring)?;
            if allow_code || !(scoring.executes() || scoring.runs_a_command()) {
                workload.metrics = scoring.metrics();
                workload.rescored = true;
            }
        }
    }
    let reference_of = |own: &SampleEntry| prompts.read(find(own).context("the run lacks it")?);
    replace_scores(
        copy,
        workloads,
        |workload| workload.rescored,
        &reference_of,
        &Progress::silent(),
    )
}

type ReadBody<'a> = &'a dyn Fn(&SampleEntry) -> Result<SampleBody>;

/// Scores the cells of the workloads that are `wanted`. The others keep their scores.
fn replace_scores(
    writer: &mut Writer,
    workloads: Vec<Workload>,
    wanted: fn(&Workload) -> bool,
    read: ReadBody,
    progress: &Progress,
) -> Result<()> {
    let mut draft = writer.draft_scores()?;
    for cell in writer.run().cells() {
        let (workload, answers) = (&workloads[cell.planned().workload], answers_to_score(cell)?);
        if !wanted(workload) {
            for handle in answers {
                if let Some(score) = cell.run.score(handle, &cell.run.record(handle)?)? {
                    draft.add_line(&score)?;
                }
            }
        } else if !answers.is_empty() {
            let scoring = Scoring::from_stored(&workload.scoring)?;
            let _stage = progress.stage(format!("scoring {}", cell.cell()), None);
            for handles in answers.chunks(at_a_time(&scoring)) {
                for score in score(cell, handles, &scoring, read)? {
                    draft.add_line(&score)?;
                }
            }
        }
    }
    writer.replace_scores(draft)?;
    writer.update_manifest(|manifest| manifest.workloads = workloads)
}

/// A scorer's command is stored without its credentials. Loading its task file again makes it
/// known.
pub fn recall_commands(run: &Run) {
    if !run
        .manifest
        .workloads
        .iter()
        .any(|workload| secret::is_withheld(&workload.scoring))
    {
        return;
    }
    // Scoring says what to do about a command that stays unknown.
    for input in &run.manifest.inputs {
        if input
            .path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            let _ = task::load(&input.path.to_string_lossy(), &[]);
        }
    }
}

fn replace_scorers(
    run: &Run,
    workloads: &mut [Workload],
    task: &Task,
    prompts: &Prompts,
) -> Result<()> {
    let is_it = |workload: &Workload| workload.task == task.name && !workload.metrics.is_empty();
    ensure!(
        workloads.iter().any(is_it) && !task.is_speed_workload(),
        "{} has no scored task `{}`; give the task file the `name` that the run's report shows",
        run.name(),
        task.name
    );
    for (workload, entries) in workloads.iter_mut().zip(run.samples.iter()) {
        if !is_it(workload) {
            continue;
        }
        let scoring = task.scoring(Scoring::from_stored(&workload.scoring)?.revision);
        let mut fitting = vec![false; scoring.scorers.len()];
        for entry in entries {
            let reference = prompts.read(entry)?.reference.unwrap_or_default();
            scoring.note_fitting(&reference, &mut fitting);
            let is_enough = (reference.original.is_some() || !scoring.needs_original())
                && (reference.test.is_some() || !scoring.executes());
            ensure!(
                is_enough,
                "these scorers need fields that the run did not keep; run the task again"
            );
            scoring
                .check(&reference)
                .with_context(|| format!("sample {}", entry.id))?;
        }
        workload.scoring = json!(scoring.with_only(&fitting));
    }
    Ok(())
}

/// A repeat that fills a load is scored only if it is not the answer that its sample first got.
fn answers_to_score(cell: RunCell) -> Result<Vec<Handle>> {
    let (pass, samples) = (cell.answer_pass(), cell.planned().samples);
    let mut handles = Vec::new();
    if cell.workload().metrics.is_empty() {
        return Ok(handles);
    }
    for &handle in cell.handles(pass).iter().filter(|handle| !handle.failed) {
        let index = u64::from(handle.index);
        let is_known = match cell.handle(pass, handle.round, index % samples) {
            Some(first) if index >= samples && !first.failed => {
                cell.run.response(first)?.answer() == cell.run.response(handle)?.answer()
            }
            _ => false,
        };
        if !is_known {
            handles.push(handle);
        }
    }
    Ok(handles)
}

/// A user's command is started once for a cell, and gets all of its answers.
fn at_a_time(scoring: &Scoring) -> usize {
    if scoring.runs_a_command() {
        usize::MAX
    } else {
        ANSWERS_AT_A_TIME
    }
}

fn score(
    cell: RunCell,
    handles: &[Handle],
    scoring: &Scoring,
    read: ReadBody,
) -> Result<Vec<Score>> {
    let mut answered = Vec::new();
    for handle in handles {
        let entry = cell.sample_of(handle.index.into());
        let reference = read(entry)?
            .reference
            .with_context(|| format!("sample {} has no reference", entry.id))?;
        answered.push((cell.run.record(*handle)?, reference));
    }
    let mut inputs = Vec::new();
    for (record, reference) in &answered {
        inputs.push(ScorerInput {
            sample: &record.sample,
            backend: &record.cell.backend,
            output: &record.response.output,
            calls: &record.response.tool_calls,
            reached_limit: record.response.finish == Some(Finish::Length),
            reference,
        });
    }

    let mut scores = scoring.score(&inputs).with_context(|| {
        format!(
            "cannot score {} (the answers are kept: `paribench score {}` tries again, with --task \
             FILE for corrected scorers)",
            cell.workload().task,
            shlex::try_quote(&cell.run.name()).unwrap_or_default()
        )
    })?;
    for (place, score) in scores.iter_mut().enumerate() {
        score.record = handles[place].line as usize;
        score.answer_hash = Some(answered[place].0.answer_hash());
    }
    Ok(scores)
}
