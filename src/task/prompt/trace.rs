//! Speed workloads from recorded traces: random prompts with the recorded lengths, which share
//! their beginnings as the recorded ones did.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::builder::{Builder, Sink};
use super::random::PromptBlock;
use super::trace_row::TraceRow;
use super::trace_row::{TraceFormat, TurnLengths};
use crate::model::{SampleEntry, Traffic};
use crate::task::dataset::Dataset;
use crate::wording::counted;
use crate::{runtime, seed};

const MOST_ROWS: usize = 1_000_000;

struct Arrival {
    row: TraceRow,
    at_ms: f64,
    reusable_tokens: u64,
    /// The tokens of earlier turns and replies that stand before the row's own.
    history_tokens: u64,
}

impl Arrival {
    fn prompt_tokens(&self) -> u64 {
        self.history_tokens + self.row.input_tokens
    }
}

/// The part of a trace that is to be sent.
pub struct TraceExcerpt {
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
            chats: Vec::new(),
            notes: Vec::new(),
            left_out: None,
        };
        replay.read_rows(data, format)?;
        replay.check_unit(data)?;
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
        if replay.turn_lengths(format, data)? == TurnLengths::New {
            for chat in &mut replay.chats {
                for turn in 1..chat.len() {
                    chat[turn].history_tokens =
                        chat[turn - 1].prompt_tokens() + chat[turn - 1].row.output_tokens;
                }
            }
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

    /// Others use Mooncake's names with times in seconds. Read as milliseconds, those would be a flood of
    /// fractions, or lie in January 1970.
    fn check_unit(&self, data: &Dataset) -> Result<()> {
        const LEAST_PLAUSIBLE_GAP_MS: f64 = 10.0;
        let usual = self.arrivals().filter(|own| own.row.is_in_usual_ms);
        let times = Vec::from_iter(usual.filter_map(|own| own.row.timestamp_ms));
        let first = times.iter().copied().fold(f64::INFINITY, f64::min);
        let span = times.iter().copied().fold(0.0, f64::max) - first;
        let is_flood = times.iter().any(|time| time.fract() != 0.0)
            && span > 0.0
            && span < LEAST_PLAUSIBLE_GAP_MS * (times.len() - 1) as f64;
        ensure!(
            !is_flood && !(1e9..1e10).contains(&first),
            "the times of {} look like seconds, where Mooncake's form has milliseconds; say \
             which, with --set trace.time-unit=s or =ms",
            data.name()
        );
        Ok(())
    }

    /// AIPerf gives only what is new in each turn, and other tools the whole prompt.
    fn turn_lengths(&self, format: TraceFormat, data: &Dataset) -> Result<TurnLengths> {
        let pairs = || {
            self.chats
                .iter()
                .flat_map(|chat| chat.windows(2))
                .map(|pair| (&pair[0].row, &pair[1].row))
        };
        let (mut shares_beginning, mut begins_anew) = (0, 0);
        for (before, after) in pairs() {
            match before.hash_ids.first().zip(after.hash_ids.first()) {
                Some((a, b)) if a == b => shares_beginning += 1,
                Some(_) => begins_anew += 1,
                None => begins_anew += u64::from(after.input_tokens <= before.input_tokens),
            }
        }
        Ok(match format.turns {
            Some(said) => said,
            None if pairs().all(|(_, after)| after.own_name.is_some()) => TurnLengths::Whole,
            // One retry among many growing turns tells nothing.
            None if begins_anew > shares_beginning && 4 * begins_anew >= pairs().count() as u64 => {
                TurnLengths::New
            }
            None if shares_beginning > 0 => TurnLengths::Whole,
            None => bail!(
                "nothing in {} tells whether a later turn's `input_length` is its whole prompt or \
                 only what is new; say which, with --set trace.turns=whole or =new",
                data.name()
            ),
        })
    }

    fn read_rows(&mut self, data: &Dataset, format: TraceFormat) -> Result<()> {
        let (mut sessions, mut failed) = (HashMap::new(), 0);
        let damaged = data.visit_rows(|row| {
            ensure!(
                row.number < MOST_ROWS,
                "{} has over {MOST_ROWS} rows, which is the limit for a trace; cut the file",
                data.name()
            );
            let added = TraceRow::read(&row, format).and_then(|row| {
                failed += u64::from(row.is_none());
                row.map_or(Ok(()), |row| self.add(row, &mut sessions))
            });
            match added {
                Err(why) if data.skip_bad_rows => {
                    self.notes.push(format!("{why:#}; the row was skipped"))
                }
                added => added?,
            }
            Ok(())
        })?;
        self.notes.extend(damaged);
        if failed > 0 {
            self.left_out = Some(format!(
                "the trace records {} as failed, with no tokens, and those are left out",
                counted(failed, "request")
            ));
        }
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
        sessions.extend(row.own_name.clone().map(|name| (name, chat)));
        self.chats[chat].push(Arrival {
            row,
            at_ms,
            reusable_tokens: 0,
            history_tokens: 0,
        });
        Ok(())
    }

    fn fit_window(&mut self, window: u64, data: &Dataset) -> Result<()> {
        let is_over =
            |arrival: &Arrival| arrival.prompt_tokens() + arrival.row.output_tokens > window;
        let over = Vec::from_iter(self.arrivals().filter(|arrival| is_over(arrival)));
        let Some(arrival @ Arrival { row: first, .. }) = over.first() else {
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
            arrival.prompt_tokens(),
            first.output_tokens,
            if over.len() < rows {
                ", or pass --skip-bad-rows to leave them out"
            } else {
                ""
            }
        );
        let before = self
            .left_out
            .take()
            .map(|said| said + "; ")
            .unwrap_or_default();
        self.left_out = Some(format!("{before}{finding}, which are left out"));
        self.keep_turns(|arrival| !is_over(arrival));
        self.chats.sort_by(|a, b| a[0].at_ms.total_cmp(&b[0].at_ms));
        Ok(())
    }

    /// Assumes an ideal cache, which holds each prompt from its arrival and evicts nothing.
    fn find_reusable_tokens(&mut self) {
        let mut places = Vec::new();
        for (chat, turns) in self.chats.iter().enumerate() {
            places.extend((0..turns.len()).map(|turn| (chat, turn)));
        }
        places.sort_by(|a, b| {
            self.chats[a.0][a.1]
                .at_ms
                .total_cmp(&self.chats[b.0][b.1].at_ms)
        });
        let mut longest_seen: HashMap<u64, u64> = HashMap::new();
        for (chat, turn) in places {
            for block in blocks(&self.chats[chat][..=turn]) {
                let seen = longest_seen.entry(block.key).or_default();
                self.chats[chat][turn].reusable_tokens += block.tokens.min(*seen);
                *seen = block.tokens.max(*seen);
            }
        }
    }

    /// Each sample's entry, with its chat up to that turn.
    fn rows(&self) -> Vec<(&[Arrival], SampleEntry)> {
        let mut rows = Vec::new();
        for (chat, turns) in (0..).zip(&self.chats) {
            for (turn, arrival) in (0..).zip(turns) {
                let row = &arrival.row;
                let entry = SampleEntry {
                    id: row.number.to_string().into(),
                    prompt_tokens: Some(arrival.prompt_tokens()),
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
                rows.push((&turns[..=turn as usize], entry));
            }
        }
        rows
    }

    /// All that a dry run needs, with no prompts.
    pub fn entries(&self) -> Vec<SampleEntry> {
        self.rows().into_iter().map(|(_, entry)| entry).collect()
    }
}

/// The prompt of the last of `turns`. Two blocks have one key only if their ids, and all the ids before
/// them, are equal. What has no id is the row's own.
fn blocks(turns: &[Arrival]) -> Vec<PromptBlock> {
    let first = turns
        .iter()
        .rposition(|turn| turn.history_tokens == 0)
        .unwrap_or(0);
    let (mut blocks, mut key) = (Vec::new(), 0);
    let mut add = |name: String, tokens: u64| {
        key = seed::number(key, &name);
        blocks.push(PromptBlock { key, tokens });
    };
    for (place, Arrival { row, .. }) in turns.iter().enumerate().skip(first) {
        let mut left = row.input_tokens;
        for id in &row.hash_ids {
            add(id.to_string(), left.min(row.block_tokens));
            left = left.saturating_sub(row.block_tokens);
        }
        if left > 0 {
            add(format!("row {}", row.number), left);
        }
        if place + 1 < turns.len() {
            add(format!("reply {}", row.number), row.output_tokens);
        }
    }
    blocks
}

impl Builder<'_> {
    pub fn replay(&self, replay: &TraceExcerpt, sink: Sink) -> Result<()> {
        let longest = replay.arrivals().map(Arrival::prompt_tokens).max();
        let pieces = self.pieces(self.needed_tokenizer()?, longest.unwrap_or(1))?;
        for (turns, entry) in replay.rows() {
            let row = &turns[turns.len() - 1].row;
            runtime::check_interrupt()?;
            let (prompt, tokens) = self
                .of_blocks(pieces.as_ref(), &blocks(turns))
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
