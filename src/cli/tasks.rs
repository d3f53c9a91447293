use anyhow::{Context, Result};

use super::console;
use super::exit::Exit;
use crate::{lenient, task};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench tasks gsm8k > my-task.toml")]
pub struct Tasks {
    /// A task or suite to print, as a start for your own
    name: Option<String>,
}

impl Tasks {
    pub fn execute(self) -> Result<Exit> {
        let Some(name) = self.name else {
            return console::print(&format!(
                "Tasks\n{}\nSuites\n{}",
                listing(task::TASKS)?,
                listing(task::SUITES)?
            ))
            .map(|()| Exit::Done);
        };
        let text = task::task_text(&name)
            .or_else(|| task::suite_text(&name))
            .with_context(|| {
                let hint = lenient::did_you_mean(
                    &name,
                    task::TASKS
                        .iter()
                        .chain(task::SUITES)
                        .map(|(name, _)| *name),
                );
                format!("unknown task `{name}`{hint}; `paribench tasks` lists them")
            })?;
        console::print(text).map(|()| Exit::Done)
    }
}

fn listing(files: &[(&str, &str)]) -> Result<String> {
    let line = |(name, text): &(&str, &str)| {
        let file: toml::Table = text.parse()?;
        Ok(format!(
            "  {name:21}{}\n",
            file.get("description")
                .and_then(toml::Value::as_str)
                .unwrap_or_default()
        ))
    };
    files.iter().map(line).collect()
}
