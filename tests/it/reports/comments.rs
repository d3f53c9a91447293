//! The pull-request comment: what it opens with, how long it is, and that it can be acted on.

use crate::support::language_model::{Dialect, model};
use crate::support::launcher;
use crate::support::server::{Server, free_port};
use crate::support::workspace::{BINARY, Ran, Workspace};

fn echoing(answer: fn(String) -> String) -> Server {
    Server::vllm(move |request| request.answer(&answer(request.prompt())))
}

fn run_both(workspace: &Workspace, [a, b]: [&Server; 2], flags: &str) -> Ran {
    workspace.run(&format!(
        "run --backend a={} --backend b={} --task echo.toml --warmup 0 --out run {flags}",
        a.url, b.url
    ))
}

fn open_part(comment: &str) -> &str {
    comment.split("<details>").next().unwrap()
}

#[test]
fn ten_cells_fit_in_25_lines_that_open_with_the_verdict_its_cause_and_the_next_step() {
    let workspace = Workspace::new();
    workspace.write_echo_task(8);
    let ran = run_both(
        &workspace,
        [&model(Dialect::Vllm, 0.0), &model(Dialect::Sglang, 2.0)],
        "--concurrency 1,2,3,4,5,6,7,8,9,10 --samples 8 --max-tokens 8 --max-kl 0.003 \
         --max-score-drop off --gate --label commit=4f2a9c1 --label gpu=H100 --format markdown",
    )
    .exits(1);
    let lines = Vec::from_iter(open_part(&ran.out).lines());
    assert!(lines.len() <= 25, "{}", ran.out);
    assert!(
        lines[0].starts_with(
            "❌ **The gate failed 10 of 20 checks.** For echo (c=1), b against a: KL "
        )
    );
    assert!(lines[1].starts_with("Next: find the cause with"));
    assert!(
        lines[2].ends_with("1 round; commit=4f2a9c1, gpu=H100."),
        "{}",
        lines[2]
    );
    assert_eq!(
        lines.iter().filter(|line| line.starts_with("| ")).count(),
        12
    );

    let advised = lines[1].split('`').nth(3).unwrap();
    workspace
        .run(advised.strip_prefix("paribench ").unwrap())
        .exits(0)
        .says(&["has KL"]);
    assert!(
        workspace
            .run("gate run")
            .out
            .starts_with("The gate failed 10 of 20 checks.")
    );
    assert!(
        open_part(&workspace.run("report run --format markdown").out)
            .lines()
            .count()
            <= 35
    );
}

#[test]
fn a_warning_about_many_cells_is_said_once() {
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    let server = echoing(|prompt| prompt);
    run_both(&workspace, [&server, &server], "--concurrency 1,2").exits(0);
    workspace.run("baseline run --out base").exits(0);
    for format in ["table", "markdown", "html"] {
        let text = workspace
            .run(&format!("compare base run --format {format}"))
            .says(&["did not take turns"])
            .out;
        assert_eq!(text.matches("--drift").count(), 1, "{text}");
    }
}

