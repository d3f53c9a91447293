//! Every built-in task and suite, end to end.

use serde_json::json;

use crate::support::server::Server;
use crate::support::task_rows::{GENERATED, tasks_with_rows};
use crate::support::workspace::{Workspace, json_lines, repository};

#[test]
fn no_task_is_left_out_of_these_tests() {
    let listing = Workspace::new().run("tasks").exits(0).out;
    let names = listing
        .split("\nSuites")
        .next()
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let elsewhere = [
        "custom",
        "chats",
        "edits",
        "images",
        "instructcoder",
        "zeta",
        "editeval",
        "random",
        "shared-prefix",
        "sharegpt",
        "ultrachat",
        "requests",
        "bfcl",
        "tool-calls",
        "json-schema",
        "trace",
    ];
    let with_rows = Vec::from_iter(
        tasks_with_rows()
            .into_iter()
            .map(|(task, ..)| task.replace('_', "-")),
    );
    let tested = Vec::from_iter(
        GENERATED
            .split(',')
            .chain(elsewhere)
            .chain(with_rows.iter().map(String::as_str)),
    );
    assert_eq!(
        Vec::from_iter(names.filter(|name| !tested.contains(name))),
        [""; 0]
    );
    assert!(listing.contains("passkey"));
}

#[test]
fn a_solver_that_reads_only_the_prompt_gets_every_generated_task_right() {
    let (right, wrong) = (
        Server::solving(),
        Server::vllm(|request| request.answer("no idea")),
    );
    for api in ["completions", "chat"] {
        let ran = Workspace::new()
            .run_on(
                &right,
                &format!(
                    "--backend b={} --task {GENERATED} --lengths 1k --samples 7 --warmup 0 --api \
                     {api}",
                    wrong.url
                ),
            )
            .exits(0);
        let results = ran.json()["results"].as_array().unwrap().clone();
        assert_eq!(results.len(), 2 * GENERATED.split(',').count());
        for result in results {
            assert_eq!(
                result["score"]["mean"],
                f64::from(result["backend"] == "a"),
                "{}",
                result["task"]
            );
        }
    }
}

#[test]
fn generated_prompts_fill_their_window_with_needles_spread_over_depth() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace
        .run_on(
            &server,
            "--task passkey --task kv-retrieval --lengths 8k --samples 5 --warmup 0 --out run",
        )
        .exits(0);
    for request in server.generations() {
        assert!(
            (8192 - 82..=8192).contains(&(request.prompt_tokens() + request.max_tokens())),
            "{}",
            request.prompt_tokens()
        );
    }
    for (request, depth) in server.generations().iter().zip([0.0, 0.25, 0.5, 0.75, 1.0]) {
        let prompt = request.prompt();
        assert!(
            (prompt.find("Keep it in mind").unwrap() as f64 / prompt.len() as f64 - depth).abs()
                < 0.01
        );
    }
}

#[test]
fn rows_in_the_published_schemas_are_scored() {
    for (task, row, answer) in tasks_with_rows() {
        let workspace = Workspace::new();
        workspace.write_rows("rows.jsonl", [row]);
        let (right, wrong) = (
            Server::vllm(move |request| request.answer(answer)),
            Server::vllm(|request| request.answer("no idea")),
        );
        let ran = workspace
            .run_on(
                &right,
                &format!("--backend b={} --task {task} --data rows.jsonl", wrong.url),
            )
            .exits(0);
        assert_eq!(ran.each("results", "/score/mean"), [1.0, 0.0], "{task}");
    }
}

#[test]
fn bundled_edits_score_one_for_the_reference_and_zero_for_the_input() {
    for (task, no_ops) in [("instructcoder", 0.0), ("zeta", 3.0)] {
        let answering = |field: &'static str| {
            let rows = json_lines(
                &std::fs::read_to_string(repository(&format!("data/{task}.jsonl"))).unwrap(),
            );
            Server::vllm(move |request| {
                let row = rows
                    .iter()
                    .find(|row| request.prompt().contains(row["input"].as_str().unwrap()));
                request.answer(row.map_or("", |row| row[field].as_str().unwrap()))
            })
        };
        let (right, copying) = (answering("output"), answering("input"));
        let ran = Workspace::new()
            .run_on(
                &right,
                &format!("--backend b={} --task {task} --data bundled", copying.url),
            )
            .exits(0);
        assert_eq!(
            ran.each("results", "/score/mean"),
            [1.0, no_ops / 18.0],
            "{task}"
        );
        assert_eq!(ran.json()["results"][1]["shares"]["unchanged"], 1.0);
        assert_eq!(
            ran.result()["no_op_rows"]["samples"]
                .as_f64()
                .unwrap_or(0.0),
            no_ops
        );
    }
}

#[test]
fn a_long_edit_fits_the_default_limit() {
    let (workspace, edited) = (Workspace::new(), "y = 1\n".repeat(300));
    workspace.write_rows(
        "rows.jsonl",
        [json!({"instruction": "Rename x.", "input": "x = 1\n".repeat(300), "output": edited})],
    );
    let result = workspace
        .run_on(
            &Server::vllm(move |request| request.answer(&edited)),
            "--task instructcoder --data rows.jsonl",
        )
        .exits(0)
        .result();
    assert_eq!(
        (
            &result["other_scores"][0]["metric"],
            &result["other_scores"][0]["mean"],
            &result["output_tokens"]
        ),
        (&json!("exact_match"), &json!(1.0), &json!(601))
    );
}

