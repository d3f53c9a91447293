//! The fault benchmark: runs the quick gate on real engines that are healthy, and on some that are
//! not, and prints the table of `docs/kl.md`.
//!
//! `PARIBENCH_ENGINES` names the script that serves the engines, and `PARIBENCH_FAULTS` a folder
//! for the runs. Runs that are there are kept. Arguments choose variants by name.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const SEEDS: [u32; 3] = [1, 2, 3];
const WORK: &str = "quick-long-context --lengths 256,1k --samples 8 --concurrency 1";

/// Slots with a cache each keep llama.cpp from attending over other prompts, which is slow on a
/// CPU.
const SLOTS: &str = "-np 2 --no-kv-unified -c 2560";

struct Variant {
    name: &'static str,
    label: &'static str,
    engine: &'static str,
    variables: &'static str,
    flags: &'static str,
    /// A gross fault is run with `--stop-early`, as a pull request would be.
    stops_early: bool,
}

const fn llama(name: &'static str, label: &'static str, flags: &'static str) -> Variant {
    Variant {
        name,
        label,
        engine: "llama.cpp",
        variables: "",
        flags,
        stops_early: false,
    }
}

const fn gross(variant: Variant) -> Variant {
    Variant {
        stops_early: true,
        ..variant
    }
}

const BASELINE: Variant = llama("baseline", "Float32", "");
const VARIANTS: [Variant; 13] = [
    llama("micro-batch", "Another micro-batch size", "-ub 96"),
    Variant {
        variables: "WEIGHTS=f16",
        ..llama("f16", "Float16", "-ctk f16 -ctv f16")
    },
    llama(
        "ngram",
        "N-gram speculation",
        "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 6",
    ),
    Variant {
        engine: "vllm",
        ..llama("vllm", "Float32 vLLM", "")
    },
    Variant {
        engine: "sglang",
        ..llama("sglang", "Float32 SGLang", "")
    },
    Variant {
        engine: "vllm",
        variables: "DTYPE=bfloat16",
        ..llama("vllm-bf16", "Bfloat16 vLLM", "")
    },
    llama("rope-90k", "RoPE base 90,000", "--rope-freq-base 90000"),
    llama(
        "rope-scale",
        "RoPE scale 0.98",
        "--rope-scaling linear --rope-freq-scale 0.98",
    ),
    llama("kv-q8", "8-bit KV cache", "-fa on -ctk q8_0 -ctv q8_0"),
    gross(llama(
        "rope-50k",
        "RoPE base 50,000",
        "--rope-freq-base 50000",
    )),
    gross(llama(
        "rope-10k",
        "RoPE base 10,000",
        "--rope-freq-base 10000",
    )),
    gross(llama(
        "kv-q4",
        "4-bit KV cache",
        "-fa on -ctk q4_0 -ctv q4_0",
    )),
    gross(Variant {
        variables: "WEIGHTS=Q4_0",
        ..llama("q4", "Q4_0 weights", "")
    }),
];

struct Bench {
    binary: PathBuf,
    engines: String,
    folder: PathBuf,
}

fn main() -> Result<()> {
    let variable = |name: &str| std::env::var(name).with_context(|| format!("set {name}"));
    let folder = PathBuf::from(variable("PARIBENCH_FAULTS")?);
    std::fs::create_dir_all(&folder)?;
    // The benchmark takes over an hour, and a build in that time must not change what it measures.
    let binary = folder.join(format!("paribench-{}", std::process::id()));
    std::fs::copy(env!("CARGO_BIN_EXE_paribench"), &binary)?;
    let bench = Bench {
        binary,
        engines: variable("PARIBENCH_ENGINES")?,
        folder,
    };
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let variants: Vec<&Variant> = VARIANTS
        .iter()
        .filter(|own| chosen.is_empty() || chosen.iter().any(|name| name == own.name))
        .collect();
    for seed in SEEDS {
        bench.run(&BASELINE, seed)?;
        for variant in &variants {
            bench.run(variant, seed)?;
        }
    }
    println!(
        "| Variant | KL at 256 | KL at 1k | At 0.003 | At `floor` | Uncached prompt tokens | \
         Output tokens |"
    );
    println!("| --- | --: | --: | --- | --- | --: | --: |");
    for variant in variants {
        println!("{}", bench.row(variant)?);
    }
    Ok(std::fs::remove_file(&bench.binary)?)
}

