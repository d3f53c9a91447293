//! Checks the values of flags and suite keys.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value};

use crate::model::Route;
use crate::model::{Arrivals, Cache, KlLimit, LatencyLimits, ScoreDrop, Shard};
use crate::secret;

fn within(text: &str, range: std::ops::RangeInclusive<f64>) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(format!(
            "give a number from {} to {}",
            range.start(),
            range.end()
        )),
    }
}

pub fn positive(text: &str) -> Result<f64, String> {
    within(text, 0.001..=1e7)
}

pub fn rate(text: &str) -> Result<f64, String> {
    within(text, 0.0001..=1e6)
}

pub fn temperature(text: &str) -> Result<f64, String> {
    within(text, 0.0..=100.0)
}

pub fn share(text: &str) -> Result<f64, String> {
    within(text, 0.001..=1.0)
}

pub fn slots(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(slots @ 1..=100_000) => Ok(slots),
        _ => Err("give a whole number from 1 to 100000".into()),
    }
}

pub fn burstiness(text: &str) -> Result<Arrivals, String> {
    match text.trim() {
        "inf" | "even" => Ok(Arrivals::Even),
        _ => Ok(Arrivals::Gamma {
            burstiness: positive(text)?,
        }),
    }
}

pub fn non_negative(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("give a number, 0 or more".into()),
    }
}

pub fn percent(text: &str) -> Result<f64, String> {
    match non_negative(text) {
        Ok(number) if number <= 100.0 => Ok(number),
        _ => Err("give a number from 0 to 100".into()),
    }
}

pub fn score_drop(text: &str) -> Result<ScoreDrop, String> {
    match text.trim() {
        "off" => Ok(ScoreDrop::Off),
        "significant" => Ok(ScoreDrop::Significant),
        _ => percent(text)
            .map(ScoreDrop::Points)
            .map_err(|advice| advice + ", `significant` or `off`"),
    }
}

pub fn kl_limit(text: &str) -> Result<KlLimit, String> {
    match text.trim() {
        "off" => Ok(KlLimit::Off),
        "auto" => Ok(KlLimit::Auto),
        "floor" => Ok(KlLimit::Floor),
        _ => within(text, 0.0..=1000.0)
            .map(KlLimit::Nats)
            .map_err(|advice| advice + ", as in 0.003; or `auto`, `floor` or `off`"),
    }
}

pub fn latency_limits(text: &str) -> Result<LatencyLimits, String> {
    let mut limits = LatencyLimits::default();
    for part in text.split(',') {
        let (name, value) = part.split_once([':', '=']).unwrap_or((part, ""));
        let limit = match name.trim() {
            "ttft" => &mut limits.ttft_ms,
            "tpot" => &mut limits.tpot_ms,
            "e2e" | "e2el" => &mut limits.e2e_ms,
            _ => {
                return Err("write limits in milliseconds, as in ttft:500,tpot:50,e2e:4000".into());
            }
        };
        *limit = Some(non_negative(value).map_err(|advice| format!("after `{name}:`, {advice}"))?);
    }
    Ok(limits)
}

pub fn api() -> impl TypedValueParser<Value = Route> {
    PossibleValuesParser::new(["completions", "chat", "responses", "messages"])
        .try_map(|name| serde_json::from_value(Value::String(name)))
}

pub fn cache() -> impl TypedValueParser<Value = Cache> {
    let modes = [
        PossibleValue::new("cold")
            .help("Keep requests from sharing cache entries, by the engine's own harmless means"),
        PossibleValue::new("warm").help("Send the prompts once before timing them"),
        PossibleValue::new("flush").help("Reset the server's cache before each timed pass"),
        PossibleValue::new("nonce")
            .help("Start each prompt with a seeded prefix, the same on every backend"),
    ];
    PossibleValuesParser::new(modes).try_map(|name| serde_json::from_value(Value::String(name)))
}

pub fn label(text: &str) -> Result<String, String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            let (key, value) = (key.trim(), value.trim());
            if secret::is_secret_name(key) {
                secret::remember(value);
                return Ok(format!("{key}={}", secret::HIDDEN));
            }
            Ok(format!("{key}={}", secret::scrub_settings(value)))
        }
        _ => Err("write KEY=VALUE, as in commit=4f2a9c1".into()),
    }
}

pub fn object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("give a JSON object, as in '{{\"top_k\": 1}}' ({error})"))
}

pub fn shard(text: &str) -> Result<Shard, String> {
    let variable = |name: &str| std::env::var(name).ok()?.trim().parse::<u32>().ok();
    let slurm_step = || {
        variable("SLURM_PROCID").zip(variable("SLURM_STEP_NUM_TASKS").or(variable("SLURM_NTASKS")))
    };
    let slurm_array = || {
        let offset = variable("SLURM_ARRAY_TASK_ID")?
            .checked_sub(variable("SLURM_ARRAY_TASK_MIN").unwrap_or(0))?;
        let step = variable("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);
        Some((offset / step, variable("SLURM_ARRAY_TASK_COUNT")?))
    };
    // Kubernetes sets the index, but leaves the count to the manifest.
    let kubernetes = || variable("JOB_COMPLETION_INDEX").zip(variable("JOB_COMPLETIONS"));
    let (index, count) = match text.split_once('/') {
        Some((index, count)) => index
            .trim()
            .parse()
            .ok()
            .zip(count.trim().parse().ok())
            .ok_or("write I/N, as in 0/4")?,
        None if text == "auto" => kubernetes()
            .or_else(slurm_array)
            .or_else(slurm_step)
            .ok_or(
                "found neither Slurm's SLURM_PROCID and SLURM_NTASKS, nor an Indexed Job's \
                 JOB_COMPLETION_INDEX with JOB_COMPLETIONS (which the manifest must set); write \
                 I/N",
            )?,
        None => return Err("write I/N, as in 0/4, or `auto`".into()),
    };
    if index < count && count <= 10_000 {
        Ok(Shard { index, count })
    } else if text == "auto" && slurm_array().is_some() {
        Err(
            "this Slurm array's indices are not evenly spaced; use a range such as 0-7 or 0-14:2, \
             or write I/N"
                .into(),
        )
    } else {
        Err("shards count from 0, up to N - 1, and N is at most 10000".into())
    }
}
