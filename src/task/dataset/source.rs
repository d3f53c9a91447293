//! Chooses the files of a split from a hub repository's listing.

use anyhow::{Result, bail, ensure};
use globset::Glob;

use super::files::DataFile;
use crate::hub::Repo;
use crate::progress::Progress;

/// When a repository has a split in several formats, the first of these is read.
const FORMATS: [&str; 5] = ["parquet", "jsonl", "json", "csv", "tsv"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HubData {
    pub repo: String,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub split: Option<String>,
    /// A path in the repository, in which `*` stands for anything.
    pub files: Option<String>,
}

impl HubData {
    /// `OWNER/NAME[@REVISION][:CONFIG]`, where a config with a dot or a star names files.
    pub fn parse(text: &str) -> HubData {
        let split = |text: &str, mark| match text.split_once(mark) {
            Some((start, rest)) => (start.to_owned(), Some(rest.to_owned())),
            None => (text.to_owned(), None),
        };
        let (name, mut config) = split(text, ':');
        let (repo, revision) = split(&name, '@');
        let files = config.take_if(|part| part.contains('*') || format_of(part).is_some());
        HubData {
            repo,
            revision,
            config,
            split: None,
            files,
        }
    }

    pub fn describe(&self) -> String {
        let mut text = format!("hf:{}", self.repo);
        if let Some(revision) = &self.revision {
            text += &format!("@{revision}");
        }
        for part in self.config.iter().chain(&self.files).chain(&self.split) {
            text += &format!(" {part}");
        }
        text
    }

    pub fn download(&self, progress: &Progress) -> Result<Vec<DataFile>> {
        let repo = Repo::dataset(&self.repo, self.revision.as_deref())?;
        let download = |file: &String| {
            Ok(DataFile::Hub {
                name: format!("{}/{file}", self.repo),
                path: repo.download(file, progress)?,
            })
        };
        self.choose(repo.files(progress)?)?
            .iter()
            .map(download)
            .collect()
    }

    fn choose(&self, mut listing: Vec<String>) -> Result<Vec<String>> {
        listing.retain(|file| format_of(file).is_some() && !file.ends_with("dataset_infos.json"));
        let shown = || listing[..listing.len().min(20)].join(", ");
        let mut files = listing.clone();
        if let Some(glob) = &self.files {
            // Only `*` is special, and the pattern may begin in any folder.
            let literal_parts: Vec<String> = glob.split('*').map(globset::escape).collect();
            let pattern = Glob::new(&format!("**/{}", literal_parts.join("*")))?.compile_matcher();
            files.retain(|file| pattern.is_match(file));
        }
        if let Some(config) = &self.config {
            files.retain(|file| file.split('/').any(|folder| folder == config));
        }
        match &self.split {
            Some(split) => {
                let name =
                    spellings(split).find(|name| files.iter().any(|file| is_of_split(file, name)));
                files.retain(|file| name.is_some_and(|name| is_of_split(file, name)));
            }
            None if self.files.is_none() => {
                let mut names: Vec<&str> = files.iter().map(|file| split_name(file)).collect();
                names.dedup();
                ensure!(
                    names.len() <= 1,
                    "{} has several splits; choose with --split from its files: {}",
                    self.repo,
                    shown()
                );
            }
            None => {}
        }
        let Some(format) = files.iter().filter_map(|file| format_of(file)).min() else {
            bail!(
                "no data file matches {}; choose with --split or `hf:REPO:FILE` from: {}",
                self.describe(),
                shown()
            );
        };
        files.retain(|file| format_of(file) == Some(format));
        let folder = |file: &String| file.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        ensure!(
            self.files.is_some() || files.iter().all(|file| folder(file) == folder(&files[0])),
            "{} has several configs; choose with `hf:{}:CONFIG` from the folders of: {}",
            self.repo,
            self.repo,
            shown()
        );
        let shards = files
            .iter()
            .filter_map(|file| shard_count(file))
            .max()
            .unwrap_or(0);
        ensure!(
            self.files.is_some() || files.len() >= shards,
            "{} has {shards} files, but only {} were found; run once where the hub can be \
             reached, or name these with `hf:REPO:FILE`",
            self.describe(),
            files.len()
        );
        Ok(files)
    }
}

fn format_of(file: &str) -> Option<usize> {
    let extension = file.trim_end_matches(".gz").rsplit('.').next()?;
    FORMATS.iter().position(|format| *format == extension)
}

/// `train` for `data/train-00000-of-00003-a3ec.parquet`, `train.jsonl` and `train/0000.parquet`.
fn split_name(file: &str) -> &str {
    let mut parts = file.rsplit('/');
    let name = parts.next().unwrap_or(file);
    let stem = name.split('.').next().unwrap_or(name);
    let shard_start = stem
        .match_indices('-')
        .find(|(dash, _)| stem[dash + 1..].starts_with(|c: char| c.is_ascii_digit()));
    let stem = shard_start.map_or(stem, |(dash, _)| &stem[..dash]);
    if stem.bytes().all(|byte| byte.is_ascii_digit()) {
        parts.next().unwrap_or(stem)
    } else {
        stem
    }
}

/// Its own name first, since a repository may have both `validation` and `dev`.
fn spellings(split: &str) -> impl Iterator<Item = &str> {
    const VALIDATION: [&str; 4] = ["validation", "valid", "val", "dev"];
    let mut names = vec![split];
    if VALIDATION.contains(&split) {
        names.extend(VALIDATION);
    }
    names.into_iter()
}

fn is_of_split(file: &str, split: &str) -> bool {
    split_name(file) == split || file.rsplit('/').nth(1) == Some(split)
}

/// 3 for `train-00000-of-00003.parquet`.
fn shard_count(file: &str) -> Option<usize> {
    let (_, rest) = file.rsplit_once("-of-")?;
    rest.split(['.', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(data: &str, split: Option<&str>, listing: &[&str]) -> Result<Vec<String>> {
        let data = HubData {
            split: split.map(String::from),
            ..HubData::parse(data)
        };
        data.choose(listing.iter().map(|file| (*file).to_owned()).collect())
    }

    #[test]
    fn a_split_is_found_under_its_usual_names() {
        assert_eq!(
            choose(
                "a/b",
                Some("validation"),
                &["README.md", "train.json", "valid.json"]
            )
            .unwrap(),
            ["valid.json"]
        );
        let shards = [
            "data/train_gen-00000-of-00001-ab.parquet",
            "data/train_sft-00000-of-00002-cd.parquet",
            "data/train_sft-00001-of-00002-ef.parquet",
        ];
        assert_eq!(
            choose("a/b", Some("train_sft"), &shards).unwrap(),
            shards[1..]
        );
        assert!(choose("a/b", Some("train"), &shards).is_err());
        assert_eq!(
            choose("a/b", Some("dev"), &["dev.csv", "validation.csv"]).unwrap(),
            ["dev.csv"]
        );
    }

    #[test]
    fn part_of_a_split_is_read_only_when_named() {
        let cached = ["test-00000-of-00003.parquet"];
        assert!(
            choose("a/b", Some("test"), &cached)
                .unwrap_err()
                .to_string()
                .contains("has 3 files, but only 1")
        );
        assert_eq!(choose("a/b:test-00000*", None, &cached).unwrap(), cached);
    }

    #[test]
    fn configs_and_splits_are_never_mixed_silently() {
        let listing = [
            "main/test-00000-of-00001.parquet",
            "main/train-00000-of-00001.parquet",
            "socratic/test-00000-of-00001.parquet",
        ];
        assert!(
            choose("a/b", Some("test"), &listing)
                .unwrap_err()
                .to_string()
                .contains("several configs")
        );
        assert!(
            choose("a/b:main", None, &listing)
                .unwrap_err()
                .to_string()
                .contains("several splits")
        );
        assert_eq!(
            choose("a/b@v1:main", Some("test"), &listing).unwrap(),
            listing[..1]
        );
    }
}
