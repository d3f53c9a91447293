//! What every way of making samples shares.

use anyhow::{Context, Result};

use super::fields::{ColumnMap, REQUEST_FIELDS};
use super::reader::RowReader;
use super::remarks::{Remark, Remarks};
use super::template::Template;
use crate::model::{Api, Message, Prompt, Sample, SampleBody, SampleEntry};
use crate::task::dataset::Row;
use crate::task::scorer::Scoring;
use crate::task::tokenizer::Tokenizer;

/// Takes each sample as it is made, in order, so that they need not all be in memory.
pub type Sink<'a> = &'a mut dyn FnMut(Sample) -> Result<()>;

/// All that turns a task's rows into samples.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub task: &'a str,
    pub template: Option<&'a Template>,
    pub system: Option<&'a str>,
    pub fields: &'a ColumnMap,
    pub reader: &'a RowReader,
    pub remarks: &'a Remarks,
    pub scoring: &'a Scoring,
    pub api: Api,
    pub max_tokens: u64,
    pub seed: u64,
    pub spread_depths: bool,
    /// The most samples to make. Generated ones are then the first of the full count, and a larger
    /// draw of rows is refused.
    pub at_most: u64,
    pub tokenizer: Option<&'a Tokenizer>,
}

impl Builder<'_> {
    pub(super) fn needed_tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.with_context(|| {
            format!(
                "{} needs a tokenizer to size its prompts, and no server offers one; pass \
                 --tokenizer DIR|REPO",
                self.task
            )
        })
    }

    pub(super) fn prompt(&self, text: String) -> Prompt {
        match (self.api, self.system) {
            (Api::Chat, Some(system)) => Prompt::chat(vec![
                Message::new("system", system),
                Message::new("user", text),
            ]),
            (Api::Completions, Some(system)) => Prompt::text(format!("{system}\n\n{text}")),
            (Api::Completions, None) => match self.tokenizer.and_then(Tokenizer::local) {
                Some(local) => Prompt::text(local.without_added_bos(&text).into()),
                None => Prompt::text(text),
            },
            (Api::Chat, None) => Prompt::new(Api::Chat, text),
        }
    }

    pub(super) fn render(&self, row: &Row) -> Result<Prompt> {
        let template = self.template.with_context(|| {
            format!("{} has no `template`; add one to its task file", self.task)
        })?;
        let (mut turns, text) = template.render(row, self.fields, self.api)?;
        let mut prompt = match text {
            Some(text) if turns.is_empty() => self.prompt(text),
            _ => {
                turns.splice(
                    ..0,
                    self.system.map(|system| Message::new("system", system)),
                );
                turns.extend(text.map(|text| Message::new("user", text)));
                Prompt::chat(turns)
            }
        };
        prompt.fields = self.reader.request_fields(row, self.fields)?;
        self.remark_on_unsent_columns(row);
        Ok(prompt)
    }

    pub(super) fn remark_on_unsent_columns(&self, row: &Row) {
        for name in REQUEST_FIELDS {
            let is_read = self.fields.0.contains_key(name)
                || self.template.is_some_and(|template| template.reads(name));
            if !is_read && row.filled(&[name]).is_some() {
                self.remarks.add(Remark::UnsentColumn(name), row.number, "");
            }
        }
    }

    pub(super) fn sample(&self, id: String, prompt: Prompt, prompt_tokens: Option<u64>) -> Sample {
        Sample {
            entry: SampleEntry {
                id: id.into(),
                max_tokens: self.max_tokens,
                prompt_tokens,
                ..SampleEntry::default()
            },
            body: SampleBody {
                prompt: Some(prompt),
                ..SampleBody::default()
            },
        }
    }
}
