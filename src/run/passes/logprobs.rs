//! Asks for the answers again with their logprobs, which tell ties from divergence.

use crate::model::Pass;
use crate::run::pass::{PassKind, TOP_LOGPROBS};
use crate::run::plain::{PLAIN, each_sample_under_load};

pub const KIND: PassKind = PassKind {
    pass: Pass::LOGPROBS,
    name: "logprobs",
    is_planned: |settings, workload, _| settings.logprobs && !workload.forced,
    extent: each_sample_under_load,
    logprobs: Some(TOP_LOGPROBS),
    ..PLAIN
};
