//! Fills the prefix cache for `--cache warm`.

use crate::model::{Cache, Pass};
use crate::run::pass::{PassKind, When};
use crate::run::plain::PLAIN;

pub const KIND: PassKind = PassKind {
    pass: Pass("prime"),
    name: "priming the cache",
    is_planned: |_, _, planned| planned.cell.cache == Cache::Warm,
    when: When::BeforeEachPass,
    max_tokens: Some(1),
    ..PLAIN
};
