//! Reads and writes `run.json`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{LOCK, MANIFEST, pretty_json, replace_file};
use super::migrate;
use super::migrate::Setup;
use crate::model::{FORMAT, Manifest, REVISION};
use crate::text_file;

const MAX_ROUNDS: u32 = 10_000;

pub struct StoredManifest {
    pub manifest: Manifest,
    pub setups: Vec<Setup>,
    /// It has keys or values of a later release, which writing it again would lose.
    pub is_newer: bool,
}

pub fn read(folder: &Path) -> Result<StoredManifest> {
    let path = folder.join(MANIFEST);
    if !path.exists() {
        let advice = if folder.join("shard-0").is_dir() {
            "merge its shards first"
        } else if folder.join(LOCK).exists() {
            "it ended before anything was sent, so give the same `run` command again"
        } else {
            "give the folder that `run --out` wrote"
        };
        bail!(
            "{} is not a run folder: it has no {MANIFEST}; {advice}",
            folder.display()
        );
    }
    let damaged = || format!("{} is damaged; restore it, or run again", path.display());
    let mut json: Value = serde_json::from_reader(text_file::open(&path)?).with_context(damaged)?;
    let format = json["format"].as_u64().with_context(damaged)?;
    ensure!(
        format <= FORMAT.into(),
        "{} has format {format}, but this paribench reads up to format {FORMAT}; install a newer \
         release",
        path.display()
    );
    let mut manifest = Manifest::deserialize(&json).with_context(damaged)?;
    ensure!(manifest.rounds <= MAX_ROUNDS, damaged());
    let setups = migrate::manifest(&mut manifest, &mut json).with_context(damaged)?;
    Ok(StoredManifest {
        is_newer: manifest.revision > REVISION || !is_kept(&json, &json!(manifest)),
        manifest,
        setups,
    })
}

pub fn write(manifest: &Manifest, folder: &Path) -> Result<()> {
    replace_file(&folder.join(MANIFEST), pretty_json(manifest)?.as_bytes())
}

fn is_kept(stored: &Value, written: &Value) -> bool {
    match stored {
        Value::Object(keys) => keys.iter().all(|(key, own)| is_kept(own, &written[key])),
        Value::Array(items) => items
            .iter()
            .zip(0..)
            .all(|(own, place): (_, usize)| is_kept(own, &written[place])),
        Value::Number(number) => number.as_f64() == written.as_f64(),
        // These are left out when they are written.
        Value::Null | Value::Bool(false) => true,
        _ => stored == written,
    }
}
