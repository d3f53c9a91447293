//! A file for each kind of pass. To add one, write its file and add its line below.

use anyhow::{Context, Result};

use super::pass::PassKind;
use crate::model::Pass;

macro_rules! kinds {
    ($($file:ident,)*) => {
        $(mod $file;)*

        /// Within a round, passes are sent in this order.
        pub const KINDS: &[&PassKind] = &[$(&$file::KIND),*];
    };
}

kinds! {
    warmup,
    prime,
    natural,
    timed,
    kl,
    leftovers,
    twins,
    logprobs,
    replies,
    profile,
}

pub fn kind_of(pass: Pass) -> Result<&'static PassKind> {
    let kind = KINDS.iter().find(|kind| kind.pass == pass);
    kind.copied().with_context(|| {
        format!(
            "this paribench lacks the pass `{}`; install a newer release",
            pass.0
        )
    })
}
