//! The servers of the fault benchmark, and the pairs of them that are gated.

pub struct Server {
    pub name: &'static str,
    pub engine: &'static str,
    pub variables: &'static str,
    pub flags: &'static str,
}

/// A candidate, which is sent what its set-up's baseline was.
pub struct Case {
    pub label: &'static str,
    pub server: Server,
    pub is_healthy: bool,
    /// The same two runs are gated the other way round too, under this label.
    pub reversed: Option<&'static str>,
}

pub struct SetUp {
    pub name: &'static str,
    pub label: &'static str,
    /// The flags of the baseline's run.
    pub work: &'static str,
    pub baseline: Server,
    pub cases: Vec<Case>,
}

const WORK: &str = "--lengths 32,512";
const CHUNKS: &str = "--max-num-batched-tokens 96 --max-num-seqs 3";
const VLLM_NGRAM: &str =
    r#"--speculative-config '{"method":"ngram","num_speculative_tokens":4,"prompt_lookup_max":4}'"#;
const LLAMA_NGRAM: &str =
    "-ctk q4_0 --spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 6";
const ROPE_50K: &str =
    r#"--hf-overrides '{"rope_parameters":{"rope_theta":50000,"rope_type":"default"}}'"#;
const ROPE_90K: &str =
    r#"--hf-overrides '{"rope_parameters":{"rope_theta":90000,"rope_type":"default"}}'"#;
const WINDOW_8K: &str =
    r#"--hf-overrides '{"architectures":["MistralForCausalLM"],"sliding_window":8192}'"#;
const WINDOW_8K_IN_CHUNKS: &str = r#"--max-num-batched-tokens 1536 --hf-overrides '{"architectures":["MistralForCausalLM"],"sliding_window":8192}'"#;

fn server(
    name: &'static str,
    engine: &'static str,
    variables: &'static str,
    flags: &'static str,
) -> Server {
    Server {
        name,
        engine,
        variables,
        flags,
    }
}

fn healthy(label: &'static str, server: Server) -> Case {
    Case {
        label,
        server,
        is_healthy: true,
        reversed: None,
    }
}

fn faulty(label: &'static str, server: Server) -> Case {
    Case {
        is_healthy: false,
        ..healthy(label, server)
    }
}

pub fn set_ups() -> [SetUp; 8] {
    [
        dense(),
        to_2k(dense(), "dense-2k"),
        mixture(),
        to_2k(mixture(), "mixture-2k"),
        four_bit_keys(),
        four_bit_keys_at_4k(),
        two_layers(),
        two_layers_to_128k(),
    ]
}

/// A small fault is given a longer rung to show on.
fn to_2k(set_up: SetUp, name: &'static str) -> SetUp {
    let faulty_server = server("rope-90k", "vllm", set_up.baseline.variables, ROPE_90K);
    SetUp {
        name,
        label: "The same at 2k",
        work: "--lengths 32,512,2k",
        cases: vec![faulty("RoPE base 90,000", faulty_server)],
        ..set_up
    }
}

/// The cases that a model has on vLLM. `window` gives it a sliding window of 256 tokens.
fn on_vllm(bfloat16: &'static str, float32: &'static str, window: &'static str) -> Vec<Case> {
    let vllm = |name, flags| server(name, "vllm", bfloat16, flags);
    vec![
        Case {
            reversed: Some("Bfloat16, against float32"),
            ..healthy("Float32", server("float32", "vllm", float32, ""))
        },
        healthy("Another chunk and batch size", vllm("chunks", CHUNKS)),
        healthy("N-gram speculation", vllm("ngram", VLLM_NGRAM)),
        faulty("RoPE base 50,000", vllm("rope-50k", ROPE_50K)),
        Case {
            reversed: Some("That window lost"),
            ..faulty("A window of 256, wrongly applied", vllm("window", window))
        },
    ]
}

