//! The tokens at which two sides' distributions are furthest apart.

use anyhow::Result;
use serde::Serialize;

use crate::model::{Walk, WalkKind};
use crate::store::RunCell;
use crate::tokens::kl::{self, ComparedTokens};

const TOKENS_BEFORE: usize = 8;
const CANDIDATES_SHOWN: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct WorstToken {
    pub sample: String,
    /// Its place in the reply, from 0.
    pub position: usize,
    pub kl: f64,
    /// The reply's last few tokens before it.
    pub before: String,
    /// Each side's likeliest tokens, with their probabilities.
    pub baseline: Vec<(String, f64)>,
    pub candidate: Vec<(String, f64)>,
}

pub struct SampleKl {
    pub mean: f64,
    pub tokens: usize,
    pub worst: Vec<WorstToken>,
}

pub fn worst_tokens(both: [&Walk; 2], compared: &ComparedTokens, most: usize) -> Vec<WorstToken> {
    let mut ranked: Vec<_> = compared
        .tokens
        .iter()
        .filter(|token| token.kl > 0.0)
        .collect();
    ranked.sort_by(|a, b| b.kl.total_cmp(&a.kl));
    let mut worst = Vec::new();
    for token in ranked.into_iter().take(most) {
        let [baseline, candidate] = both.map(|walk| {
            let top = walk.tokens[token.position]
                .top
                .iter()
                .take(CANDIDATES_SHOWN);
            top.map(|listed| (listed.text.clone(), listed.probability()))
                .collect()
        });
        let before = &both[0].tokens[token.position.saturating_sub(TOKENS_BEFORE)..token.position];
        worst.push(WorstToken {
            sample: both[1].sample.clone(),
            position: token.position,
            kl: token.kl,
            before: before
                .iter()
                .map(|own| own.next_in_text().text.as_str())
                .collect(),
            baseline,
            candidate,
        });
    }
    worst
}

/// `places` are those of one sample in the two cells.
pub fn of_sample(cells: [RunCell; 2], places: [u32; 2], most: usize) -> Result<Option<SampleKl>> {
    let (Some(ours), Some(theirs)) = (
        cells[0].walk(WalkKind::Main, places[0])?,
        cells[1].walk(WalkKind::Main, places[1])?,
    ) else {
        return Ok(None);
    };
    let compared = kl::compare(&ours.tokens, &theirs.tokens);
    match compared.mean() {
        Some(mean) if kl::same_prompt(&ours, &theirs) => Ok(Some(SampleKl {
            mean,
            tokens: compared.tokens.len(),
            worst: worst_tokens([&ours, &theirs], &compared, most),
        })),
        _ => Ok(None),
    }
}
