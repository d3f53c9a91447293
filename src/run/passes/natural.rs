//! Under `--equal-work`, the replies that are scored. The timed ones are forced to their lengths.

use crate::model::Pass;
use crate::run::pass::{PassKind, When};
use crate::run::plain::{PLAIN, each_sample_under_load};

pub const KIND: PassKind = PassKind {
    pass: Pass::NATURAL,
    name: "natural replies",
    is_planned: |settings, workload, _| settings.equal_work && !workload.forced,
    when: When::FirstRound,
    extent: each_sample_under_load,
    ..PLAIN
};
