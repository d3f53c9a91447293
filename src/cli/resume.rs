use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value};

use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::backend::BackendSpec;
use crate::config::{Flags, parse};
use crate::drivers;
use crate::run::Failed;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench resume reports/nightly --retry-failed")]
pub struct Resume {
    /// The run folder, or one shard of it
    run: PathBuf,
    /// Also send the requests that failed
    #[arg(long)]
    retry_failed: bool,
    /// Let scorers run code: the model's inside bubblewrap, or a command that the run names
    #[arg(long)]
    allow_code: bool,
    /// Where to read launch commands and credentials, which a run does not store [default: the
    /// suite that it came from]
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    suite: Option<String>,
    /// A backend's new address; repeatable
    #[arg(long, value_name = "NAME=URL[,KEY=VALUE...]", help_heading = "Servers")]
    backend: Vec<BackendSpec>,
    /// The run's --launch command
    #[arg(long, value_name = "COMMAND", help_heading = "Servers")]
    launch: Option<String>,
    /// The run's --extra-body, if it held a credential
    #[arg(long, value_name = "JSON", value_parser = parse::object, help_heading = "Servers")]
    extra_body: Option<Map<String, Value>>,
    #[command(flatten)]
    output: Output,
}

impl Resume {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let flags = Flags {
            backend: self.backend,
            launch: self.launch,
            extra_body: self.extra_body,
            allow_code: self.allow_code,
            ..Flags::default()
        };
        let failed = if self.retry_failed {
            Failed::Retry
        } else {
            Failed::Keep
        };
        let outcome = drivers::resume(
            &self.run,
            failed,
            self.suite.as_deref(),
            &flags,
            &console::progress(),
        )?;
        self.output.print_judged(&outcome)
    }
}
