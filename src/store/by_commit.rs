//! A store of baselines: a folder with an export for each commit, under that commit's hash.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::files::MANIFEST;
use super::run::Run;

/// Git's own short hashes have at least this many digits.
const SHORTEST_HASH: usize = 7;

/// The baseline of an ancestor of `HEAD`.
pub struct Ancestor {
    pub folder: PathBuf,
    pub commit: String,
    /// How many commits `HEAD` has that it lacks.
    pub behind: u64,
}

/// Runs git in the current folder.
fn git(arguments: &[&str]) -> Result<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .context("cannot run git")?;
    ensure!(
        output.status.success(),
        "git says: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn is_hash(name: &str) -> bool {
    name.len() >= SHORTEST_HASH && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// The commit of the run's label `commit`, or else `HEAD`.
pub fn commit_of(run: &Run) -> Result<String> {
    let full_hash = |name: &str| {
        git(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ])
    };
    match run.manifest.labels.get("commit") {
        None => full_hash("HEAD").context(
            "the run has no label `commit`, and there is no HEAD here; run this inside the \
             repository",
        ),
        Some(label) => match full_hash(label) {
            Err(_) if is_hash(label) => Ok(label.to_ascii_lowercase()),
            found => found.with_context(|| {
                format!(
                    "the run's label commit={label} is no commit here; run this inside the \
                     repository, or label runs with a hash"
                )
            }),
        },
    }
}

fn commits_in(store: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(store).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| is_hash(name) && store.join(name).join(MANIFEST).exists())
        .collect()
}

pub fn is_store(path: &Path) -> bool {
    !path.join(MANIFEST).exists() && !commits_in(path).is_empty()
}

/// `HEAD` itself counts. No commit is listed before its descendants, so after a merge the later baseline wins.
pub fn nearest_ancestor(store: &Path) -> Result<Ancestor> {
    let stored = commits_in(store);
    let history = git(&["rev-list", "--date-order", "HEAD"]).with_context(|| {
        format!(
            "{} holds baselines by commit, so run this inside the repository, or name one of its \
             folders",
            store.display()
        )
    })?;
    for commit in history.lines() {
        if let Some(name) = stored
            .iter()
            .filter(|name| commit.starts_with(*name))
            .max_by_key(|name| name.len())
        {
            let behind = git(&["rev-list", "--count", &format!("{commit}..HEAD")])?.parse()?;
            return Ok(Ancestor {
                folder: store.join(name),
                commit: commit.into(),
                behind,
            });
        }
    }
    let remedy = match git(&["rev-parse", "--is-shallow-repository"])?.as_str() {
        "true" => "this clone is shallow, so fetch its history with `git fetch --unshallow`",
        _ => "record one on the main branch with `paribench baseline RUN --store DIR`",
    };
    bail!(
        "{} has no baseline of HEAD or of an ancestor; {remedy}",
        store.display()
    )
}
