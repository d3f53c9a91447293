//! A row of a recorded trace, in one of the known forms.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::model::plain_text;
use crate::task::dataset::Row;
use serde::Deserialize;
use std::num::NonZeroU32;

/// What one form's makers say of its columns.
pub struct TraceForm {
    /// A column that only this form has, among those that follow it in `FORMS`.
    mark: &'static str,
    input: &'static str,
    output: &'static str,
    /// The unit of a time that is a number. Azure's are dates.
    unit: Option<TimeUnit>,
    block_tokens: u64,
    /// The column that names the chat to which a row belongs.
    session: Option<&'static str>,
    /// A request that failed is recorded with no tokens.
    records_failures: bool,
}

/// AIPerf writes this form too, and adds `session_id` and `delay`.
const MOONCAKE: TraceForm = TraceForm {
    mark: "input_length",
    input: "input_length",
    output: "output_length",
    unit: Some(TimeUnit::Ms),
    block_tokens: 512,
    session: Some("session_id"),
    records_failures: false,
};
const BAILIAN: TraceForm = TraceForm {
    mark: "chat_id",
    unit: Some(TimeUnit::S),
    block_tokens: 16,
    session: Some("parent_chat_id"),
    ..MOONCAKE
};
const AZURE: TraceForm = TraceForm {
    mark: "ContextTokens",
    input: "ContextTokens",
    output: "GeneratedTokens",
    unit: None,
    ..MOONCAKE
};
const BURST_GPT: TraceForm = TraceForm {
    mark: "Request tokens",
    input: "Request tokens",
    output: "Response tokens",
    unit: Some(TimeUnit::S),
    session: None,
    records_failures: true,
    ..MOONCAKE
};
const FORMS: [&TraceForm; 4] = [&BAILIAN, &MOONCAKE, &AZURE, &BURST_GPT];

/// What the user says of a trace, over what its form does.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TraceFormat {
    block_tokens: Option<NonZeroU32>,
    pub time_unit: Option<TimeUnit>,
    pub turns: Option<TurnLengths>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
}

/// What the length of a session's later turn counts.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TurnLengths {
    Whole,
    New,
}

const MOST_TOKENS: f64 = 1e7;
/// This is room for Unix milliseconds.
const MOST_MS: f64 = 1e13;

pub struct TraceRow {
    pub place: String,
    pub number: usize,
    pub timestamp_ms: Option<f64>,
    /// Its time is a date, and not a count of milliseconds.
    pub is_dated: bool,
    pub delay_ms: Option<f64>,
    pub session: Option<String>,
    /// Where each turn names the one before it, the name by which a later one knows this.
    pub own_name: Option<String>,
    /// Its form says milliseconds, and no one else has.
    pub is_in_usual_ms: bool,
    pub block_tokens: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub hash_ids: Vec<u64>,
}

impl TraceRow {
    /// `None` for the record of a request that failed.
    pub fn read(row: &Row, format: TraceFormat) -> Result<Option<TraceRow>> {
        const REMEDY: &str =
            "give a trace in the form of Mooncake, AIPerf, Bailian, Azure or BurstGPT";
        let Some(form) = FORMS.into_iter().find(|form| row.has_column(&[form.mark])) else {
            return Err(row.lacks(&[MOONCAKE.input, AZURE.input, BURST_GPT.input], REMEDY));
        };
        for column in [form.input, form.output] {
            let value = row
                .filled(&[column])
                .ok_or_else(|| row.lacks(&[column], REMEDY))?;
            if form.records_failures && number(value) == Some(0.0) {
                return Ok(None);
            }
        }
        read_fields(row, form, format)
            .map(Some)
            .with_context(|| row.place.clone())
    }
}

