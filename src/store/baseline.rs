//! A copy of a run with only what a gate needs, small enough to commit.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::files::{BASELINE, DraftFile, LOCK, PASSES, RECORDS, SAMPLES, SCORES};
use super::lines::LineFile;
use super::new_folder::NewFolder;
use super::run::Run;
use super::tokens;
use crate::model::{Manifest, Origin, Pass};

pub fn export_baseline(
    run: &Run,
    backend: Option<&str>,
    keep_logprobs: bool,
    out: &Path,
) -> Result<()> {
    run.check_can_be_written()?;
    copy(
        run,
        &manifest_of(run, backend, keep_logprobs)?,
        backend,
        out,
    )
}

/// Puts a copy of `baseline` into a run's `folder`, so that its verdict needs nothing outside it.
/// Returns what that run's manifest must name.
pub fn keep_baseline(baseline: &Run, folder: &Path) -> Result<PathBuf> {
    let mut manifest = manifest_of(baseline, None, true)?;
    // Imported predictions pair in a way of their own.
    if baseline.manifest.origin == Origin::Imported {
        manifest.origin = Origin::Imported;
    }
    copy(baseline, &manifest, None, &folder.join(BASELINE))?;
    Ok(BASELINE.into())
}

fn copy(run: &Run, manifest: &Manifest, backend: Option<&str>, out: &Path) -> Result<()> {
    let folder = NewFolder::create(out)?;
    copy_samples(run, out)?;
    copy_records(run, manifest, out)?;
    tokens::copy(&[(&run.walks, &run.prompt_ids)], backend, out)?;

    let mut passes = DraftFile::create(&out.join(PASSES))?;
    for line in 0..run.passes.len() {
        let log: Value = run.passes.read(line)?;
        if backend.is_none_or(|name| log["cell"]["backend"] == name) {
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
        planned
            .passes
            .retain(|pass| keep_logprobs || *pass != Pass::LOGPROBS);
    }
    manifest.inputs.clear();
    manifest.gate = false;
    manifest.baseline = None;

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

fn copy_records(run: &Run, kept: &Manifest, out: &Path) -> Result<()> {
    let passes: &[Pass] = if kept.has(Pass::LOGPROBS) {
        &[Pass::NATURAL, Pass::TIMED, Pass::LOGPROBS]
    } else {
        &[Pass::NATURAL, Pass::TIMED]
    };
    let mut records = DraftFile::create(&out.join(RECORDS))?;
    let mut scores = DraftFile::create(&out.join(SCORES))?;
    let mut written = 0;
    for cell in run.cells() {
        if kept.backend(&cell.cell().backend).is_none() {
            continue;
        }
        for handle in passes.iter().flat_map(|pass| cell.handles(*pass)) {
            let mut record: Value = run.records.read(handle.line as usize)?;
            remove(&mut record, &["salt"]);
            if let Some(timing) = record.get_mut("timing") {
                remove(timing, &["gaps_us"]);
            }
            if cell.workload().forced || (cell.has(Pass::NATURAL) && record["pass"] == "timed") {
                record["output"] = "".into();
            }
            records.add_line(&record)?;
            if let Some(line) = run.score_lines[handle.line as usize] {
                let mut score: Value = run.scores.read(line as usize)?;
                score["record"] = written.into();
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
