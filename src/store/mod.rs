//! The run folder. `docs/run-folder.md` describes its files.

mod baseline;
mod merge;
mod prompts;
mod read;
mod writer;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

pub use baseline::export_baseline;
pub use merge::merge;
pub use prompts::Prompts;
pub use read::open;
pub use writer::{NewFolder, Writer};

const MANIFEST: &str = "run.json";
const SAMPLES: &str = "samples.jsonl";
const PROMPTS: &str = "prompts.jsonl.zst";
const RECORDS: &str = "records.jsonl";
const SCORES: &str = "scores.jsonl";
const PASSES: &str = "passes.jsonl";
const LOCK: &str = ".lock";

/// Replaces a file in one step, so that a reader or a crash never sees half of it.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_extension("part");
    let write = || -> std::io::Result<()> {
        let mut file = std::fs::File::create(&draft)?;
        file.write_all(content)?;
        file.sync_data()?;
        std::fs::rename(&draft, path)
    };
    write()
        .inspect_err(|_| drop(std::fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn pretty_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

fn json_lines<T: Serialize>(items: impl IntoIterator<Item = T>) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for item in items {
        serde_json::to_writer(&mut lines, &item)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
