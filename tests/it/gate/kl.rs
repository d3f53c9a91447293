//! Token-level parity, against a scripted model.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::language_model::{
    Dialect, chance, model, model_with, next_token, respond, tokenize,
};
use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::{Ran, Workspace, is_unknown};

const WORK: &str = "--task echo.toml --max-tokens 12 --warmup 0 --max-score-drop off --format json";
const FAULT: f64 = 2.0;
const ROUNDING: f64 = 0.02;

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(10);
    workspace
}

fn gate(workspace: &Workspace, [a, b]: [&Server; 2], flags: &str) -> Ran {
    workspace.run(&format!(
        "run --backend a={} --backend b={} {WORK} --gate {flags}",
        a.url, b.url
    ))
}

fn kl(ran: &Ran) -> Value {
    ran.json()["comparisons"][0]["kl"].clone()
}

#[test]
fn every_token_is_compared_between_any_two_engines() {
    let dialects = [
        Dialect::Vllm,
        Dialect::Sglang,
        Dialect::Trtllm,
        Dialect::DraftingLlama,
    ];
    let mut means = Vec::new();
    for (place, reference) in dialects.into_iter().enumerate() {
        let (reference, candidate) = (model(reference, 0.0), dialects[(place + 1) % 4]);
        let healthy = gate(
            &workspace(),
            [&reference, &model(candidate, ROUNDING)],
            "--max-kl 0.003",
        )
        .exits(0);
        assert_eq!(
            (&kl(&healthy)["tokens"], &kl(&healthy)["floor"]),
            (&json!(120), &json!(0.0))
        );
        let faulty = gate(
            &workspace(),
            [&reference, &model(candidate, FAULT)],
            "--max-kl 0.003",
        )
        .exits(1);
        let found = kl(&faulty);
        assert_eq!(
            (&found["tokens"], &found["prompts"], &found["coverage"]),
            (&json!(120), &json!(10), &json!("all"))
        );
        assert!(found["top1"].as_f64().unwrap() < 0.9);
        assert!(found["low"].as_f64().unwrap() < found["high"].as_f64().unwrap());
        assert!(faulty.each("checks", "/measure").contains(&json!("kl")));
        means.push(found["mean"].as_f64().unwrap());
    }
    means.dedup();
    assert_eq!(means.len(), 1, "{means:?}");
}

#[test]
fn a_server_that_takes_no_ids_is_compared_over_the_shared_prefix() {
    for api in ["chat", "completions"] {
        let sides = [&model(Dialect::Vllm, 0.0), &model(Dialect::Plain, FAULT)];
        let ran = gate(&workspace(), sides, &format!("--max-kl 0.003 --api {api}"))
            .exits(1)
            .says(&["over the shared prefix"]);
        assert_eq!(kl(&ran)["coverage"], "shared_prefix");
        assert!(kl(&ran)["tokens"].as_u64().unwrap() < 120);
    }
    gate(
        &workspace(),
        [&model(Dialect::Plain, 0.0), &model(Dialect::Vllm, 0.0)],
        "--max-kl floor",
    )
    .exits(0);
}

#[test]
fn no_logprobs_is_inconclusive() {
    let without = |refuses: bool| {
        Server::start(move |request| {
            let mut request = request.clone();
            if request.body["logprobs"].is_number() && refuses {
                return Reply::error(400, "logprobs are not supported");
            }
            if request.generates() {
                request.body["logprobs"] = Value::Null;
            }
            respond(Dialect::Vllm, &request, &|_, context| {
                next_token(context, 0.0)
            })
        })
    };
    let healthy = model(Dialect::Vllm, 0.0);
    for silent in [without(true), without(false)] {
        for (sides, flags) in [
            ([&healthy, &silent], ""),
            ([&silent, &healthy], "--one-pass"),
        ] {
            let ran = gate(&workspace(), sides, &format!("--max-kl 1 {flags}"))
                .exits(4)
                .says(&["gave no logprobs"]);
            assert!(is_unknown(&ran.json()["comparisons"][0], "kl"));
        }
    }
}

