//! Whether a server's answer to a prompt over its window is a refusal.

use crate::check::ask::{Ask, Stop, skip};
use crate::check::refusal::{self, Reason};
use crate::check::rule::Tried;
use crate::check::subject::Subject;
use crate::model::FailureKind;

pub fn words_over(window: u64) -> u64 {
    window + window / 50 + 64
}

pub fn refuses_long_prompt(subject: &Subject, ask: &Ask) -> Tried {
    /// A proxy may hang up on a body of this many words.
    const LARGE_BODY: u64 = 200_000;
    let window = subject.backend.info().context.unwrap_or(0);
    let words = words_over(window);
    let Some(answer) = subject.send(&[ask.limited_to(1)])?.remove(0) else {
        return Err(Stop::Interrupted);
    };
    let Some(failure) = &answer.reply.failure else {
        let counted = match answer.reply.prompt_tokens {
            Some(tokens) if tokens >= words => {
                return skip(format!(
                    "the server takes more than the {window} tokens that it was said to"
                ));
            }
            Some(tokens) => format!(", and counted as {tokens} tokens"),
            None => String::new(),
        };
        return answer.fails(format!(
            "expected a prompt of {words} words to be refused by a window of {window} tokens, but \
             it was answered{counted}"
        ));
    };
    // A gateway's "context deadline exceeded" is no such refusal.
    let names_the_length = [
        "too long",
        "context window",
        "context size",
        "input length",
        "prompt length",
    ]
    .iter()
    .any(|words| failure.message.to_lowercase().contains(words));
    match (failure.kind, failure.status) {
        (FailureKind::OverWindow, _) | (_, Some(400 | 413 | 422)) => {
            Ok(format!("{words} words were refused"))
        }
        (FailureKind::Http | FailureKind::ServerError, _) if names_the_length => {
            Ok(format!("{words} words were refused"))
        }
        (kind, _)
            if refusal::reason(failure, ask) != Reason::Fault
                || (kind == FailureKind::StreamCut && words > LARGE_BODY) =>
        {
            Err(Stop::Untried(format!(
                "it was turned down for another reason ({:.200})",
                failure.message
            )))
        }
        _ => answer.fails(format!(
            "expected a refusal of a prompt over the window, but the request failed ({:.300})",
            failure.message
        )),
    }
}
