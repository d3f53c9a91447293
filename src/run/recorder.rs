//! Stores the replies of a pass, and notices what calls for breaking it off.

use anyhow::{Result, bail};

use super::pass::Batch;
use super::reasoning;
use crate::model::{CountSource, Pass, Record, Response};
use crate::store::{Run, Writer};
use crate::task::Tokenizer;

/// Why a pass is broken off.
#[derive(Debug)]
pub enum Halt {
    /// The model thinks, and needs room for it.
    Thinking,
    /// A 404 would come for every request. This has the first one's message.
    NotFound(String),
}

impl std::fmt::Display for Halt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

pub struct Recorder<'a> {
    batch: &'a Batch<'a>,
    has_been_answered: bool,
    has_seen_thinking: bool,
    /// Only a server can count their tokens, and it is not asked while it is timed.
    uncounted: Vec<Record>,
}

impl<'a> Recorder<'a> {
    pub fn new(batch: &'a Batch<'a>, run: &Run) -> Recorder<'a> {
        let cell = run.cell(batch.due.step.cell);
        let passes = [Pass::WARM_UP, cell.answer_pass()];
        Recorder {
            batch,
            has_been_answered: passes
                .iter()
                .flat_map(|pass| cell.handles(*pass))
                .any(|handle| !handle.failed),
            has_seen_thinking: false,
            uncounted: Vec::new(),
        }
    }

    pub fn take(&mut self, writer: &mut Writer, mut record: Record) -> Result<()> {
        let (step, response) = (self.batch.due.step, &mut record.response);
        let cell = writer.run().cell(step.cell);
        if !cell.planned().thinks && step.kind.filler {
            self.has_seen_thinking |= !response.reasoning.is_empty();
        } else if !cell.planned().thinks
            && step.pass() == cell.answer_pass()
            && reasoning::was_hindered(cell.workload(), response)
        {
            self.has_seen_thinking = true;
            bail!(Halt::Thinking);
        }
        response
            .logprobs
            .retain(|token| token.chosen.logprob.is_finite());
        self.has_been_answered |= response.is_ok();
        let not_found = response
            .failure
            .clone()
            .filter(|failure| failure.status == Some(404) && !self.has_been_answered);
        let is_uncounted = response.usage.output_source == CountSource::Chunks && response.is_ok();
        match self.batch.tokenizer {
            Some(tokenizer) if is_uncounted && tokenizer.local().is_none() => {
                self.uncounted.push(record)
            }
            _ => self.store(writer, record)?,
        }
        match not_found {
            Some(failure) if step.kind.logprobs.is_none() => bail!(Halt::NotFound(failure.message)),
            _ => Ok(()),
        }
    }

    fn store(&self, writer: &mut Writer, mut record: Record) -> Result<()> {
        if let Some(tokenizer) = self.batch.tokenizer {
            count_output(tokenizer, &mut record.response);
        }
        if self.batch.due.step.kind.stands_in_for.is_some() {
            record.response.timing = None;
        }
        writer.add_record(&record).map(drop)
    }

    pub fn finish(mut self, writer: &mut Writer) -> Result<()> {
        for record in std::mem::take(&mut self.uncounted) {
            self.store(writer, record)?;
        }
        if self.has_seen_thinking {
            reasoning::note_thinking(writer, self.batch.due.step.cell)?;
        }
        Ok(())
    }
}

/// Each chunk holds at least one token, and text can be encoded in fewer tokens than it was
/// generated in. So both are lower bounds, and the greater is the better estimate. A parser has
/// dropped too much of a call for it to be counted.
fn count_output(tokenizer: &Tokenizer, response: &mut Response) {
    if response.usage.output_source != CountSource::Chunks || !response.tool_calls.is_empty() {
        return;
    }
    if let Ok(tokens) = tokenizer.count_text(&format!("{}{}", response.reasoning, response.output))
    {
        let chunks = response.timing.as_ref().map_or(0, |timing| timing.chunks);
        response.usage.output_tokens = Some(tokens.max(chunks));
        response.usage.output_source = CountSource::Tokenizer;
    }
}
