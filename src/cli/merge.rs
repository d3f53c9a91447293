use std::path::PathBuf;

use anyhow::Result;

use super::exit::Exit;
use super::output::Output;
use crate::{drivers, store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench merge reports/big --out reports/big-merged")]
pub struct Merge {
    /// The shards, or the folder that holds them
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The run folder to make
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Merge {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        self.output.print_outcome(&drivers::conclude(
            store::merge(&self.runs, &self.out)?,
            None,
        )?)
    }
}
