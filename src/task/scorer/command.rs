//! A user's own scorer: a command that reads a JSON line for each answer, and writes a line with
//! its score.

use std::io::{Read, Seek, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::case::Case;
use crate::process::{Group, shell};
use crate::wording::counted;
use crate::{runtime, secret};

const TIME_LIMIT: Duration = Duration::from_secs(3600);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

pub fn score(command: &str, cases: &[Case]) -> Result<Vec<f64>> {
    let [mut input, mut output] = [tempfile::tempfile()?, tempfile::tempfile()?];
    for Case { answer, text, .. } in cases {
        let reference = answer.reference;
        let mut line = json!({
            "id": answer.sample,
            "output": answer.output,
            "answer": text,
            "reference": reference.answer,
            "original": reference.original,
        });
        if !answer.calls.is_empty() {
            line["tool_calls"] = json!(answer.calls);
        }
        input.write_all(format!("{line}\n").as_bytes())?;
    }
    input.rewind()?;
    let mut child = shell(command);
    child.stdin(input).stdout(output.try_clone()?);
    let start = Instant::now();
    let too_much = || {
        output
            .metadata()
            .is_ok_and(|written| written.len() > MAX_OUTPUT_BYTES)
    };
    let status = Group::start(child)?
        .wait_unless(|| runtime::interrupted() || start.elapsed() > TIME_LIMIT || too_much());
    let status = status.with_context(|| {
        format!("the scorer `{command}` was stopped; it may take an hour and write 64 MiB")
    })?;
    ensure!(
        status.success(),
        "the scorer `{command}` failed ({status}); try it by hand on a line of JSON"
    );

    let mut text = String::new();
    output.rewind()?;
    output
        .read_to_string(&mut text)
        .with_context(|| format!("cannot read what the scorer `{command}` wrote"))?;
    let lines: Vec<&str> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    ensure!(
        lines.len() == cases.len(),
        "the scorer `{command}` wrote {} for {}; write one for each",
        counted(lines.len() as u64, "line"),
        counted(cases.len() as u64, "answer")
    );
    let read = |line: &&str| {
        let value: Value = serde_json::from_str(line).unwrap_or_default();
        let value = value.get("score").unwrap_or(&value);
        let score = value
            .as_f64()
            .or(value.as_bool().map(f64::from))
            .filter(|score| (0.0..=1.0).contains(score));
        score.with_context(|| {
            format!(
                "the scorer `{command}` wrote `{:.80}`; write a number from 0 to 1, or \
                 {{\"score\": NUMBER}}",
                secret::scrub(line)
            )
        })
    };
    lines.iter().map(read).collect()
}
