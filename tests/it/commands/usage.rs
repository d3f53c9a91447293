//! Bad input, and manners.

use crate::support::server::{Reply, Server, describe, free_port};
use crate::support::workspace::{PASSKEY, Ran, Workspace};

#[test]
fn bad_input_is_refused_with_its_place_and_a_remedy_before_anything_is_sent() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace.write("typo.toml", "task = 'passkey'\n\nconcurency = 4\n");
    workspace.write(
        "value.toml",
        "[[task]]\nname = 'passkey'\nlengths = ['4q']\n",
    );
    workspace.write("task.toml", "template = '{{ a }}'\nscorer = ['exact']\n");
    let many = Vec::from_iter((1..=200).map(|n| n.to_string())).join(",");
    for (flags, words) in [
        ("--task paskey", &["unknown task `paskey`", "`passkey`"][..]),
        ("typo.toml", &["typo.toml:3", "`concurrency`"]),
        ("value.toml", &["value.toml:3", "4k"]),
        ("--task task.toml", &["task.toml:2", "`scorers`"]),
        (
            "--task zeta --data nothing.jsonl",
            &["no data file `nothing.jsonl`"],
        ),
        (
            "--task passkey --lengths 20",
            &["does not fit", "--lengths"],
        ),
        ("--task random --concurrency 0", &["from 1 to"]),
        (
            "--task random --rate 0.1 --duration 2",
            &["no request is due"],
        ),
        ("--task random --github-summary", &["GITHUB_STEP_SUMMARY"]),
        (
            &format!("--task random --concurrency {many} --input-len {many}"),
            &["40000 cells", "limit"],
        ),
        (
            &format!("{PASSKEY} --backend b=localhost:{}", free_port()),
            &["backend b", "cannot reach it"],
        ),
        (
            &format!("{PASSKEY} --backend b={},model=other", server.url),
            &["no model `other`"],
        ),
        (
            &format!("{PASSKEY} --backend b={},api-key-env=NOT_SET", server.url),
            &["NOT_SET is not set"],
        ),
    ] {
        workspace
            .run_on(&server, &format!("{flags} --out run"))
            .refuses(words);
    }
    assert!(server.generations().is_empty() && !workspace.path("run").exists());
}

#[test]
fn a_missing_key_is_named_even_where_the_models_are_listed_without_one() {
    for open_route in ["none", "/v1/models"] {
        let server = Server::start(move |request| {
            if request.path == open_route {
                describe("llamacpp", request)
            } else {
                Reply::error(401, "no key")
            }
        });
        Workspace::new()
            .run_on(&server, PASSKEY)
            .refuses(&["no key", "api-key-env=NAME"]);
    }
}

#[test]
fn a_dry_run_counts_what_a_run_sends_and_sends_nothing() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let flags = format!("{PASSKEY} --samples 3 --rounds 2");
    let totals = workspace
        .run_on(&server, &format!("{flags} --dry-run"))
        .exits(0)
        .json()["totals"]
        .clone();
    assert!(server.generations().is_empty() && !workspace.path("reports").exists());
    let result = workspace.run_on(&server, &flags).exits(0).result();
    assert_eq!(
        (&totals["requests"], &totals["input_tokens"]),
        (&result["requests"]["total"], &result["input_tokens"])
    );
}

#[test]
fn a_closed_pipe_ends_us_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let child = Workspace::new()
        .command(crate::support::workspace::BINARY)
        .args(["completions", "bash"])
        .current_dir("/")
        .stdout(writer)
        .spawn()
        .unwrap();
    assert_eq!(Ran::of(child).exits(0).err, "");
}

#[test]
fn output_to_a_pipe_is_plain_and_fits_a_hundred_columns() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let flags = "--task zeta --data bundled --task passkey --lengths 300,400 --max-tokens 9 \
                 --samples 3 --concurrency 1,2 --rounds 2 --gate --max-slowdown 5";
    let ran = workspace.run(&format!(
        "run --backend a-rather-long-backend-name={0} --backend another-long-backend-name={1} \
         {flags}",
        server.url,
        Server::solving().url
    ));
    assert!(
        ran.out.lines().count() > 40 && ran.out.lines().all(|line| line.chars().count() <= 100),
        "{}",
        ran.out
    );
    assert!(!(ran.out + &ran.err).contains(['\x1b', '\r']));
}

#[test]
fn the_library_loads_a_suite_runs_it_and_reads_the_summary() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace.write("suite.toml", "task = 'passkey'\nlengths = 200\nsamples = 3");
    let suite = paribench::Suite::load(workspace.path("suite.toml"))
        .unwrap()
        .backend(&format!("a={}", server.url))
        .unwrap();
    let summary = suite.run(workspace.path("run")).unwrap();
    assert!(summary.is_complete() && summary.results()[0].score == Some(1.0));
    assert_eq!(
        paribench::Summary::open(workspace.path("run"))
            .unwrap()
            .results(),
        summary.results()
    );
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&summary.to_json()).unwrap(),
        workspace.json("run/summary.json")
    );
    assert!(
        suite
            .run(workspace.path("run"))
            .unwrap_err()
            .to_string()
            .contains("never overwritten")
    );
}
