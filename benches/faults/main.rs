//! The fault benchmark: runs the quick gate, with no limit typed, on real engines that are healthy
//! and on some that are not, and prints the tables of `docs/evidence.md`.
//!
//! `PARIBENCH_FAULTS` names a folder for the runs, and those that are there are kept.
//! `PARIBENCH_SEEDS` lists the seeds. Arguments choose set-ups or cases: `dense/`, `mixture/chunks`.

mod cases;
mod running;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use cases::{Case, Server, SetUp};
use running::{ENGINES, Running};

struct Bench {
    binary: PathBuf,
    folder: PathBuf,
    seeds: Vec<String>,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too.
    if !std::env::args().any(|word| word == "--bench") {
        return Ok(());
    }
    let folder = PathBuf::from(std::env::var("PARIBENCH_FAULTS").context("set PARIBENCH_FAULTS")?);
    std::fs::create_dir_all(&folder)?;
    // The benchmark takes hours, and a build in that time must not change what it measures.
    let binary = folder.join(format!("paribench-{}", std::process::id()));
    std::fs::copy(env!("CARGO_BIN_EXE_paribench"), &binary)?;
    let seeds = std::env::var("PARIBENCH_SEEDS").unwrap_or("1".into());
    let bench = Bench {
        binary,
        folder,
        seeds: seeds.split(',').map(String::from).collect(),
    };
    let mut chosen: Vec<String> = std::env::args().skip(1).collect();
    chosen.retain(|word| !word.starts_with('-'));
    for mut set_up in cases::set_ups() {
        set_up.cases.retain(|case| {
            let name = format!("{}/{}", set_up.name, case.server.name);
            chosen.is_empty() || chosen.iter().any(|start| name.starts_with(start))
        });
        if !set_up.cases.is_empty() {
            bench.run(&set_up)?;
            bench.print_table(&set_up)?;
        }
    }
    Ok(std::fs::remove_file(&bench.binary)?)
}

impl Bench {
    fn folder_of(&self, set_up: &SetUp, server: &Server, seed: &str) -> PathBuf {
        self.folder
            .join(format!("{}-{}-{seed}", set_up.name, server.name))
    }

    /// A fault must fail, which one seed can refute. A healthy server needs more to show a rate.
    fn seeds_of(&self, case: &Case) -> &[String] {
        if case.is_healthy {
            &self.seeds
        } else {
            &self.seeds[..1]
        }
    }

    fn run(&self, set_up: &SetUp) -> Result<()> {
        let model = Command::new(ENGINES).args(["path", "model"]).output()?;
        let model = String::from_utf8(model.stdout)?;
        let seeds = set_up.cases.iter().map(|case| self.seeds_of(case));
        let seeds = seeds.max_by_key(|seeds| seeds.len()).unwrap_or_default();
        self.run_on(set_up, &set_up.baseline, seeds, |command, seed| {
            command
                .args(["quick-parity", "--task", "ladder"])
                .args(set_up.work.split(' '));
            command.args(["--tokenizer", model.trim(), "--seed", seed]);
        })?;
        for case in &set_up.cases {
            let against_baseline = |command: &mut Command, seed: &str| {
                command.args(["--gate", "--baseline"]);
                command.arg(self.folder_of(set_up, &set_up.baseline, seed));
            };
            self.run_on(set_up, &case.server, self.seeds_of(case), against_baseline)?;
        }
        Ok(())
    }

    /// Starts the server once, for those of the seeds that have no finished run.
    fn run_on(
        &self,
        set_up: &SetUp,
        server: &Server,
        seeds: &[String],
        add_flags: impl Fn(&mut Command, &str),
    ) -> Result<()> {
        let mut seeds = seeds.to_vec();
        seeds.retain(|seed| !self.folder_of(set_up, server, seed).exists());
        if seeds.is_empty() {
            return Ok(());
        }
        let log = self.folder_of(set_up, server, "server.log");
        let running = Running::start(server, &self.binary, &log)?;
        for seed in seeds {
            let unfinished = tempfile::tempdir_in(&self.folder)?;
            let out = unfinished.path().join("run");
            let backend = format!("{}={}", server.name, running.address);
            let mut command = Command::new(&self.binary);
            add_flags(command.arg("run"), &seed);
            command.args(["--backend", &backend, "--out"]).arg(&out);
            let status = command.stdout(std::io::stderr()).status()?;
            let has_verdict = matches!(status.code(), Some(0 | 1 | 4));
            ensure!(has_verdict, "{} ended with {status}", server.name);
            std::fs::rename(out, self.folder_of(set_up, server, &seed))?;
        }
        Ok(())
    }

    fn gate(&self, runs: [&Path; 2]) -> Result<Value> {
        let output = Command::new(&self.binary)
            .arg("gate")
            .args(runs)
            .args(["--format", "json"])
            .output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }

    fn print_table(&self, set_up: &SetUp) -> Result<()> {
        println!("\n| {} | KL | Bias | Noises | Gates |", set_up.label);
        println!("| --- | --: | --: | --: | --- |");
        for is_healthy in [true, false] {
            for case in &set_up.cases {
                if case.is_healthy == is_healthy {
                    self.print_rows(set_up, case)?;
                }
            }
        }
        Ok(())
    }

    fn print_rows(&self, set_up: &SetUp, case: &Case) -> Result<()> {
        let (mut gates, mut reversed) = (Vec::new(), Vec::new());
        for seed in self.seeds_of(case) {
            let baseline = self.folder_of(set_up, &set_up.baseline, seed);
            let candidate = self.folder_of(set_up, &case.server, seed);
            gates.push(self.gate([&baseline, &candidate])?);
            reversed.push(self.gate([&candidate, &baseline])?);
        }
        print_row(case.label, case.is_healthy, &gates);
        if let Some(label) = case.reversed {
            print_row(label, case.is_healthy, &reversed);
        }
        Ok(())
    }
}

/// The figures are those of the longest rung, as means over the seeds.
fn print_row(label: &str, is_healthy: bool, gates: &[Value]) {
    let mean = |pointer: &str| {
        let mut sum = 0.0;
        for gate in gates {
            let longest = gate["comparisons"].as_array().and_then(|all| all.last());
            let value = longest.and_then(|own| own["kl"].pointer(pointer)?.as_f64());
            sum += value.unwrap_or(f64::NAN);
        }
        format!("{:.4}", sum / gates.len() as f64)
    };
    let mut verdicts = Vec::new();
    for name in ["pass", "inconclusive", "fail"] {
        match gates.iter().filter(|gate| gate["verdict"] == name).count() {
            0 => {}
            count => verdicts.push(format!("{count} {name}")),
        }
    }
    let stress = if is_healthy { "" } else { "**" };
    println!(
        "| {stress}{label}{stress} | {} | {} | {}, {} | {} |",
        mean("/mean"),
        mean("/bias/mean"),
        mean("/noise/baseline"),
        mean("/noise/candidate"),
        verdicts.join(", ")
    );
}
