//! A task, as its file describes it. The built-in tasks are such files and nothing more.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::dataset::Dataset;
use super::prompt::{
    ColumnMap, Conversation, Generator, REQUEST_FIELDS, RowFormat, RowReader, TraceFormat,
};
use super::scorer::{Extract, Revision, Scorer, Scoring};
use crate::lenient;
use crate::model::Message;
use crate::model::Route;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Task {
    pub name: String,
    pub description: String,
    pub aliases: Vec<String>,
    /// Raised when the wording or the generator changes, since that unpairs stored baselines.
    #[serde(deserialize_with = "lenient::optional")]
    pub version: Option<u32>,
    pub api: Route,
    #[serde(deserialize_with = "lenient::optional_size")]
    pub max_tokens: Option<u64>,
    /// Behind a chat template an answer has no lead-in, and needs more room.
    #[serde(deserialize_with = "lenient::optional_size")]
    pub chat_max_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient::texts")]
    pub stop: Vec<String>,
    /// Task files may have this key, which asks for what is always done.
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
    pub rows: RowFormat,
    /// Replies stop naturally and are compared, though the rows have no answers.
    pub label_free: bool,
    /// It is left out of a run whose model takes no chats.
    pub optional: bool,
    pub system: Option<String>,
    /// These come after `system`, and before `template`. Their texts are templates too.
    pub messages: Vec<Message>,
    pub template: Option<String>,
    pub tools: Option<Value>,
    pub tool_choice: Option<Value>,
    pub response_format: Option<Value>,
    pub scorers: Vec<Scorer>,
    pub extract: Option<Extract>,
    pub data: Data,
    pub fields: ColumnMap,
    pub generator: Option<Generator>,
    pub conversation: Option<Conversation>,
    pub trace: Option<TraceFormat>,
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

    pub fn is_ladder(&self) -> bool {
        self.generator.as_ref().is_some_and(Generator::is_ladder)
    }

    /// Not scored, and with its output forced to length.
    pub fn is_speed_workload(&self) -> bool {
        self.scorers.is_empty() && !self.label_free
    }

    fn request_fields(&self) -> [&Option<Value>; 3] {
        [&self.tools, &self.tool_choice, &self.response_format]
    }

    /// Whether it says more of a request than one text, and so needs the chat route.
    pub fn needs_chat(&self) -> bool {
        !self.messages.is_empty()
            || self.request_fields().iter().any(|field| field.is_some())
            || REQUEST_FIELDS
                .iter()
                .any(|name| self.fields.0.contains_key(*name))
    }

    pub fn has_whole_messages(&self) -> bool {
        !self.is_speed_workload()
            && (self.label_free || self.rows != RowFormat::Columns || self.needs_chat())
    }

    /// A generator has no `data`.
    pub fn row_reader(&self, data: Option<&Dataset>) -> Result<RowReader> {
        RowReader::new(self.rows, self.request_fields(), data)
    }

    /// The text of all its templates.
    pub(super) fn wording(&self) -> String {
        self.messages
            .iter()
            .map(Message::text)
            .chain(self.template.clone())
            .collect()
    }

    pub fn scoring(&self, revision: Revision) -> Scoring {
        let scoring = Scoring {
            scorers: self.scorers.clone(),
            extract: self.extract.clone(),
            revision,
            label_free: false,
        };
        if self.label_free {
            scoring.without_labels()
        } else {
            scoring
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let needs_no_template =
            self.is_random() || self.conversation.is_some() || self.trace.is_some();
        ensure!(
            self.trace.is_none()
                || !(self.label_free || self.generator.is_some() || self.conversation.is_some()),
            "a trace makes its own prompts; remove `label-free`, [generator] and [conversation]"
        );
        ensure!(
            self.template.is_some()
                || !self.messages.is_empty()
                || needs_no_template
                || self.rows != RowFormat::Columns,
            "the task has no `template`; add one above its first [table]"
        );
        ensure!(
            self.scorers.is_empty() || !needs_no_template,
            "random and conversation workloads have no answers; remove `scorers`"
        );
        ensure!(
            !(self.needs_chat() && needs_no_template),
            "random and conversation workloads take no `messages`, `tools` or `response-format`; \
             use --extra-body"
        );
        ensure!(
            !(self.label_free && self.is_random()),
            "random prompts have no natural reply; remove `label-free`"
        );
        let adds_to_rows = self.needs_chat()
            || self.template.is_some()
            || self.system.is_some()
            || needs_no_template;
        ensure!(
            self.rows == RowFormat::Columns || !adds_to_rows,
            "its rows are whole requests, so it takes no template, messages or tools of its own; \
             remove those, or `rows`"
        );
        let makes_requests = self.generator.as_ref().map(Generator::makes_requests);
        ensure!(
            makes_requests.is_none_or(|makes| makes == (self.rows == RowFormat::Requests)),
            "rows = \"requests\" goes with the generators tool-calls, json-schema and images, and \
             with no other"
        );
        RowReader::new(RowFormat::Columns, self.request_fields(), None)?;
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
