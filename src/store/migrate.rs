//! Brings the folders of earlier releases up to date as they are read. No other code knows an old
//! form.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::files::{BASELINE, MANIFEST};
use super::tokens::Tokenizations;
use crate::backend;
use crate::model::{Api, CountSource, Response};
use crate::model::{
    Cache, Extent, Manifest, Origin, Pass, PlannedCell, REVISION, SampleEntry, Split, Tokenized,
    Workload,
};

/// The keys of revision 0 that are stored in another form now.
const OLD_KEYS: [&str; 5] = ["logprobs", "kl", "one_pass", "equal_work", "setups"];

/// The first difference between two servers' tokenizations of one prompt.
#[derive(Deserialize)]
pub struct Setup {
    workload: usize,
    sample: String,
    backends: [String; 2],
    #[serde(flatten)]
    split: Split,
    /// The text of each side's ids, taken together.
    texts: [Option<String>; 2],
}

/// Takes the old keys out of `stored`, from which `manifest` was read. Returns what belongs in
/// another file.
pub fn manifest(manifest: &mut Manifest, stored: &mut Value) -> Result<Vec<Setup>> {
    if manifest.revision > 0 {
        return Ok(Vec::new());
    }
    manifest.revision = REVISION;
    let flags = &stored["suite"];
    manifest.token_ids = flags["token-ids"] == true;
    manifest.temperature = flags["temperature"].as_f64().unwrap_or(0.0);
    manifest.stagger_s = flags["stagger"].as_f64().unwrap_or(0.0) / 1000.0;
    if manifest.origin != Origin::Baseline {
        manifest.gate = flags["gate"] == true;
        manifest.baseline = flags["baseline"]
            .as_str()
            .map(|path| baseline_at(path, &manifest.created));
    }
    if stored["nonce_seed"].is_null() {
        manifest.nonce_seed = manifest.seed;
    }
    for info in &mut manifest.backends {
        if info.engine.is_some() {
            info.capabilities = Some(backend::capabilities(info));
        }
    }
    for planned in &mut manifest.cells {
        if let Some(workload) = manifest.workloads.get(planned.workload)
            && planned.extent() != Extent::Unplanned
        {
            planned.passes = passes(stored, workload, planned);
        }
    }
    workloads(manifest, stored);
    let setups = Option::deserialize(&stored["setups"])?;
    if let Value::Object(keys) = stored {
        keys.retain(|key, _| !OLD_KEYS.contains(&key.as_str()));
    }
    Ok(setups.unwrap_or_default())
}

/// Revision 0 did not say what its samples were, and left stop strings to us by a key of the task.
fn workloads(manifest: &mut Manifest, stored: &mut Value) {
    let has_count = !stored["suite"]["samples"].is_null();
    for (place, workload) in manifest.workloads.iter_mut().enumerate() {
        let is_whole =
            workload.data == "imported" || (!has_count && !workload.data.starts_with("hf:"));
        workload.is_draw = workload.data == "generated" || !is_whole;
        workload.is_private = workload.label_free && workload.data != "generated";
        let keys = stored["workloads"]
            .get_mut(place)
            .and_then(Value::as_object_mut);
        let stops_late = keys
            .and_then(|keys| keys.shift_remove("stop_after_reasoning"))
            .is_some();
        for planned in manifest
            .cells
            .iter_mut()
            .filter(|planned| planned.workload == place)
        {
            planned.thinks = stops_late && workload.api == Api::Chat;
        }
    }
}

/// Revision 0 counted chunks as tokens where nothing else had counted them.
pub fn response(mut response: Response) -> Response {
    if response.usage.output_source == CountSource::Chunks {
        response.usage.output_tokens = None;
    }
    response
}

/// Revision 0 kept no copy of its baseline. The original serves, unless a later one has taken its
/// place.
fn baseline_at(path: &str, run_created: &str) -> PathBuf {
    let bytes = std::fs::read(Path::new(path).join(MANIFEST)).unwrap_or_default();
    match serde_json::from_slice::<Manifest>(&bytes) {
        Ok(baseline) if *baseline.created <= *run_created => path.into(),
        _ => BASELINE.into(),
    }
}

/// Revision 0 had switches for the whole run.
fn passes(stored: &Value, workload: &Workload, planned: &PlannedCell) -> Vec<Pass> {
    let is_natural = !workload.forced;
    let one_pass = stored["one_pass"] == true
        && is_natural
        && !workload.whole_messages
        && planned.requests.is_some();
    let mut passes = Vec::new();
    for (pass, is_planned) in [
        (Pass::WARM_UP, true),
        (Pass("prime"), planned.cell.cache == Cache::Warm),
        (Pass::NATURAL, stored["equal_work"] == true && is_natural),
        (Pass::TIMED, !one_pass),
        (Pass::KL, stored["kl"] == true),
        (Pass::LEFTOVERS, one_pass),
        (Pass::LOGPROBS, stored["logprobs"] == true && is_natural),
        (Pass::PROFILE, stored["suite"]["profile"] == true),
    ] {
        if is_planned {
            passes.push(pass);
        }
    }
    passes
}

/// Makes each setup part of a line of `prompt_ids.jsonl`.
pub fn setups(setups: Vec<Setup>, samples: &[Vec<SampleEntry>], lines: &mut Tokenizations) {
    for mut setup in setups {
        let mut entries = samples.get(setup.workload).into_iter().flatten();
        let Some(index) = entries.position(|entry| *entry.id == setup.sample) else {
            continue;
        };
        for (pieces, text) in setup.split.pieces.iter_mut().zip(setup.texts) {
            if pieces.is_empty() {
                pieces.extend(text);
            }
        }
        let [first, backend] = setup.backends;
        let known = lines.get(&backend, setup.workload, index as u32).cloned();
        lines.add_unstored(Tokenized {
            backend,
            workload: setup.workload,
            index: index as u32,
            from_first: Some((first, setup.split)),
            ..known.unwrap_or_default()
        });
    }
}
