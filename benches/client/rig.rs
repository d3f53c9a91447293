//! The server on one core, and a client's whole process measured on another.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const OURS: &str = env!("CARGO_BIN_EXE_paribench");

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub wall_s: f64,
    pub cpu_s: f64,
    pub peak_mb: f64,
}

/// Runs in a process of its own, so that the usage of its children is that of this one command.
pub fn measure(command: &[String]) -> Result<()> {
    let start = Instant::now();
    let output = Command::new(&command[0])
        .args(&command[1..])
        .stdout(Stdio::null())
        .output()?;
    // A gate that fails, or cannot tell, has done its work too.
    ensure!(
        matches!(output.status.code(), Some(0 | 1 | 4)),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu_s = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
    println!(
        "{}",
        serde_json::to_string(&Cost {
            wall_s: start.elapsed().as_secs_f64(),
            cpu_s,
            peak_mb: usage.max_rss() as f64 / 1024.0
        })?
    );
    Ok(())
}

fn on_core(core: &str, role: &str) -> Result<Command> {
    let mut command = Command::new("taskset");
    command
        .args(["-c", core])
        .arg(std::env::current_exe()?)
        .arg(role);
    Ok(command)
}

pub struct Rig {
    server: Child,
    pub url: String,
    pub tls_url: String,
    pub tokenizer: String,
    pub folder: tempfile::TempDir,
}

impl Rig {
    pub fn start() -> Result<Rig> {
        let tokenizer = std::env::var("PARIBENCH_TOKENIZER")
            .context("set PARIBENCH_TOKENIZER to a folder with a model's tokenizer")?;
        let mut server = on_core("0", "--serve")?.stdout(Stdio::piped()).spawn()?;
        let ports = BufReader::new(server.stdout.take().context("no pipe")?)
            .lines()
            .next()
            .context("the server did not start")??;
        let (port, tls_port) = ports.split_once(' ').context("the server has two ports")?;
        Ok(Rig {
            server,
            tls_url: format!("https://127.0.0.1:{tls_port}"),
            url: format!("http://127.0.0.1:{port}"),
            tokenizer,
            folder: tempfile::tempdir()?,
        })
    }

    pub fn cost(&self, program: &str, arguments: &str) -> Result<Cost> {
        let mut command = on_core("1", "--measure")?;
        let output = command
            .arg(program)
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            .stderr(Stdio::inherit())
            .output()?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.folder.path().join(name))?)
    }

    /// Both clients take the same flags, and write the same result.
    pub fn bench_serve(&self, program: &str, flags: &str) -> Result<(Cost, Value)> {
        let common = "--dataset-name random --temperature 0 --disable-tqdm --percentile-metrics \
                      ttft,tpot,itl,e2el --save-result --result-filename result.json";
        let cost = self.cost(
            program,
            &format!(
                "bench serve --base-url {} --tokenizer {} {common} {flags}",
                self.url, self.tokenizer
            ),
        )?;
        let result: Value = serde_json::from_str(&self.read("result.json")?)?;
        ensure!(
            result["completed"] == result["num_prompts"],
            "{program} lost requests"
        );
        Ok((cost, result))
    }

    /// `paribench run` on random prompts, into a fresh `run`.
    pub fn run(&self, pace: &str, flags: &str) -> Result<Cost> {
        self.run_at(&self.url, pace, &format!("--task random {flags}"))
    }

    pub fn run_at(&self, backend: &str, pace: &str, flags: &str) -> Result<Cost> {
        let _ = std::fs::remove_dir_all(self.folder.path().join("run"));
        let tokenizer = &self.tokenizer;
        self.cost(
            OURS,
            &format!(
                "run --backend a={backend},model={pace} --tokenizer {tokenizer} --warmup 0 --out \
                 run {flags}"
            ),
        )
    }

    /// The first cell of the last `run`.
    pub fn result(&self) -> Result<Value> {
        let mut summary: Value = serde_json::from_str(&self.read("run/summary.json")?)?;
        Ok(summary["results"][0].take())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
