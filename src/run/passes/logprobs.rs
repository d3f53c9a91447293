//! Asks for the answers again with their logprobs, which tell ties from divergence.

use crate::model::Pass;
use crate::run::pass::{PassKind, TOP_LOGPROBS};
use crate::run::plain::{PLAIN, each_sample_under_load};

pub const KIND: PassKind = PassKind {
    pass: Pass::LOGPROBS,
    name: "logprobs",
    // No walk shows what a grammar or a parser does to a whole message.
    is_planned: |settings, workload, _| {
        !workload.forced
            && (settings.logprobs
                || (workload.whole_messages && settings.traces_replies(workload.limits)))
    },
    extent: each_sample_under_load,
    logprobs: Some(TOP_LOGPROBS),
    ..PLAIN
};
