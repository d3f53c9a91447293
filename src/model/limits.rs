//! The limits that a gate, and goodput, hold a run to.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Gate limits")]
pub struct Limits {
    /// The loss of score that a pass rules out [default: 5]
    #[arg(long, value_name = "POINTS", value_parser = percent)]
    pub max_score_drop: Option<f64>,
    /// The loss of throughput, or rise of median TTFT or TPOT, that a pass rules out
    #[arg(long, value_name = "PERCENT", value_parser = non_negative)]
    pub max_slowdown: Option<f64>,
    /// How many samples of a cell may diverge; needs logprobs
    #[arg(long, value_name = "N")]
    pub max_diverged: Option<u64>,
    /// A floor on each cell's mean score; works on a single backend
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub min_score: Option<f64>,
    /// How far speed may drift between runs that did not take turns
    #[arg(long, value_name = "PERCENT", value_parser = non_negative)]
    pub drift: Option<f64>,
    /// The largest logprob shift that still counts as a tie [default: 0.5]
    #[arg(long, value_name = "NATS", value_parser = non_negative)]
    pub tolerance: Option<f64>,
}

impl Limits {
    /// These limits, with `fallback`'s where they say nothing.
    pub fn or(self, fallback: Limits) -> Limits {
        Limits {
            max_score_drop: self.max_score_drop.or(fallback.max_score_drop),
            max_slowdown: self.max_slowdown.or(fallback.max_slowdown),
            max_diverged: self.max_diverged.or(fallback.max_diverged),
            min_score: self.min_score.or(fallback.min_score),
            drift: self.drift.or(fallback.drift),
            tolerance: self.tolerance.or(fallback.tolerance),
        }
    }

    pub fn need_a_baseline(&self) -> bool {
        self.max_score_drop.is_some() || self.max_slowdown.is_some() || self.max_diverged.is_some()
    }

    /// On the scale of scores, 0 to 1.
    pub fn score_drop(&self) -> f64 {
        self.max_score_drop.unwrap_or(5.0) / 100.0
    }

    pub fn tie_tolerance(&self) -> f64 {
        self.tolerance.unwrap_or(0.5)
    }
}

pub fn non_negative(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|n: &f64| n.is_finite() && *n >= 0.0).ok_or("give a number, 0 or more".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    non_negative(text).ok().filter(|n| *n <= 100.0).ok_or("give a number from 0 to 100".into())
}

/// Bounds in milliseconds, written `ttft:500,tpot:50,e2e:4000`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LatencyLimits {
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
}

impl FromStr for LatencyLimits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut limits = LatencyLimits::default();
        for part in text.split(',') {
            let (name, value) = part.split_once([':', '=']).unwrap_or((part, ""));
            let slot = match name.trim() {
                "ttft" => &mut limits.ttft_ms,
                "tpot" => &mut limits.tpot_ms,
                "e2e" | "e2el" => &mut limits.e2e_ms,
                _ => return Err("write limits in milliseconds, as in ttft:500,tpot:50,e2e:4000".into()),
            };
            *slot = Some(non_negative(value).map_err(|advice| format!("after `{name}:`, {advice}"))?);
        }
        Ok(limits)
    }
}
