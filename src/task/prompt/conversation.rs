//! Speed workloads from recorded chats: the history is the prompt, and the real reply gives the
//! output length.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::builder::{Builder, Sink};
use super::remarks::Remark;
use super::rows::{RepeatedIds, Shuffled};
use crate::model::{Api, Message, Prompt, Sample};
use crate::task::dataset::{Dataset, Row};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Conversation {
    turns: TurnSelection,
    /// For prompt and output alike.
    #[serde(default)]
    min_tokens: u64,
    max_prompt_tokens: Option<u64>,
    max_total_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TurnSelection {
    /// The opening turn is the prompt, whoever spoke it, after any system turns.
    First,
    /// Each of the assistant's turns, with all that came before.
    Every,
}

impl Builder<'_> {
    /// Up to `count` requests that pass the length filters, or as `sessions` that many chats.
    /// Returns notes on rows that were skipped.
    pub fn conversations(
        &self,
        data: &Dataset,
        filters: &Conversation,
        output_length: Option<u64>,
        count: u64,
        sessions: bool,
        sink: Sink,
    ) -> Result<Vec<String>> {
        let Shuffled {
            order,
            renamed,
            mut notes,
        } = self.shuffled_rows(data, Some(count), RepeatedIds::Renamed)?;
        let mut made = 0;
        // Filters drop about half of real chats, so one more reading of the data is nearly always
        // enough.
        for batch in order.chunks(4 * count as usize + 256) {
            let mut rows: HashMap<usize, Option<Row>> =
                batch.iter().map(|number| (*number, None)).collect();
            data.visit_rows(|row| {
                rows.entry(row.number)
                    .and_modify(|entry| *entry = Some(row));
                Ok(())
            })?;
            for row in batch.iter().filter_map(|number| rows.remove(number)?) {
                let turns = match self.turns_of(&row) {
                    Err(why) if data.skip_bad_rows => {
                        notes.push(format!("{why:#}; the row was skipped"));
                        continue;
                    }
                    turns => turns?,
                };
                self.remark_on_unsent_columns(&row);
                let id = renamed
                    .get(&row.number)
                    .cloned()
                    .unwrap_or_else(|| self.fields.id(&row));
                let mut units = Vec::new();
                if sessions {
                    units.extend(self.session_of(&id, &row, &turns, filters, output_length)?);
                } else {
                    let requests = self.requests_of(&id, &turns, filters, output_length)?;
                    units.extend(requests.into_iter().map(|request| vec![request]));
                }
                for unit in units {
                    for sample in unit {
                        sink(sample)?;
                    }
                    made += 1;
                    if made == count {
                        return Ok(notes);
                    }
                }
            }
        }
        ensure!(
            made > 0,
            "no chat in {} passes the length filters of {}; loosen them, as with --set \
             conversation.max-total-tokens=8192",
            data.name(),
            self.task
        );
        Ok(notes)
    }

    fn turns_of(&self, row: &Row) -> Result<Vec<Message>> {
        let mut chat = self.fields.require(row, "messages")?;
        // A spreadsheet holds the list as text.
        if let Some(list) = chat
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
        {
            chat = list;
        }
        read_turns(&chat).with_context(|| {
            format!(
                "{}: the chat must be a list of turns with `role` and `content`, or `from` and \
                 `value`",
                row.place
            )
        })
    }

    fn requests_of(
        &self,
        id: &str,
        turns: &[Message],
        filters: &Conversation,
        output_length: Option<u64>,
    ) -> Result<Vec<Sample>> {
        let tokenizer = self.needed_tokenizer()?;
        let opening = turns
            .iter()
            .take_while(|turn| turn.role == "system")
            .count();
        let mut samples = Vec::new();
        for (place, reply) in turns.iter().enumerate().skip(1) {
            let (id, prompt) = match filters.turns {
                TurnSelection::First if place == opening + 1 => {
                    (id.to_owned(), self.opening(&turns[..place]))
                }
                TurnSelection::Every if reply.role == "assistant" => {
                    (format!("{id}#{place}"), self.history(&turns[..place]))
                }
                _ => continue,
            };
            let input = tokenizer.count(&prompt)?;
            let output = output_length.map_or_else(|| tokenizer.count_text(&reply.text()), Ok)?;
            let long_enough = input >= filters.min_tokens
                && (output_length.is_some() || output >= filters.min_tokens.max(1));
            let within = |tokens, limit: Option<u64>| limit.is_none_or(|limit| tokens <= limit);
            if long_enough
                && within(input, filters.max_prompt_tokens)
                && within(input + output, filters.max_total_tokens)
            {
                let mut sample = self.sample(id, prompt, Some(input));
                sample.entry.max_tokens = output;
                samples.push(sample);
            }
        }
        Ok(samples)
    }

    /// A chat's requests, up to the first that is too long. The other filters judge its opening,
    /// since a turn that was left out would still be in the history of the next.
    fn session_of(
        &self,
        id: &str,
        row: &Row,
        turns: &[Message],
        filters: &Conversation,
        output_length: Option<u64>,
    ) -> Result<Option<Vec<Sample>>> {
        let tokenizer = self.needed_tokenizer()?;
        let mut samples = Vec::new();
        for (place, reply) in turns.iter().enumerate().skip(1) {
            if reply.role != "assistant" || turns[place - 1].role != "user" {
                continue;
            }
            let prompt = self.history(&turns[..place]);
            let input = tokenizer.count(&prompt)?;
            let output = output_length
                .map_or_else(|| tokenizer.count_text(&reply.text()), Ok)?
                .max(1);
            let opening = filters.min_tokens..=filters.max_prompt_tokens.unwrap_or(u64::MAX);
            let is_too_long = filters
                .max_total_tokens
                .is_some_and(|most| input + output > most);
            if samples.is_empty() && (is_too_long || !opening.contains(&input)) {
                break;
            }
            if is_too_long {
                self.remarks.add(Remark::ChatCut, row.number, "");
                break;
            }
            let mut sample = self.sample(format!("{id}#{place}"), prompt, Some(input));
            sample.entry.max_tokens = output;
            sample.entry.set_turn(samples.len());
            samples.push(sample);
        }
        Ok((!samples.is_empty()).then_some(samples))
    }

    /// `turns` are any system turns, and the one after them.
    fn opening(&self, turns: &[Message]) -> Prompt {
        let mut texts: Vec<String> = turns.iter().map(Message::text).collect();
        let first = texts.pop().unwrap_or_default();
        if texts.is_empty() {
            return self.prompt(first);
        }
        Builder {
            system: Some(&texts.join("\n\n")),
            ..*self
        }
        .prompt(first)
    }

    fn history(&self, turns: &[Message]) -> Prompt {
        let mut messages = turns.to_vec();
        if let Some(system) = self.system
            && turns.iter().all(|turn| turn.role != "system")
        {
            messages.insert(0, Message::new("system", system));
        }
        match self.api {
            Api::Chat => Prompt::chat(messages),
            Api::Completions => {
                let line = |turn: &Message| format!("{}: {}\n\n", turn.role, turn.text());
                Prompt::text(String::from_iter(messages.iter().map(line)) + "assistant:")
            }
        }
    }
}

fn read_turns(chat: &Value) -> Option<Vec<Message>> {
    let turn = |turn: &Value| {
        let role = match turn["role"].as_str().or(turn["from"].as_str())? {
            "human" | "user" => "user",
            "system" | "developer" => "system",
            _ => "assistant",
        };
        let text = turn["content"].as_str().or(turn["value"].as_str())?;
        Some(Message::new(role, text))
    };
    chat.as_array()?.iter().map(turn).collect()
}
