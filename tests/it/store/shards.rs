use serde_json::Value;

use crate::support::server::{Reply, Server};
use crate::support::workspace::{BINARY, Ran, Workspace, repository};

const WORK: &str = "--task echo.toml --concurrency 4 --warmup 0 --rounds 2";

fn set_up() -> (Workspace, Server) {
    let workspace = Workspace::new();
    workspace.write_echo_task(21);
    (
        workspace,
        Server::vllm(|request| request.answer(&request.prompt().replace('7', "no"))),
    )
}

#[test]
fn shards_started_together_merge_into_the_unsharded_scores() {
    for load in ["", "--rate 300"] {
        let (workspace, server) = set_up();
        let line = format!("run --backend a={} {WORK} {load} --out run", server.url);
        let from_schedulers = [
            "export SLURM_PROCID=0 SLURM_NTASKS=3",
            "export JOB_COMPLETION_INDEX=1 JOB_COMPLETIONS=3",
        ]
        .map(|variables| {
            workspace
                .command("sh")
                .args(["-c", &format!("{variables}; {BINARY} {line} --shard auto")])
                .spawn()
                .unwrap()
        });
        workspace.run(&format!("{line} --shard 2/3")).exits(0);
        for child in from_schedulers {
            Ran::of(child).exits(0);
        }
        assert_eq!(server.generations().len(), 42);

        let merged = workspace
            .run("merge run --out merged --format json")
            .exits(0)
            .result();
        assert!(merged["score"]["mean"].is_f64());
        assert_eq!(
            merged["score"],
            workspace
                .run_on(&server, &format!("{WORK} {load} --out whole"))
                .result()["score"]
        );
        let schedule = |run: &str| {
            let key = |record: &Value| {
                format!(
                    "{} {} {}",
                    record["round"],
                    record["sample"],
                    if load.is_empty() {
                        &Value::Null
                    } else {
                        &record["timing"]["due_us"]
                    }
                )
            };
            std::collections::BTreeSet::from_iter(workspace.timed_records(run).iter().map(key))
        };
        assert_eq!(schedule("merged"), schedule("whole"));
        let ttft_us = |record: &Value| {
            record["timing"]["first_token_us"].as_f64().unwrap()
                - record["timing"]["sent_us"].as_f64().unwrap()
        };
        let mut ttfts = Vec::from_iter(workspace.timed_records("merged").iter().map(ttft_us));
        ttfts.sort_by(f64::total_cmp);
        assert!(
            (merged["ttft_ms"]["p50"].as_f64().unwrap() - (ttfts[20] + ttfts[21]) / 2000.0).abs()
                < 1e-9
        );
    }
}

#[test]
fn missing_doubled_and_mismatched_shards_are_refused_and_ones_run_apart_are_flagged() {
    let (workspace, server) = set_up();
    workspace
        .run_on(
            &server,
            &format!("{WORK} --shard 0/2 --shard-wait 1 --out alone"),
        )
        .refuses(&["shard 1 of 2 is missing"]);
    workspace
        .run_on(&server, "--task echo.toml --shard 1/2 --out idle")
        .refuses(&["--concurrency 2"]);
    for flags in ["0/2 --out run", "1/2 --out run", "1/2 --out other --seed 9"] {
        workspace
            .run_on(&server, &format!("{WORK} --shard-wait 0 --shard {flags}"))
            .exits(0)
            .warns("shard");
    }
    workspace
        .run("merge run/shard-0 --out merged")
        .refuses(&["shard 1 of 2 is missing"]);
    workspace
        .run("merge run run/shard-1 --out merged")
        .refuses(&["given twice"]);
    workspace
        .run("merge run/shard-0 other/shard-1 --out merged")
        .refuses(&["seed"]);
    workspace
        .run("merge run --out merged --format json")
        .exits(0)
        .warns("shards_apart");
}

#[test]
fn a_shard_is_resumed_by_itself() {
    let workspace = set_up().0;
    let server = Server::vllm(|request| {
        if request.number == 3 {
            Reply::error(500, "oops")
        } else {
            request.answer(&request.prompt())
        }
    });
    for (shard, code) in [(0, 3), (1, 0)] {
        workspace
            .run_on(
                &server,
                &format!("{WORK} --shard {shard}/2 --shard-wait 0 --out run"),
            )
            .exits(code);
    }
    workspace.run("resume run/shard-0 --retry-failed").exits(0);
    assert_eq!(
        workspace
            .run("merge run --out merged --format json")
            .exits(0)
            .result()["score"]["mean"],
        1.0
    );
}

#[test]
#[ignore = "needs a running Slurm"]
fn the_sbatch_script_runs_and_merges_on_slurm() {
    let (workspace, server) = set_up();
    let line = format!(
        "--wait --nodes 1 --ntasks 2 --cpus-per-task 1 --overcommit {} run --backend a={} {WORK}",
        repository("deploy/paribench.sbatch"),
        server.url
    );
    let path = format!(
        "{}:{}",
        std::path::Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    Ran::of(
        workspace
            .command("sbatch")
            .env("PATH", path)
            .args(line.split(' '))
            .spawn()
            .unwrap(),
    )
    .exits(0);
    assert!(workspace.path("run/shard-1/run.json").exists());
    assert_eq!(
        workspace.json("run/merged/summary.json")["results"][0]["score"]["mean"],
        19.0 / 21.0
    );
}

#[test]
fn a_slurm_array_may_have_a_step() {
    let mut workspace = Workspace::new();
    for (name, value) in [("ID", "14"), ("MIN", "10"), ("STEP", "2"), ("COUNT", "3")] {
        workspace = workspace.with(&format!("SLURM_ARRAY_TASK_{name}"), value);
    }
    workspace.write_echo_task(3);
    workspace
        .run_on(
            &Server::solving(),
            "--task echo.toml --concurrency 3 --shard auto --shard-wait 0 --out run",
        )
        .exits(0);
    assert_eq!(workspace.timed_records("run/shard-2").len(), 1);
}
