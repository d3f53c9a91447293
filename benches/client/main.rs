//! What the client costs, and how exact it is, beside vLLM's Rust client. `docs/evidence.md` has the
//! method.

mod large;
mod rig;
mod server;

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::large::print;
use self::rig::{Cost, OURS, Rig};

const TURNS: usize = 5;

type Part = fn(&Rig) -> Result<()>;
const PARTS: [(&str, Part); 10] = [
    ("unpaced", unpaced),
    ("tls", tls),
    ("trace", trace),
    ("streams", streams),
    ("long", long_prompts),
    ("agreement", agreement),
    ("ramp", ramp),
    ("rate", rate),
    ("growth", growth),
    ("large", large::large_runs),
];

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.first().map(String::as_str) {
        Some("--serve") => return server::serve(),
        Some("--measure") => return rig::measure(&arguments[1..]),
        // `cargo test --all-targets` runs this file too, without that flag.
        _ if !arguments.iter().any(|word| word == "--bench") => return Ok(()),
        _ => {}
    }
    let rig = Rig::start()?;
    println!("| Work | vllm-rs | paribench | Ratio |\n| --- | --: | --: | --: |");
    for (name, part) in PARTS {
        if arguments.len() == 1 || arguments.iter().any(|word| word == name) {
            part(&rig)?;
        }
    }
    Ok(())
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// The peer's runs and ours, taken in turns.
struct Turns([Vec<(Cost, Value)>; 2]);

impl Turns {
    fn take(rig: &Rig, flags: &str) -> Result<Turns> {
        let peer =
            std::env::var("PARIBENCH_PEER").context("set PARIBENCH_PEER to the path of vllm-rs")?;
        let mut runs = [Vec::new(), Vec::new()];
        for side in (0..TURNS).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
            runs[side].push(rig.bench_serve([&peer, OURS][side], flags)?);
        }
        Ok(Turns(runs))
    }

    fn print(&self, name: &str, measure: impl Fn(&Cost, &Value) -> f64) {
        let [peer, ours] = self
            .0
            .each_ref()
            .map(|runs| quantile(runs.iter().map(|(cost, result)| measure(cost, result)), 0.5));
        println!("| {name} | {peer:.2} | {ours:.2} | {:.3} |", ours / peer);
    }
}

fn print_ours(name: &str, value: f64) {
    println!("| {name} | | {value:.2} | |");
}

/// The reported TTFT less the server's own, which is the reply's first word.
fn ttft_error_ms(ttft_us: f64, text: &Value) -> f64 {
    let servers_own = text
        .as_str()
        .and_then(|text| text.split(' ').next()?.parse().ok())
        .unwrap_or(f64::NAN);
    (ttft_us - servers_own) / 1000.0
}

/// Each request's, from a result that was saved in detail.
fn ttft_errors_ms(result: &Value) -> Vec<f64> {
    let mut errors = Vec::new();
    for (request, ttft) in result["ttfts"].as_array().into_iter().flatten().enumerate() {
        errors.push(ttft_error_ms(
            number(ttft) * 1e6,
            &result["generated_texts"][request],
        ));
    }
    errors
}

fn unpaced(rig: &Rig) -> Result<()> {
    let turns = Turns::take(
        rig,
        "--model 0-0 --random-input-len 32 --random-output-len 1000 --num-prompts 1000 \
         --max-concurrency 64 --save-detailed",
    )?;
    turns.print("Unpaced: tokens a second", |_, result| {
        number(&result["output_throughput"])
    });
    turns.print("Unpaced: median TTFT error, ms", |_, result| {
        quantile(ttft_errors_ms(result), 0.5)
    });
    Ok(())
}

fn tls(rig: &Rig) -> Result<()> {
    const WORK: &str =
        "--task random --input-len 32 --output-len 1000 --samples 1000 --concurrency 64";
    let authority = include_bytes!("../../tests/fixtures/tls/ca.pem");
    std::fs::write(rig.folder.path().join("ca.pem"), authority)?;
    let backends = [rig.url.clone(), format!("{},ca-file=ca.pem", rig.tls_url)];
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (backend, rates) in backends.iter().zip(&mut rates) {
            rig.run_at(backend, "0-0", WORK)?;
            rates.push(number(&rig.result()?["output_tokens_per_s"]));
        }
    }
    let [plain, tls] = rates.map(|rates| quantile(rates, 0.5));
    println!(
        "| Unpaced over TLS, against our plain {plain:.0} | | {tls:.0} | {:.3} |",
        tls / plain
    );
    Ok(())
}

