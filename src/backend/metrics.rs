//! A server's Prometheus counters.

use std::collections::BTreeSet;

use crate::model::{Counters, Drafts};

pub struct Metrics(pub String);

impl Metrics {
    /// The labels and value of each series of this name.
    fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let rest = line
                .strip_prefix(name)
                .filter(|rest| rest.starts_with(['{', ' ']))?;
            let (labels, values) = rest.rsplit_once('}').unwrap_or(("", rest));
            Some((labels, values.split_whitespace().next()?.parse().ok()?))
        })
    }

    pub fn mentions(&self, prefix: &str) -> bool {
        self.0.lines().any(|line| line.starts_with(prefix))
    }

    pub fn label<'a>(&'a self, name: &'a str, label: &str) -> Option<&'a str> {
        self.series(name)
            .find_map(|(labels, _)| label_in(labels, label))
    }

    /// How many different values a label has, if any.
    pub fn count_values(&self, name: &str, label: &str) -> Option<u64> {
        let values: BTreeSet<&str> = self
            .series(name)
            .filter_map(|(labels, _)| label_in(labels, label))
            .collect();
        (!values.is_empty()).then_some(values.len() as u64)
    }

    /// The sum over all label sets, if there is such a metric.
    pub fn total(&self, name: &str) -> Option<u64> {
        let values = self.series(name).map(|(_, value)| value);
        Some(values.reduce(|a, b| a + b)? as u64)
    }

    pub fn by_position(&self, name: &str, label: &str) -> Vec<u64> {
        let mut counts = Vec::new();
        for (labels, value) in self.series(name) {
            if let Some(Ok(position)) = label_in(labels, label).map(str::parse::<u8>) {
                let position = usize::from(position);
                counts.resize(counts.len().max(position + 1), 0u64);
                counts[position] = counts[position].saturating_add(value as u64);
            }
        }
        counts
    }

    /// Reads the counters of speculative decoding that vLLM named, and others took up under their
    /// own `prefix`.
    pub fn drafts(&self, prefix: &str) -> Option<Drafts> {
        let counter = |name: &str| format!("{prefix}spec_decode_{name}_total");
        Some(Drafts {
            steps: self.total(&counter("num_drafts")),
            proposed: self.total(&counter("num_draft_tokens"))?,
            accepted: self.total(&counter("num_accepted_tokens"))?,
            accepted_by_position: self
                .by_position(&counter("num_accepted_tokens_per_pos"), "position"),
        })
    }
}

fn label_in<'a>(labels: &'a str, label: &str) -> Option<&'a str> {
    labels.split(['{', ',']).find_map(|pair| {
        let value = pair.trim().strip_prefix(label)?;
        value.strip_prefix("=\"")?.strip_suffix('"')
    })
}

/// What was counted in between. A counter that is new started at 0; one that fell was reset, and
/// tells nothing.
pub fn growth(before: &Counters, after: &Counters) -> Counters {
    let grown = |before: Option<u64>, after: Option<u64>| after?.checked_sub(before.unwrap_or(0));
    let drafts = after.drafts.as_ref().and_then(|after| {
        let before = before.drafts.clone().unwrap_or_default();
        let mut accepted_by_position = after.accepted_by_position.clone();
        for (now, then) in std::iter::zip(&mut accepted_by_position, before.accepted_by_position) {
            *now = now.saturating_sub(then);
        }
        Some(Drafts {
            steps: grown(before.steps, after.steps),
            proposed: after.proposed.checked_sub(before.proposed)?,
            accepted: after.accepted.checked_sub(before.accepted)?,
            accepted_by_position,
        })
    });
    Counters {
        drafts,
        preemptions: grown(before.preemptions, after.preemptions),
        cached_tokens: grown(before.cached_tokens, after.cached_tokens),
    }
}
