//! What one event of a reply says, in any wire format.

use std::borrow::Cow;

use super::calls::CallPiece;
use crate::model::{Drafts, Failure, FailureKind, Finish, TokenLogprobs};

/// A JSON string, borrowed from the event unless it has escapes.
#[derive(serde::Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Default)]
pub struct Update<'a> {
    pub text: Cow<'a, str>,
    pub reasoning: Cow<'a, str>,
    pub calls: Vec<CallPiece>,
    pub has_choice: bool,
    /// It carries generated text, reasoning or a tool call, for whichever choice.
    pub has_output: bool,
    /// It stands for a token that shows no text, such as part of a character.
    pub empty_token: bool,
    pub role_only: bool,
    pub finish: Option<Finish>,
    /// The stop string that the server says it met.
    pub stop_string: Option<String>,
    /// The choices other than the first that finish here.
    pub others_finished: Vec<u32>,
    pub prompt_tokens: Option<u64>,
    /// The count of tokens so far.
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub preemptions: Option<u64>,
    pub drafts: Option<Drafts>,
    pub logprobs: Vec<TokenLogprobs>,
}

/// `None` for the words that mean "not finished yet".
pub fn finish_from(reason: &str) -> Result<Option<Finish>, Failure> {
    let ended = |kind| {
        let message = format!("the server ended the reply with the finish reason `{reason}`");
        Err(Failure::new(kind, message))
    };
    match reason.to_ascii_lowercase().as_str() {
        "" | "none" | "null" => Ok(None),
        "stop" | "eos" | "eos_token" | "stop_sequence" | "end_id" => Ok(Some(Finish::Stop)),
        "length" | "max_tokens" => Ok(Some(Finish::Length)),
        "tool_calls" | "function_call" | "tool_use" => Ok(Some(Finish::ToolCalls)),
        "abort"
        | "aborted"
        | "cancelled"
        | "timeout"
        | "server_interrupted"
        | "insufficient_system_resource" => ended(FailureKind::Aborted),
        "error" => ended(FailureKind::ServerError),
        "content_filter"
        | "safety"
        | "recitation"
        | "guardrail_intervened"
        | "prohibited_content"
        | "blocklist"
        | "sensitive" => ended(FailureKind::ContentFilter),
        _ => Ok(Some(Finish::Other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_finish_reason_is_known_in_any_case() {
        assert_eq!(finish_from("STOP"), Ok(Some(Finish::Stop)));
        for (reason, kind) in [
            ("SAFETY", FailureKind::ContentFilter),
            ("insufficient_system_resource", FailureKind::Aborted),
        ] {
            assert_eq!(finish_from(reason).unwrap_err().kind, kind);
        }
    }
}
