//! The shell commands that make a report's runs again, for someone who has only the report.

use std::path::Path;

use crate::analysis::{Across, Comparisons, Findings};
use crate::report::wording::quoted;
use crate::secret::HIDDEN;
use crate::store::Run;
use crate::{config, task};

/// No line of TOML is a bare word, but one of a launch command could be a usual one.
const END_OF_FILE: &str = "END_OF_SUITE";

pub fn commands(findings: &Findings) -> Vec<String> {
    let (mut lines, mut folders) = (Vec::new(), Vec::new());
    let runs = findings.runs();
    for (place, run) in runs.iter().enumerate() {
        let Some(command) = &run.run().manifest.command else {
            continue;
        };
        lines.extend(other_files(run.run()));
        let words = shlex::split(command).unwrap_or_default();
        if words.get(1).is_none_or(|word| word != "run") {
            lines.push(command.clone());
            continue;
        }
        let is_baseline = place + 1 < runs.len();
        if is_baseline {
            lines.push("# The baseline, on its own build of the server:".into());
        }
        let folder = if is_baseline {
            "reproduce-baseline"
        } else {
            "reproduce"
        };
        lines.extend(run_again(
            run.run(),
            words,
            folder,
            folders.first().copied(),
        ));
        folders.push(folder);
    }
    if findings.is_comparison && folders.len() == runs.len() {
        lines.push(judge_again(&folders, &findings.compared));
    }
    if lines.iter().any(|line| line.contains(HIDDEN)) {
        lines.insert(0, format!("# Put your own values where it says {HIDDEN}."));
    }
    lines
}

/// The run's own command, with a suite file and folders that the reader will have.
fn run_again(
    run: &Run,
    mut words: Vec<String>,
    folder: &str,
    baseline: Option<&str>,
) -> Vec<String> {
    let mut lines = Vec::new();
    take_flag("--out", &mut words);
    take_flag("--shard", &mut words);
    let typed_baseline = take_flag("--baseline", &mut words);
    // Outside GitHub Actions this would be refused.
    words.retain(|word| word != "--github-summary");
    if let (Some(word), Ok(suite)) = (suite_word(run, &words), config::as_suite(run)) {
        words[word] = format!("{folder}.toml");
        lines.push(format!(
            "cat > {folder}.toml <<'{END_OF_FILE}'\n{suite}{END_OF_FILE}"
        ));
    }
    if run.manifest.suite["baseline"].is_string() {
        let name = match baseline {
            Some(folder) => folder.into(),
            None => {
                lines.push("# This needs the author's baseline.".into());
                typed_baseline.unwrap_or("BASELINE".into())
            }
        };
        words.extend(["--baseline".into(), name]);
    }
    words.extend(["--out".into(), folder.into()]);
    lines.push(Vec::from_iter(words.iter().map(|word| quoted(word))).join(" "));
    lines
}

/// Removes a flag from `words`, and returns its value.
fn take_flag(flag: &str, words: &mut Vec<String>) -> Option<String> {
    let place = words
        .iter()
        .position(|word| word.split('=').next() == Some(flag))?;
    match words.remove(place).split_once('=') {
        Some((_, value)) => Some(value.into()),
        None => (place < words.len()).then(|| words.remove(place)),
    }
}

/// Which word of `paribench run` names a suite file.
fn suite_word(run: &Run, words: &[String]) -> Option<usize> {
    if let Some(path) = run.manifest.suite["suite-file"].as_str() {
        let names_it = |word: &String| Path::new(path).ends_with(word.trim_start_matches("./"));
        return words
            .iter()
            .rposition(|word| !word.is_empty() && names_it(word));
    }
    // An exported baseline keeps no path.
    let first = words.get(2)?;
    (!first.starts_with('-') && task::suite_text(first).is_none()).then_some(2)
}

fn other_files(run: &Run) -> Option<String> {
    let mut names = Vec::new();
    for input in &run.manifest.inputs {
        names.push(
            input
                .path
                .file_name()?
                .to_string_lossy()
                .escape_debug()
                .to_string(),
        );
    }
    (!names.is_empty()).then(|| format!("# This needs the author's {}.", names.join(", ")))
}

fn judge_again(folders: &[&str], compared: &Comparisons) -> String {
    let command = if compared.verdict.is_some() {
        "gate"
    } else {
        "compare"
    };
    let mut line = format!("paribench {command} {}", folders.join(" "));
    let mut flags = serde_json::json!(compared.given_limits);
    if compared.across != Across::Backend {
        flags["across"] = serde_json::json!(compared.across);
    }
    for (name, value) in flags.as_object().into_iter().flatten() {
        if !value.is_null() {
            line += &format!(" --{name} {}", value.to_string().trim_matches('"'));
        }
    }
    line
}