impl Bench {
    fn folder_of(&self, variant: &Variant, seed: u32) -> PathBuf {
        self.folder.join(format!("{}-{seed}", variant.name))
    }

    fn run(&self, variant: &Variant, seed: u32) -> Result<()> {
        let out = self.folder_of(variant, seed);
        if out.exists() {
            return Ok(());
        }
        let Variant {
            name,
            engine,
            variables,
            flags,
            ..
        } = variant;
        let slots = if *engine == "llama.cpp" { SLOTS } else { "" };
        let port = std::net::TcpListener::bind("127.0.0.1:0")?
            .local_addr()?
            .port();
        let launch = format!(
            "{variables} {} serve {engine} {port} {slots} {flags}",
            self.engines
        );
        let mut command = Command::new(&self.binary);
        command.args([
            "run",
            "--launch",
            &launch,
            "--backend",
            &format!("{name}=127.0.0.1:{port}"),
        ]);
        if *name == BASELINE.name {
            let model = Command::new(&self.engines)
                .args(["path", "model"])
                .output()?
                .stdout;
            command.args(WORK.split(' '));
            command.args([
                "--seed",
                &seed.to_string(),
                "--tokenizer",
                str::from_utf8(&model)?.trim(),
            ]);
        } else {
            command
                .args(["--gate", "--baseline"])
                .arg(self.folder_of(&BASELINE, seed));
        }
        if variant.stops_early {
            command.arg("--stop-early");
        }
        let status = command
            .arg("--out")
            .arg(&out)
            .stdout(std::io::stderr())
            .status()?;
        ensure!(
            matches!(status.code(), Some(0 | 1 | 4)),
            "{name} ended with {status}"
        );
        Ok(())
    }

    fn json(&self, command: &str, runs: &[&Path], flags: &[&str]) -> Result<Value> {
        let output = Command::new(&self.binary)
            .arg(command)
            .args(runs)
            .args(flags)
            .args(["--format", "json"])
            .output()?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    fn row(&self, variant: &Variant) -> Result<String> {
        let (mut kls, mut verdicts) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        let (mut uncached, mut output) = (0, 0);
        for seed in SEEDS {
            let (baseline, run) = (
                self.folder_of(&BASELINE, seed),
                self.folder_of(variant, seed),
            );
            let at_limit = self.json("gate", &[&baseline, &run], &[])?;
            let at_floor = self.json("gate", &[&baseline, &run], &["--max-kl", "floor"])?;
            for (verdicts, gate) in verdicts.iter_mut().zip([&at_limit, &at_floor]) {
                verdicts.push(
                    gate["verdict"]
                        .as_str()
                        .context("a gate has a verdict")?
                        .to_owned(),
                );
            }
            for (length, kls) in kls.iter_mut().enumerate() {
                kls.extend(at_limit["comparisons"][length]["kl"]["mean"].as_f64());
            }
            for result in self.json("report", &[&run], &[])?["results"]
                .as_array()
                .into_iter()
                .flatten()
            {
                let count = |name: &str| result["kl_pass"][name].as_u64().unwrap_or(0);
                uncached += count("prompt_tokens") - count("cached_tokens");
                output += count("output_tokens");
            }
        }
        let [short, long] = kls.map(|values| match values.len() {
            0 => "not sent".into(),
            count => format!("{:.1e}", values.iter().sum::<f64>() / count as f64),
        });
        let [at_limit, at_floor] = verdicts.map(|verdicts| tally(&verdicts));
        let seeds = SEEDS.len() as u64;
        Ok(format!(
            "| {} | {short} | {long} | {at_limit} | {at_floor} | {} | {} |",
            variant.label,
            uncached / seeds,
            output / seeds
        ))
    }
}

/// As in `2 pass, 1 inconclusive`.
fn tally(verdicts: &[String]) -> String {
    let mut parts = Vec::new();
    for name in ["pass", "inconclusive", "fail"] {
        match verdicts.iter().filter(|verdict| *verdict == name).count() {
            0 => {}
            count => parts.push(format!("{count} {name}")),
        }
    }
    parts.join(", ")
}
