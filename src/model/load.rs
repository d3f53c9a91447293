//! A load: when the requests of a pass leave.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredLoad", into = "StoredLoad")]
pub enum Load {
    #[default]
    AllAtOnce,
    /// This many requests are kept in flight.
    Concurrent(u32),
    /// This many leave together, when all of the batch before have ended.
    Batches(u32),
    /// Requests leave on a schedule, however fast they are answered, with at most `cap` in flight.
    Rate {
        per_second: f64,
        arrivals: Arrivals,
        cap: Option<u32>,
    },
    /// Requests leave when a trace says, `speedup` times as fast, with at most `cap` in flight.
    Trace { speedup: f64, cap: Option<u32> },
    /// A later release stored this load.
    Unknown {
        concurrency: Option<u32>,
        rate: Option<f64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Arrivals {
    Poisson,
    Even,
    Gamma { burstiness: f64 },
    Ramp { to: f64, exponential: bool },
}

impl Load {
    /// The most requests in flight.
    pub fn concurrency(&self) -> Option<u32> {
        match *self {
            Load::AllAtOnce => None,
            Load::Concurrent(count) | Load::Batches(count) => Some(count),
            Load::Rate { cap, .. } | Load::Trace { cap, .. } => cap,
            Load::Unknown { concurrency, .. } => concurrency,
        }
    }

    pub fn rate(&self) -> Option<f64> {
        match *self {
            Load::Rate { per_second, .. } => Some(per_second),
            Load::Unknown { rate, .. } => rate,
            Load::AllAtOnce | Load::Concurrent(_) | Load::Batches(_) | Load::Trace { .. } => None,
        }
    }

    pub fn speedup(&self) -> Option<f64> {
        match *self {
            Load::Trace { speedup, .. } => Some(speedup),
            _ => None,
        }
    }

    /// Whether requests leave at set times, however fast they are answered.
    pub fn is_scheduled(&self) -> bool {
        self.rate().or(self.speedup()).is_some()
    }

    /// Orders loads from light to heavy. Beside rates, a load without one is `--rate inf`.
    pub fn rank(&self) -> (bool, u64) {
        // The bits of positive numbers are in the numbers' own order.
        (!self.is_scheduled(), self.weight().to_bits())
    }

    fn weight(&self) -> f64 {
        self.rate()
            .or(self.speedup())
            .or(self.concurrency().map(f64::from))
            .unwrap_or(f64::INFINITY)
    }
}

// A rate is never NaN, since neither flags nor JSON can give one.
impl Eq for Load {}

impl Hash for Load {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.concurrency(), self.rate().map(f64::to_bits)).hash(state);
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Load::AllAtOnce => f.write_str("all at once"),
            Load::Concurrent(count) => write!(f, "c={count}"),
            Load::Batches(size) => write!(f, "batch {size}"),
            Load::Trace { speedup, cap: None } => write!(f, "replay {speedup}x"),
            Load::Trace {
                speedup,
                cap: Some(cap),
            } => write!(f, "replay {speedup}x cap {cap}"),
            Load::Unknown { .. } => write!(f, "unknown load of {}", self.weight()),
            Load::Rate {
                per_second: rate,
                arrivals,
                cap,
            } => {
                match arrivals {
                    Arrivals::Poisson => write!(f, "{rate}/s")?,
                    Arrivals::Even => write!(f, "{rate}/s even")?,
                    Arrivals::Gamma { burstiness } => write!(f, "{rate}/s gamma {burstiness}")?,
                    Arrivals::Ramp { to, .. } => write!(f, "{rate} to {to}/s")?,
                }
                match cap {
                    Some(cap) => write!(f, " cap {cap}"),
                    None => Ok(()),
                }
            }
        }
    }
}

/// A load as format 1 and our JSON have it.
#[derive(Serialize, Deserialize)]
struct StoredLoad {
    concurrency: Option<u32>,
    rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Value>,
}

impl From<Load> for StoredLoad {
    fn from(load: Load) -> StoredLoad {
        let shape = match load {
            Load::AllAtOnce
            | Load::Concurrent(_)
            | Load::Rate {
                arrivals: Arrivals::Poisson,
                ..
            } => None,
            Load::Batches(_) => Some(json!({"kind": "batch"})),
            Load::Rate { arrivals, .. } => Some(json!(arrivals)),
            Load::Trace { speedup, .. } => Some(json!({"kind": "trace", "speedup": speedup})),
            Load::Unknown { .. } => Some(json!({"kind": "unknown"})),
        };
        StoredLoad {
            concurrency: load.concurrency(),
            rate: load.rate(),
            shape,
        }
    }
}

impl From<StoredLoad> for Load {
    fn from(
        StoredLoad {
            concurrency,
            rate,
            shape,
        }: StoredLoad,
    ) -> Load {
        let unknown = Load::Unknown { concurrency, rate };
        match (concurrency, rate, shape) {
            (None, None, None) => Load::AllAtOnce,
            (Some(count), None, None) => Load::Concurrent(count),
            (Some(size), None, Some(shape)) if shape["kind"] == "batch" => Load::Batches(size),
            (cap, None, Some(shape)) => match shape["speedup"].as_f64() {
                Some(speedup) if shape["kind"] == "trace" && speedup > 0.0 => {
                    Load::Trace { speedup, cap }
                }
                _ => unknown,
            },
            (cap, Some(per_second), None) => Load::Rate {
                per_second,
                arrivals: Arrivals::Poisson,
                cap,
            },
            (cap, Some(per_second), Some(shape)) => match serde_json::from_value(shape) {
                Ok(arrivals) => Load::Rate {
                    per_second,
                    arrivals,
                    cap,
                },
                Err(_) => unknown,
            },
        }
    }
}
