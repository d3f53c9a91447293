//! Flags that vLLM's in-process benchmarks hand to their engine, and that we can only explain.

use clap::error::{ContextKind, ErrorKind};

const ENGINE_FLAGS: &str = "dtype quantization tensor-parallel-size pipeline-parallel-size data-parallel-size \
     max-model-len max-num-seqs max-num-batched-tokens gpu-memory-utilization kv-cache-dtype \
     enforce-eager enable-prefix-caching no-enable-prefix-caching enable-chunked-prefill \
     enable-expert-parallel speculative-config compilation-config profiler-config load-format \
     block-size device distributed-executor-backend download-dir enable-lora async-engine tp q";

pub fn explain_engine_flag(error: &clap::Error) -> Option<String> {
    let is_bench = std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == "bench");
    if !is_bench || error.kind() != ErrorKind::UnknownArgument {
        return None;
    }
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let name = flag.trim_start_matches('-').replace('_', "-");
    if name != "t" && !ENGINE_FLAGS.split(' ').any(|known| known == name) {
        return None;
    }
    Some(format!(
        "error: {flag} configures an engine, and paribench measures a server over HTTP. Give it \
         to the server instead, as in\n  --launch 'vllm serve MODEL --port 8000 {flag} ...'"
    ))
}
