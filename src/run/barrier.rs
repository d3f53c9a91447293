//! Shards start each pass together, through files in the run folder that they share.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::config::Settings;
use crate::model::Shard;
use crate::{runtime, store};

const POLL: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_millis(500);
/// From the last arrival to the start: time for every shard to see it.
const MARGIN: Duration = Duration::from_millis(250);

pub struct Barrier {
    folder: PathBuf,
    shard: Shard,
    timeout: Duration,
    /// The heartbeat stops when this is dropped.
    _alive: Sender<()>,
}

impl Barrier {
    /// `None` when there is nobody to wait for.
    pub fn join(run_folder: &Path, settings: &Settings) -> Result<Option<Barrier>> {
        let timeout = settings.shard_wait;
        let shard = match settings.shard {
            Some(shard) if shard.count > 1 && !timeout.is_zero() => shard,
            _ => return Ok(None),
        };
        let folder = run_folder.join("sync");
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        // A heartbeat lets a slow shard be waited for without limit, and a dead one not.
        let (alive, stopped) = mpsc::channel();
        let heartbeat = folder.join(format!("alive-{}", shard.index));
        std::thread::spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = std::fs::write(&heartbeat, runtime::unix_micros().to_string());
            }
        });
        Ok(Some(Barrier {
            folder,
            shard,
            timeout,
            _alive: alive,
        }))
    }

    fn file(&self, point: &str, shard: u32) -> PathBuf {
        self.folder.join(format!("{point}-{shard}"))
    }

    fn arrive(&self, point: &str) -> Result<()> {
        store::replace_file(
            &self.file(point, self.shard.index),
            runtime::unix_micros().to_string().as_bytes(),
        )
    }

    pub fn wait(&self, point: &str) -> Result<()> {
        self.arrive(point)?;
        let mut last_arrival = 0;
        for shard in 0..self.shard.count {
            match self.arrival(point, shard) {
                Ok(arrived) => last_arrival = last_arrival.max(arrived),
                Err(error) => {
                    // A shard that gives up must not seem ready to one that comes later.
                    let _ = std::fs::remove_file(self.file(point, self.shard.index));
                    return Err(error);
                }
            }
        }
        let since = Duration::from_micros(runtime::unix_micros().saturating_sub(last_arrival));
        runtime::sleep(MARGIN.saturating_sub(since))
    }

    fn arrival(&self, point: &str, shard: u32) -> Result<u64> {
        let read = |point: &str| {
            std::fs::read_to_string(self.file(point, shard))
                .ok()?
                .parse::<u64>()
                .ok()
        };
        let (mut beat, mut last_sign) = (read("alive"), Instant::now());
        loop {
            // Listing the folder makes NFS look again for a file that it has cached as missing.
            let _ = std::fs::read_dir(&self.folder).map(Iterator::count);
            if let Some(arrived) = read(point) {
                return Ok(arrived);
            }
            if let Some(new_beat) = read("alive").filter(|new_beat| Some(*new_beat) != beat) {
                (beat, last_sign) = (Some(new_beat), Instant::now());
            }
            ensure!(
                last_sign.elapsed() < self.timeout,
                "shard {shard} of {} is missing: no sign of it in {} for {} s. Start all shards \
                 together with the same --out, or pass --shard-wait 0 to run them apart",
                self.shard.count,
                self.folder.display(),
                self.timeout.as_secs()
            );
            runtime::sleep(POLL)?;
        }
    }

    pub fn wait_to_flush(&self, step: &str) -> Result<()> {
        self.wait(&format!("flush-{step}"))
    }

    pub fn wait_to_start(&self, step: &str) -> Result<()> {
        self.wait(&format!("start-{step}"))
    }

    /// For a step that this shard will not take.
    pub fn pass_by(&self, step: &str) -> Result<()> {
        self.arrive(&format!("flush-{step}"))?;
        self.arrive(&format!("start-{step}"))
    }
}
