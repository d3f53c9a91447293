//! Samples from the rows of a data set.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::builder::{Builder, Sink};
use super::fit::fit;
use crate::model::{Prompt, Sample, plain_text};
use crate::task::dataset::{Dataset, Row};
use crate::task::tokenizer::Tokenizer;
use crate::{runtime, seed};

impl Builder<'_> {
    /// The rows' numbers in a seeded order that depends on their ids alone, so that a larger draw
    /// holds a smaller one.
    pub(super) fn shuffled_rows(&self, data: &Dataset) -> Result<(Vec<usize>, Vec<String>)> {
        let mut places: HashMap<String, String> = HashMap::new();
        let mut ranked = Vec::new();
        let notes = data.visit_rows(|row| {
            let id = self.fields.id(&row);
            ranked.push((seed::number(self.seed, &format!("draw {id}")), row.number));
            match places.insert(id.clone(), row.place.clone()) {
                Some(first) => {
                    bail!(
                        "{}: the id `{id}` is already that of {first}; give each row its own id",
                        row.place
                    )
                }
                None => Ok(()),
            }
        })?;
        ranked.sort_unstable();
        Ok((
            ranked.into_iter().map(|(_, number)| number).collect(),
            notes,
        ))
    }

    /// A draw of `count` rows, or all of them, in the data's order. With `room`, longer prompts
    /// lose their middle. Returns notes on rows that were skipped.
    pub fn draw(
        &self,
        data: &Dataset,
        count: Option<u64>,
        has_needle: bool,
        room: Option<u64>,
        sink: Sink,
    ) -> Result<Vec<String>> {
        let (mut drawn, notes) = self.shuffled_rows(data)?;
        drawn.truncate(count.map_or(usize::MAX, |count| count as usize));
        drawn.sort_unstable();
        let mut flush = |rows: &mut Vec<Row>| {
            // Errors are looked at in order, so that the first bad row is the one that is named.
            let samples: Vec<_> = rows
                .par_iter()
                .map(|row| self.of_row(row, has_needle, room))
                .collect();
            rows.clear();
            for sample in samples {
                sink(sample?)?;
            }
            anyhow::Ok(())
        };
        let mut rows = Vec::new();
        data.visit_rows(|row| {
            if drawn.binary_search(&row.number).is_ok() {
                rows.push(row);
            }
            if rows.len() < 4 * runtime::cores() {
                Ok(())
            } else {
                flush(&mut rows)
            }
        })?;
        flush(&mut rows)?;
        Ok(notes)
    }

    fn of_row(&self, row: &Row, has_needle: bool, room: Option<u64>) -> Result<Sample> {
        let prompt = self.render(row)?;
        let reference = self.fields.reference(row, self.scoring)?;
        let needle = match &reference {
            Some(reference) if has_needle => reference.labels().into_iter().next(),
            _ => None,
        };
        let mut sample = match room {
            Some(room) => self
                .truncated(self.fields.id(row), prompt, room)
                .with_context(|| row.place.clone())?,
            // Without a count, lengths are left for the server to check.
            None => {
                let tokens = self
                    .tokenizer
                    .and_then(|tokenizer| tokenizer.count(&prompt).ok());
                self.sample(self.fields.id(row), prompt, tokens)
            }
        };
        if let Some(needle) = needle {
            let haystack = self
                .fields
                .get(row, "context")
                .map(|context| plain_text(&context))
                .unwrap_or_default();
            sample.entry.depth = haystack
                .find(&needle)
                .map(|place| place as f64 / haystack.len().max(1) as f64);
            let kept = sample
                .body
                .prompt
                .as_mut()
                .and_then(Prompt::last_text)
                .is_some_and(|text| text.contains(&needle));
            sample.entry.lost_needle = sample.entry.truncated && !kept;
        }
        sample.body.reference = reference;
        Ok(sample)
    }

    fn truncated(&self, id: String, prompt: Prompt, room: u64) -> Result<Sample> {
        let tokenizer = self.needed_tokenizer()?;
        let tokens = tokenizer.count(&prompt)?;
        if tokens <= room {
            return Ok(self.sample(id, prompt, Some(tokens)));
        }
        let (prompt, tokens) = without_middle(tokenizer, prompt, tokens, room)?;
        let mut sample = self.sample(id, prompt, Some(tokens));
        sample.entry.truncated = true;
        Ok(sample)
    }
}

fn without_middle(
    tokenizer: &Tokenizer,
    mut prompt: Prompt,
    tokens: u64,
    room: u64,
) -> Result<(Prompt, u64)> {
    const SLACK: u64 = 2;
    let text = prompt.last_text().map(std::mem::take).unwrap_or_default();
    let cuts = tokenizer.cut_points(&text)?;
    let cut = |piece: usize| cuts.get(piece).copied().unwrap_or(text.len());
    let build = |kept: u64| {
        let kept = (kept as usize).min(cuts.len());
        let mut prompt = prompt.clone();
        if let Some(last) = prompt.last_text() {
            *last = format!(
                "{}{}",
                &text[..cut(kept / 2)],
                &text[cut(cuts.len() - kept.div_ceil(2))..]
            );
        }
        let tokens = tokenizer.count(&prompt)?;
        Ok((prompt, tokens))
    };
    let fitted = fit(
        cuts.len() as u64 * room / tokens,
        room.saturating_sub(SLACK),
        room,
        build,
    )?;
    let fitted = fitted.with_context(|| {
        format!("no part of the prompt fits in {room} tokens; lower --max-tokens")
    })?;
    Ok((fitted.built, fitted.tokens))
}