#[test]
fn a_nan_or_a_wrong_pick_fails_whatever_the_kl() {
    let healthy = model(Dialect::Vllm, 0.0);
    let nan = model_with(Dialect::Vllm, |_, context| {
        let mut told = next_token(context, 0.0);
        if context.len() == 5 {
            told.top[0].1 = f64::NAN;
        }
        told
    });
    gate(&workspace(), [&healthy, &nan], "--max-kl 100")
        .exits(1)
        .says(&["not a number"]);
    gate(&workspace(), [&nan, &healthy], "--max-kl 100").exits(4);
    // It accepts drafts unseen, and is right whenever it is asked for one token.
    let careless = model_with(Dialect::DraftingLlama, |request, context| {
        let mut told = next_token(context, 0.0);
        if context.len() == 5 && request.prompt_tokens() < 5 {
            told.pick = told.top[9].0;
        }
        told
    });
    gate(&workspace(), [&healthy, &careless], "--max-kl 100")
        .exits(1)
        .says(&["below the server's own likeliest"]);
}

#[test]
fn one_prompt_far_over_the_limit_fails_only_if_it_is_again() {
    let healthy = model(Dialect::Vllm, 0.0);
    let on_one_prompt = |always: bool| {
        let salt = std::sync::OnceLock::new();
        model_with(Dialect::Vllm, move |request, context| {
            let is_hit = context[0] == tokenize("3")[0] && request.body["logprobs"].is_number();
            let is_faulty = is_hit
                && (always
                    || *salt.get_or_init(|| request.body["cache_salt"].clone())
                        == request.body["cache_salt"]);
            next_token(context, if is_faulty { FAULT } else { 0.0 })
        })
    };
    gate(
        &workspace(),
        [&healthy, &on_one_prompt(true)],
        "--max-kl 0.003",
    )
    .exits(1)
    .says(&["sample 3 has", "when resent"]);
    gate(
        &workspace(),
        [&healthy, &on_one_prompt(false)],
        "--max-kl 0.003",
    )
    .exits(4);
}

#[test]
fn a_limit_within_the_baselines_own_noise_cannot_be_judged() {
    let noisy = || {
        model_with(Dialect::Vllm, |request, context| {
            next_token(context, 0.2 * chance(request.number))
        })
    };
    let (workspace, a, b) = (workspace(), noisy(), noisy());
    gate(&workspace, [&a, &b], "--max-kl 0.00001 --out run")
        .exits(4)
        .says(&["differs from itself", "could"]);
    gate(
        &workspace,
        [&a, &model(Dialect::Vllm, FAULT)],
        "--max-kl 0.00001",
    )
    .exits(1)
    .says(&["own noise"]);
    workspace.run("gate run --max-kl floor").exits(0);
    let ungated = workspace
        .run("gate run --max-kl off --format json")
        .exits(4);
    assert!(
        ungated.json()["checks"] == json!([])
            && ungated.json()["not_checked"]
                .to_string()
                .contains("--max-score-drop is off")
    );
    gate(
        &workspace,
        [&model(Dialect::Vllm, 0.0), &b],
        "--max-kl floor",
    )
    .exits(1);
    gate(&workspace, [&a, &b], "--max-kl 1 --samples 7")
        .exits(4)
        .says(&["about 8 samples"]);
}

#[test]
fn a_stored_baseline_needs_no_server_and_the_candidate_is_asked_only_a_few_prompts_twice() {
    let workspace = workspace();
    let suite = "--task recite --lengths 200,400 --samples 8 --max-tokens 12 --max-kl 0.003 \
                 --max-score-drop off --one-pass --warmup 0 --concurrency 2";
    workspace
        .run_on(
            &model(Dialect::Sglang, 0.0),
            &format!("{suite} --out reference"),
        )
        .exits(0);
    workspace.run("baseline reference --out stored").exits(0);
    let healthy = model(Dialect::Vllm, 0.0);
    let ran = workspace
        .run_on(&healthy, "--baseline stored --gate --out healthy")
        .exits(0);
    assert_eq!(
        (
            ran.each("comparisons", "/kl/tokens"),
            healthy.generations().len()
        ),
        (vec![json!(96); 2], 2 * (8 + 4))
    );
    let result = workspace.run("report healthy --format json").result();
    assert!(
        result["score"].is_object()
            && is_unknown(&result, "ttft_ms")
            && is_unknown(&result, "output_tokens_per_s")
    );

    let faulty = model(Dialect::Vllm, FAULT);
    workspace
        .run_on(&faulty, "--baseline stored --gate --out faulty")
        .exits(1);
    let mut salts = Vec::from_iter(
        faulty
            .generations()
            .iter()
            .map(|request| request.body["cache_salt"].to_string()),
    );
    salts.sort();
    salts.dedup();
    assert_eq!(
        salts.len(),
        18,
        "each prompt, and the worst of each cell again"
    );
    workspace.run("gate stored faulty").exits(1).says(&[
        "Where KL is worst",
        "200 rouge_l 0.0% 0.0% 0.0 pts -25.3 to +25.3",
        "KL 0 0.12",
    ]);
    workspace.run("gate stored faulty --format html").says(&[
        "KL by length",
        "KL by depth",
        "KL by position",
    ]);
    workspace
        .run("show faulty 3 --baseline stored")
        .exits(0)
        .says(&["tokens with the largest KL", "a (baseline): \" w"]);
    workspace
        .run_on(&faulty, "--baseline stored --gate --stop-early --out early")
        .exits(1);
    assert_eq!(workspace.timed_records("early").len(), 4);
}

