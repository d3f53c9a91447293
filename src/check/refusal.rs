//! Why a server did not answer a request. Only the lack of a feature lets a rule be skipped.

use super::ask::Ask;
use crate::backend;
use crate::lazy_regex::LazyRegex;
use crate::model::{Failure, FailureKind};

/// Some servers say this with a 500, or inside a stream.
static LACKING: LazyRegex = LazyRegex::new(
    r"(?i)not (?:yet |currently )?(?:supported|implemented|enabled|available)|n[o']t support|unsupported|requires --|requires the server|no chat template|only.* (?:allowed|available|supported)",
);
/// What validators and chat templates say of a request that they do not take.
static NOT_TAKEN: LazyRegex = LazyRegex::new(
    r"(?i)not (?:permitted|allowed)|(?:unknown|unrecognized|unexpected|extra|invalid) (?:field|param|key|arg|input|request|value|type)|validation|must |at most |should be|cannot (?:be|exceed|use)|template|roles?\b",
);
/// These are crashes, and a parser's failure on what the model wrote, whatever their status.
static FAULT: LazyRegex = LazyRegex::new(
    r"(?i)cuda error|traceback|unsupported operand|index out of|NoneType|has no attribute|(?:key|index|attribute|assertion)error|pars\w* (?:the )?(?:tool|function)[ _]call",
);

#[derive(PartialEq)]
pub enum Reason {
    LacksFeature,
    /// It is busy, does not let us in, or does not say what it dislikes.
    Unknown,
    Fault,
}

pub fn is_for_lack_of_room(failure: &Failure) -> bool {
    use FailureKind::{Client, OverWindow, Overloaded};
    matches!(failure.kind, Overloaded | OverWindow | Client)
}

pub fn reason(failure: &Failure, ask: &Ask) -> Reason {
    let message = &failure.message;
    if backend::is_about_nan(failure) || FAULT.is_match(message) {
        return Reason::Fault;
    }
    match (failure.kind, failure.status) {
        (FailureKind::Overloaded | FailureKind::Client, _) | (_, Some(401 | 403)) => {
            Reason::Unknown
        }
        (FailureKind::OverWindow, _) | (_, Some(404 | 405 | 501)) => Reason::LacksFeature,
        _ if LACKING.is_match(message) => Reason::LacksFeature,
        (_, Some(400..=499)) if NOT_TAKEN.is_match(message) || names_a_field(message, ask) => {
            Reason::LacksFeature
        }
        (_, Some(400..=499)) => Reason::Unknown,
        _ => Reason::Fault,
    }
}

/// Whether the message names something that a plain request would not have had.
fn names_a_field(message: &str, ask: &Ask) -> bool {
    let message = message.to_lowercase();
    let words = Vec::from_iter(message.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let mut fields = ask.changes.keys().chain(ask.prompt.fields.keys());
    fields.any(|name| words.contains(&name.as_str()) || words.contains(&name.trim_end_matches('s')))
        || (ask.logprobs && message.contains("logprob"))
}
