//! The limits that a gate, and goodput, hold a run to.

use serde::{Deserialize, Serialize};

/// Each is unset unless it was asked for, since a gate's own limits stand over a run's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Limits {
    pub max_score_drop: Option<ScoreDrop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_kl: Option<KlLimit>,
    /// In percent.
    pub max_slowdown: Option<f64>,
    /// In percent of the baseline's throughput.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_speedup: Option<f64>,
    pub max_diverged: Option<u64>,
    /// In percent.
    pub min_score: Option<f64>,
    /// In percent.
    pub drift: Option<f64>,
    /// In nats.
    pub tolerance: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScoreDrop {
    Off,
    /// A significant loss fails, and too few samples leave the score unchecked.
    Significant,
    /// From 0 to 100.
    #[serde(untagged)]
    Points(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KlLimit {
    Off,
    /// Bias and noise, each against what the two sides' rounding allows.
    Auto,
    /// A multiple of the baseline's own noise.
    Floor,
    #[serde(untagged)]
    Nats(f64),
}

impl KlLimit {
    /// The least that `Floor` comes to. Float32 arithmetic in another order stays far below it.
    pub const LEAST_NATS: f64 = 1e-5;
    /// One prompt that is this many times over the limit fails by itself, if it is again when
    /// resent.
    pub const OUTLIER: f64 = 10.0;

    /// What `Auto` lets pass as rounding, however little the baseline has.
    pub const USUAL_ROUNDING: f64 = 0.003;

    /// Under `Auto`, a prompt is an outlier only at this many times the median KL.
    pub const OUTLIER_OVER_MEDIAN: f64 = 50.0;
}

impl Limits {
    pub const DEFAULT_SCORE_DROP: f64 = 5.0;
    pub const DEFAULT_TOLERANCE: f64 = 0.5;

    /// These limits, with `fallback`'s where they say nothing.
    pub fn or(self, fallback: Limits) -> Limits {
        Limits {
            max_score_drop: self.max_score_drop.or(fallback.max_score_drop),
            max_kl: self.max_kl.or(fallback.max_kl),
            max_slowdown: self.max_slowdown.or(fallback.max_slowdown),
            min_speedup: self.min_speedup.or(fallback.min_speedup),
            max_diverged: self.max_diverged.or(fallback.max_diverged),
            min_score: self.min_score.or(fallback.min_score),
            drift: self.drift.or(fallback.drift),
            tolerance: self.tolerance.or(fallback.tolerance),
        }
    }

    pub fn need_a_baseline(&self) -> bool {
        matches!(self.max_score_drop, Some(ScoreDrop::Points(_)))
            || self.checks_speed()
            || self.max_diverged.is_some()
            || self.checks_kl()
    }

    pub fn checks_speed(&self) -> bool {
        self.max_slowdown.is_some() || self.min_speedup.is_some()
    }

    pub fn checks_score(&self) -> bool {
        self.max_score_drop != Some(ScoreDrop::Off)
    }

    /// Whether a gate cannot pass until a loss of the headline score is ruled out.
    pub fn needs_score(&self) -> bool {
        matches!(self.max_score_drop, None | Some(ScoreDrop::Points(_)))
    }

    /// Whether any limit asks for a verdict. `drift` and `tolerance` only qualify others.
    pub fn ask_for_a_gate(&self) -> bool {
        self.need_a_baseline()
            || self.min_score.is_some()
            || self.max_score_drop == Some(ScoreDrop::Significant)
    }

    /// Unless KL is turned off by name, a gate expects both sides to compute the same.
    pub fn expects_same_model(&self) -> bool {
        self.max_kl != Some(KlLimit::Off)
    }

    /// Whether a check of KL was asked for, and so cannot be done without.
    pub fn checks_kl(&self) -> bool {
        matches!(
            self.max_kl,
            Some(KlLimit::Auto | KlLimit::Floor | KlLimit::Nats(_))
        )
    }

    pub fn score_drop_points(&self) -> f64 {
        match self.max_score_drop {
            Some(ScoreDrop::Points(points)) => points,
            Some(ScoreDrop::Off | ScoreDrop::Significant) | None => Limits::DEFAULT_SCORE_DROP,
        }
    }

    /// On the scale of scores, 0 to 1.
    pub fn score_drop(&self) -> f64 {
        self.score_drop_points() / 100.0
    }

    pub fn tie_tolerance(&self) -> f64 {
        self.tolerance.unwrap_or(Limits::DEFAULT_TOLERANCE)
    }
}

/// Bounds in milliseconds, written `ttft:500,tpot:50,e2e:4000`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LatencyLimits {
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
}
