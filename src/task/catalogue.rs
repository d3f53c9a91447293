//! The task files, suite files and sample rows that are compiled into the binary.

use super::spec::{Task, same_name};
use crate::task::dataset::DataFile;

macro_rules! files {
    ($folder:literal, $ending:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../", $folder, "/", $name, $ending)))),*]
    };
}

pub const TASKS: &[(&str, &str)] = files!("tasks", ".toml":
    "instructcoder", "zeta", "editeval", "gsm8k",
    "passkey", "number-string", "kv-retrieval", "math-find", "math-calc", "code-run", "code-debug",
    "longbook-sum-eng", "longbook-qa-eng", "longbook-choice-eng", "longbook-qa-chn", "longdialogue-qa-eng",
    "niah-single-1", "niah-single-2", "niah-single-3", "niah-multikey-1", "niah-multikey-2", "niah-multikey-3",
    "niah-multivalue", "niah-multiquery", "variable-tracking", "common-words", "frequent-words", "recite", "ladder", "chats",
    "requests", "bfcl", "tool-calls", "json-schema", "images", "edits",
    "random", "shared-prefix", "sharegpt", "ultrachat", "trace", "custom"
);

pub const SUITES: &[(&str, &str)] = files!("tasks/suites", ".toml": "demo", "quick-parity", "quick-long-context", "parity", "long-context", "speculative", "quantisation");

const ROWS: &[(&str, &str)] = files!("data", ".jsonl": "instructcoder", "zeta", "chats");

pub fn task_text(name: &str) -> Option<&'static str> {
    let by_alias = || {
        TASKS
            .iter()
            .find(|(_, text)| toml::from_str(text).is_ok_and(|task: Task| task.answers_to(name)))
    };
    TASKS
        .iter()
        .find(|(own, _)| same_name(own, name))
        .or_else(by_alias)
        .map(|(_, text)| *text)
}

pub fn suite_text(name: &str) -> Option<&'static str> {
    SUITES
        .iter()
        .find(|(own, _)| same_name(own, name))
        .map(|(_, text)| *text)
}

pub fn bundled_rows(name: &str) -> Option<DataFile> {
    ROWS.iter()
        .find(|(own, _)| *own == name)
        .map(|(name, text)| DataFile::Bundled { name, text })
}
