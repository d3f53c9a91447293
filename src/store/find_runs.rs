//! Finds the runs in a folder, in order of time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::files::MANIFEST;
use super::manifest;

/// Each of `paths` is a run, or has runs somewhere below it. Runs of the same second stay in the
/// order of the paths, and then of their names.
pub fn runs_under(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut runs, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let mut has_runs = false;
        let mut entries = WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        while let Some(entry) = entries.next() {
            let folder = match entry {
                Ok(entry) => entry.into_path(),
                // A link such as `latest` may lead nowhere.
                Err(error) if error.depth() > 0 => continue,
                Err(error) => return Err(error).context("cannot look for runs"),
            };
            if !folder.join(MANIFEST).is_file() {
                continue;
            }
            entries.skip_current_dir();
            has_runs = true;
            runs.push(folder);
        }
        ensure!(
            has_runs,
            "there is no run in {}; give run folders, or a folder that holds them",
            path.display()
        );
    }
    // A run that is also reached by a link keeps its own name.
    runs.sort_by_key(|folder| folder.is_symlink());
    runs.retain(|folder| seen.insert(folder.canonicalize().unwrap_or(folder.clone())));
    runs.sort_by_cached_key(|folder| created(folder));
    Ok(runs)
}

fn created(folder: &Path) -> Option<jiff::Timestamp> {
    manifest::read(folder).ok()?.manifest.created.parse().ok()
}
