//! Downloads from the Hugging Face hub, into the cache that Python's client uses too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::{RepoTreeEntry, RepoTypeAny};
use hf_hub::{HFClient, HFError, HFRepository};
use tokio::sync::watch;
use walkdir::WalkDir;

use crate::progress::{Event, Progress};
use crate::runtime;

const ETAG_TIMEOUT: &str = "HF_HUB_ETAG_TIMEOUT";
const DOWNLOAD_TIMEOUT: &str = "HF_HUB_DOWNLOAD_TIMEOUT";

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
        let listing = async {
            self.remote
                .list_tree()
                .revision(&self.revision)
                .recursive(true)
                .send()?
                .try_collect()
                .await
        };
        let limit = seconds_in(ETAG_TIMEOUT);
        let entries: Result<Vec<RepoTreeEntry>, HFError> =
            runtime::wait(async { tokio::time::timeout(limit, listing).await })?
                .map_err(|_| self.timed_out(ETAG_TIMEOUT))?;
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
        let (signs, mut seen) = watch::channel(false);
        let bar = Bar {
            label: format!("downloading {}/{file}", self.name),
            progress: progress.clone(),
            signs: Arc::new(signs),
        };
        let _kept_open = Arc::clone(&bar.signs);
        let request = |only_cached| {
            self.remote
                .download_file()
                .filename(file)
                .revision(&self.revision)
                .local_files_only(only_cached)
        };
        let outcome = runtime::wait(async {
            tokio::select! {
                path = request(offline()).progress(bar).send() => Ok(path),
                variable = silence(&mut seen) => Err(variable),
            }
        });
        progress.send(Event::End);
        match outcome? {
            Ok(Ok(path)) => Ok(path),
            // The hub had told of the file, so it is not the repository that is missing.
            Ok(Err(HFError::RepoNotFound { .. } | HFError::EntryNotFound { .. }))
                if *seen.borrow() =>
            {
                Err(anyhow!(
                    "cannot get {file} of {}: the hub points to Xet storage that it does not \
                     serve, as some mirrors do, and paribench does not heed HF_HUB_DISABLE_XET. \
                     Fetch it into the cache with Python's `hf download`, which does",
                    self.name
                ))
            }
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(variable) => {
                runtime::wait(request(true).send())?.map_err(|_| self.timed_out(variable))
            }
        }
    }

    fn timed_out(&self, variable: &str) -> anyhow::Error {
        anyhow!(
            "cannot get {} from the hub (it timed out); check the network and HF_ENDPOINT, or \
             raise {variable}",
            self.name
        )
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

/// Python's client waits 10 seconds where these are not set.
fn seconds_in(variable: &str) -> Duration {
    let given = std::env::var(variable)
        .ok()
        .and_then(|text| text.trim().parse().ok());
    Duration::try_from_secs_f64(given.unwrap_or(10.0))
        .unwrap_or(Duration::from_secs(10))
        .min(Duration::from_secs(86_400))
}

/// Ends when a download has shown no sign of life for too long, and names the variable that says
/// how long.
async fn silence(has_begun: &mut watch::Receiver<bool>) -> &'static str {
    loop {
        let variable = if *has_begun.borrow_and_update() {
            DOWNLOAD_TIMEOUT
        } else {
            ETAG_TIMEOUT
        };
        if tokio::time::timeout(seconds_in(variable), has_begun.changed())
            .await
            .is_err()
        {
            return variable;
        }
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
    /// It is set to true at each sign of life.
    signs: Arc<watch::Sender<bool>>,
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        self.signs.send_replace(true);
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
