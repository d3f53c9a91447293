//! A server's Prometheus counters.

use super::Backend;
use crate::record::{Counters, Drafts, Engine};

pub struct Metrics(pub String);

impl Backend {
    pub(super) fn scrape(&self) -> Option<Metrics> {
        let route = match self.engine {
            Engine::Vllm | Engine::Sglang | Engine::SglangNative | Engine::Llamacpp => "metrics",
            // Its `/metrics` is a queue that reading would drain.
            Engine::Trtllm => "prometheus/metrics",
            Engine::Triton | Engine::Openai | Engine::Embedded => return None,
        };
        let answer = self.http.get(self.http.address.route(route)).ok().filter(|answer| answer.status == 200)?;
        String::from_utf8(answer.body).ok().map(Metrics)
    }

    pub fn counters(&self) -> Option<Counters> {
        self.scrape().map(|metrics| metrics.counters())
    }
}

impl Metrics {
    /// The labels and value of each series of this name.
    fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?;
            let (labels, values) = rest.rsplit_once('}').unwrap_or(("", rest));
            Some((labels, values.split_whitespace().next()?.parse().ok()?))
        })
    }

    pub fn mentions(&self, prefix: &str) -> bool {
        self.0.lines().any(|line| line.starts_with(prefix))
    }

    pub fn label<'a>(&'a self, name: &'a str, label: &str) -> Option<&'a str> {
        self.series(name).find_map(|(labels, _)| label_in(labels, label))
    }

    /// Over all label sets of the first of `names` that is there.
    fn total(&self, names: &[&str]) -> Option<u64> {
        let sum = |name: &&str| self.series(name).map(|(_, value)| value).reduce(|a, b| a + b);
        names.iter().find_map(sum).map(|total| total as u64)
    }

    fn by_position(&self, name: &str, label: &str) -> Vec<u64> {
        let mut counts = Vec::new();
        for (labels, value) in self.series(name) {
            if let Some(position) = label_in(labels, label).and_then(|text| text.parse::<u8>().ok()).map(usize::from) {
                counts.resize(counts.len().max(position + 1), 0u64);
                counts[position] = counts[position].saturating_add(value as u64);
            }
        }
        counts
    }

    pub fn counters(&self) -> Counters {
        Counters {
            drafts: ["vllm:", "llamacpp:", "trtllm_"].into_iter().find_map(|prefix| self.drafts(prefix)),
            preemptions: self.total(&["vllm:num_preemptions_total", "sglang:num_retracted_requests_total"]),
            cached_tokens: self.total(&[
                "vllm:prompt_tokens_cached_total",
                "vllm:prefix_cache_hits_total",
                "sglang:cached_tokens_total",
                "trtllm_prompt_cached_tokens_total",
            ]),
        }
    }

    fn drafts(&self, prefix: &str) -> Option<Drafts> {
        let total = |name: &str| self.total(&[&format!("{prefix}spec_decode_{name}_total")]);
        let by_position = |name: &str, label| self.by_position(&format!("{prefix}spec_decode_{name}_total"), label);
        // TensorRT-LLM counts no steps, but each step drafts the first position.
        let steps = total("num_drafts").or(by_position("drafted_tokens", "token_position").first().copied());
        Some(Drafts {
            steps,
            proposed: total("num_draft_tokens")?,
            accepted: total("num_accepted_tokens")?,
            accepted_by_position: [
                by_position("num_accepted_tokens_per_pos", "position"),
                by_position("accepted_tokens", "token_position"),
            ]
            .concat(),
        })
    }
}

fn label_in<'a>(labels: &'a str, label: &str) -> Option<&'a str> {
    labels.split(['{', ',']).find_map(|pair| pair.trim().strip_prefix(label)?.strip_prefix("=\"")?.strip_suffix('"'))
}

/// What was counted in between. A counter that is new started at 0; one that fell was reset, and tells nothing.
pub fn growth(before: &Counters, after: &Counters) -> Counters {
    let grown = |before: Option<u64>, after: Option<u64>| after?.checked_sub(before.unwrap_or(0));
    let drafts = after.drafts.as_ref().and_then(|after| {
        let before = before.drafts.clone().unwrap_or_default();
        let earlier = before.accepted_by_position.iter().chain(std::iter::repeat(&0));
        Some(Drafts {
            steps: grown(before.steps, after.steps),
            proposed: after.proposed.checked_sub(before.proposed)?,
            accepted: after.accepted.checked_sub(before.accepted)?,
            accepted_by_position: after
                .accepted_by_position
                .iter()
                .zip(earlier)
                .map(|(now, then)| now.saturating_sub(*then))
                .collect(),
        })
    });
    Counters {
        drafts,
        preemptions: grown(before.preemptions, after.preemptions),
        cached_tokens: grown(before.cached_tokens, after.cached_tokens),
    }
}
