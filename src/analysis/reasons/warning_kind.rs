//! The kinds of warning. `docs/warnings.md` is made from this list.

use std::fmt;

use serde::Serialize;

macro_rules! kinds {
    ($($kind:ident: $meaning:literal, $advice:literal;)*) => {
        /// These names are part of our JSON.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum WarningKind {
            $(#[doc = $meaning] $kind,)*
        }

        #[cfg(test)]
        const MANUAL: &[(WarningKind, &str, &str)] = &[$((WarningKind::$kind, $meaning, $advice),)*];
    };
}

kinds! {
    BackendGaveUp: "A server did not start, or stopped answering, so its cells were not finished.",
        "Read its log in the run's `logs` folder, mend it, and run `paribench resume`.";
    CacheDependent: "The score is significantly lower with a warm prefix cache than with a cold one.",
        "Suspect the engine's cache. `compare --across cache` shows the samples.";
    CacheHitsDiffer: "One side had far more of its prompts cached, so only TPOT is compared.",
        "Use `--cache flush` or `--cache nonce`, or give both servers the same cache settings.";
    CacheMissed: "Chats or a trace hit the prefix cache far less often than they could have.",
        "Check that the cache is on and large enough, and that no router scatters the requests.";
    CacheNotCold: "A run that was meant to be cold hit the prefix cache, which flatters TTFT.",
        "Use the cache mode that the message names, or restart the server.";
    CacheNotWarm: "Under `--cache warm`, less than half of the prompt tokens were cached.",
        "Turn the server's prefix cache on, or send fewer or shorter prompts.";
    CacheUnknown: "Prompts were repeated to a server that does not report its cache hits.",
        "Use `--cache nonce`, or have the server report cached tokens.";
    CellsUnpaired: "One of two runs has cells that the other lacks.",
        "Run with `--baseline`, which sends the baseline's own work.";
    CharactersGarbled: "This Triton model decodes each token alone, which breaks characters of several tokens.",
        "Serve `tensorrt_llm_bls` with `accumulate_tokens`.";
    ClientLimited: "paribench itself ran late, so the speeds may be its own and not the server's.",
        "Give it idle cores, spread the first requests with `--stagger`, or use `--shard`.";
    CutOff: "Many answers reached the output limit.",
        "Raise `--max-tokens` if they needed more room.";
    Drift: "Speeds come from runs that did not take turns, so the machine may have changed between them.",
        "Put both backends in one run, or state an allowance with `--drift`.";
    KlFault: "A server gave a logprob that is not a number, or greedy decoding passed over its own likeliest token.",
        "Report it to the engine's authors. `show --curl` gives the request.";
    KlIncomplete: "Some or all tokens could not be compared, so a KL check cannot pass.",
        "Mend the cause in the message. Usually a server gave no logprobs, or one side ran without `--kl`.";
    LoadDependent: "The score is significantly lower under a heavier load.",
        "Suspect the engine's batching. `compare --across load` shows the samples.";
    LoadNotReached: "There were fewer requests than the concurrency that was asked for.",
        "Send more, with `--waves` or `--requests`.";
    LogprobsUnsupported: "A server refused or left out logprobs, so differences cannot be explained.",
        "Start it with logprobs allowed. Some engines turn them off under speculation.";
    NotReproduced: "Two answers differed in the timed pass but not in the logprobs pass.",
        "The difference may depend on the batch or on speculation. Try `--concurrency 1`, or `--kl`.";
    NotScored: "Some answers are stored but have no score yet.",
        "Run `paribench score RUN`.";
    NotSteady: "Throughput while the load held is far from that of the whole pass.",
        "Send more requests, or use `--duration`. The `steady` column has the first figure.";
    NotStreamed: "Replies came in one piece, so the time of each token is unknown.",
        "Turn off buffering in any proxy before the server.";
    OutputLengthsDiffer: "The two sides wrote replies of different lengths, which is unequal work.",
        "Compare TPOT, or run with `--equal-work`.";
    OutputShort: "Replies ended before the length that was asked for.",
        "Check that the server takes `ignore_eos`, and that prompt and output fit its window.";
    PairedById: "Imported answers have no prompts, so samples are matched by their ids alone.",
        "Make sure that both files were made from the same data.";
    PromptTokensDiffer: "A server made other tokens of a prompt than the other side, or than the model's tokenizer.",
        "Look for a second BOS token or another chat template. `--token-ids` sends both the same ids.";
    RequestsFailed: "Requests failed. A run's own score counts them as wrong; comparisons leave them out, and compare no speeds.",
        "Mend the cause in the message, and run `paribench resume --retry-failed`.";
    Resent: "The server closed an idle connection just as it was used, so the request was sent again.",
        "Nothing, if it is rare. Otherwise raise the server's keep-alive time.";
    Resumed: "A round was sent in parts, so its load built up more than once.",
        "For speeds under load, run it again in one go.";
    Retried: "Requests were tried again after a 429 or 503, and are left out of the latencies.",
        "Lower the load, or raise the server's limits.";
    RowsLeftOut: "Some rows of the data were not sent.",
        "Mend the rows that the message names, if they matter.";
    SameServer: "Two backends have the same URL and model.",
        "Correct one of the URLs.";
    SamplesDiffer: "The two sides were sent different samples or traffic, so speed is not compared.",
        "Run with `--baseline`, or with the same seed and flags.";
    SamplesUnpaired: "Some samples have another prompt on the other side, or are missing there.",
        "Run with `--baseline`, and with the same data and tokenizer.";
    ScorerRevised: "One side was scored by an earlier revision of the scorer, so both are compared by that.",
        "Record the baseline again.";
    ScorersDiffer: "The two sides were scored by different rules, so scores are not compared.",
        "Score one of them again with `paribench score`.";
    Setup: "The two servers saw different prompts, so different answers prove nothing.",
        "Give both the same tokenizer and chat template, or use `--token-ids`.";
    Shard: "This folder is one shard of a run.",
        "Join the shards with `paribench merge`.";
    ShardUrlsDiffer: "The shards sent to different URLs.",
        "Nothing, if those are one server. Otherwise the numbers are a mixture.";
    ShardsApart: "The shards did not send at the same time, so the server never saw the whole load.",
        "Start them together, with one `--out` that all can reach. The scores still hold.";
    StoppedInReasoning: "Replies ended inside their reasoning, perhaps at a stop string.",
        "Use `--set stop-after-reasoning=true`, or raise `--max-tokens`.";
    TokensEstimated: "The server did not count its tokens, so the counts are estimates.",
        "Have the server report usage, or give `--tokenizer`.";
    Truncated: "`--truncate` cut the middle out of some prompts.",
        "Serve a longer window, if the scores are to be compared with published ones.";
    UntimedLost: "Requests of the logprobs pass or the KL pass failed or were not sent.",
        "Run `paribench resume --retry-failed`.";
    WorkMissing: "The run ended before all its requests were sent.",
        "Run `paribench resume`.";
}

impl fmt::Display for WarningKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_warning() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/warnings.md");
        let mut table = String::from("| Kind | Meaning | What to do |\n| --- | --- | --- |\n");
        for (kind, meaning, advice) in MANUAL {
            table += &format!("| `{kind}` | {meaning} | {advice} |\n");
        }
        let page = std::fs::read_to_string(path).unwrap();
        if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            let introduction = page.split("| Kind |").next().unwrap();
            std::fs::write(path, format!("{introduction}{table}")).unwrap();
        } else {
            assert!(
                page.ends_with(&table),
                "run the tests with INSTA_UPDATE=always"
            );
        }
    }
}
