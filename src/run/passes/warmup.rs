//! Unmeasured requests, which get a server past its first compilations.

use crate::config::WarmUp;
use crate::model::{Extent, Pass};
use crate::run::pass::{PassKind, When};
use crate::run::plain::{PLAIN, wave};

pub const KIND: PassKind = PassKind {
    pass: Pass::WARM_UP,
    name: "warm-up",
    when: When::ServerStarted,
    extent: |planned, settings| match settings.warm_up {
        WarmUp::Requests(count) => Extent::Requests(count.into()),
        WarmUp::OneWave { at_most } => {
            Extent::Requests(wave(planned.cell.load).min(at_most).into())
        }
    },
    filler: true,
    ..PLAIN
};
