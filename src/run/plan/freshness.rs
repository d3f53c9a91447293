//! Keeps a cold run cold on a server whose cache no request can turn off.

use std::path::Path;

use crate::config::{Settings, Work};
use crate::model::Route;
use crate::model::{Api, Cache, ChatInput, Freshness, Manifest, Pass, SampleEntry};
use crate::run::{salts, windows};
use crate::store::Run;
use crate::{runtime, seed};

/// Whether the answers that a baseline has for this work are to prompts with nonces.
fn answered_with_nonces(baseline: &Run, work: &Work) -> bool {
    baseline.cells().any(|cell| {
        cell.cell().task == work.label
            && cell.has_nonces()
            && !cell.has(Pass::NATURAL)
            && !cell.workload().forced
    })
}

/// New nonces keep a server from having seen a prompt in an earlier run. But replies can be compared
/// only between equal prompts, so a run whose answers carry nonces takes its baseline's.
pub fn choose_nonces(
    manifest: &mut Manifest,
    settings: &Settings,
    all_work: &[Work],
    baseline: Option<&Run>,
    folder: &Path,
) {
    let compares_texts = !settings.caches.contains(&Cache::Nonce) || settings.logprobs;
    manifest.nonce_seed = match baseline {
        Some(baseline)
            if compares_texts
                && !settings.equal_work
                && all_work
                    .iter()
                    .any(|work| answered_with_nonces(baseline, work)) =>
        {
            manifest.nonces_reused = true;
            baseline.manifest.nonce_seed
        }
        _ if settings.shard.is_some() => seed::number(0, &salts::of_shards(folder)),
        _ => runtime::unix_micros(),
    };
}

/// A prompt may change if its reply is only timed, or if its wording is ours and no gate compares it.
pub fn of(
    work: &Work,
    samples: &[SampleEntry],
    settings: &Settings,
    manifest: &Manifest,
    baseline: Option<&Run>,
) -> Freshness {
    if manifest.nonces_reused && baseline.is_some_and(|run| answered_with_nonces(run, work)) {
        return Freshness::Nonce;
    }
    let route = match work.api {
        Api::Chat if !settings.token_ids => work.route.unwrap_or_default(),
        _ => Route::Completions,
    };
    let backends = || manifest.backends.iter().map(|info| info.can());
    if backends().all(|can| can.can_be_cold_on(route)) {
        return Freshness::NotNeeded;
    }
    let is_prepared =
        work.api == Api::Chat && backends().any(|can| can.chat != ChatInput::Messages);
    if settings.token_ids || is_prepared || work.task.has_whole_messages() {
        return Freshness::Impossible;
    }
    if work.task.is_random() || work.task.trace.is_some() {
        return Freshness::Shuffled;
    }
    let is_only_timed = work.task.is_speed_workload() || settings.equal_work;
    let is_ours = work.task.file.is_none() && work.template_file.is_none();
    let is_compared = settings.gate || settings.kl || settings.logprobs || baseline.is_some();
    let window = windows::smallest(&manifest.backends).unwrap_or(u64::MAX);
    let fits = samples
        .iter()
        .all(|sample| sample.most_tokens() + Freshness::NONCE_TOKENS <= window);
    if fits && (is_only_timed || (is_ours && !is_compared)) {
        Freshness::Nonce
    } else {
        Freshness::Impossible
    }
}
