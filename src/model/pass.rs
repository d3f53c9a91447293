//! The name of a kind of pass, as plans and records store it.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};

/// `run/passes/` defines the kinds. Only those that other code reads are named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Pass(pub &'static str);

impl Pass {
    pub const WARM_UP: Pass = Pass("warmup");
    pub const NATURAL: Pass = Pass("natural");
    pub const TIMED: Pass = Pass("timed");
    pub const KL: Pass = Pass("kl");
    pub const TWINS: Pass = Pass("twins");
    pub const LEFTOVERS: Pass = Pass("leftovers");
    pub const LOGPROBS: Pass = Pass("logprobs");
    pub const REPLIES: Pass = Pass("replies");
    pub const PROFILE: Pass = Pass("profile");
}

impl Default for Pass {
    fn default() -> Pass {
        Pass::TIMED
    }
}

/// Each name is allocated once, so that a `Pass` can be copied.
impl<'de> Deserialize<'de> for Pass {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Pass, D::Error> {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let name = String::deserialize(input)?;
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = names.get(name.as_str()) {
            return Ok(Pass(known));
        }
        let name = &*name.leak();
        names.insert(name);
        Ok(Pass(name))
    }
}
