//! A copy of a run with only what a gate needs, small enough to commit.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::files::{BASELINE, DraftFile, LOCK, PASSES, RECORDS, SAMPLES, SCORES};
use super::files::{PROMPT_IDS, WALKS};
use super::lines::LineFile;
use super::new_folder::NewFolder;
use super::run::Run;
use super::run_cell::RunCell;
use super::sealing::Keys;
use crate::model::PlannedCell;
use crate::model::{Manifest, Origin, Pass};
use anyhow::Context;
use serde_json::json;
use std::collections::HashSet;

/// What to keep of a run.
#[derive(Clone, Copy, Default)]
pub struct Export<'a> {
    pub backend: Option<&'a str>,
    /// Also those logprobs that its own limits do not need.
    pub logprobs: bool,
    /// The replies to the user's own requests stay readable.
    pub text: bool,
}

/// What becomes of the lines that are about the user's own requests.
enum Private<'a> {
    Keep,
    Seal(Keys<'a>),
    Open(Keys<'a>),
}

pub fn export_baseline(run: &Run, export: Export, out: &Path) -> Result<()> {
    run.check_can_be_written()?;
    let mut manifest = manifest_of(run, export.backend, export.logprobs)?;
    let is_readable = !manifest.is_sealed && manifest.workloads.iter().any(|own| own.is_private);
    let mut private = Private::Keep;
    if is_readable && !export.text {
        private = Private::Seal(Keys::of(run).with_context(|| {
            format!(
                "{} has no prompts to seal its replies with; export the run that it came from, or \
                 pass --with-text",
                run.name()
            )
        })?);
        manifest.is_sealed = true;
    }
    copy(run, &manifest, &private, out)
}

/// Puts a copy of `baseline` into a `folder` of `run`, so that its verdict needs nothing outside it.
/// Returns what that run's manifest must name.
pub fn keep_baseline(baseline: &Run, run: &Run, folder: &Path) -> Result<PathBuf> {
    let mut manifest = manifest_of(baseline, None, true)?;
    // Imported predictions pair in a way of their own.
    if baseline.manifest.origin == Origin::Imported {
        manifest.origin = Origin::Imported;
    }
    let mut private = Private::Keep;
    if manifest.is_sealed
        && let Some(keys) = Keys::of(run)
    {
        (private, manifest.is_sealed) = (Private::Open(keys), false);
    }
    copy(baseline, &manifest, &private, &folder.join(BASELINE))?;
    Ok(BASELINE.into())
}

impl Private<'_> {
    /// `line` is about the request at this place in a pass of `cell`.
    fn apply(&self, line: &mut Value, cell: RunCell, index: u64) -> Result<()> {
        match (self, line) {
            (Private::Seal(keys), Value::Object(line)) if cell.workload().is_private => {
                keys.seal(line, cell.sample_of(index))
            }
            (Private::Open(keys), Value::Object(line)) => keys.open(line, cell.sample_of(index)),
            _ => Ok(()),
        }
    }
}

fn copy(run: &Run, manifest: &Manifest, private: &Private, out: &Path) -> Result<()> {
    let folder = NewFolder::create(out)?;
    if !manifest.is_sealed {
        folder.keep_as_private_as([run.folder.as_path()])?;
    }
    copy_samples(run, out)?;
    copy_records(run, manifest, private, out)?;
    copy_tokens(run, manifest, private, out)?;
    let mut passes = DraftFile::create(&out.join(PASSES))?;
    for line in 0..run.passes.len() {
        let log: Value = run.passes.read(line)?;
        if manifest
            .backends
            .iter()
            .any(|info| log["cell"]["backend"] == info.name)
        {
            passes.add_line(&log)?;
        }
    }
    passes.commit()?;
    folder.finish_copy(manifest)?;
    Ok(std::fs::remove_file(out.join(LOCK))?)
}

