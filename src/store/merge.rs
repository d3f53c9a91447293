//! Joins the shards of a run into the run that one machine would have written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::baseline::keep_baseline;
use super::files::{DraftFile, MANIFEST, PASSES, RECORDS, SAMPLES, SCORES};
use super::new_folder::NewFolder;
use super::prompts::Prompts;
use super::run::Run;
use super::tokens;
use super::writer::Writer;
use crate::model::{BackendInfo, BusyTime, Counters, Origin, Pass, PassLog, PlannedCell};

/// Each of `folders` is a shard, or holds shards.
pub fn merge(folders: &[PathBuf], out: &Path) -> Result<Writer> {
    let mut shards = Vec::new();
    for folder in folders.iter().flat_map(|folder| shards_in(folder)) {
        let shard = Run::open(&folder)?;
        shard.check_can_be_written()?;
        shards.push(shard);
    }
    let first = shards.first().context("name the shards to merge")?;
    check_whole_set(&shards)?;
    for shard in &shards[1..] {
        check_match(first, shard)?;
    }

    let mut manifest = first.manifest.clone();
    manifest.origin = Origin::Merged;
    manifest.shard = None;
    for cell in shards.iter().flat_map(Run::cells) {
        manifest.cells[cell.index].thinks |= cell.planned().thinks;
        manifest.cells[cell.index].has_new_replies |= cell.planned().has_new_replies;
        if cell.planned().cache_missed {
            manifest.cells[cell.index].miss_cache(cell.planned().walks_due());
        }
    }
    manifest.shards_apart = sent_apart(&shards)?;
    let urls =
        |run: &Run| Vec::from_iter(run.manifest.backends.iter().map(|info| info.url.clone()));
    manifest.shard_urls_differ = shards.iter().any(|shard| urls(shard) != urls(first));

    let folder = NewFolder::create(out)?;
    folder.keep_as_private_as([first.folder.as_path()])?;
    Prompts::open(&first.folder)?.copy_to(out)?;
    std::fs::copy(first.folder.join(SAMPLES), out.join(SAMPLES))
        .with_context(|| format!("cannot write to {}", out.display()))?;
    join_records(&shards, out)?;
    let on_tokens: Vec<_> = shards
        .iter()
        .map(|shard| (&shard.walks, &shard.prompt_ids))
        .collect();
    tokens::copy(&on_tokens, out)?;
    join_passes(&shards, manifest.shards_apart, out)?;
    if let Some(baseline) = first.baseline()? {
        manifest.baseline = Some(keep_baseline(&baseline, first, out)?);
    }
    let lock = folder.finish_copy(&manifest)?;
    drop(shards);
    Ok(Writer::new(Run::open(out)?, lock))
}

fn join_records(shards: &[Run], out: &Path) -> Result<()> {
    let mut records = DraftFile::create(&out.join(RECORDS))?;
    let mut scores = DraftFile::create(&out.join(SCORES))?;
    let mut written = 0;
    for shard in shards {
        for (line, score_line) in shard.score_lines.iter().enumerate() {
            records.copy_line(&shard.records.bytes(line)?)?;
            if let Some(score_line) = score_line {
                let mut score: Value = shard.scores.read(*score_line as usize)?;
                score["record"] = written.into();
                scores.add_line(&score)?;
            }
            written += 1;
        }
    }
    records.commit()?;
    scores.commit()
}

fn join_passes(shards: &[Run], apart: bool, out: &Path) -> Result<()> {
    let mut passes = DraftFile::create(&out.join(PASSES))?;
    for shard in shards {
        for line in 0..shard.passes.len() {
            let log: PassLog = shard.passes.read(line)?;
            let Some(cell) = shard.index.place_of(&log.cell) else {
                continue;
            };
            let mut joined: Value = shard.passes.read(line)?;
            joined["complete"] = shards
                .iter()
                .all(|shard| shard.cell(cell).round_is_complete(log.round))
                .into();
            if apart || shard.shard().index != last_to_count(shards, cell, log.round) {
                joined["counters"] = json!(Counters::default());
            }
            passes.add_line(&joined)?;
        }
    }
    passes.commit()
}

