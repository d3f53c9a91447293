//! A row of a recorded trace, as Mooncake or Azure writes it.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::model::plain_text;
use crate::task::dataset::Row;

const INPUT: [&str; 2] = ["input_length", "ContextTokens"];
const OUTPUT: [&str; 2] = ["output_length", "GeneratedTokens"];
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
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub hash_ids: Vec<u64>,
}

impl TraceRow {
    pub fn read(row: &Row, block_tokens: u64) -> Result<TraceRow> {
        for columns in [INPUT, OUTPUT] {
            if row.filled(&columns).is_none() {
                return Err(row.lacks(&columns, "give a trace in Mooncake's or Azure's form"));
            }
        }
        read_fields(row, block_tokens).with_context(|| row.place.clone())
    }
}

fn read_fields(row: &Row, block_tokens: u64) -> Result<TraceRow> {
    let timestamp = row.filled(&["timestamp"]);
    let date_ms = timestamp.and_then(Value::as_str).and_then(date_ms);
    let (input_tokens, hash_ids) = (tokens(row, INPUT)?, hash_ids(row)?);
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
                ", or a date such as 2023-11-16 18:15:46.68",
            )?,
        },
        is_dated: date_ms.is_some(),
        delay_ms: milliseconds(row, "delay", "")?,
        session: row.filled(&["session_id"]).map(|_| row.id(&["session_id"])),
        input_tokens,
        output_tokens: tokens(row, OUTPUT)?,
        hash_ids,
    })
}

/// CSV holds numbers as text.
fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

fn tokens(row: &Row, columns: [&str; 2]) -> Result<u64> {
    let value = row.filled(&columns).unwrap_or(&Value::Null);
    match number(value) {
        Some(count @ 1.0..=MOST_TOKENS) if count.fract() == 0.0 => Ok(count as u64),
        _ => bail!(
            "the row's `{}` is {:.40}; give a whole number of tokens from 1 to {MOST_TOKENS}",
            columns[usize::from(!row.has_column(&columns[..1]))],
            plain_text(value)
        ),
    }
}

fn milliseconds(row: &Row, column: &str, or_else: &str) -> Result<Option<f64>> {
    let Some(value) = row.filled(&[column]) else {
        return Ok(None);
    };
    match number(value) {
        Some(ms @ 0.0..=MOST_MS) => Ok(Some(ms)),
        _ => bail!(
            "the row's `{column}` is {:.40}; give milliseconds from 0 up{or_else}",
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