#[test]
fn another_next_edit_format_needs_only_a_task_file() {
    let workspace = Workspace::new();
    workspace.write(
        "merge.toml",
        "scorers = ['delta-chrf']\ntemplate = '{{ original }}'\n[extract]\nkind = 'region'\nstart \
         = '<<<<<<<'\nend = '>>>>>>>'\nremove = ['|']",
    );
    workspace.write_rows(
        "rows.jsonl",
        [json!({"original": "a\n<<<<<<<\nlet x| = 1;\n>>>>>>>", "answer": "let count = 1;"})],
    );
    let ran = workspace.run_on(
        &Server::vllm(|request| request.answer("let count = 1;\n>>>>>>> more")),
        "--task merge.toml --data rows.jsonl",
    );
    assert_eq!(ran.exits(0).result()["score"]["mean"], 1.0);
}

#[test]
fn chats_are_filtered_by_length_and_force_their_replies_lengths() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let chat = |[role, text]: [&str; 2], roles: [&str; 2], lengths: &[usize]| {
        Vec::from_iter(
            lengths
                .iter()
                .enumerate()
                .map(|(turn, words)| json!({role: roles[turn % 2], text: "w ".repeat(*words)})),
        )
    };
    let shared = [[5, 7], [2, 7], [1025, 7], [1000, 1049]].map(
        |lengths| json!({"conversations": chat(["from", "value"], ["human", "gpt"], &lengths)}),
    );
    workspace.write("shared.json", json!(shared).to_string());
    workspace.write_rows(
        "ultra.jsonl",
        [json!({
            "prompt_id": "p",
            "messages": chat(["role", "content"], ["user", "assistant"], &[5, 8, 5, 9, 5]),
        })],
    );
    workspace
        .run_on(
            &server,
            "--task sharegpt --data sharegpt=shared.json --task ultrachat --data \
             ultrachat=ultra.jsonl --samples 2 --warmup 0",
        )
        .exits(0);
    let sent = Vec::from_iter(server.generations().iter().map(|request| {
        (
            request.body["messages"].as_array().map_or(0, Vec::len),
            request.max_tokens(),
        )
    }));
    assert_eq!(sent, [(0, 7), (0, 7), (2, 8), (4, 9)]);
    assert!(
        server
            .generations()
            .iter()
            .all(|request| request.body["ignore_eos"] == true)
    );
}

#[test]
fn shared_prefixes_are_shared_even_in_a_cold_run() {
    let server = Server::solving();
    Workspace::new()
        .run_on(
            &server,
            "--task shared-prefix --set generator.prefixes=2 --samples 4 --output-len 2 --warmup 0",
        )
        .exits(0);
    let sent = server.generations();
    let words = |request: usize, count| {
        Vec::from_iter(
            sent[request]
                .prompt()
                .split(' ')
                .take(count)
                .map(String::from),
        )
    };
    assert!(
        words(0, 256) == words(2, 256)
            && words(0, 256) != words(1, 256)
            && words(0, 300) != words(2, 300)
    );
    assert!(sent.iter().all(|request| request.prompt_tokens() == 512
        && request.body["cache_salt"] == sent[0].body["cache_salt"]));
}

#[test]
fn built_in_suites_run_and_flags_override_them() {
    let server = Server::solving();
    for (suite, cells) in [
        ("demo", 2),
        ("parity --lengths 512", 3),
        ("long-context --lengths 300,400", 4),
        ("speculative --data bundled --concurrency 1,2 --rounds 1", 4),
    ] {
        let ran = Workspace::new()
            .run_on(&server, &format!("{suite} --samples 8 --max-tokens 40"))
            .exits(0);
        assert_eq!(
            ran.each("results", "/requests/ok"),
            vec![json!(8); cells],
            "{suite}"
        );
    }
}

#[test]
fn a_printed_task_is_a_task_file_with_the_same_prompts() {
    let workspace = Workspace::new();
    workspace.write("mine.toml", workspace.run("tasks zeta").exits(0).out);
    let [built_in, mine] = ["zeta", "mine.toml"].map(|task| {
        workspace
            .run(&format!("run --task {task} --data bundled --dry-run"))
            .exits(0)
            .out
    });
    assert!(built_in == mine && mine.contains("### User Excerpt:"));
}

#[test]
fn a_generated_edit_is_the_one_that_its_instruction_dictates() {
    let editing = |obeys: bool| {
        Server::start(move |request| {
            if !request.generates() {
                return crate::support::server::describe("vllm", request);
            }
            let prompt = request.prompt();
            let (fenced, instruction) = prompt.rsplit_once("```").unwrap();
            let words = Vec::from_iter(instruction.split('.').next().unwrap().split_whitespace());
            let (old, new) = match words[..] {
                ["Replace", ..] => (r"\+".to_owned(), "*"),
                [.., old, "to", new] => (format!(r"\b{old}\b"), new),
                _ => unreachable!(),
            };
            let edited = regex::Regex::new(&old).unwrap().replace_all(fenced, new);
            request.answer(&format!("{}```", if obeys { &edited } else { fenced }))
        })
    };
    for (obeys, score) in [(true, 1.0), (false, 0.0)] {
        let ran = Workspace::new().run_on(&editing(obeys), "--task edits --samples 12 --warmup 0");
        assert_eq!(ran.exits(0).result()["score"]["mean"], score);
    }
}
