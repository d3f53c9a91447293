use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::compat::Predictions;
use crate::config::TaskFlags;
use crate::store::Writer;
use crate::task::scorer::Revision;
use crate::{drivers, run};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paribench score --task passkey sglang=sglang.jsonl trtllm=trtllm.jsonl --out reports/imported
  paribench score reports/nightly --scorer-revision 2024-06")]
pub struct ScoreArgs {
    /// Prediction files, with --task; or one run folder to score again
    #[arg(required = true, value_name = "NAME=FILE|RUN")]
    inputs: Vec<String>,
    /// The task that the predictions answer; with a run, a task file whose scorers replace the
    /// stored ones
    #[arg(long, value_name = "NAME|FILE", help_heading = "Predictions")]
    task: Option<String>,
    /// The task's rows, if the files lack the references
    #[arg(
        long,
        value_name = "FILE|hf:REPO|bundled",
        requires = "task",
        help_heading = "Predictions"
    )]
    data: Option<String>,
    /// The split of a data set on the hub
    #[arg(long, requires = "data", help_heading = "Predictions")]
    split: Option<String>,
    /// Leave out rows that cannot be read, naming each
    #[arg(long, requires = "task", help_heading = "Predictions")]
    skip_bad_rows: bool,
    /// The run folder to make [default: a new one under reports/]
    #[arg(
        long,
        value_name = "RUN",
        requires = "task",
        help_heading = "Predictions"
    )]
    out: Option<PathBuf>,
    /// Which of InfiniteBench's rules to score by [default: 2024-09, or the run's own]
    #[arg(long, value_name = "REVISION", help_heading = "Scoring")]
    scorer_revision: Option<Revision>,
    /// Let scorers run code: the model's inside bubblewrap, or a command that a stored run names
    #[arg(long, help_heading = "Scoring")]
    allow_code: bool,
    #[command(flatten)]
    output: Output,
}

/// A bare file is named after itself.
fn named_file(input: &str) -> (String, PathBuf) {
    let path = Path::new(input);
    match input.split_once('=') {
        Some((name, file)) if !path.exists() => (name.into(), file.into()),
        _ => (
            path.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            path.into(),
        ),
    }
}

impl ScoreArgs {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let progress = console::progress();
        let folder = Path::new(&self.inputs[0]);
        if self.inputs.len() == 1 && folder.is_dir() {
            ensure!(
                self.data.is_none() && self.out.is_none() && !self.skip_bad_rows,
                "a run is scored again in its own folder, from its own rows; leave out --data, \
                 --out and --skip-bad-rows"
            );
            let mut writer = Writer::reopen(folder)?;
            run::rescore(
                &mut writer,
                self.task.as_deref(),
                self.scorer_revision,
                self.allow_code,
                &progress,
            )?;
            return self.output.print_outcome(&drivers::conclude(writer, None)?);
        }
        let task = self.task.context(
            "give one run folder, or say which task the prediction files answer with --task NAME",
        )?;
        let predictions = Predictions {
            task,
            files: self.inputs.iter().map(|input| named_file(input)).collect(),
            options: TaskFlags {
                data: self.data.into_iter().collect(),
                split: self.split,
                scorer_revision: self.scorer_revision,
                ..TaskFlags::default()
            },
            skip_bad_rows: self.skip_bad_rows,
            allow_code: self.allow_code,
        };
        self.output.print_outcome(&crate::compat::import(
            &predictions,
            &self.out.unwrap_or_else(drivers::new_folder_name),
            &progress,
        )?)
    }
}
