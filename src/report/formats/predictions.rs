//! Prediction files as InfiniteBench writes them, which `score` reads back.

use anyhow::Result;
use serde_json::{Value, json};

use crate::analysis::Findings;
use crate::model::{Record, Reference};
use crate::store::Prompts;

pub fn render(findings: &Findings) -> Result<String> {
    let run = findings.subject.run();
    let prompts = Prompts::open(&run.folder)?;
    let mut lines = String::new();
    for cell in run.cells() {
        for handle in cell.handles(cell.answer_pass()) {
            // Repeats that only fill a load are left out.
            let Some(entry) = cell.samples().get(handle.index as usize) else {
                continue;
            };
            let (record, score) = cell.scored_record(*handle)?;
            let reference = prompts.read(entry)?.reference.unwrap_or_default();
            let mut row = row(&record, &reference, score);
            if let Some(verdict) = findings.compared.verdict {
                row["gate_verdict"] = json!(verdict);
            }
            lines += &format!("{row}\n");
        }
    }
    Ok(lines)
}

fn row(record: &Record, reference: &Reference, score: Option<f64>) -> Value {
    let (cell, response) = (&record.cell, &record.response);
    let id = match record.sample.parse::<u32>() {
        Ok(number) if number.to_string() == record.sample => json!(number),
        _ => json!(record.sample),
    };
    let mut row = json!({
        "id": id,
        "prediction": response.output,
        "tool_calls": (!response.tool_calls.is_empty()).then_some(&response.tool_calls),
        "ground_truth": reference.answer,
        "score": score,
        "original": reference.original,
        "failure": response.failure,
        "finish_reason": response.finish,
        "task": cell.task,
        "length": cell.length,
        "backend": cell.backend,
        "load": cell.load,
        "round": record.round,
    });
    if let Value::Object(fields) = &mut row {
        fields.retain(|name, value| name == "score" || !value.is_null());
    }
    row
}
