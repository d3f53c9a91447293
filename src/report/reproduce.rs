//! The shell commands that make a report's runs again, for someone who has only the report.

use std::path::Path;

use super::text::quoted;
use crate::analysis::Findings;
use crate::config;
use crate::model::Limits;
use crate::secret::HIDDEN;
use crate::store::Run;
use crate::task;

/// No line of TOML is a bare word, but one of a launch command could be a usual one.
const END_OF_FILE: &str = "END_OF_SUITE";

pub fn commands(findings: &Findings) -> Vec<String> {
    let (mut lines, mut folders) = (Vec::new(), Vec::new());
    let runs = findings.runs();
    for (place, run) in runs.iter().enumerate() {
        let Some(command) = &run.run().manifest.command else {
            continue;
        };
        let mut words = shlex::split(command).unwrap_or_default();
        folders.push(value_of("--out", &words).unwrap_or("RUN".into()));
        let file = if place + 1 < runs.len() {
            "reproduce-baseline.toml"
        } else {
            "reproduce.toml"
        };
        lines.extend(other_files(run.run()));
        match (suite_word(run.run(), &words), config::as_suite(run.run())) {
            (Some(word), Ok(suite)) => {
                words[word] = file.into();
                lines.push(format!(
                    "cat > {file} <<'{END_OF_FILE}'\n{suite}{END_OF_FILE}"
                ));
                lines.push(Vec::from_iter(words.iter().map(|word| quoted(word))).join(" "));
            }
            _ => lines.push(command.clone()),
        }
    }
    let limits = findings.compared.given_limits;
    if findings.compared.verdict.is_some()
        && limits != Limits::default()
        && folders.len() == runs.len()
    {
        lines.push(gate_command(&folders, limits));
    }
    if lines.iter().any(|line| line.contains(HIDDEN)) {
        lines.insert(0, format!("# Put your own values where it says {HIDDEN}."));
    }
    lines
}

fn value_of(flag: &str, words: &[String]) -> Option<String> {
    for (place, word) in words.iter().enumerate() {
        match word.split_once('=') {
            Some((name, value)) if name == flag => return Some(value.into()),
            None if word == flag => return words.get(place + 1).cloned(),
            _ => {}
        }
    }
    None
}

/// Which word of `paribench run` names a suite file.
fn suite_word(run: &Run, words: &[String]) -> Option<usize> {
    if words.get(1)? != "run" {
        return None;
    }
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

fn gate_command(folders: &[String], limits: Limits) -> String {
    let mut line = String::from("paribench gate");
    for folder in folders {
        line += &format!(" {}", quoted(folder));
    }
    for (name, value) in serde_json::json!(limits).as_object().into_iter().flatten() {
        if !value.is_null() {
            line += &format!(" --{name} {}", value.to_string().trim_matches('"'));
        }
    }
    line
}
