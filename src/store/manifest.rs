//! Reads and writes `run.json`, keeping what a later release may have put in it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::files::{LOCK, MANIFEST, pretty_json, replace_file};
use crate::model::{FORMAT, Manifest};
use crate::text_file;

const MAX_ROUNDS: u32 = 10_000;

pub fn read(folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    if !path.exists() {
        let advice = if folder.join("shard-0").is_dir() {
            "join its shards with `paribench merge` first"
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
    let json: Value = serde_json::from_reader(text_file::open(&path)?).with_context(damaged)?;
    let format = json["format"].as_u64().with_context(damaged)?;
    ensure!(
        format <= FORMAT.into(),
        "{} has format {format}, but this paribench reads up to format {FORMAT}; install a newer \
         release",
        path.display()
    );
    let manifest: Manifest = serde_json::from_value(json).with_context(damaged)?;
    ensure!(manifest.rounds <= MAX_ROUNDS, damaged());
    Ok(manifest)
}

pub fn write_new(manifest: &Manifest, folder: &Path) -> Result<()> {
    replace_file(&folder.join(MANIFEST), pretty_json(manifest)?.as_bytes())
}

/// Writes a manifest that was read from the folder `source`, and may have been changed since.
pub fn rewrite(manifest: &Manifest, source: &Path, folder: &Path) -> Result<()> {
    let stored: Value = serde_json::from_reader(text_file::open(&source.join(MANIFEST))?)?;
    let understood = serde_json::to_value(read(source)?)?;
    let mut changed = serde_json::to_value(manifest)?;
    restore_unread(&mut changed, &understood, &stored);
    replace_file(&folder.join(MANIFEST), pretty_json(&changed)?.as_bytes())
}

/// Puts back into `changed` the keys and variants of `stored` that were lost when it was read as
/// `understood`.
fn restore_unread(changed: &mut Value, understood: &Value, stored: &Value) {
    if understood == stored {
        return;
    }
    match (changed, understood, stored) {
        (Value::Object(changed), Value::Object(understood), Value::Object(stored)) => {
            for (key, stored) in stored {
                match (changed.get_mut(key), understood.get(key)) {
                    (Some(changed), Some(understood)) => {
                        restore_unread(changed, understood, stored)
                    }
                    (None, None) => {
                        changed.insert(key.clone(), stored.clone());
                    }
                    // We added or removed this key on purpose.
                    _ => {}
                }
            }
        }
        (Value::Array(changed), Value::Array(understood), Value::Array(stored)) => {
            // Items are either changed in their places, or left out.
            let in_place = changed.len() == understood.len();
            let mut sources = understood.iter().zip(stored);
            for item in changed {
                if let Some((understood, stored)) =
                    sources.find(|(understood, _)| in_place || *understood == item)
                {
                    restore_unread(item, understood, stored);
                }
            }
        }
        (changed, ..) if changed == understood => changed.clone_from(stored),
        _ => {}
    }
}
