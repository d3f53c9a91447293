//! A copy of a run with only what a gate needs, small enough to commit.

use std::path::Path;

use anyhow::{Result, ensure};

use super::NewFolder;
use crate::model::{Origin, Pass, PassLog, Run, SampleEntry, Score};

pub fn export_baseline(run: &Run, backend: Option<&str>, keep_logprobs: bool, out: &Path) -> Result<()> {
    let wanted = |name: &str| backend.is_none_or(|backend| backend == name);
    let mut manifest = run.manifest.clone();
    manifest.origin = Origin::Baseline;
    manifest.logprobs &= keep_logprobs;
    manifest.inputs.clear();
    manifest.setups.clear();
    if let Some(suite) = manifest.suite.as_object_mut() {
        suite.retain(|key, _| !matches!(key.as_str(), "baseline" | "suite-file"));
    }
    manifest.backends.retain(|info| wanted(&info.name));
    manifest.cells.retain(|planned| wanted(&planned.cell.backend));
    let names: Vec<&str> = run.manifest.backends.iter().map(|info| info.name.as_str()).collect();
    ensure!(!manifest.cells.is_empty(), "{} has no such backend; choose from: {}", run.name, names.join(", "));

    let without_body = |entry: &SampleEntry| SampleEntry { offset: 0, size: 0, ..entry.clone() };
    let samples = run.samples.iter().map(|entries| entries.iter().map(without_body).collect()).collect();
    let mut writer = NewFolder::create(out)?.finish(manifest, samples)?;
    let passes = [Some(Pass::Timed), keep_logprobs.then_some(Pass::Logprobs)];
    for (cell, planned) in run.manifest.cells.iter().enumerate().filter(|(_, planned)| wanted(&planned.cell.backend)) {
        for (line, record) in passes.into_iter().flatten().flat_map(|pass| run.lines(cell, pass)) {
            let mut record = record.clone();
            record.response.timing.iter_mut().for_each(|timing| timing.gaps_us.clear());
            if run.manifest.workloads[planned.workload].forced {
                record.response.output.clear();
            }
            let record = writer.add_record(record)?;
            writer.add_scores(run.score(line).map(|score| Score { record, ..score.clone() }).into_iter().collect())?;
        }
    }
    let logs: Vec<PassLog> = run.passes.iter().filter(|log| wanted(&log.cell.backend)).cloned().collect();
    logs.into_iter().try_for_each(|log| writer.add_pass(log))?;
    drop(writer);
    Ok(std::fs::remove_file(out.join(super::LOCK))?)
}