#[test]
fn a_fault_that_needs_a_warm_cache_or_a_batch_shows_on_one_backend() {
    let when_warm = model_with(Dialect::Vllm, |request, context| {
        next_token(
            context,
            if request.body["cache_salt"].is_null() {
                FAULT
            } else {
                0.0
            },
        )
    });
    let line = format!("{WORK} --gate --max-kl 0.003").replace("--format json", "");
    workspace()
        .run_on(&when_warm, &format!("{line} --cache warm,cold"))
        .exits(1);

    // Each request waits a moment for company, and is computed wrongly if it has some.
    let arrivals = std::sync::Mutex::new(0);
    let in_a_batch = Server::start(move |request| {
        let mut has_company = false;
        if request.generates() {
            let before = std::mem::replace(&mut *arrivals.lock().unwrap(), request.number);
            std::thread::sleep(std::time::Duration::from_millis(20));
            has_company = *arrivals.lock().unwrap() != request.number || before > request.number;
        }
        respond(Dialect::Vllm, request, &|_, context| {
            next_token(context, if has_company { FAULT } else { 0.0 })
        })
    });
    workspace()
        .run_on(
            &in_a_batch,
            &format!("{line} --concurrency 10,1 --one-pass"),
        )
        .exits(1);
    workspace()
        .run_on(
            &model(Dialect::Vllm, 0.0),
            &format!("{line} --concurrency 10,1"),
        )
        .exits(0);
}

#[test]
fn the_pass_resumes_and_shards_to_the_same_result() {
    let (workspace, reference) = (workspace(), model(Dialect::Vllm, 0.0));
    let is_mended = Arc::new(AtomicBool::new(false));
    let flaky = Server::start({
        let is_mended = is_mended.clone();
        move |request: &Request| {
            if request.body["prompt"].is_array()
                && request.number.is_multiple_of(3)
                && !is_mended.load(Ordering::Relaxed)
            {
                return Reply::error(500, "out of memory");
            }
            respond(Dialect::Vllm, request, &|_, context| {
                next_token(context, FAULT)
            })
        }
    });
    let line = format!(
        "run --backend a={} --backend b={} {WORK} --kl --concurrency 2",
        reference.url, flaky.url
    );
    workspace
        .run(&format!("{line} --out broken"))
        .exits(3)
        .warns("requests_failed");
    workspace.run("gate broken --max-kl 100").exits(3);
    is_mended.store(true, Ordering::Relaxed);
    workspace.run("resume broken --retry-failed").exits(0);
    workspace.run(&format!("{line} --out whole")).exits(0);
    let first = workspace.start(&format!("{line} --shard 0/2 --out shards"));
    workspace
        .run(&format!("{line} --shard 1/2 --out shards"))
        .exits(0);
    Ran::of(first).exits(0);
    workspace.run("merge shards --out merged").exits(0);
    let [whole, broken, merged] = ["whole", "broken", "merged"].map(|run| {
        kl(&workspace
            .run(&format!("compare {run} --format json"))
            .exits(0))
    });
    assert!(whole["tokens"] == 120 && whole == broken && whole == merged);
}

#[test]
fn equal_counts_of_other_ids_are_no_tie() {
    let workspace = workspace();
    let splitting_otherwise = Server::start(|request| match request.path.as_str() {
        "/tokenize" if request.prompt() == "7" => Reply::json(json!({"tokens": [9]})),
        _ => respond(Dialect::Vllm, request, &|_, context| {
            next_token(context, 0.0)
        }),
    });
    let sides = [&model(Dialect::Vllm, 0.0), &splitting_otherwise];
    let ran = gate(&workspace, sides, "--max-diverged 0").exits(4).says(&[
        "different token ids of 1 prompt",
        "sample 7",
        "b has [9]",
    ]);
    assert_eq!(ran.each("comparisons", "/parity/setup"), [1]);
    gate(&workspace, sides, "--max-kl 0.003 --one-pass")
        .exits(4)
        .says(&["Their replies cannot be compared"]);
    gate(&workspace, sides, "--max-kl 0.003 --one-pass --token-ids").exits(0);
}