#[test]
fn launch_flags_that_differ_are_named_and_their_secrets_are_not() {
    let (server, port) = (Server::solving(), free_port());
    let workspace = Workspace::new().with("TARGET", &server.url);
    workspace.write_echo_task(2);
    let mut suite = String::from("task = 'echo.toml'\n");
    for (name, flags) in [
        ("plain", "--api-key hush-1 --ubatch 64"),
        (
            "ngram",
            "--api-key hush-2 --ubatch 64 --spec-type ngram-simple --password \"a hush\" --login \
             hush0123456789abcdefghij",
        ),
    ] {
        suite += &format!(
            "[[backend]]\nname = '{name}'\nurl = 'localhost:{port}'\nlaunch.command = 'true \
             {flags}; {}'\nlaunch.env = {{ HF_TOKEN = 'hush-3' }}\n",
            launcher::command(port)
        );
    }
    workspace.write("suite.toml", suite);
    workspace.run("run suite.toml --out run").exits(0);
    let comment = workspace.run("compare run --format markdown").exits(0).out;
    assert!(
        open_part(&comment).contains("--spec-type ngram-simple only on ngram"),
        "{comment}"
    );
    assert!(!open_part(&comment).contains("--ubatch"));
    for text in [
        comment,
        workspace.read("run/run.json"),
        workspace.read("run/report.html"),
    ] {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[test]
fn the_commands_reproduce_a_run_without_its_suite_file() {
    let (server, author, reader) = (Server::solving(), Workspace::new(), Workspace::new());
    author.write(
        "private/nightly.toml",
        format!(
            "seed = 7\ngoodput = 'ttft:500'\nextra-body = '{{\"top_k\": \
             null}}'\n[[backend]]\nname = 'a'\nurl = '{}'\nsettings = {{ dtype = 'half' \
             }}\n[[task]]\nname = 'passkey'\nlengths = [200]\nsamples = 8\nmin-score = \
             50\nmax-score-drop = 'off'\n[[task]]\nname = 'passkey'\nlabel = 'paced'\nlengths = \
             [300]\nsamples = 8\nrate = [500, inf]\nburstiness = 2",
            server.url
        ),
    );
    author
        .run("run private/nightly.toml --warmup 0 --out run")
        .exits(0);
    let comment = author
        .run("gate run --min-score 60 --format markdown")
        .exits(0)
        .out;
    assert!(!comment.contains("nightly") && comment.contains("gate reproduce --min-score 60"));
    run_its_commands(&comment, &reader).exits(0);
    for key in ["cells", "workloads", "backends", "seed", "goodput"] {
        assert_eq!(
            author.json("run/run.json")[key],
            reader.json("reproduce/run.json")[key]
        );
    }
    assert_eq!(
        author.read("run/samples.jsonl"),
        reader.read("reproduce/samples.jsonl")
    );
}

#[test]
fn the_commands_record_the_baseline_that_a_suite_named() {
    let (server, author, reader) = (Server::solving(), Workspace::new(), Workspace::new());
    author
        .run_on(
            &server,
            "--task passkey --lengths 200 --samples 2 --out main",
        )
        .exits(0);
    author.run("baseline main --out base").exits(0);
    author.write(
        "gate.toml",
        format!(
            "baseline = 'base'\ngate = true\nmax-score-drop = 90\nbackend = 'a={}'",
            server.url
        ),
    );
    let comment = author.run("run gate.toml --format markdown").exits(0).out;
    run_its_commands(&comment, &reader)
        .exits(0)
        .says(&["The gate passed"]);
}

fn run_its_commands(comment: &str, reader: &Workspace) -> Ran {
    let script = comment
        .split("```sh\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let script = format!("set -e; paribench() {{ {BINARY} \"$@\"; }}\n{script}");
    Ran::of(reader.command("sh").args(["-c", &script]).spawn().unwrap())
}

#[test]
fn a_difference_in_white_space_can_be_seen_and_no_diff_has_equal_lines() {
    let workspace = Workspace::new();
    workspace.write_echo_task(3);
    let other = echoing(|prompt| match prompt.as_str() {
        "0" => "x\ny ".into(),
        "1" => "x\ny\nz".into(),
        _ => "w\ny".into(),
    });
    run_both(&workspace, [&echoing(|_| "x\ny".into()), &other], "").exits(0);
    let comment = workspace.run("compare run --format markdown").out;
    for diff in ["- y\n+ y·\n```", "- y\n+ y↵z\n```", "- x\n+ w\n```"] {
        assert!(comment.contains(diff), "{comment}");
    }
    assert!(workspace.read("run/report.html").contains("differ (3)"));
}

#[test]
fn report_and_compare_give_one_value_for_one_cell() {
    let workspace = Workspace::new();
    workspace.write_echo_task(4);
    let server = echoing(|_| "a b c d".into());
    let report = run_both(&workspace, [&server, &server], "--rounds 3 --format json").exits(0);
    let speed = &workspace.run("compare run --format json").json()["comparisons"][0]["speed"];
    for (key, pointer) in [
        ("e2e_ms", "/e2e_ms/p50"),
        ("ttft_ms", "/ttft_ms/p50"),
        ("output_tokens_per_s", "/output_tokens_per_s"),
    ] {
        assert_eq!(
            report.each("results", pointer),
            [
                speed[key]["baseline"].clone(),
                speed[key]["candidate"].clone()
            ]
        );
    }
}

#[test]
fn bisect_tells_good_from_bad_from_cannot_tell_from_misuse() {
    let workspace = Workspace::new();
    workspace.write_echo_task(60);
    let (right, wrong) = (echoing(|prompt| prompt), echoing(|_| "no".into()));
    workspace
        .run_on(&right, "--task echo.toml --out base")
        .exits(0);
    let flags = "--baseline base --gate --bisect";
    workspace.run_on(&right, flags).exits(0);
    workspace
        .run_on(&wrong, &format!("{flags} --out bad"))
        .exits(1);
    workspace
        .run_on(&right, &format!("{flags} --max-score-drop 1"))
        .exits(125);
    let failing = Server::vllm(|_| crate::support::server::Reply::error(500, "broken"));
    workspace.run_on(&failing, flags).exits(125);
    let port = free_port();
    workspace
        .run(&format!("run --backend a=127.0.0.1:{port} {flags}"))
        .exits(125);
    workspace
        .run(&format!("run --launch 'false --port {port}' {flags}"))
        .exits(125);
    for misuse in [
        "--baseline base --bisect",
        "--baseline gone --gate --bisect",
        "--bisect --colour",
    ] {
        workspace.run_on(&right, misuse).exits(255);
    }
    workspace.run("gate base bad --bisect").exits(1);
    workspace.run("gate base gone --bisect").exits(255);
}
