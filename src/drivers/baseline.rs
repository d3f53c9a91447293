//! Makes a baseline ready to be compared with.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::analysis::{Analysis, Findings};
use crate::store::{Run, Writer};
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
        let scratch = tempfile::tempdir()?;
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