fn read_fields(row: &Row, form: &TraceForm, format: TraceFormat) -> Result<TraceRow> {
    let block_tokens = format
        .block_tokens
        .map_or(form.block_tokens, |tokens| tokens.get().into());
    let unit = format.time_unit.or(form.unit);
    let name_in = |column: &str| row.filled(&[column]).map(|_| row.id(&[column]));
    let own_name = name_in("chat_id");
    let timestamp = row.filled(&["timestamp"]);
    let date_ms = timestamp.and_then(Value::as_str).and_then(date_ms);
    let (input_tokens, hash_ids) = (tokens(row, form.input)?, hash_ids(row)?);
    let blocks = input_tokens.div_ceil(block_tokens);
    ensure!(
        hash_ids.len() as u64 <= blocks,
        "the row has {} hash_ids, but {input_tokens} tokens fill only {blocks} blocks of \
         {block_tokens}; if the trace's blocks are smaller, pass --set trace.block-tokens=N",
        hash_ids.len()
    );
    Ok(TraceRow {
        place: row.place.clone(),
        number: row.number,
        timestamp_ms: match date_ms {
            Some(ms) => Some(ms),
            None => milliseconds(
                row,
                "timestamp",
                unit,
                ", or a date such as 2023-11-16 18:15:46.68",
            )?,
        },
        is_dated: date_ms.is_some(),
        delay_ms: milliseconds(row, "delay", unit.or(MOONCAKE.unit), "")?,
        // A first turn has the parent -1.
        session: form
            .session
            .and_then(name_in)
            .filter(|name| own_name.is_none() || name != "-1"),
        own_name,
        is_in_usual_ms: date_ms.is_none() && format.time_unit.is_none() && unit == MOONCAKE.unit,
        block_tokens,
        input_tokens,
        output_tokens: tokens(row, form.output)?,
        hash_ids,
    })
}

/// CSV holds numbers as text.
fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

fn tokens(row: &Row, column: &str) -> Result<u64> {
    let value = row.filled(&[column]).unwrap_or(&Value::Null);
    let text = value.as_str().unwrap_or_default().trim();
    ensure!(
        !text.ends_with(".000"),
        "the row's `{column}` is {text:.40}, where the point may mark thousands; write it without \
         one"
    );
    match number(value) {
        Some(count @ 1.0..=MOST_TOKENS) if count.fract() == 0.0 => Ok(count as u64),
        _ => bail!(
            "the row's `{}` is {:.40}; give a whole number of tokens from 1 to {MOST_TOKENS}",
            column,
            plain_text(value)
        ),
    }
}

fn milliseconds(
    row: &Row,
    column: &str,
    unit: Option<TimeUnit>,
    or_else: &str,
) -> Result<Option<f64>> {
    let Some(value) = row.filled(&[column]) else {
        return Ok(None);
    };
    let in_ms = |count: f64| match unit {
        Some(TimeUnit::S) => Ok(count * 1000.0),
        Some(TimeUnit::Ms) => Ok(count),
        Some(TimeUnit::Us) => Ok(count / 1000.0),
        None => bail!(
            "the row's `{column}` is a number, where this form has a date; save it as a date, or \
             say its unit, as in --set trace.time-unit=s"
        ),
    };
    match number(value).map(in_ms).transpose()? {
        Some(ms @ 0.0..=MOST_MS) => Ok(Some(ms)),
        _ => bail!(
            "the row's `{column}` is {:.40}; give a time from 0 up{or_else}",
            plain_text(value)
        ),
    }
}

/// A date with no offset is taken as UTC, since only differences matter.
fn date_ms(text: &str) -> Option<f64> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return None;
    }
    let instant = match text.parse::<jiff::Timestamp>() {
        Ok(instant) => instant,
        Err(_) => TimeZone::UTC.to_timestamp(text.parse().ok()?).ok()?,
    };
    Some(instant.as_microsecond() as f64 / 1000.0)
}

fn hash_ids(row: &Row) -> Result<Vec<u64>> {
    let Some(value) = row.filled(&["hash_ids"]) else {
        return Ok(Vec::new());
    };
    let in_text: Option<Value> = value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    let list = in_text.as_ref().unwrap_or(value).as_array();
    // Hashes are often written signed.
    let read = |id: &Value| id.as_u64().or(id.as_i64().map(i64::cast_unsigned));
    let ids = list.and_then(|ids| ids.iter().map(read).collect());
    ids.with_context(|| {
        let shown = plain_text(value);
        format!("the row's `hash_ids` is {shown:.40}; give a list of whole numbers")
    })
}
