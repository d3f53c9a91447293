//! What the three commands share: one cell is run, and its result saved.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::cli::console;
use crate::cli::exit::Exit;
use crate::cli::output::Output;
use crate::compat::VllmResult;
use crate::config::{Flags, ResolvedSuite};
use crate::drivers;

/// Runs one cell, prints its table, and hands its result to `save`.
pub fn measure(
    settings: Flags,
    result_file: Option<&Path>,
    save: impl FnOnce(&VllmResult) -> Result<()>,
) -> Result<Exit> {
    if let Some(path) = result_file {
        let has_folder = path
            .parent()
            .is_some_and(|folder| folder.is_dir() || folder.as_os_str().is_empty());
        ensure!(
            has_folder && !path.is_dir(),
            "cannot write the result to {}; name a file in a folder that exists",
            path.display()
        );
    }
    let suite = ResolvedSuite::resolve(settings)?;
    console::say(
        "Measuring over HTTP: these times include the server's front end, which vLLM's in-process \
         benchmarks leave out.",
    );
    let command = Some(console::command_line());
    let outcome = drivers::run(&suite, None, command, &console::progress())?;
    let exit = Output::default().print_outcome(&outcome)?;
    // Half a run must not pass for a result in a dashboard.
    let is_whole = outcome
        .findings
        .subject
        .results
        .iter()
        .all(|result| result.missing == 0);
    if is_whole && outcome.trouble.is_none() && !crate::runtime::interrupted() {
        save(&VllmResult::new(&outcome.findings)?)?;
    }
    Ok(exit)
}

pub fn write_json(path: Option<&Path>, fields: &impl Serialize) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        serde_json::to_writer_pretty(&mut file, fields)?;
        writeln!(file)?;
        file.flush()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
