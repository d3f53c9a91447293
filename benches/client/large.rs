//! What reading a large run costs.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::rig::{Cost, OURS, Rig};

pub fn large_runs(rig: &Rig) -> Result<()> {
    run_scored(rig, "million", 500_000, "--max-tokens 64 --concurrency 64")?;
    print(
        "`report` on 1,000,000 scored records",
        rig.cost(OURS, "report million")?,
    );

    run_scored(
        rig,
        "logprobs",
        60,
        "--max-tokens 16k --concurrency 2 --logprobs",
    )?;
    print(
        "`gate` on 60 pairs of 16k-token replies with logprobs",
        rig.cost(OURS, "gate logprobs --max-diverged 0")?,
    );

    let [few, many] = [cpu_to_report(rig, 1000)?, cpu_to_report(rig, 10_000)?];
    println!(
        "| `report` on 10,000 cells against 1,000: CPU time | | {many:.2} s, {few:.2} s | {:.1} |",
        many / few
    );
    Ok(())
}

pub fn print(name: &str, cost: Cost) {
    println!(
        "| {name} | | {:.1} s, {:.0} MB | |",
        cost.wall_s, cost.peak_mb
    );
}

fn run_on_two_backends(rig: &Rig, out: &str, flags: &str) -> Result<Cost> {
    let Rig { url, tokenizer, .. } = rig;
    // One pace under two names, since a gate refuses to hold a model against itself.
    let backends = format!("--backend a={url},model=0-0 --backend b={url},model=0-00");
    rig.cost(
        OURS,
        &format!("run {backends} --tokenizer {tokenizer} --warmup 0 --out {out} {flags}"),
    )
}

/// Each reply opens with the server's own timing, so most pairs differ, which is the costly case.
fn run_scored(rig: &Rig, out: &str, rows: u64, flags: &str) -> Result<Cost> {
    let task = "api = 'completions'\nscorers = ['contains']\ntemplate = '{{ question }}'\n";
    std::fs::write(rig.folder.path().join("scored.toml"), task)?;
    let mut file = std::io::BufWriter::new(std::fs::File::create(
        rig.folder.path().join("scored.jsonl"),
    )?);
    for id in 0..rows {
        writeln!(
            file,
            "{}",
            json!({"id": id, "question": format!("Row {id}"), "answer": "1"})
        )?;
    }
    file.flush()?;
    run_on_two_backends(
        rig,
        out,
        &format!("--task scored.toml --data scored.jsonl {flags}"),
    )
}

/// The median of five.
fn cpu_to_report(rig: &Rig, cells: u64) -> Result<f64> {
    let list = |count: u64| Vec::from_iter((8..8 + count).map(|size| size.to_string())).join(",");
    let sizes = format!(
        "--input-len {} --output-len {}",
        list(cells / 100),
        list(50)
    );
    let out = format!("cells-{cells}");
    run_on_two_backends(rig, &out, &format!("--task random --samples 2 {sizes}"))?;
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(rig.cost(OURS, &format!("report {out}"))?.cpu_s);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}
