//! Downloads from the Hugging Face hub, into the cache that Python's client uses too.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::{RepoTreeEntry, RepoTypeAny};
use hf_hub::{HFClient, HFError, HFRepository};
use walkdir::WalkDir;

use crate::progress::{Event, Progress};
use crate::runtime;

pub struct Repo {
    name: String,
    revision: String,
    /// Its folder in the cache.
    cached: PathBuf,
    remote: HFRepository<RepoTypeAny>,
}

impl Repo {
    pub fn model(name: &str) -> Result<Repo> {
        Repo::new(RepoTypeAny::Model, "models", name, None)
    }

    pub fn dataset(name: &str, revision: Option<&str>) -> Result<Repo> {
        Repo::new(RepoTypeAny::Dataset, "datasets", name, revision)
    }

    fn new(kind: RepoTypeAny, prefix: &str, name: &str, revision: Option<&str>) -> Result<Repo> {
        let client = HFClient::builder().retry_max_attempts(2).build()?;
        let (owner, short_name) = hf_hub::split_id(name);
        Ok(Repo {
            name: name.into(),
            revision: revision.unwrap_or("main").into(),
            cached: client
                .cache_dir()
                .join(format!("{prefix}--{}", name.replace('/', "--"))),
            remote: client.repository(kind, owner, short_name),
        })
    }

    /// Lists every file of the repository, or when the hub cannot be reached, those that are
    /// cached.
    pub fn files(&self, progress: &Progress) -> Result<Vec<String>> {
        let listed = if offline() {
            Err(anyhow!(
                "HF_HUB_OFFLINE is set and {} is not cached",
                self.name
            ))
        } else {
            self.list()
        };
        let mut files = match listed {
            Ok(files) => files,
            Err(error) => {
                let cached = self.cached_files();
                if cached.is_empty() {
                    return Err(error);
                }
                progress.note(format!(
                    "the hub did not list {}, so its cached files are used",
                    self.name
                ));
                cached
            }
        };
        files.sort();
        Ok(files)
    }

    fn list(&self) -> Result<Vec<String>> {
        let entries: Result<Vec<RepoTreeEntry>, HFError> = runtime::wait(async {
            self.remote
                .list_tree()
                .revision(&self.revision)
                .recursive(true)
                .send()?
                .try_collect()
                .await
        })?;
        let files = entries
            .map_err(|error| self.explain(&error))?
            .into_iter()
            .filter_map(|entry| match entry {
                RepoTreeEntry::File { path, .. } => Some(path),
                RepoTreeEntry::Directory { .. } => None,
            });
        Ok(files.collect())
    }

    fn cached_files(&self) -> Vec<String> {
        let commit = std::fs::read_to_string(self.cached.join("refs").join(&self.revision));
        let snapshot = self
            .cached
            .join("snapshots")
            .join(commit.as_deref().unwrap_or(&self.revision).trim());
        let mut files = Vec::new();
        for entry in WalkDir::new(&snapshot)
            .follow_links(true)
            .into_iter()
            .flatten()
        {
            if let Ok(relative) = entry.path().strip_prefix(&snapshot)
                && entry.file_type().is_file()
            {
                files.push(relative.to_string_lossy().into_owned());
            }
        }
        files
    }

    pub fn download(&self, file: &str, progress: &Progress) -> Result<PathBuf> {
        let bar = Bar {
            label: format!("downloading {}/{file}", self.name),
            progress: progress.clone(),
        };
        let request = self
            .remote
            .download_file()
            .filename(file)
            .revision(&self.revision)
            .local_files_only(offline());
        let path = runtime::wait(request.progress(bar).send());
        progress.send(Event::End);
        path?.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &HFError) -> anyhow::Error {
        let advice = match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                "if it is private or gated, set HF_TOKEN"
            }
            HFError::RepoNotFound { .. } => "check its name, and set HF_TOKEN if it is private",
            HFError::RevisionNotFound { .. } => "check the revision",
            HFError::EntryNotFound { .. } => "check the file's name",
            HFError::LocalEntryNotFound { .. } => "unset HF_HUB_OFFLINE to download it",
            _ => "check the network and HF_ENDPOINT",
        };
        anyhow!("cannot get {} from the hub ({error}); {advice}", self.name)
    }
}

/// `hf-hub` does not read this variable itself.
fn offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"))
}

struct Bar {
    label: String,
    progress: Progress,
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        self.progress.send(match event {
            DownloadEvent::Start { total_bytes, .. } => Event::Begin {
                label: self.label.clone(),
                total: Some(*total_bytes),
                bytes: true,
            },
            DownloadEvent::Progress { files } => {
                Event::At(files.iter().map(|file| file.bytes_completed).sum())
            }
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => Event::At(*bytes_completed),
            DownloadEvent::Complete => Event::End,
        });
    }
}
