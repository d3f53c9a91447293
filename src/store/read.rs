use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::de::DeserializeOwned;

use super::{MANIFEST, PASSES, RECORDS, SAMPLES, SCORES};
use crate::model::{FORMAT, Manifest, Run, SampleEntry};

/// Reads a run as it stands, finished or not.
pub fn open(folder: &Path) -> Result<Run> {
    let folder = if folder.is_file() {
        folder.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new("."))
    } else {
        folder
    };
    let manifest = read_manifest(folder)?;
    let mut samples = vec![Vec::new(); manifest.workloads.len()];
    read_log(&folder.join(SAMPLES), |entry: SampleEntry| {
        samples.get_mut(entry.workload).map(|list| list.push(entry)).is_some()
    })?;
    let has_samples =
        |workload: usize, count: u64| samples.get(workload).is_some_and(|list| count > 0 && list.len() as u64 >= count);
    ensure!(
        manifest.cells.iter().all(|planned| has_samples(planned.workload, planned.samples)),
        "{} lacks samples that {MANIFEST} lists; copy the whole run folder",
        folder.join(SAMPLES).display()
    );
    let mut run = Run::new(folder.display().to_string(), manifest, samples);
    read_log(&folder.join(RECORDS), |record| run.add_record(record))?;
    read_log(&folder.join(SCORES), |score| {
        run.add_score(score);
        true
    })?;
    read_log(&folder.join(PASSES), |log| {
        run.passes.push(log);
        true
    })?;
    Ok(run)
}

pub fn read_manifest(folder: &Path) -> Result<Manifest> {
    const MAX_ROUNDS: u32 = 10_000;
    let path = folder.join(MANIFEST);
    if !path.exists() {
        let advice = if folder.join("shard-0").is_dir() {
            "join its shards with `paribench merge` first"
        } else {
            "give the folder that `run --out` wrote"
        };
        bail!("{} is not a run folder: it has no {MANIFEST}; {advice}", folder.display());
    }
    let damaged = || format!("{} is damaged; restore it, or run again", path.display());
    let json: serde_json::Value = serde_json::from_reader(crate::text_file::open(&path)?).with_context(damaged)?;
    let format = json["format"].as_u64().with_context(damaged)?;
    ensure!(
        format <= FORMAT.into(),
        "{} has format {format}, but this paribench reads up to format {FORMAT}; install a newer release",
        path.display()
    );
    let manifest: Manifest = serde_json::from_value(json).with_context(damaged)?;
    ensure!(manifest.rounds <= MAX_ROUNDS, damaged());
    Ok(manifest)
}

/// A last line without its line end was torn by a crash, and is left out unless it is whole. `keep` says whether an
/// item belongs to the run.
fn read_log<T: DeserializeOwned + Send>(path: &Path, mut keep: impl FnMut(T) -> bool) -> Result<()> {
    // Parsing is half of a large run's report, so every core takes a share of this many lines.
    const LINES_AT_A_TIME: usize = 1024;
    let unreadable = || format!("cannot read {}", path.display());
    let mut log = match std::fs::File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::with_capacity(1 << 16, file.with_context(unreadable)?),
    };
    let mut lines = std::iter::from_fn(|| {
        let mut line = Vec::new();
        log.read_until(b'\n', &mut line).map(|length| (length > 0).then_some(line)).transpose()
    });
    for first in (1..).step_by(LINES_AT_A_TIME) {
        let batch: Vec<_> = lines.by_ref().take(LINES_AT_A_TIME).collect::<Result<_, _>>().with_context(unreadable)?;
        let items: Vec<_> = batch.par_iter().map(|line| serde_json::from_slice(line)).collect();
        for (number, (line, item)) in (first..).zip(batch.iter().zip(items)) {
            match item {
                Ok(item) => ensure!(keep(item), "{}:{number} belongs to another run; restore the file", path.display()),
                Err(_) if line.trim_ascii().is_empty() || !line.ends_with(b"\n") => {}
                Err(error) => bail!(
                    "{}:{number} is damaged ({error}); restore the file, or delete that line and resume the run",
                    path.display()
                ),
            }
        }
        if batch.len() < LINES_AT_A_TIME {
            break;
        }
    }
    Ok(())
}
