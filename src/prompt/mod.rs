//! Rows or a seed in, samples out.

mod conversation;
mod fields;
mod fit;
mod generator;
mod random;
mod rows;
mod template;
mod words;

use anyhow::{Context, Result};

pub use conversation::Conversation;
pub use fields::Fields;
pub use generator::Generator;
pub use template::Template;
pub use words::{nonce, warm_up_text};

use crate::dataset::Row;
use crate::record::{Api, Message, Prompt, Sample, SampleBody, SampleEntry};
use crate::scorer::Scoring;
use crate::tokenizer::Tokenizer;

/// Takes each sample as it is made, with its place in the workload, so that they need not all be in memory.
pub type Sink<'a> = &'a mut dyn FnMut(u64, Sample) -> Result<()>;

/// All that turns a task's rows into samples.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub task: &'a str,
    pub template: Option<&'a Template>,
    pub system: Option<&'a str>,
    pub fields: &'a Fields,
    pub scoring: &'a Scoring,
    pub api: Api,
    pub max_tokens: u64,
    pub seed: u64,
    pub tokenizer: Option<&'a Tokenizer>,
}

impl Builder<'_> {
    fn needed_tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.with_context(|| {
            format!(
                "{} needs a tokenizer to size its prompts, and no server offers one; pass --tokenizer DIR|REPO",
                self.task
            )
        })
    }

    fn prompt(&self, text: String) -> Prompt {
        match (self.api, self.system) {
            (Api::Chat, Some(system)) => {
                Prompt::Messages(vec![Message::new("system", system), Message::new("user", text)])
            }
            (Api::Completions, Some(system)) => Prompt::Text(format!("{system}\n\n{text}")),
            (Api::Completions, None) => match self.tokenizer.and_then(Tokenizer::local) {
                Some(local) => Prompt::Text(local.without_added_bos(&text).into()),
                None => Prompt::Text(text),
            },
            (Api::Chat, None) => Prompt::new(Api::Chat, text),
        }
    }

    fn render(&self, row: &Row) -> Result<Prompt> {
        let template =
            self.template.with_context(|| format!("{} has no `template`; add one to its task file", self.task))?;
        Ok(self.prompt(template.render(row, self.fields, self.api)?))
    }

    fn sample(&self, id: String, prompt: Prompt, prompt_tokens: Option<u64>) -> Sample {
        Sample {
            entry: SampleEntry { id, max_tokens: self.max_tokens, prompt_tokens, ..SampleEntry::default() },
            body: SampleBody { prompt: Some(prompt), ..SampleBody::default() },
        }
    }
}