/// Every shard read the same server's counters from the same start, so the one that ended last saw
/// them grow the most.
fn last_to_count(shards: &[Run], cell: usize, round: u32) -> u32 {
    let growth = |shard: &Run| {
        let logs = shard
            .cell(cell)
            .logs()
            .iter()
            .filter(|log| log.round == round);
        logs.map(|log| {
            let drafts = log.counters.drafts.as_ref().map(|drafts| drafts.proposed);
            (log.counters.cached_tokens, drafts)
        })
        .max()
    };
    let last = shards
        .iter()
        .max_by_key(|shard| (growth(shard), std::cmp::Reverse(shard.shard().index)));
    last.map_or(0, |shard| shard.shard().index)
}

fn shards_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut inner: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("shard-"))
        .map(|entry| entry.path())
        .collect();
    inner.sort();
    if inner.is_empty() || folder.join(MANIFEST).exists() {
        vec![folder.into()]
    } else {
        inner
    }
}

fn check_whole_set(shards: &[Run]) -> Result<()> {
    let count = shards[0].shard().count;
    let mut by_index = BTreeMap::new();
    for run in shards {
        let name = run.name();
        let shard = run
            .manifest
            .shard
            .with_context(|| format!("{name} is not a shard; only runs made with --shard merge"))?;
        ensure!(
            shard.count == count,
            "{name} is one of {} shards, but {} is one of {count}",
            shard.count,
            shards[0].name()
        );
        if let Some(other) = by_index.insert(shard.index, run.name()) {
            bail!(
                "shard {} is given twice, as {other} and {name}; name each shard once",
                shard.index
            );
        }
    }
    let missing = (0..count).filter(|index| !by_index.contains_key(index));
    let missing: Vec<String> = missing.take(20).map(|index| index.to_string()).collect();
    ensure!(
        missing.is_empty(),
        "shard {} of {count} is missing; run it, or add its folder",
        missing.join(", ")
    );
    Ok(())
}

fn check_match(first: &Run, other: &Run) -> Result<()> {
    // Shards may reach one server by different addresses, and keep one file at different paths.
    let servers = |run: &Run| -> Vec<BackendInfo> {
        run.manifest
            .backends
            .iter()
            .map(|info| BackendInfo {
                url: None,
                gave_up: None,
                capabilities: None,
                ..info.clone()
            })
            .collect()
    };
    let scoring = |run: &Run| -> Vec<_> {
        run.manifest
            .workloads
            .iter()
            .map(|workload| {
                (
                    workload.scoring.clone(),
                    workload.metrics.clone(),
                    workload.stop.clone(),
                )
            })
            .collect()
    };
    let cells = |run: &Run| -> Vec<PlannedCell> {
        let as_planned = |own: &PlannedCell| PlannedCell {
            walked: None,
            cache_missed: false,
            thinks: false,
            has_new_replies: false,
            ..own.clone()
        };
        run.manifest.cells.iter().map(as_planned).collect()
    };
    let (a, b) = (&first.manifest, &other.manifest);
    let differences = [
        ("seed", a.seed != b.seed),
        (
            "tasks, backends, loads or passes",
            cells(first) != cells(other),
        ),
        ("rounds", a.rounds != b.rounds),
        ("samples", first.samples != other.samples),
        ("scorers or stop strings", scoring(first) != scoring(other)),
        (
            "servers or sampling settings",
            servers(first) != servers(other),
        ),
    ];
    match differences.iter().find(|(_, differs)| *differs) {
        Some((what, _)) => {
            bail!(
                "{} and {} do not match in their {what}; merge only shards of one command",
                first.name(),
                other.name()
            )
        }
        None => Ok(()),
    }
}

/// Whether in some round of some cell one shard had finished before another began, or began again.
fn sent_apart(shards: &[Run]) -> Result<bool> {
    let mut rounds: BTreeMap<(usize, u32), BusyTime> = BTreeMap::new();
    for cell in shards.iter().flat_map(Run::cells) {
        for handle in cell.handles(Pass::TIMED) {
            if let Some(timing) = cell.run.response(*handle)?.timing {
                rounds
                    .entry((cell.index, handle.round))
                    .or_default()
                    .add(&timing);
            }
        }
    }
    Ok(rounds
        .values()
        .any(|busy| busy.parts.keys().max() > busy.parts.values().min()))
}