fn trace(rig: &Rig) -> Result<()> {
    let file = std::env::var("PARIBENCH_TRACE")
        .context("set PARIBENCH_TRACE to the path of Mooncake's conversation trace")?;
    let flags = format!("--task trace --data {file} --speedup 20");
    let cost = rig.run_at(&rig.url, "50-20", &flags)?;
    let result = rig.result()?;
    anyhow::ensure!(result["requests"]["failed"] == 0, "requests failed");
    let rows = &result["requests"]["ok"];
    print(
        &format!("A trace of {rows} rows at 20 times its speed"),
        cost,
    );
    print_ours(
        "Its dispatch lag at p99, ms",
        number(&result["client"]["dispatch_lag_p99_ms"]),
    );
    Ok(())
}

fn streams(rig: &Rig) -> Result<()> {
    let turns = Turns::take(
        rig,
        "--model 50-20 --random-input-len 32 --random-output-len 100 --num-prompts 4096 \
         --max-concurrency 1024 --save-detailed",
    )?;
    turns.print("1,024 streams: TTFT error at p99, ms", |_, result| {
        quantile(ttft_errors_ms(result), 0.99)
    });
    turns.print("1,024 streams: CPU time, s", |cost, _| cost.cpu_s);
    turns.print("1,024 streams: peak memory, MB", |cost, _| cost.peak_mb);
    Ok(())
}

fn long_prompts(rig: &Rig) -> Result<()> {
    let turns = Turns::take(
        rig,
        "--model 0-0 --random-input-len 131072 --random-output-len 1 --num-prompts 64 \
         --max-concurrency 4",
    )?;
    turns.print(
        "64 prompts of 131,072 tokens: whole command, s",
        |cost, _| cost.wall_s,
    );
    Ok(())
}

fn agreement(rig: &Rig) -> Result<()> {
    let turns = Turns::take(
        rig,
        "--model 100-40 --random-input-len 128 --random-output-len 16 --num-prompts 128 \
         --max-concurrency 16",
    )?;
    for key in [
        "median_ttft_ms",
        "median_tpot_ms",
        "median_itl_ms",
        "median_e2el_ms",
        "request_throughput",
        "output_throughput",
    ] {
        turns.print(&format!("16 streams: `{key}`"), |_, result| {
            number(&result[key])
        });
    }
    Ok(())
}

fn ramp(rig: &Rig) -> Result<()> {
    rig.run(
        "50-20",
        "--input-len 32 --output-len 100 --samples 4096 --concurrency 1024 --stagger 0.5",
    )?;
    let error = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap_or_default();
        ttft_error_ms(
            number(&record["timing"]["first_token_us"]) - number(&record["timing"]["sent_us"]),
            &record["output"],
        )
    };
    print_ours(
        "1,024 streams with `--stagger 0.5`: TTFT error at p99, ms",
        quantile(rig.read("run/records.jsonl")?.lines().map(error), 0.99),
    );
    Ok(())
}

fn rate(rig: &Rig) -> Result<()> {
    for rate in [200, 2000] {
        let lateness = |_| {
            rig.run(
                "5-1",
                &format!("--input-len 32 --output-len 4 --rate {rate} --duration 5"),
            )?;
            Ok(number(&rig.result()?["queue_ms"]["p99"]))
        };
        print_ours(
            &format!("`--rate {rate}`: from due to written at p99, ms"),
            quantile((0..TURNS).map(lateness).collect::<Result<Vec<_>>>()?, 0.5),
        );
    }
    Ok(())
}

fn growth(rig: &Rig) -> Result<()> {
    for prompts in [60, 600] {
        print(
            &format!("{prompts} prompts of 128k tokens"),
            rig.run(
                "0-0",
                &format!("--input-len 128k --output-len 1 --samples {prompts} --concurrency 4"),
            )?,
        );
    }
    for requests in [10_000, 100_000] {
        print(
            &format!("{requests} requests of 32 tokens each way"),
            rig.run(
                "0-0",
                &format!("--input-len 32 --output-len 32 --samples {requests} --concurrency 64"),
            )?,
        );
    }
    print("`report` on those 100000", rig.cost(OURS, "report run")?);
    print_ours(
        "Their `report.html`, MB",
        rig.read("run/report.html")?.len() as f64 / 1e6,
    );

    let mut file =
        std::io::BufWriter::new(std::fs::File::create(rig.folder.path().join("rows.jsonl"))?);
    let context = "Some filler text. ".repeat(28_000);
    for id in 0..4000 {
        writeln!(
            file,
            "{}",
            json!({"id": id, "context": context, "input": "Which key?", "answer": ["1"]})
        )?;
    }
    file.flush()?;
    print(
        "Drawing 100 rows from a 2 GB file",
        rig.cost(
            OURS,
            &format!(
                "run --task passkey --data rows.jsonl --samples 100 --tokenizer {} --dry-run",
                rig.tokenizer
            ),
        )?,
    );
    Ok(())
}
