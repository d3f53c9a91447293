//! The last few sequences, for requests that go on from one of them.

use std::collections::VecDeque;

use super::model::SequenceCache;

/// Enough for a document and its twin.
const KEPT: usize = 2;

pub struct CachedPrefix {
    pub salt: String,
    /// The tokens that `cache` has read.
    pub ids: Vec<u32>,
    pub cache: SequenceCache,
}

#[derive(Default)]
pub struct PrefixCache(VecDeque<CachedPrefix>);

impl PrefixCache {
    pub fn take(&mut self, salt: &str) -> Option<CachedPrefix> {
        let place = self.0.iter().position(|sequence| sequence.salt == salt)?;
        self.0.remove(place)
    }

    pub fn keep(&mut self, sequence: CachedPrefix) {
        self.0.push_front(sequence);
        self.0.truncate(KEPT);
    }
}
