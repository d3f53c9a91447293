//! What the user must be told of rows that were not sent or scored quite as written.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::wording::counted;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    OwnSampling,
    OwnLimit,
    OwnSalt,
    /// A key that stands beside the body of a batch line.
    BesideBody(String),
    /// A column that looks like a field of a request.
    UnsentColumn(&'static str),
    UnusableSchema,
    ChatCut,
}

#[derive(Default)]
pub struct Remarks {
    rows: Mutex<BTreeMap<Remark, RemarkedRows>>,
    has_undrawn_rows: AtomicBool,
}

#[derive(Default)]
struct RemarkedRows {
    count: u64,
    /// The first of them, and what was said of it.
    first: usize,
    detail: String,
}

impl Remarks {
    pub(super) fn add(&self, remark: Remark, row: usize, detail: &str) {
        let mut remarks = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        let rows = remarks.entry(remark).or_default();
        if rows.count == 0 || row < rows.first {
            (rows.first, rows.detail) = (row, detail.into());
        }
        rows.count += 1;
    }

    pub(super) fn note_undrawn_rows(&self) {
        self.has_undrawn_rows.store(true, Ordering::Relaxed);
    }

    pub fn has_undrawn_rows(&self) -> bool {
        self.has_undrawn_rows.load(Ordering::Relaxed)
    }

    pub fn into_sentences(self) -> Vec<(Remark, String)> {
        let mut sentences = Vec::new();
        for (remark, RemarkedRows { count, detail, .. }) in self
            .rows
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
        {
            let rows = counted(count, "row");
            let sentence = match &remark {
                Remark::OwnSampling => format!(
                    "the temperature, penalties or `n` of {rows} give way to our own sampling; \
                     --row-sampling keeps them"
                ),
                Remark::OwnLimit => format!("the output limit of {rows} stands over --max-tokens"),
                Remark::OwnSalt => format!(
                    "the `cache_salt` of {rows} stands over ours, so those may hit the cache even \
                     in a cold run"
                ),
                Remark::BesideBody(key) => {
                    format!("`{key:.40}` stands beside the `body` in {rows}, and is not sent")
                }
                Remark::UnsentColumn(name) => format!(
                    "the `{}` of {rows} is not sent; use --task requests, or map `{name}` under \
                     [fields]",
                    name.replace('-', "_")
                ),
                Remark::ChatCut => format!(
                    "the later turns of {rows} are over conversation.max-total-tokens, and are \
                     not sent"
                ),
                Remark::UnusableSchema => format!(
                    "a schema of {rows} cannot be used, so replies to it are not scored ({detail})"
                ),
            };
            sentences.push((remark, sentence));
        }
        sentences
    }
}