fn manifest_of(run: &Run, backend: Option<&str>, keep_logprobs: bool) -> Result<Manifest> {
    let mut manifest = run.manifest.clone();
    manifest.origin = Origin::Baseline;
    for planned in &mut manifest.cells {
        let workload = &run.manifest.workloads[planned.workload];
        let needs_logprobs = workload.limits.max_diverged.is_some() || workload.whole_messages;
        planned
            .passes
            .retain(|pass| keep_logprobs || needs_logprobs || *pass != Pass::LOGPROBS);
    }
    manifest.inputs.clear();
    (manifest.gate, manifest.is_recording, manifest.baseline) = (false, false, None);
    remove(&mut manifest.suite, &["baseline", "suite-file"]);
    if let Some(name) = backend {
        manifest.backends.retain(|info| info.name == name);
        manifest
            .cells
            .retain(|planned| planned.cell.backend == name);
    }
    let names: Vec<&str> = run
        .manifest
        .backends
        .iter()
        .map(|info| info.name.as_str())
        .collect();
    ensure!(
        !manifest.cells.is_empty(),
        "{} has no such backend; choose from: {}",
        run.name(),
        names.join(", ")
    );
    Ok(manifest)
}

/// The cells of `run` that are kept, each with what is planned for it in the copy.
fn kept_cells<'a>(
    run: &'a Run,
    kept: &'a Manifest,
) -> impl Iterator<Item = (RunCell<'a>, &'a PlannedCell)> {
    run.cells()
        .filter(|cell| kept.backend(&cell.cell().backend).is_some())
        .zip(&kept.cells)
}

fn copy_tokens(run: &Run, kept: &Manifest, private: &Private, out: &Path) -> Result<()> {
    let mut walks = DraftFile::create(&out.join(WALKS))?;
    let mut ids = DraftFile::create(&out.join(PROMPT_IDS))?;
    let mut tokenized = HashSet::new();
    for (cell, planned) in kept_cells(run, kept) {
        for handle in run.walks.of_cell(cell.index) {
            let mut line = run.walks.line(handle)?;
            private.apply(&mut line, cell, handle.index.into())?;
            walks.add_line(&line)?;
        }
        for index in 0..planned.samples as u32 {
            if let Some(own) = cell.tokenized(index)
                && tokenized.insert((&own.backend, own.workload, index))
            {
                let mut line = json!(own);
                if kept.is_sealed && cell.workload().is_private {
                    remove(&mut line, &["checked", "departure", "from_first"]);
                }
                ids.add_line(&line)?;
            }
        }
    }
    walks.commit_unless_empty()?;
    ids.commit_unless_empty()
}

fn copy_samples(run: &Run, out: &Path) -> Result<()> {
    let stored = LineFile::scan(run.folder.join(SAMPLES), |_, _: serde::de::IgnoredAny| true)?;
    let mut samples = DraftFile::create(&out.join(SAMPLES))?;
    for line in 0..stored.len() {
        let mut entry: Value = stored.read(line)?;
        remove(&mut entry, &["offset", "size"]);
        samples.add_line(&entry)?;
    }
    samples.commit()
}

fn copy_records(run: &Run, kept: &Manifest, private: &Private, out: &Path) -> Result<()> {
    let mut records = DraftFile::create(&out.join(RECORDS))?;
    let mut scores = DraftFile::create(&out.join(SCORES))?;
    let mut written = 0;
    for (cell, planned) in kept_cells(run, kept) {
        let mut passes = vec![Pass::NATURAL, Pass::TIMED];
        passes.extend(
            planned
                .passes
                .iter()
                .filter(|pass| **pass == Pass::LOGPROBS),
        );
        for handle in passes.iter().flat_map(|pass| cell.handles(*pass)) {
            let mut record: Value = run.records.read(handle.line as usize)?;
            remove(&mut record, &["salt"]);
            if let Some(timing) = record.get_mut("timing") {
                remove(timing, &["gaps_us"]);
            }
            if cell.workload().forced || (cell.has(Pass::NATURAL) && record["pass"] == "timed") {
                record["output"] = "".into();
            }
            private.apply(&mut record, cell, handle.index.into())?;
            records.add_line(&record)?;
            if let Some(line) = run.score_lines[handle.line as usize] {
                let mut score: Value = run.scores.read(line as usize)?;
                score["record"] = written.into();
                if kept.is_sealed {
                    remove(&mut score, &["answer_hash"]);
                }
                scores.add_line(&score)?;
            }
            written += 1;
        }
    }
    records.commit()?;
    scores.commit()
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
