//! What holds for a whole run, with every default filled in. Nothing after this reads a flag.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use super::flags::{Flags, defaults};
use crate::backend::{Sampling, Timeouts};
use crate::model::{Cache, KlLimit, LatencyLimits, Limits, Shard};
use crate::secret;

#[derive(Clone, Debug)]
pub struct Settings {
    pub tokenizer: Option<String>,
    pub chat_template: Option<PathBuf>,
    pub seed: u64,
    pub truncate: bool,
    pub skip_bad_rows: bool,
    pub allow_code: bool,
    pub rounds: u32,
    pub warm_up: WarmUp,
    pub caches: Vec<Cache>,
    /// The time between the first requests of a pass.
    pub stagger: Duration,
    pub goodput: Option<LatencyLimits>,
    pub sampling: Sampling,
    pub row_sampling: bool,
    pub extra_body: Map<String, Value>,
    pub token_ids: bool,
    pub logprobs: bool,
    pub kl: bool,
    pub one_pass: bool,
    pub equal_work: bool,
    pub profile: bool,
    pub profile_dir: Option<String>,
    pub connect_timeout: Duration,
    pub timeouts: Timeouts,
    pub out: Option<PathBuf>,
    pub labels: BTreeMap<String, String>,
    pub shard: Option<Shard>,
    pub shard_wait: Duration,
    pub gate: bool,
    /// The gate compares greedy replies, and so measures KL where that was not asked for.
    pub compares_replies: bool,
    /// A lone backend is being recorded as a baseline, and is held only to `--min-score`.
    pub is_recording: bool,
    pub stop_early: bool,
    pub baseline: Option<PathBuf>,
}

/// How many unmeasured requests go before each cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WarmUp {
    Requests(u32),
    /// As many as the load has in flight, up to this.
    OneWave {
        at_most: u32,
    },
}

impl Settings {
    /// Whether replies under these limits are to be held against their servers' own tokens.
    pub fn traces_replies(&self, limits: Limits) -> bool {
        (self.kl || self.compares_replies) && limits.expects_same_model()
    }

    pub fn may_walk(&self, limits: Limits) -> bool {
        self.kl || self.traces_replies(limits)
    }

    /// A limit on the whole of KL has no use for its parts.
    pub fn has_twins(&self, limits: Limits) -> bool {
        self.may_walk(limits) && !matches!(limits.max_kl, Some(KlLimit::Floor | KlLimit::Nats(_)))
    }

    pub fn of(flags: &Flags) -> Settings {
        Settings {
            tokenizer: flags.tokenizer.clone(),
            chat_template: flags.chat_template.clone(),
            seed: flags.seed.unwrap_or(defaults::SEED),
            truncate: flags.truncate,
            skip_bad_rows: flags.skip_bad_rows,
            allow_code: flags.allow_code,
            rounds: flags.rounds.unwrap_or(defaults::ROUNDS),
            warm_up: match flags.warmup {
                Some(count) => WarmUp::Requests(count),
                None => WarmUp::OneWave {
                    at_most: defaults::MOST_WARM_UPS,
                },
            },
            caches: if flags.cache.is_empty() {
                vec![Cache::Cold]
            } else {
                flags.cache.clone()
            },
            stagger: seconds(flags.stagger.unwrap_or(0.0) / 1000.0),
            goodput: flags.goodput,
            sampling: Sampling {
                temperature: flags.temperature.unwrap_or(defaults::TEMPERATURE),
                top_p: flags.top_p.unwrap_or(defaults::TOP_P),
            },
            extra_body: flags.added_fields(),
            row_sampling: flags.row_sampling,
            token_ids: flags.token_ids,
            logprobs: flags.logprobs,
            kl: flags.kl,
            one_pass: flags.one_pass,
            equal_work: flags.equal_work,
            profile: flags.profile,
            profile_dir: flags.profile_dir.clone(),
            connect_timeout: seconds(flags.connect_timeout.unwrap_or(defaults::CONNECT_TIMEOUT_S)),
            timeouts: timeouts(flags),
            out: flags.out.clone(),
            labels: labels(flags),
            shard: flags.shard,
            shard_wait: Duration::from_secs(
                flags.shard_wait.unwrap_or(defaults::SHARD_WAIT_S).into(),
            ),
            gate: flags.gate,
            compares_replies: false,
            is_recording: false,
            stop_early: flags.stop_early,
            baseline: flags.baseline.clone(),
        }
    }
}

/// A later label replaces an earlier one of the same key.
fn labels(flags: &Flags) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    for label in &flags.label {
        if let Some((key, value)) = label.split_once('=') {
            labels.insert(key.into(), secret::scrub(value));
        }
    }
    labels
}

fn timeouts(flags: &Flags) -> Timeouts {
    // A long --timeout is not cut short by the defaults of the others.
    let at_least = flags.timeout.unwrap_or(0.0) + 1.0;
    Timeouts {
        first_token: seconds(
            flags
                .first_token_timeout
                .unwrap_or(defaults::FIRST_TOKEN_TIMEOUT_S.max(at_least)),
        ),
        silence: seconds(
            flags
                .silence_timeout
                .unwrap_or(defaults::SILENCE_TIMEOUT_S.max(at_least)),
        ),
        total: flags.timeout.map(seconds),
        retries: flags.retries.unwrap_or(0),
        is_patient: flags.retries.is_none() && flags.goodput.is_none() && (flags.gate || flags.kl),
    }
}

/// Stored flags have not been through the flags' own checks.
fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, 1e8))
}
