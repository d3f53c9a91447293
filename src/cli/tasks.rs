use anyhow::{Context, Result};

use super::{Exit, console};
use crate::{lenient, suite};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench tasks gsm8k > my-task.toml")]
pub struct Tasks {
    /// A task or suite to print, as a start for your own
    name: Option<String>,
}

impl Tasks {
    pub fn execute(self) -> Result<Exit> {
        let Some(name) = self.name else {
            return console::print(&format!("Tasks\n{}\nSuites\n{}", listing(suite::TASKS)?, listing(suite::SUITES)?))
                .map(|()| Exit::Done);
        };
        let text = suite::task_text(&name).or_else(|| suite::suite_text(&name)).with_context(|| {
            let hint = lenient::did_you_mean(&name, suite::TASKS.iter().chain(suite::SUITES).map(|(name, _)| *name));
            format!("unknown task `{name}`{hint}; `paribench tasks` lists them")
        })?;
        console::print(text).map(|()| Exit::Done)
    }
}

fn listing(files: &[(&str, &str)]) -> Result<String> {
    let line = |(name, text): &(&str, &str)| {
        let file: toml::Table = text.parse()?;
        Ok(format!("  {name:21}{}\n", file.get("description").and_then(toml::Value::as_str).unwrap_or_default()))
    };
    files.iter().map(line).collect()
}
