//! A cell: one task, size, backend and load.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::load::Load;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub task: String,
    /// The window that generated prompts fill, or a speed workload's input length.
    pub length: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_length: Option<u64>,
    pub backend: String,
    pub load: Load,
    #[serde(default)]
    pub cache: Cache,
}

impl Cell {
    pub fn work_label(&self) -> String {
        match (self.length, self.output_length) {
            (Some(input), Some(output)) => format!("{} {input} in, {output} out", self.task),
            (Some(length), None) => format!("{} {}", self.task, size_label(length)),
            (None, Some(output)) => format!("{} {output} out", self.task),
            (None, None) => self.task.clone(),
        }
    }

    pub fn load_label(&self) -> String {
        match self.cache {
            Cache::Cold => self.load.to_string(),
            cache => format!("{}, {cache}", self.load),
        }
    }

    /// Its name without its backend.
    pub fn conditions_label(&self) -> String {
        format!("{} ({})", self.work_label(), self.load_label())
    }

    /// The same task at the same size.
    pub fn same_work(&self, other: &Cell) -> bool {
        self.task == other.task
            && self.length == other.length
            && self.output_length == other.output_length
    }

    /// The cell without its backend, which is what the cells of several backends have in common.
    pub fn conditions(&self) -> Cell {
        Cell {
            backend: String::new(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {} ({})",
            self.work_label(),
            self.backend,
            self.load_label()
        )
    }
}

pub fn size_label(tokens: u64) -> String {
    match tokens {
        1.. if tokens.is_multiple_of(1 << 20) => format!("{}m", tokens >> 20),
        1.. if tokens.is_multiple_of(1 << 10) => format!("{}k", tokens >> 10),
        _ => tokens.to_string(),
    }
}

/// What is done about the server's prefix cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    #[default]
    Cold,
    Warm,
    Flush,
    Nonce,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
