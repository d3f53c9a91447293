//! A cell: one task, size, backend and load.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

    /// The same task at the same size.
    pub fn same_work(&self, other: &Cell) -> bool {
        self.task == other.task && self.length == other.length && self.output_length == other.output_length
    }

    /// Equal but for the backend.
    pub fn same_conditions(&self, other: &Cell) -> bool {
        self.same_work(other) && self.load == other.load && self.cache == other.cache
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} ({})", self.work_label(), self.backend, self.load_label())
    }
}

/// A count with its noun, whose plural takes an s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn size_label(tokens: u64) -> String {
    match tokens {
        1.. if tokens.is_multiple_of(1 << 20) => format!("{}m", tokens >> 20),
        1.. if tokens.is_multiple_of(1 << 10) => format!("{}k", tokens >> 10),
        _ => tokens.to_string(),
    }
}

/// With neither a concurrency nor a rate, every request leaves at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
}

/// A departure from Poisson arrivals, or from refilling each slot as it comes free.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shape {
    Even,
    Gamma { burstiness: f64 },
    Ramp { to: f64, exponential: bool },
    Batch,
}

impl Load {
    pub fn concurrent(concurrency: u32) -> Load {
        Load { concurrency: Some(concurrency), ..Load::default() }
    }

    pub fn is_batch(&self) -> bool {
        self.shape == Some(Shape::Batch)
    }

    /// Orders loads from light to heavy.
    pub fn weight(&self) -> f64 {
        self.rate.or(self.concurrency.map(f64::from)).unwrap_or(f64::INFINITY)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(rate) = self.rate else {
            return match self.concurrency {
                Some(size) if self.is_batch() => write!(f, "batch {size}"),
                Some(concurrency) => write!(f, "c={concurrency}"),
                None => f.write_str("all at once"),
            };
        };
        match self.shape {
            Some(Shape::Ramp { to, .. }) => write!(f, "{rate} to {to}/s")?,
            Some(Shape::Even) => write!(f, "{rate}/s even")?,
            Some(Shape::Gamma { burstiness }) => write!(f, "{rate}/s gamma {burstiness}")?,
            _ => write!(f, "{rate}/s")?,
        }
        self.concurrency.map_or(Ok(()), |cap| write!(f, " cap {cap}"))
    }
}

/// What is done about the server's prefix cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// Keep requests from sharing cache entries, by the engine's own harmless means
    #[default]
    Cold,
    /// Send the prompts once before timing them
    Warm,
    /// Reset the server's cache before each timed pass
    Flush,
    /// Start each prompt with a seeded prefix, the same on every backend
    Nonce,
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cache::Cold => "cold",
            Cache::Warm => "warm",
            Cache::Flush => "flush",
            Cache::Nonce => "nonce",
        })
    }
}
