//! Joins the shards of a run into the run that one machine would have written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{MANIFEST, NewFolder, Prompts, Writer};
use crate::model::{BackendInfo, Origin, Pass, PassLog, Run, Score};

/// Each of `folders` is a shard, or holds shards.
pub fn merge(folders: &[PathBuf], out: &Path) -> Result<Writer> {
    let shards = folders
        .iter()
        .flat_map(|folder| shards_in(folder))
        .map(|folder| super::open(&folder))
        .collect::<Result<Vec<_>>>()?;
    let first = shards.first().context("name the shards to merge")?;
    check_whole_set(&shards)?;
    shards[1..].iter().try_for_each(|shard| check_match(first, shard))?;

    let mut manifest = first.manifest.clone();
    manifest.origin = Origin::Merged;
    manifest.shard = None;
    manifest.shards_apart = sent_apart(&shards);
    let urls = |run: &Run| Vec::from_iter(run.manifest.backends.iter().map(|info| info.url.clone()));
    manifest.shard_urls_differ = shards.iter().any(|shard| urls(shard) != urls(first));
    let folder = NewFolder::create(out)?;
    Prompts::open(Path::new(&first.name))?.copy_to(out)?;
    let mut writer = folder.finish(manifest, first.samples.clone())?;
    for shard in &shards {
        let first_line = writer.run.records().len();
        shard.records().iter().try_for_each(|record| writer.add_record(record.clone()).map(drop))?;
        writer.add_scores(
            shard.scores().map(|score| Score { record: first_line + score.record, ..score.clone() }).collect(),
        )?;
        for log in &shard.passes {
            let complete = shards.iter().all(|shard| shard.round_is_complete(&log.cell, log.round));
            // Every shard read the same server's counters, over the same time.
            let counters = if shard.shard().index == 0 && !writer.run.manifest.shards_apart {
                log.counters.clone()
            } else {
                Default::default()
            };
            writer.add_pass(PassLog { complete, counters, ..log.clone() })?;
        }
    }
    Ok(writer)
}

fn shards_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut inner: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("shard-"))
        .map(|entry| entry.path())
        .collect();
    inner.sort();
    if inner.is_empty() || folder.join(MANIFEST).exists() { vec![folder.into()] } else { inner }
}

fn check_whole_set(shards: &[Run]) -> Result<()> {
    let count = shards[0].shard().count;
    let mut by_index = BTreeMap::new();
    for run in shards {
        let shard = run
            .manifest
            .shard
            .with_context(|| format!("{} is not a shard; only runs made with --shard merge", run.name))?;
        ensure!(
            shard.count == count,
            "{} is one of {} shards, but {} is one of {count}",
            run.name,
            shard.count,
            shards[0].name
        );
        if let Some(other) = by_index.insert(shard.index, &run.name) {
            bail!("shard {} is given twice, as {other} and {}; name each shard once", shard.index, run.name);
        }
    }
    let missing: Vec<String> =
        (0..count).filter(|index| !by_index.contains_key(index)).take(20).map(|index| index.to_string()).collect();
    ensure!(missing.is_empty(), "shard {} of {count} is missing; run it, or add its folder", missing.join(", "));
    Ok(())
}

fn check_match(first: &Run, other: &Run) -> Result<()> {
    // Shards may reach one server by different addresses, and keep one file at different paths.
    let servers = |run: &Run| -> Vec<BackendInfo> {
        run.manifest.backends.iter().map(|info| BackendInfo { url: None, gave_up: None, ..info.clone() }).collect()
    };
    let scoring = |run: &Run| -> Vec<_> {
        run.manifest
            .workloads
            .iter()
            .map(|workload| (workload.scoring.clone(), workload.metrics.clone(), workload.stop.clone()))
            .collect()
    };
    let (a, b) = (&first.manifest, &other.manifest);
    let differences = [
        ("seed", a.seed != b.seed),
        ("tasks, backends or loads", a.cells != b.cells),
        ("rounds", a.rounds != b.rounds),
        ("samples", first.samples != other.samples),
        ("scorers or stop strings", scoring(first) != scoring(other)),
        ("servers or sampling settings", servers(first) != servers(other)),
        ("use of --logprobs", a.logprobs != b.logprobs),
    ];
    match differences.iter().find(|(_, differs)| *differs) {
        Some((what, _)) => {
            bail!("{} and {} do not match in their {what}; merge only shards of one command", first.name, other.name)
        }
        None => Ok(()),
    }
}

/// Whether in some round of some cell one shard had finished before another began, or began again.
fn sent_apart(shards: &[Run]) -> bool {
    let mut spans: BTreeMap<(usize, u32), BTreeMap<u64, u64>> = BTreeMap::new();
    for run in shards {
        for cell in 0..run.manifest.cells.len() {
            for (_, record) in run.lines(cell, Pass::Timed) {
                let Some(timing) = &record.response.timing else { continue };
                let end = spans.entry((cell, record.round)).or_default().entry(timing.epoch_us).or_default();
                *end = (*end).max(timing.epoch_us.saturating_add(timing.end_us));
            }
        }
    }
    spans.values().any(|ends_by_start| ends_by_start.keys().max() > ends_by_start.values().min())
}
