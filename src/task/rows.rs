//! Where a task's rows come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::catalogue;
use super::prompt::{Conversation, Generator, TraceFormat};
use super::spec::Task;
use crate::progress::Progress;
use crate::task::dataset::{DataFile, Dataset, HubData};

#[derive(Clone, Debug)]
pub enum Rows {
    File(PathBuf),
    Hub(HubData),
    Bundled(DataFile),
}

impl Rows {
    pub fn describe(&self) -> String {
        match self {
            Rows::File(path) => path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            Rows::Hub(data) => data.describe(),
            Rows::Bundled(_) => "bundled".into(),
        }
    }

    pub fn open(&self, skip_bad_rows: bool, progress: &Progress) -> Result<Dataset> {
        let files = match self {
            Rows::File(path) => vec![DataFile::Path(path.clone())],
            Rows::Hub(data) => data.download(progress)?,
            Rows::Bundled(file) => vec![file.clone()],
        };
        Ok(Dataset {
            files,
            skip_bad_rows,
        })
    }

    /// `FILE`, `hf:REPO` or `bundled`.
    pub fn named(name: &str, task: &Task, split: Option<&String>) -> Result<Rows> {
        if name == "bundled" {
            let instead = if task.generator.is_some() {
                "generate prompts with --lengths 4k"
            } else {
                "give it a file with --data TASK=FILE"
            };
            let file = task
                .data
                .bundled
                .as_deref()
                .and_then(catalogue::bundled_rows);
            return file
                .map(Rows::Bundled)
                .with_context(|| format!("{} has no bundled rows; {instead}", task.name));
        }
        let Some(hub) = name.strip_prefix("hf:") else {
            ensure!(
                !Path::new(name).is_dir(),
                "the data `{name}` is a folder; name a file in it"
            );
            ensure!(
                Path::new(name).exists(),
                "there is no data file `{name}`; give a file, `hf:OWNER/NAME` or `bundled`"
            );
            ensure!(
                Path::new(name).is_file(),
                "the data `{name}` is read more than once, so it cannot be a pipe; save it to a \
                 file"
            );
            return Ok(Rows::File(name.into()));
        };
        let mut data = HubData::parse(hub);
        // A copy of the task's own repository is laid out like it.
        if data.files.is_none() {
            let is_own = task.data.hub.as_ref() == Some(&data.repo);
            data.split = split.or(task.data.split.as_ref()).cloned();
            if is_own && data.config.is_none() {
                data.config.clone_from(&task.data.config);
            }
            if is_own || data.split.is_none() {
                data.files.clone_from(&task.data.files);
            }
        }
        Ok(Rows::Hub(data))
    }

    pub fn default_of(task: &Task, split: Option<&String>) -> Result<Rows> {
        let data = &task.data;
        if let Some(file) = &data.file {
            let folder = task
                .file
                .as_deref()
                .and_then(Path::parent)
                .unwrap_or(Path::new(""));
            return Rows::named(&folder.join(file).to_string_lossy(), task, split);
        }
        if data.hub.is_none() && data.bundled.is_some() {
            return Rows::named("bundled", task, split);
        }
        let source = data
            .source
            .as_ref()
            .map_or_else(String::new, |source| format!(" (its rows are {source})"));
        let repo = data.hub.clone().with_context(|| {
            format!(
                "{} has no data of its own{source}; pass --data FILE",
                task.name
            )
        })?;
        let split = if data.files.is_some() {
            data.split.clone()
        } else {
            split.or(data.split.as_ref()).cloned()
        };
        Ok(Rows::Hub(HubData {
            repo,
            revision: data.revision.clone(),
            config: data.config.clone(),
            split,
            files: data.files.clone(),
        }))
    }
}

/// Where the samples of one use of a task come from.
#[derive(Clone, Debug)]
pub enum TaskKind {
    /// Each row fills in the template.
    Rows(Rows),
    /// Each row is a recorded chat.
    Chats(Rows, Conversation),
    /// Each row tells when a request came, and how long it was.
    Trace(Rows, TraceFormat),
    /// The length is the window to fill, or a speed workload's input length.
    Generated(Generator, u64),
    /// The generator's prompts have no size to choose.
    Short(Generator),
}

impl TaskKind {
    pub fn rows(&self) -> Option<&Rows> {
        match self {
            TaskKind::Rows(rows) | TaskKind::Chats(rows, _) | TaskKind::Trace(rows, _) => {
                Some(rows)
            }
            TaskKind::Generated(..) | TaskKind::Short(_) => None,
        }
    }

    pub fn length(&self) -> Option<u64> {
        match self {
            TaskKind::Generated(_, length) => Some(*length),
            TaskKind::Rows(_) | TaskKind::Chats(..) | TaskKind::Trace(..) | TaskKind::Short(_) => {
                None
            }
        }
    }
}
