//! Runs a model's Python inside bubblewrap: no network, none of the user's files, and bounded time
//! and memory.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::group::Group;
use crate::{runtime, seed};

const MEMORY_BYTES: u64 = 2 << 30;
const FILE_BYTES: u64 = 64 << 20;
const PROCESSES: u64 = 64;

/// Reads the program from standard input. The receipt is printed only if the program ran to its
/// end, so that `exit(0)` in an answer is no pass.
const RUNNER: &str = r#"
import os, resource, sys
def main():
    memory, file_size, processes, seconds = map(int, sys.argv[1:])
    del sys.argv[1:]
    for limit, value in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_FSIZE, file_size),
                         (resource.RLIMIT_NPROC, processes), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(limit, (value, value))
    receipt, program = sys.stdin.buffer.read().decode().split("\n", 1)
    out = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import urllib.parse  # Some tests use it after importing only `urllib`.
    exec(compile(program, "program", "exec"), {"__name__": "program"})
    os.write(out, receipt.encode())
    os._exit(0)
main()
"#;

#[derive(Debug, PartialEq, Eq)]
pub enum Execution {
    Passed,
    /// With the last line of the error output.
    Failed(String),
    TimedOut,
}

pub struct Sandbox {
    python: PathBuf,
    /// The interpreter's own folders.
    python_folders: Vec<PathBuf>,
}

impl Sandbox {
    /// Fails unless a trial program really runs.
    pub fn new() -> Result<Sandbox> {
        let python = std::env::var("PARIBENCH_PYTHON").unwrap_or_else(|_| "python3".into());
        let ask = "import sys, sysconfig; p = sysconfig.get_paths(); print(sys.executable, \
                   sys.prefix, sys.base_prefix, p['stdlib'], p['purelib'], sep='\\n')";
        let found = Command::new(&python).args(["-I", "-c", ask]).output();
        let found = found.with_context(|| {
            format!("cannot start {python}; install Python 3 or set PARIBENCH_PYTHON")
        })?;
        let paths: Vec<PathBuf> = String::from_utf8_lossy(&found.stdout)
            .lines()
            .map(PathBuf::from)
            .collect();
        let [python, prefix, base_prefix, libraries @ ..] = &paths[..] else {
            bail!("{python} does not work; set PARIBENCH_PYTHON to a Python 3 interpreter");
        };
        // Never a whole prefix: it may be the user's home.
        let parts = [prefix, base_prefix]
            .into_iter()
            .flat_map(|root| ["bin", "lib", "lib64", "pyvenv.cfg"].map(|part| root.join(part)));
        let sandbox = Sandbox {
            python: python.clone(),
            python_folders: parts.chain(libraries.iter().cloned()).collect(),
        };
        let refusal = "a model's code runs only inside bubblewrap; install it (`apt install \
                       bubblewrap`) and allow user namespaces";
        let trial = sandbox
            .run("pass", Duration::from_secs(60))
            .context(refusal)?;
        ensure!(
            trial == Execution::Passed,
            "{refusal}: a trial gave {trial:?}"
        );
        Ok(sandbox)
    }

    pub fn run(&self, program: &str, time_limit: Duration) -> Result<Execution> {
        let receipt = seed::hash(format!("{} {program}", runtime::unix_micros()));
        let [mut input, mut output, mut errors] = [
            tempfile::tempfile()?,
            tempfile::tempfile()?,
            tempfile::tempfile()?,
        ];
        write!(input, "{receipt}\n{program}")?;
        input.rewind()?;
        let mut command = self.command(time_limit);
        command
            .stdin(input)
            .stdout(output.try_clone()?)
            .stderr(Stdio::from(errors.try_clone()?));
        let start = Instant::now();
        let status = Group::start(command)?
            .wait_unless(|| start.elapsed() > time_limit || runtime::interrupted());
        runtime::check_interrupt()?;
        if status.is_none() {
            return Ok(Execution::TimedOut);
        }
        if read_back(&mut output)? == receipt {
            return Ok(Execution::Passed);
        }
        let errors = read_back(&mut errors)?;
        let last_line = errors.lines().last().unwrap_or("it exited early");
        Ok(Execution::Failed(last_line.into()))
    }

    fn command(&self, time_limit: Duration) -> Command {
        let mut command = Command::new("bwrap");
        command.args([
            "--unshare-all",
            "--die-with-parent",
            "--new-session",
            "--clearenv",
            "--cap-drop",
            "ALL",
        ]);
        command.args(["--proc", "/proc", "--dev", "/dev"]);
        for scratch in ["/tmp", "/dev/shm"] {
            command.args(["--size", &FILE_BYTES.to_string(), "--tmpfs", scratch]);
        }
        let system = [
            "/usr/bin",
            "/usr/lib",
            "/usr/lib64",
            "/usr/share/zoneinfo",
            "/bin",
            "/lib",
            "/lib64",
            "/etc/alternatives",
            "/etc/ld.so.cache",
        ];
        for folder in system
            .iter()
            .map(Path::new)
            .chain(self.python_folders.iter().map(PathBuf::as_path))
        {
            command.arg("--ro-bind-try").args([folder, folder]);
        }
        command.args(["--remount-ro", "/", "--remount-ro", "/dev"]);
        command.args(["--chdir", "/tmp"]);
        command.args(["--setenv", "HOME", "/tmp"]);
        command.args(["--setenv", "OPENBLAS_NUM_THREADS", "1"]);
        command.args(["--setenv", "PYTHONHASHSEED", "0"]);
        command.arg(&self.python).args(["-s", "-c", RUNNER]);
        let seconds = time_limit.as_secs() + 1;
        command.args([MEMORY_BYTES, FILE_BYTES, PROCESSES, seconds].map(|limit| limit.to_string()));
        command
    }
}

fn read_back(file: &mut std::fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(1 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
