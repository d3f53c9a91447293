//! What each engine is sent.

use serde_json::Map;

use crate::support::dialects::replaying;
use crate::support::server::Server;
use crate::support::tokenizer::write_tokenizer;
use crate::support::triton::triton;
use crate::support::trtllm::{Schema, trtllm};
use crate::support::workspace::Workspace;

/// Each run has nonces of its own.
fn without_nonce(body: &str) -> String {
    regex::Regex::new(r#""(?:[a-z] ){7}[a-z]\\n"#)
        .unwrap()
        .replace(body, "\"NONCE")
        .into()
}

#[test]
fn snapshots_of_each_engines_request_bodies() {
    type Start = fn() -> Server;
    let engines: [(&str, &str, Start); 9] = [
        ("vllm", "", || replaying("vllm-0.32.0")),
        ("sglang", "", || replaying("sglang-1.0.1")),
        ("sglang-native", ",engine=sglang-native", || {
            replaying("sglang-1.0.1")
        }),
        ("llamacpp", "", || replaying("llama.cpp-b9222")),
        ("openai", "", || replaying("ollama-0.24.0")),
        ("embedded", ",engine=embedded", || {
            replaying("ollama-0.24.0")
        }),
        ("trtllm", "", || trtllm(Schema::Newer)),
        ("triton classic", ",model=ensemble", || {
            triton("classic-r25.05")
        }),
        ("triton llm-api", ",model=decoupled", || {
            triton("llmapi-r25.05")
        }),
    ];
    let kinds = [
        ("text", "--task echo.toml --logprobs"),
        ("chat", "--task echo.toml --api chat --logprobs"),
        (
            "sampled",
            "--task echo.toml --temperature 0.7 --top-p 0.9 --cache nonce",
        ),
        (
            "markers",
            "--task echo.toml --set stop=END --set keep-tokens=MARK --cache warm",
        ),
        (
            "forced",
            "--task random --input-len 4 --output-len 2 --samples 1",
        ),
    ];
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    write_tokenizer(&workspace);

    let mut now = Map::new();
    for (engine, keys, start) in engines {
        for (kind, flags) in kinds {
            let server = start();
            workspace.run(&format!(
                "run --backend a={}{keys} --tokenizer tokenizer --warmup 0 {flags}",
                server.url
            ));
            let mut sent = Vec::new();
            for mut request in server.generations() {
                if let Some(salt) = request.body.get_mut("cache_salt") {
                    *salt = "SALT".into();
                }
                request.body.sort_all_objects();
                let path = request.path.replace("decoupled", "tensorrt_llm");
                sent.push(without_nonce(&format!("{path} {}", request.body)));
            }
            assert!(!sent.is_empty(), "{engine}, {kind}");
            now.insert(format!("{engine}, {kind}"), sent.into());
        }
    }
    let now = serde_json::to_string_pretty(&now).unwrap();
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, { insta::assert_snapshot!("bodies", now) });
}
