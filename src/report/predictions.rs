//! Prediction files as InfiniteBench writes them, which `score` reads back.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::model::Run;
use crate::store::Prompts;

pub fn render(run: &Run) -> Result<String> {
    let prompts = Prompts::open(Path::new(&run.name))?;
    let mut lines = String::new();
    for (planned, record, score) in run.timed_records().filter(|(planned, record, _)| record.index < planned.samples) {
        let Some(entry) = run.sample(planned, record.index) else { continue };
        let reference = prompts.read(entry)?.reference.unwrap_or_default();
        let (cell, response) = (&record.cell, &record.response);
        let id = record
            .sample
            .parse::<u32>()
            .ok()
            .filter(|number| number.to_string() == record.sample)
            .map_or(json!(record.sample), |number| json!(number));
        let mut row = json!({
            "id": id, "prediction": response.output, "ground_truth": reference.answer, "score": score,
            "original": reference.original, "failure": response.failure, "finish_reason": response.finish,
            "task": cell.task, "length": cell.length, "backend": cell.backend, "load": cell.load, "round": record.round,
        });
        row.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, value| name == "score" || !value.is_null()));
        lines += &format!("{row}\n");
    }
    Ok(lines)
}