fn dense() -> SetUp {
    let window =
        r#"--hf-overrides '{"architectures":["MistralForCausalLM"],"sliding_window":256}'"#;
    let llama = |name, variables, flags| server(name, "llama.cpp", variables, flags);
    let mut cases = on_vllm("DTYPE=bfloat16", "", window);
    cases.extend([
        // It is too slow on the mixture.
        healthy("SGLang", server("sglang", "sglang", "DTYPE=bfloat16", "")),
        healthy("llama.cpp in float32", llama("llama", "", "")),
        faulty(
            "llama.cpp with 4-bit weights",
            llama("q4-weights", "WEIGHTS=Q4_0", ""),
        ),
    ]);
    SetUp {
        name: "dense",
        label: "The dense model on bfloat16 vLLM",
        work: WORK,
        baseline: server("baseline", "vllm", "DTYPE=bfloat16", ""),
        cases,
    }
}

fn mixture() -> SetUp {
    let bfloat16 = "MODEL=moe DTYPE=bfloat16";
    let window = r#"--hf-overrides '{"sliding_window":256}'"#;
    SetUp {
        name: "mixture",
        label: "The mixture on bfloat16 vLLM",
        work: WORK,
        baseline: server("baseline", "vllm", bfloat16, ""),
        cases: on_vllm(bfloat16, "MODEL=moe", window),
    }
}

fn four_bit_keys() -> SetUp {
    let llama = |name, variables, flags| server(name, "llama.cpp", variables, flags);
    SetUp {
        name: "q4-keys",
        label: "The dense model on llama.cpp with 4-bit keys",
        // With more requests than slots, llama.cpp would prefill each many times.
        work: "--lengths 32,512 --concurrency 2",
        baseline: llama("baseline", "", "-ctk q4_0"),
        cases: vec![
            healthy(
                "Float16 weights and another batch size",
                llama("float16", "WEIGHTS=f16", "-ctk q4_0 -ub 64"),
            ),
            healthy("N-gram speculation", llama("ngram", "", LLAMA_NGRAM)),
            faulty(
                "RoPE base 50,000",
                llama("rope-50k", "", "-ctk q4_0 --rope-freq-base 50000"),
            ),
            faulty(
                "4-bit weights",
                llama("q4-weights", "WEIGHTS=Q4_0", "-ctk q4_0"),
            ),
            Case {
                reversed: Some("4-bit keys on the candidate alone"),
                ..faulty(
                    "4-bit keys on the baseline alone",
                    llama("exact-keys", "", ""),
                )
            },
        ],
    }
}

fn four_bit_keys_at_4k() -> SetUp {
    let mut set_up = SetUp {
        name: "q4-keys-4k",
        label: "The same at 4k",
        work: "--lengths 4k --concurrency 2",
        ..four_bit_keys()
    };
    set_up.cases.retain(|case| case.server.name == "rope-50k");
    set_up
}

fn two_layers() -> SetUp {
    let float32 = "MODEL=thin CONTEXT=40960";
    let bfloat16 = "MODEL=thin CONTEXT=40960 DTYPE=bfloat16";
    SetUp {
        name: "thin",
        label: "Two layers on float32 vLLM, to 32k",
        work: "--lengths 64,1k,8k,16k,32k --concurrency 2",
        baseline: server("baseline", "vllm", float32, ""),
        cases: vec![
            healthy(
                "Bfloat16, and another chunk size",
                server(
                    "bfloat16",
                    "vllm",
                    bfloat16,
                    "--max-num-batched-tokens 1536",
                ),
            ),
            faulty(
                "A window of 8,192, wrongly applied",
                server("window", "vllm", float32, WINDOW_8K),
            ),
        ],
    }
}

/// A sliding window on both sides makes these lengths affordable.
fn two_layers_to_128k() -> SetUp {
    let vllm = |name, flags| server(name, "vllm", "MODEL=thin CONTEXT=131072", flags);
    SetUp {
        name: "thin-128k",
        label: "The same with that window on both sides, to 128k",
        work: "--lengths 16,32,64,128,256,512,1k,2k,4k,8k,16k,32k,64k,128k --concurrency 2",
        baseline: vllm("baseline", WINDOW_8K),
        cases: vec![healthy(
            "Another chunk size",
            vllm("chunks", WINDOW_8K_IN_CHUNKS),
        )],
    }
}
