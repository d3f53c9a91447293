//! Words for one answer, and for how it differs from another.

use super::numbers;
use crate::analysis::{FirstDifference, Note, SampleAnswer};
use crate::model::Finish;
use crate::wording::{counted, nats};

pub fn facts_of(answer: &SampleAnswer) -> String {
    let response = &answer.response;
    let mut facts = Vec::new();
    if let Some(failure) = &response.failure {
        facts.push(format!("failed ({}: {})", failure.kind, failure.message));
    }
    if let Some(score) = answer.score {
        let name = match answer.cell.workload().metrics.first() {
            Some(metric) if metric.partial => &metric.name,
            _ => "score",
        };
        facts.push(format!("{name} {}", numbers::points(score)));
    }
    if let Some(tokens) = response.usage.output_tokens {
        facts.push(counted(tokens, "token"));
    }
    if response.finish == Some(Finish::Length) {
        facts.push("reached its limit".into());
    }
    if !response.reasoning.is_empty() && !answer.cell.workload().whole_messages {
        facts.push(format!(
            "the first {} characters are reasoning",
            response.plain_reasoning().chars().count()
        ));
    }
    if let Some(difference) = &answer.difference {
        facts.push(class_of(difference));
    }
    if let Some((_, kl)) = &answer.kl {
        facts.push(format!(
            "KL {} over {}",
            nats(kl.mean),
            counted(kl.tokens as u64, "token")
        ));
    }
    facts.join(", ")
}

pub fn class_of(difference: &FirstDifference) -> String {
    let mut details = Vec::new();
    if let Some(shift) = difference.shift {
        let bound = if difference.shift_is_lower_bound {
            "at least "
        } else {
            ""
        };
        details.push(format!("shift {bound}{shift:.2}"));
    }
    if let Some(note) = difference.note {
        details.push(note_text(note));
    }
    if details.is_empty() {
        difference.class.to_string()
    } else {
        format!("{} ({})", difference.class, details.join("; "))
    }
}

pub fn note_text(note: Note) -> String {
    let text = match note {
        Note::PromptTokens(a, b) => return format!("the prompt was {a} tokens against {b}"),
        Note::PromptIds => "the servers made different ids of the prompt",
        Note::ReachedLimit => "the shorter answer reached its output limit",
        Note::NoLogprobs => "a server gave no logprobs",
        Note::SameContent => "only the finish reason or the place of the reasoning differs",
        Note::SameTokens => "both servers generated the same tokens",
        Note::SameTokenCount => "both have as many tokens, and one holds what the other does",
        Note::SwallowedCall => "one server generated a call, and delivered none",
        Note::NotAsUnstreamed => {
            "one server's stream differs from its unstreamed reply, by its parser or by the batch"
        }
        Note::NotReproduced => "the logprobs pass did not reproduce this difference",
        Note::NotCovered => "the logprobs do not cover the token at which they part",
        Note::NotACandidate => "one side's token is not among the other's candidates",
    };
    text.into()
}
