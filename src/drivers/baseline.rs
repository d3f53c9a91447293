//! Makes a baseline ready to be compared with.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::analysis::{Analysis, Findings};
use crate::model::BackendInfo;
use crate::store::{Run, Writer};
use crate::wording::counted;
use crate::{run, store};

/// Gives the run a copy of its baseline, scored as the run will be.
pub fn keep_copy(writer: &mut Writer, baseline: &Run, allow_code: bool) -> Result<()> {
    let path = copy_for(writer.run(), baseline, &writer.run().folder, allow_code)?;
    writer.update_manifest(|manifest| manifest.baseline = Some(path))
}

fn copy_for(run: &Run, baseline: &Run, folder: &Path, allow_code: bool) -> Result<PathBuf> {
    let path = store::keep_baseline(baseline, run, folder)?;
    if needs_scoring(baseline, run) {
        run::rescore_baseline(&mut Writer::reopen(&folder.join(&path))?, run, allow_code)?;
    }
    Ok(path)
}

fn needs_scoring(baseline: &Run, run: &Run) -> bool {
    let is_outdated = |run: &Run| run.manifest.workloads.iter().any(run::is_outdated);
    is_outdated(baseline) && !is_outdated(run)
}

/// The baseline that is `named`, or else the run's own. Its folder is never changed.
pub fn baseline_for(run: &Run, named: Option<&Path>) -> Result<Option<Analysis>> {
    let baseline = match named {
        Some(path) => Some(Run::open(path)?),
        None => run.baseline()?,
    };
    let Some(mut baseline) = baseline else {
        return Ok(None);
    };
    if needs_scoring(&baseline, run) || baseline.manifest.is_sealed {
        // A run's files stay readable for as long as it is open.
        let scratch = store::scratch_folder()?;
        let path = copy_for(run, &baseline, scratch.path(), false)?;
        let folder = baseline.folder;
        baseline = Run::open(&scratch.path().join(path))?;
        baseline.folder = folder;
    }
    Analysis::of(baseline).map(Some)
}

/// What a run asked for: its gate, its comparison, or only its results.
pub fn findings_of(run: Run) -> Result<Findings> {
    Findings::of_run(baseline_for(&run, None)?, Analysis::of(run)?)
}

/// The baseline of `HEAD`'s nearest ancestor, and which that is and how old.
pub fn from_store(folder: &Path) -> Result<(Run, String)> {
    let ancestor = store::nearest_ancestor(folder)?;
    let baseline = Run::open(&ancestor.folder)?;
    let mut which = format!(
        "{:.7} ({} back",
        ancestor.commit,
        counted(ancestor.behind, "commit")
    );
    if let Ok(created) = baseline.manifest.created.parse::<jiff::Timestamp>() {
        let hours = jiff::Timestamp::now()
            .duration_since(created)
            .as_hours()
            .max(0) as u64;
        let age = match hours {
            0 => "under an hour".into(),
            1..48 => counted(hours, "hour"),
            _ => counted(hours / 24, "day"),
        };
        which += &format!(", {age} old");
    }
    Ok((baseline, which + ")"))
}

/// No one chose a baseline that was found by its commit, so nothing says that a change of model is meant.
pub fn check_same_model(baseline: &Run, backends: &[BackendInfo]) -> Result<()> {
    for info in backends {
        let before = baseline
            .manifest
            .backend(&info.name)
            .or(baseline.manifest.backends.first());
        if let Some((before, now)) = before
            .and_then(BackendInfo::model_name)
            .zip(info.model_name())
        {
            ensure!(
                before == now,
                "the baseline {} is of the model {before}, and backend {} serves {now}; keep a \
                 store for each model, or name that folder if the change is meant",
                baseline.name(),
                info.name
            );
        }
    }
    Ok(())
}
