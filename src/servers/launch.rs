//! A server that a suite starts.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::backend::{self, Backend, BackendSpec, Launch, Sampling};
use crate::config::Settings;
use crate::process::{Group, shell};
use crate::runtime;
use crate::store::LOGS;

const DEFAULT_READY_TIMEOUT_S: u64 = 900;
const POLL: Duration = Duration::from_millis(200);
/// Between TERM and KILL. vLLM ignores TERM while a request is open.
const GRACE: Duration = Duration::from_secs(10);
const STOP_COMMAND_LIMIT: Duration = Duration::from_secs(60);
const LOG_LINES_SHOWN: usize = 15;

pub struct Launched {
    group: Group,
    launch: Launch,
    url: String,
}

/// Why a server did not come up.
#[derive(Debug)]
pub struct LaunchFailure {
    pub why: String,
    log_tail: String,
}

impl fmt::Display for LaunchFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. The end of its log:\n{}", self.why, self.log_tail)
    }
}

pub fn check_port_is_free(spec: &BackendSpec) -> Result<()> {
    ensure!(
        !backend::answers_at(&spec.url)?,
        "something already answers at {}, where backend {} is to be launched; it could be the \
         wrong build, so stop it or change the port",
        backend::without_secrets(&spec.url),
        spec.name
    );
    Ok(())
}

/// Waits up to `limit` for a server that someone else is starting. Probing it then says what is
/// wrong, if anything still is.
pub fn wait_until_ready(spec: &BackendSpec, limit: Duration) -> Result<()> {
    let (start, greedy) = (Instant::now(), Sampling::GREEDY);
    while start.elapsed() < limit
        && backend::probe(spec, &greedy, limit).is_err_and(|why| why.is::<backend::NotReady>())
    {
        runtime::sleep(POLL)?;
    }
    Ok(())
}

impl Launched {
    /// Returns once the server can be probed.
    pub fn start(
        spec: &BackendSpec,
        launch: &Launch,
        folder: &Path,
        settings: &Settings,
    ) -> Result<(Launched, Backend)> {
        check_port_is_free(spec)?;
        let is_odd = |c: char| !c.is_alphanumeric() && !"-_.".contains(c);
        let logs = folder.join(LOGS);
        let log = logs.join(spec.name.replace(is_odd, "_") + ".log");
        let file = std::fs::create_dir_all(logs)
            .and_then(|()| File::options().create(true).append(true).open(&log))
            .with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = shell(&launch.command);
        command.envs(&launch.env);
        let mut server = Launched {
            group: Group::start_logged(command, file)?,
            launch: launch.clone(),
            url: spec.url.clone(),
        };
        match server.wait_until_ready(spec, settings) {
            Ok(backend) => Ok((server, backend)),
            Err(why) => {
                drop(server);
                Err(anyhow!(LaunchFailure {
                    why: format!("backend {} {why:#}", spec.name),
                    log_tail: tail(&log)
                }))
            }
        }
    }

    fn wait_until_ready(&mut self, spec: &BackendSpec, settings: &Settings) -> Result<Backend> {
        let start = Instant::now();
        let limit = self.launch.ready_timeout.unwrap_or(DEFAULT_READY_TIMEOUT_S);
        loop {
            let not_ready = match backend::probe(spec, &settings.sampling, settings.connect_timeout)
            {
                Ok(backend) => return Ok(backend),
                Err(why) if !why.is::<backend::NotReady>() => {
                    return Err(why.context("started, but cannot be used"));
                }
                Err(why) => why,
            };
            // A command such as `docker run -d` ends at once and leaves its server running.
            let has_died = |status: &std::process::ExitStatus| {
                !status.success() || self.launch.stop_command.is_none()
            };
            if let Some(status) = self.group.exit_status().filter(has_died) {
                return Err(anyhow!("died at start ({status})"));
            }
            ensure!(
                start.elapsed().as_secs() < limit,
                "was not ready in {limit} s ({not_ready:#}); raise its `ready-timeout` if it is \
                 only slow"
            );
            runtime::sleep(POLL)?;
        }
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if let Some(script) = &self.launch.stop_command {
            let mut command = shell(script);
            command
                .envs(&self.launch.env)
                .stdin(Stdio::null())
                .stdout(Stdio::null());
            let start = Instant::now();
            let _ = Group::start(command)
                .map(|mut group| group.wait_unless(|| start.elapsed() > STOP_COMMAND_LIMIT));
        }
        self.group.stop(GRACE);
        // The next server may need this port.
        let start = Instant::now();
        while backend::answers_at(&self.url).unwrap_or(false) && start.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
    }
}

fn tail(log: &Path) -> String {
    let text = String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned();
    let lines = Vec::from_iter(text.lines().map(|line| format!("  | {line:.300}")));
    if lines.is_empty() {
        return "  (it is empty)".into();
    }
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
}
