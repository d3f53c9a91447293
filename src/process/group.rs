//! A child and everything that it starts, as one process group that does not outlive us.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::secret;

const POLL: Duration = Duration::from_millis(10);

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(script);
    command
}

pub struct Group {
    leader: Child,
    /// Kills the group when our end of its pipe closes, which covers our being killed outright.
    watchdog: Child,
    log_copier: Option<JoinHandle<()>>,
    stopped: bool,
}

impl Group {
    pub fn start(mut command: Command) -> Result<Group> {
        let program = command.get_program().to_string_lossy().into_owned();
        let mut leader = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {program}"))?;
        let watchdog = shell(&format!("read _; kill -KILL -{}", leader.id()))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .inspect_err(|_| drop(leader.kill()))
            .context("cannot start sh")?;
        Ok(Group {
            leader,
            watchdog,
            log_copier: None,
            stopped: false,
        })
    }

    /// Starts `command` with its output copied to `log`, less any secrets.
    pub fn start_logged(mut command: Command, mut log: File) -> Result<Group> {
        let (reader, writer) = std::io::pipe()?;
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let mut group = Group::start(command)?;
        group.log_copier = Some(std::thread::spawn(move || {
            let (mut output, mut line) = (BufReader::new(reader), Vec::new());
            while output
                .by_ref()
                .take(1 << 20)
                .read_until(b'\n', &mut line)
                .is_ok_and(|read| read > 0)
            {
                // Reading goes on even if the disk is full, or the server would block on its pipe.
                let _ = log
                    .write_all(secret::scrub_settings(&String::from_utf8_lossy(&line)).as_bytes());
                line.clear();
            }
        }));
        Ok(group)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.leader.try_wait().ok().flatten()
    }

    /// The leader's status, or `None` if `give_up` holds before it exits.
    pub fn wait_unless(&mut self, give_up: impl Fn() -> bool) -> Option<ExitStatus> {
        while self.exit_status().is_none() && !give_up() {
            std::thread::sleep(POLL);
        }
        self.exit_status()
    }

    /// Sends TERM to the group, and KILL to whatever is left of it after `grace`.
    pub fn stop(&mut self, grace: Duration) {
        if std::mem::replace(&mut self.stopped, true) {
            return;
        }
        let group = Pid::from_raw(self.leader.id() as i32);
        for (signal, patience) in [
            (Signal::SIGTERM, grace),
            (Signal::SIGKILL, Duration::from_secs(2)),
        ] {
            if killpg(group, signal).is_err() {
                break;
            }
            wait_until(patience, || {
                self.exit_status().is_some() && killpg(group, None).is_err()
            });
        }
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        // A process that left the group may hold the pipe open, so the copier is not joined.
        wait_until(Duration::from_secs(1), || {
            self.log_copier.as_ref().is_none_or(JoinHandle::is_finished)
        });
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < patience {
        std::thread::sleep(POLL);
    }
}
