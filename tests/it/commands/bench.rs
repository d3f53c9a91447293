use serde_json::json;

use crate::support::server::{Server, describe};
use crate::support::workspace::{Workspace, files_under, is_unknown, json_lines};

#[test]
fn serve_writes_vllms_keys() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let flags = "--backend vllm --model m --random-input-len 30 --random-prefix-len 10 \
                 --random-output-len 4 --num-prompts 6 --request-rate 500 --max-concurrency 2 \
                 --goodput ttft:60000 e2el:60000 --percentile-metrics ttft,e2el \
                 --metric-percentiles 50,99.9 --metadata gpu=none --save-result --save-detailed \
                 --result-dir out --result-filename result.json --trust-remote-code";
    workspace
        .run(&format!("bench serve --base-url {} {flags}", server.url))
        .exits(0)
        .says(&["over HTTP"]);
    let result = workspace.json("out/result.json");
    let expected = json!({
        "backend": "vllm",
        "model_id": "m",
        "num_prompts": 6,
        "request_rate": 500.0,
        "max_concurrency": 2,
        "gpu": "none",
        "completed": 6,
        "failed": 0,
        "total_input_tokens": 240,
        "total_output_tokens": 24,
        "output_lens": vec![4; 6],
        "errors": vec![""; 6],
        "score": null,
        "p50_ttft_ms": result["median_ttft_ms"],
        "request_goodput": result["request_throughput"],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(result.get(key), Some(value), "{key}");
    }
    assert_eq!(
        result["total_token_throughput"],
        264.0 / result["duration"].as_f64().unwrap()
    );
    assert!(
        result["p99.9_e2el_ms"].is_f64()
            && result["std_ttft_ms"].is_f64()
            && result.get("mean_tpot_ms").is_none()
    );
    assert_eq!(server.generations().len(), 6);
}

#[test]
fn latency_times_whole_batches() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let flags = "--input-len 32 --output-len 128 --batch-size 5 --n 1 --num-iters-warmup 3 \
                 --num-iters 5 --output-json result.json";
    workspace
        .run(&format!("bench latency --base-url {} {flags}", server.url))
        .exits(0);
    let result = workspace.json("result.json");
    let mut latencies: Vec<f64> = serde_json::from_value(result["latencies"].clone()).unwrap();
    latencies.sort_by(f64::total_cmp);
    assert_eq!(
        (
            latencies.len(),
            &result["percentiles"]["50"],
            server.generations().len()
        ),
        (5, &json!(latencies[2]), 40)
    );
}

#[test]
fn throughput_adds_the_score_where_the_data_has_answers() {
    let (server, workspace) = (
        Server::vllm(|request| request.answer("y = 1")),
        Workspace::new(),
    );
    workspace.write_rows(
        "InstructCoder.jsonl",
        ["y = 1", "z = 2"]
            .map(|output| json!({"instruction": "Rename.", "input": "x", "output": output})),
    );
    let line = format!(
        "bench throughput --base-url {} --dataset-name hf --dataset-path InstructCoder.jsonl \
         --num-prompts 8 --output-json result.json",
        server.url
    );
    workspace.run(&line).exits(0);
    let result = workspace.json("result.json");
    assert_eq!(
        (
            &result["num_requests"],
            &result["score"]["samples"],
            server.generations()[0].max_tokens()
        ),
        (&json!(8), &json!(2), 200)
    );
    workspace.run(&format!("{line} --ignore-eos")).exits(0);
    assert!(
        is_unknown(&workspace.json("result.json"), "score")
            && server.generations()[8].body["ignore_eos"] == true
    );
}

#[test]
fn an_engines_flag_is_sent_to_where_it_belongs() {
    for flag in ["--dtype float16", "--tensor-parallel-size=2", "-tp 2"] {
        Workspace::new()
            .run(&format!("bench latency {flag}"))
            .refuses(&["configures an engine", "--launch"]);
    }
}

#[test]
fn vllms_spellings_and_sampling_flags_work() {
    let server = Server::solving();
    let flags = "--random-input 32 --random_output_len=4 --num-prompt 9 --num-prompts 1 --top-k \
                 -1 --min-p 0.1 --presence-penalty -0.5 --repetition-penalty 1.1 \
                 --ready-check-timeout-sec 5 --tokenizer-mode auto --extra-body.a.b_c 2";
    Workspace::new()
        .run(&format!("bench serve --base-url {} {flags}", server.url))
        .exits(0);
    let [request] = &server.generations()[..] else {
        panic!("not one request")
    };
    assert_eq!((request.prompt_tokens(), request.max_tokens()), (32, 4));
    let expected = json!({
        "top_k": -1,
        "min_p": 0.1,
        "presence_penalty": -0.5,
        "repetition_penalty": 1.1,
        "a": {"b_c": 2},
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&request.body[name], value);
    }
}

#[test]
fn a_custom_data_set_goes_to_a_router_with_its_lengths_forced() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "own.jsonl",
        [3, 5].map(|tokens| json!({"prompt": "Hello", "output_tokens": tokens})),
    );
    let sent = |flags: &str| {
        let router = Server::start(|request| {
            if request.generates() {
                request.answer("a b c d e f")
            } else {
                describe("router", request)
            }
        });
        let line = "--dataset-name custom --dataset-path own.jsonl --num-prompts 3 \
                    --max-concurrency 1 --ignore-eos";
        workspace
            .run(&format!(
                "bench serve --base-url {} {line} {flags}",
                router.url
            ))
            .exits(0);
        assert!(
            router
                .generations()
                .iter()
                .all(|request| request.body["ignore_eos"] == true)
        );
        Vec::from_iter(
            router
                .generations()
                .iter()
                .map(|request| (request.path.contains("chat"), request.max_tokens())),
        )
    };
    assert_eq!(sent("--custom-output-len 2"), [(true, 2); 3]);
    assert_eq!(
        sent("--custom-output-len -1 --skip-chat-template --no-oversample"),
        [(false, 3), (false, 5)]
    );
}

#[test]
fn a_ramp_is_named_in_the_result_and_measures_replace_metadata() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let flags = "--input-len 8 --output-len 2 --num-prompts 3 --ramp-up-strategy linear \
                 --ramp-up-start-rps 200 --ramp-up-end-rps 400 --metadata errors=none \
                 --save-detailed --append-result --label night --max-concurrency 2 --result-dir \
                 out";
    workspace
        .run(&format!("bench serve --base-url {} {flags}", server.url))
        .exits(0);
    let [path] = &files_under(&workspace.path("out"))[..] else {
        panic!("not one file")
    };
    let name = path.file_name().unwrap().to_str().unwrap();
    assert!(name.starts_with("night-infqps-concurrency2-m-"), "{name}");
    let line = workspace.read(&format!("out/{name}"));
    assert_eq!(line.matches("\"errors\":").count(), 1);
    let result = &json_lines(&line)[0];
    assert_eq!(result["errors"], json!(["", "", ""]));
    assert_eq!(result["ramp_up_strategy"], "linear");
    assert_eq!(result["ramp_up_start_rps"], 200.0);
    assert_eq!(result["ramp_up_end_rps"], 400.0);
}

#[test]
fn no_flag_is_left_without_effect_in_silence() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let bench = |flags: &str| workspace.run(&format!("bench {flags} --base-url {}", server.url));
    bench("latency --backend sglang --n 4").refuses(&["native route", "--backend sglang-oai"]);
    bench("serve --dataset-name random --dataset-path own.jsonl --num-prompts 1")
        .exits(0)
        .says(&["own.jsonl is not read"]);
}
