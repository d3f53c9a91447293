//! Checks lengths against a backend's window. Servers differ in what they do about an overflow, and
//! some say nothing.

use anyhow::{Result, bail, ensure};

use crate::model::{BackendInfo, SampleEntry};
use crate::store::Run;

pub fn smallest(backends: &[BackendInfo]) -> Option<u64> {
    backends
        .iter()
        .flat_map(|info| [info.context, info.max_prompt])
        .flatten()
        .min()
}

pub fn check(run: &Run, backend: &BackendInfo) -> Result<()> {
    let Some(window) = backend.context else {
        return Ok(());
    };
    let name = &backend.name;
    for planned in run
        .manifest
        .cells
        .iter()
        .filter(|planned| planned.cell.backend == *name)
    {
        let (work, workload) = (
            planned.cell.work_label(),
            &run.manifest.workloads[planned.workload],
        );
        let samples = &run.samples[planned.workload][..planned.samples as usize];
        let limit = samples
            .iter()
            .map(|sample| sample.max_tokens)
            .max()
            .unwrap_or(0);
        let limit_flag = if workload.forced {
            "--output-len"
        } else {
            "--max-tokens"
        };
        ensure!(
            limit < window || workload.whole_messages,
            "{work}: the output limit of {limit} tokens leaves no room for a prompt in {name}'s \
             window of {window}; lower {limit_flag}"
        );

        let is_over = |sample: &&SampleEntry| {
            sample.max_tokens >= window
                || sample.prompt_tokens.is_some_and(|tokens| {
                    tokens + sample.max_tokens > window
                        || backend.max_prompt.is_some_and(|most| tokens >= most)
                })
        };
        let Some(longest) = samples
            .iter()
            .filter(is_over)
            .max_by_key(|sample| sample.prompt_tokens)
        else {
            continue;
        };
        let remedy = match (workload.length, workload.forced) {
            (Some(_), true) => "lower --input-len or --output-len".into(),
            (Some(_), false) => "lower --lengths".into(),
            (None, true) if workload.sessions => {
                format!("end chats earlier with --set conversation.max-total-tokens={window}")
            }
            (None, true) if longest.at_ms().is_some() => format!(
                "give the backend context={window}, and pass --skip-bad-rows to leave such rows \
                 out"
            ),
            (None, _) if workload.label_free => format!(
                "lower the row's own limit or else {limit_flag}, or pass --skip-bad-rows to leave \
                 such requests out"
            ),
            (None, _) => format!("lower {limit_flag}, or pass --truncate to cut their middle"),
        };
        bail!(
            "{work}: {} of {} samples are over the window of {name}, {window} tokens{}; sample {} \
             has {} and an output limit of {}. Serve a longer window, or {remedy}",
            samples.iter().filter(is_over).count(),
            samples.len(),
            backend
                .max_prompt
                .map_or_else(String::new, |most| format!(" (prompts under {most})")),
            longest.id,
            longest.prompt_tokens.unwrap_or(0),
            longest.max_tokens,
        );
    }
    Ok(())
}
