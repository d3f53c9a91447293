//! Samples from the rows of a data set.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use serde_json::Value;

use super::builder::{Builder, Sink};
use super::fields::OUTPUT_TOKENS;
use super::fit::fit;
use super::reader::RowReader;
use super::remarks::Remark;
use super::request_row;
use crate::model::{Prompt, SAMPLING_FIELDS, Sample, plain_text};
use crate::task::dataset::{Dataset, Row};
use crate::task::scorer;
use crate::task::tokenizer::Tokenizer;
use crate::{lenient, runtime, seed};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RepeatedIds {
    Refused,
    /// Data sets of chats use a hash of the opening as an id, so two rows may share one.
    Renamed,
}

pub(super) struct Shuffled {
    pub order: Vec<usize>,
    /// By the row's number.
    pub renamed: HashMap<usize, String>,
    /// On rows that were skipped.
    pub notes: Vec<String>,
}

impl Builder<'_> {
    /// The rows' numbers in a seeded order that depends on their ids alone, so that a larger draw
    /// holds a smaller one.
    pub(super) fn shuffled_rows(
        &self,
        data: &Dataset,
        count: Option<u64>,
        repeated_ids: RepeatedIds,
    ) -> Result<Shuffled> {
        let mut places: HashMap<String, String> = HashMap::new();
        let (mut ranked, mut renamed) = (Vec::new(), HashMap::new());
        let notes = data.visit_rows(|row| {
            let mut id = self.fields.id(&row);
            if let Some(first) = places.get(&id) {
                ensure!(
                    repeated_ids == RepeatedIds::Renamed,
                    "{}: the id `{id}` is already that of {first}; give each row its own id",
                    row.place
                );
                id = format!("{id}~{}", row.number);
                renamed.insert(row.number, id.clone());
            }
            ranked.push((seed::number(self.seed, &format!("draw {id}")), row.number));
            places.insert(id, row.place);
            let drawn = count.unwrap_or(u64::MAX).min(ranked.len() as u64);
            ensure!(
                drawn <= self.at_most,
                "{} has over {} rows, which is the limit for this run; draw fewer with --samples",
                data.name(),
                self.at_most
            );
            Ok(())
        })?;
        ranked.sort_unstable();
        Ok(Shuffled {
            order: ranked.into_iter().map(|(_, number)| number).collect(),
            renamed,
            notes,
        })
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
        let shuffled = self.shuffled_rows(data, count, RepeatedIds::Refused)?;
        let (mut drawn, mut notes) = (shuffled.order, shuffled.notes);
        let mut made = 0;
        if count.is_some_and(|count| count < drawn.len() as u64) {
            self.remarks.note_undrawn_rows();
        }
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
                match sample {
                    Err(why) if data.skip_bad_rows => {
                        notes.push(format!("{why:#}; the row was skipped"))
                    }
                    sample => {
                        sink(sample?)?;
                        made += 1;
                    }
                }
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
        ensure!(
            made > 0,
            "no row of {} can be used, and the first says why: {}",
            data.name(),
            notes.first().map_or("", String::as_str)
        );
        Ok(notes)
    }

    /// Returns the row's prompt, and its own output limit and model if it has those.
    fn request_of(&self, row: &Row) -> Result<(Prompt, Option<u64>, Option<String>)> {
        let request = match self.reader {
            RowReader::Columns(_) => return Ok((self.render(row)?, None, None)),
            RowReader::Bfcl(answers) => return Ok((answers.read(row)?.0, None, None)),
            RowReader::Requests => request_row::read(row)?,
        };
        let remark = |remark| self.remarks.add(remark, row.number, "");
        let field = |name: &str| request.prompt.fields.get(name).unwrap_or(&Value::Null);
        let samples = |name: &&str| {
            !field(name).is_null() && (*name != "temperature" || field(name).as_f64() != Some(0.0))
        };
        if SAMPLING_FIELDS.iter().any(samples) {
            remark(Remark::OwnSampling);
        }
        if request.max_tokens.is_some() {
            remark(Remark::OwnLimit);
        }
        if !field("cache_salt").is_null() {
            remark(Remark::OwnSalt);
        }
        for key in request.beside_body {
            remark(Remark::BesideBody(key));
        }
        Ok((request.prompt, request.max_tokens, request.model))
    }

    pub(super) fn of_row(&self, row: &Row, has_needle: bool, room: Option<u64>) -> Result<Sample> {
        let (prompt, own_limit, model) = self.request_of(row)?;
        let reference = self.reader.reference(row, self.fields, self.scoring)?;
        if let Some(why) = reference.as_ref().and_then(scorer::unusable_schema) {
            self.remarks.add(
                Remark::UnusableSchema,
                row.number,
                &format!("{}: {why}", row.place),
            );
        }
        let max_tokens = own_limit.unwrap_or(self.max_tokens);
        let room = room.map(|room| (room + self.max_tokens).saturating_sub(max_tokens));
        let needle = match &reference {
            Some(reference) if has_needle => reference.labels().into_iter().next(),
            _ => None,
        };
        let mut sample = match room {
            Some(room) if !prompt.has_media() => self
                .truncated(self.fields.id(row), prompt, room)
                .with_context(|| row.place.clone())?,
            // Without a count, lengths are left for the server to check.
            _ => {
                let tokens = self
                    .tokenizer
                    .and_then(|tokenizer| tokenizer.count(&prompt).ok());
                self.sample(self.fields.id(row), prompt, tokens)
            }
        };
        if let Some(needle) = needle {
            let context = self.fields.get(row, "context");
            let haystack = context.as_ref().map(plain_text).unwrap_or_default();
            sample.entry.depth = haystack
                .find(&needle)
                .map(|place| place as f64 / haystack.len().max(1) as f64);
            let sent = sample.body.prompt.as_mut().and_then(Prompt::last_text);
            let kept = sent.is_some_and(|text| text.contains(&needle));
            sample.entry.lost_needle = sample.entry.truncated && !kept;
        }
        sample.entry.max_tokens = max_tokens;
        sample.entry.model = model.map(Into::into);
        if self.fields.0.contains_key(OUTPUT_TOKENS) {
            let tokens = plain_text(&self.fields.require(row, OUTPUT_TOKENS)?);
            sample.entry.max_tokens =
                lenient::size(&tokens).map_err(|why| anyhow!("{}: {why}", row.place))?;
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
    let guess = cuts.len() as u64 * room / tokens;
    let fitted = fit(guess, room.saturating_sub(SLACK), room, build)?;
    let fitted = fitted.with_context(|| {
        format!("no part of the prompt fits in {room} tokens; lower --max-tokens")
    })?;
    Ok((fitted.built, fitted.tokens))
}