#[test]
fn a_pass_on_scores_alone_says_when_most_texts_changed() {
    let workspace = Workspace::new();
    workspace.write_echo_task(60);
    let [a, b] = ["one", "other"].map(|word| {
        Server::vllm(move |request| request.answer(&format!("{} {word}", request.prompt())))
    });
    let line = format!(
        "run --backend a={} --backend b={} --task echo.toml --set scorers=[\\'contains\\'] --gate",
        a.url, b.url
    );
    workspace
        .run(&line)
        .exits(0)
        .says(&["on scores alone, but 60 of 60 texts changed, and no logprobs"]);
}

#[test]
fn recited_prompts_stay_as_they_are_when_more_are_asked_for() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    let [few, more] = [5, 9].map(|count| {
        workspace
            .run_on(
                &server,
                &format!("--task recite --lengths 300 --samples {count} --out {count}"),
            )
            .exits(0);
        crate::support::workspace::json_lines(&workspace.read(&format!("{count}/samples.jsonl")))
    });
    assert_eq!(few, more[..5]);
    assert_eq!(
        Vec::from_iter(few.iter().map(|sample| sample["depth"].as_f64().unwrap())),
        [0.0, 1.0, 0.5, 0.25, 0.75]
    );
}

#[test]
fn a_printed_curl_asks_for_the_one_token_at_which_kl_is_worst() {
    let (workspace, sides) = (
        workspace(),
        [
            model(Dialect::Vllm, 0.0),
            model(Dialect::DraftingLlama, FAULT),
        ],
    );
    let worst =
        kl(&gate(&workspace, sides.each_ref(), "--max-kl 0.003 --out run").exits(1))["worst"]
            .clone();
    let script = workspace
        .run(&format!("show run {} --curl", worst["sample"]))
        .exits(0)
        .out;
    workspace.write("again.sh", script);
    let replies = Ran::of(workspace.command("sh").arg("again.sh").spawn().unwrap())
        .exits(0)
        .out;
    let [ours, theirs] = sides.map(|side| side.generations().pop().unwrap().body);
    assert_eq!(
        (&ours["max_tokens"], &theirs["n_predict"], &ours["prompt"]),
        (&json!(1), &json!(1), &theirs["prompt"])
    );
    assert_eq!(
        ours["prompt"].as_array().unwrap().len() as u64,
        1 + worst["position"].as_u64().unwrap()
    );
    assert!(
        replies.contains(&format!("\"content\":{}", worst["candidate"][0][0])),
        "{replies}"
    );
}

#[test]
fn too_few_logprobs_on_either_side_are_never_a_pass() {
    let only_the_first = |dialect| {
        Server::start(move |request| {
            let mut reply = respond(dialect, request, &|_, context| next_token(context, 0.0));
            if let Some((first, rest)) = reply.body.split_once("\n\n") {
                reply.body = format!("{first}\n\n{}", rest.replace("\"logprobs\"", "\"lost\""));
            }
            reply
        })
    };
    let one_candidate = Server::start(|request| {
        let mut request = request.clone();
        request.body["logprobs"] = json!(1);
        respond(Dialect::Vllm, &request, &|_, context| {
            next_token(context, 0.0)
        })
    });
    let healthy = model(Dialect::Vllm, 0.0);
    for sides in [
        [&only_the_first(Dialect::Vllm), &healthy],
        [&healthy, &only_the_first(Dialect::Plain)],
        [&healthy, &one_candidate],
    ] {
        gate(&workspace(), sides, "--max-kl 0.003")
            .exits(4)
            .says(&["candidate"])
            .warns("kl_incomplete");
    }
}

#[test]
fn a_dry_run_counts_every_pass_without_a_server() {
    for backend in ["", "--launch 'false --port 1' --backend a=127.0.0.1:1"] {
        let planned = Workspace::new()
            .run(&format!(
                "run quick-parity {backend} --dry-run --format json"
            ))
            .exits(0)
            .json();
        assert_eq!(planned["totals"]["requests"], 10 * 16);
        // Each question has a twin, and four in each cell are walked again for the noise floor. One
        // wave of each rung is asked as users do, and every chat with and without logprobs.
        assert_eq!(
            planned["all_passes"]["requests"],
            10 * (2 * 16 + 4) + 9 * 8 + 2 * 16
        );
    }
}
