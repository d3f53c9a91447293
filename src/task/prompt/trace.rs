//! Speed workloads from recorded traces: random prompts with the recorded lengths, which share
//! their beginnings as the recorded ones did.

use std::collections::HashMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::builder::{Builder, Sink};
use super::random::PromptBlock;
use super::trace_row::TraceRow;
use crate::model::{SampleEntry, Traffic};
use crate::task::dataset::Dataset;
use crate::wording::counted;
use crate::{runtime, seed};

const MOST_ROWS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TraceFormat {
    block_tokens: NonZeroU32,
}

struct Arrival {
    row: TraceRow,
    at_ms: f64,
    reusable_tokens: u64,
}

/// The part of a trace that is to be sent.
pub struct TraceExcerpt {
    block_tokens: u64,
    /// In the order of their first turns.
    chats: Vec<Vec<Arrival>>,
    /// On rows that were skipped because they cannot be read.
    pub notes: Vec<String>,
    /// What reports must say of the rows that are over the window.
    pub left_out: Option<String>,
}

impl TraceExcerpt {
    /// Keeps at most `count` chats, and of those the turns before `end_ms`. `output_length` stands in
    /// for the recorded ones.
    pub fn read(
        data: &Dataset,
        format: TraceFormat,
        count: Option<u64>,
        end_ms: f64,
        window: Option<u64>,
        output_length: Option<u64>,
    ) -> Result<TraceExcerpt> {
        let mut replay = TraceExcerpt {
            block_tokens: format.block_tokens.get().into(),
            chats: Vec::new(),
            notes: Vec::new(),
            left_out: None,
        };
        replay.read_rows(data)?;
        replay
            .chats
            .sort_by(|a, b| a[0].at_ms.total_cmp(&b[0].at_ms));
        let first = replay.chats.first().with_context(|| {
            format!(
                "no row of {} can be used, and the first says why: {}",
                data.name(),
                replay.notes.first().map_or("", String::as_str)
            )
        })?;
        let start_ms = first[0].at_ms;
        for arrival in replay.chats.iter_mut().flatten() {
            arrival.at_ms -= start_ms;
            arrival.row.output_tokens = output_length.unwrap_or(arrival.row.output_tokens);
        }
        replay.keep_turns(|arrival| arrival.at_ms < end_ms);
        replay
            .chats
            .truncate(count.map_or(usize::MAX, |count| count as usize));
        if let Some(window) = window {
            replay.fit_window(window, data)?;
        }
        replay.find_reusable_tokens();
        Ok(replay)
    }

    fn keep_turns(&mut self, is_kept: impl Fn(&Arrival) -> bool) {
        self.chats.retain_mut(|chat| {
            chat.retain(&is_kept);
            !chat.is_empty()
        });
    }

    fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.chats.iter().flatten()
    }

    fn read_rows(&mut self, data: &Dataset) -> Result<()> {
        let mut sessions = HashMap::new();
        let damaged = data.visit_rows(|row| {
            ensure!(
                row.number < MOST_ROWS,
                "{} has over {MOST_ROWS} rows, which is the limit for a trace; cut the file",
                data.name()
            );
            match TraceRow::read(&row, self.block_tokens)
                .and_then(|row| self.add(row, &mut sessions))
            {
                Err(why) if data.skip_bad_rows => {
                    self.notes.push(format!("{why:#}; the row was skipped"))
                }
                added => added?,
            }
            Ok(())
        })?;
        self.notes.extend(damaged);
        for chat in &mut self.chats {
            chat.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
        }
        Ok(())
    }

    /// `sessions` has each session's place among the chats.
    fn add(&mut self, row: TraceRow, sessions: &mut HashMap<String, usize>) -> Result<()> {
        let own_chat = row
            .session
            .as_ref()
            .and_then(|name| sessions.get(name))
            .copied();
        let last_turn = own_chat.and_then(|chat| self.chats[chat].last());
        let at_ms = match (row.timestamp_ms, last_turn) {
            (Some(timestamp_ms), _) => timestamp_ms,
            (None, Some(last)) => last.at_ms + row.delay_ms.unwrap_or(0.0),
            (None, None) => bail!(
                "{}: the row has no `timestamp`, which only a later turn of a session may lack; \
                 add one",
                row.place
            ),
        };
        if let Some(first) = self.chats.first().map(|chat| &chat[0].row) {
            ensure!(
                row.timestamp_ms.is_none() || row.is_dated == first.is_dated,
                "{}: one of this row and {} has a date for its `timestamp`, and the other \
                 milliseconds; write all alike",
                row.place,
                first.place
            );
        }
        let chat = own_chat.unwrap_or(self.chats.len());
        if own_chat.is_none() {
            self.chats.push(Vec::with_capacity(1));
            sessions.extend(row.session.clone().map(|name| (name, chat)));
        }
        self.chats[chat].push(Arrival {
            row,
            at_ms,
            reusable_tokens: 0,
        });
        Ok(())
    }

    fn fit_window(&mut self, window: u64, data: &Dataset) -> Result<()> {
        let is_over =
            |arrival: &Arrival| arrival.row.input_tokens + arrival.row.output_tokens > window;
        let over = Vec::from_iter(self.arrivals().filter(|arrival| is_over(arrival)));
        let Some(Arrival { row: first, .. }) = over.first() else {
            return Ok(());
        };
        let rows = self.arrivals().count();
        let finding = format!(
            "the window of {window} tokens is too small for {} of {}",
            over.len(),
            counted(rows as u64, "row")
        );
        ensure!(
            data.skip_bad_rows && over.len() < rows,
            "{finding}. The first is {}, with {} tokens in and {} out. Serve a longer window{}",
            first.place,
            first.input_tokens,
            first.output_tokens,
            if over.len() < rows {
                ", or pass --skip-bad-rows to leave them out"
            } else {
                ""
            }
        );
        self.left_out = Some(format!("{finding}, which are left out"));
        self.keep_turns(|arrival| !is_over(arrival));
        self.chats.sort_by(|a, b| a[0].at_ms.total_cmp(&b[0].at_ms));
        Ok(())
    }

    /// Assumes an ideal cache, which holds each prompt from its arrival and evicts nothing.
    fn find_reusable_tokens(&mut self) {
        let mut arrivals: Vec<&mut Arrival> = self.chats.iter_mut().flatten().collect();
        arrivals.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
        let mut longest_seen: HashMap<u64, u64> = HashMap::new();
        for arrival in arrivals {
            for block in blocks(&arrival.row, self.block_tokens)
                .into_iter()
                .take(arrival.row.hash_ids.len())
            {
                let seen = longest_seen.entry(block.key).or_default();
                arrival.reusable_tokens += block.tokens.min(*seen);
                *seen = block.tokens.max(*seen);
            }
        }
    }

    /// Each row, with its sample's entry.
    fn rows(&self) -> impl Iterator<Item = (&TraceRow, SampleEntry)> {
        let turns = (0..)
            .zip(&self.chats)
            .flat_map(|(chat, turns)| (0..).zip(turns).map(move |turn| (chat, turn)));
        turns.map(move |(chat, (turn, arrival))| {
            let row = &arrival.row;
            let entry = SampleEntry {
                id: row.number.to_string().into(),
                prompt_tokens: Some(row.input_tokens),
                max_tokens: row.output_tokens,
                traffic: Some(Box::new(Traffic {
                    chat,
                    turn,
                    at_ms: Some(arrival.at_ms),
                    delay_ms: row.delay_ms,
                    reusable_tokens: Some(arrival.reusable_tokens),
                })),
                ..SampleEntry::default()
            };
            (row, entry)
        })
    }

    /// All that a dry run needs, with no prompts.
    pub fn entries(&self) -> Vec<SampleEntry> {
        self.rows().map(|(_, entry)| entry).collect()
    }
}

/// Two blocks have one key only if their ids, and all the ids before them, are equal. What has no
/// id is the row's own.
fn blocks(row: &TraceRow, block_tokens: u64) -> Vec<PromptBlock> {
    let (mut blocks, mut key, mut left) = (Vec::new(), 0, row.input_tokens);
    for id in &row.hash_ids {
        key = seed::number(key, &id.to_string());
        let tokens = left.min(block_tokens);
        blocks.push(PromptBlock { key, tokens });
        left -= tokens;
    }
    if left > 0 {
        blocks.push(PromptBlock {
            key: seed::number(key, &format!("row {}", row.number)),
            tokens: left,
        });
    }
    blocks
}

impl Builder<'_> {
    pub fn replay(&self, replay: &TraceExcerpt, sink: Sink) -> Result<()> {
        let longest = replay.arrivals().map(|own| own.row.input_tokens).max();
        let pieces = self.pieces(self.needed_tokenizer()?, longest.unwrap_or(1))?;
        for (row, entry) in replay.rows() {
            runtime::check_interrupt()?;
            let (prompt, tokens) = self
                .of_blocks(pieces.as_ref(), &blocks(row, replay.block_tokens))
                .with_context(|| row.place.clone())?;
            let mut sample = self.sample(String::new(), prompt, None);
            sample.entry = SampleEntry {
                prompt_tokens: Some(tokens),
                ..entry
            };
            sink(sample)?;
        }
        Ok(())
    }
}
