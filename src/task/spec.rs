//! A task, as its file describes it. The built-in tasks are such files and nothing more.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::prompt::{ColumnMap, Conversation, Generator};
use super::scorer::{Extract, Revision, Rules, Scorer, Scoring};
use crate::lenient;
use crate::model::Api;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Task {
    pub name: String,
    pub description: String,
    pub aliases: Vec<String>,
    /// Raised when the wording or the generator changes, since that unpairs stored baselines.
    #[serde(deserialize_with = "lenient::optional")]
    pub version: Option<u32>,
    pub api: Api,
    #[serde(deserialize_with = "lenient::optional_size")]
    pub max_tokens: Option<u64>,
    /// Behind a chat template an answer has no lead-in, and needs more room.
    #[serde(deserialize_with = "lenient::optional_size")]
    pub chat_max_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient::texts")]
    pub stop: Vec<String>,
    /// In a chat, the stop strings cut only the answer, and are not sent: a server would also stop
    /// inside reasoning.
    pub stop_after_reasoning: bool,
    #[serde(deserialize_with = "lenient::texts")]
    pub keep_tokens: Vec<String>,
    /// From the hub or a generator, when `--samples` is not given.
    #[serde(deserialize_with = "lenient::optional")]
    pub samples: Option<u64>,
    /// When `--lengths` or `--input-len` is not given.
    #[serde(deserialize_with = "lenient::sizes")]
    pub lengths: Vec<u64>,
    /// The answer stands somewhere in `context`, so that its depth can be reported.
    pub needle: bool,
    /// Whether a speed workload with fewer rows than `--samples` repeats them. It does by default.
    pub repeat_rows: Option<bool>,
    /// A generated sample's depth does not depend on how many there are, and any first few are
    /// spread over all depths.
    pub spread_depths: bool,
    pub system: Option<String>,
    pub template: Option<String>,
    pub scorers: Vec<Scorer>,
    pub extract: Option<Extract>,
    pub data: Data,
    pub fields: ColumnMap,
    pub generator: Option<Generator>,
    pub conversation: Option<Conversation>,
    /// `None` for a built-in task.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    /// Beside the task file.
    pub file: Option<PathBuf>,
    pub hub: Option<String>,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub split: Option<String>,
    pub files: Option<String>,
    pub bundled: Option<String>,
    /// Where to get rows that cannot be downloaded.
    pub source: Option<String>,
}

/// Upstream spellings differ from ours in case and punctuation.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(['_', '.', '-'], "");
    plain(a) == plain(b)
}

impl Task {
    pub fn answers_to(&self, name: &str) -> bool {
        [&self.name]
            .into_iter()
            .chain(&self.aliases)
            .any(|own| same_name(own, name))
            || self.file.as_deref() == Some(Path::new(name))
    }

    pub fn is_random(&self) -> bool {
        self.generator.as_ref().is_some_and(Generator::is_random)
    }

    /// Not scored, and with its output forced to length.
    pub fn is_speed_workload(&self) -> bool {
        self.scorers.is_empty()
    }

    pub fn scoring(&self, revision: Revision) -> Scoring {
        Scoring {
            scorers: self.scorers.clone(),
            extract: self.extract.clone(),
            revision,
            rules: Rules::LATEST,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let needs_no_template = self.is_random() || self.conversation.is_some();
        ensure!(
            self.template.is_some() || needs_no_template,
            "the task has no `template`; add one above its first [table]"
        );
        ensure!(
            self.scorers.is_empty() || !needs_no_template,
            "random and conversation workloads have no answers; remove `scorers`"
        );
        ensure!(
            self.samples
                .is_none_or(|samples| (1..=1_000_000).contains(&samples)),
            "`samples` must be from 1 to 1000000"
        );
        ensure!(
            self.stop
                .iter()
                .chain(&self.keep_tokens)
                .all(|text| !text.is_empty()),
            "`stop` and `keep-tokens` take no empty text"
        );
        let names: Vec<String> = self.scorers.iter().map(Scorer::name).collect();
        for (place, name) in names.iter().enumerate() {
            if names[..place].contains(name) {
                bail!("two scorers are both called `{name}`; give one a `name`");
            }
        }
        Ok(())
    }
}
