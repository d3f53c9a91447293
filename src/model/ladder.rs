//! The shape of the ladder: questions on the growing prefixes of one document. Each length is a
//! rung.

/// Up to this length a prompt is cheap, and has too few passages for many questions.
const LONGEST_SHORT_RUNG: u64 = 256;

/// Up to this length one question in eight is on a document of its own, so that prompts that hit
/// no cache are judged too.
const LONGEST_COLD_RUNG: u64 = 4 << 10;

/// Without a cache, a rung is asked as many questions as fit in this many tokens.
const TOKENS_WITHOUT_CACHE: u64 = 16 << 10;

pub const FEWEST_WITHOUT_CACHE: u64 = 4;

/// Whether a question is on the document that the rungs share.
pub fn on_document(length: u64, index: u64) -> bool {
    length > LONGEST_SHORT_RUNG && (length > LONGEST_COLD_RUNG || index % 8 != 7)
}

/// How many of a rung's questions are asked of a server that prefills each one whole.
pub fn questions_without_cache(length: u64, questions: u64) -> u64 {
    (TOKENS_WITHOUT_CACHE / length.max(1))
        .max(questions / 4)
        .max(FEWEST_WITHOUT_CACHE)
        .min(questions)
}
