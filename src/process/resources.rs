use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;

/// Raises the open-file limit as far as it goes, and refuses if that cannot hold `connections`:
/// running out would look like server failures.
pub fn reserve_open_files(connections: u64) -> Result<()> {
    const OTHER_FILES: u64 = 64;
    let needed = connections.saturating_add(OTHER_FILES);
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // macOS refuses its own hard limit, so smaller ones are tried in turn.
    let raised = [hard.min(1 << 20), needed.saturating_mul(2), needed]
        .into_iter()
        .any(|wanted| {
            wanted >= needed
                && (soft >= wanted || setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok())
        });
    ensure!(
        raised,
        "this load may need {needed} open files, but the hard limit is {hard}; raise it (`ulimit \
         -Hn`), lower --concurrency, or split the load with --shard"
    );
    Ok(())
}

pub fn cpu_time() -> Option<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Some(Duration::from_micros(micros.try_into().ok()?))
}
