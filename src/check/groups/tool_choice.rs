//! The rules of `tools` on fields that must make a model call, though it would not by itself.

use serde_json::{Value, json};

use super::forcing::{chat, note_tool};
use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::Tried;
use crate::check::subject::Subject;
use crate::model::Api;

const NEEDS_NO_TOOL: &str = "What is 1 + 1? Give only the number.";
const ONLY_VALUE: &str = "qz7";

/// Skips the rule if the model is still writing when even a long limit ends.
pub fn to_the_end(subject: &Subject, ask: &Ask) -> Result<Answer, Stop> {
    let answer = subject.past_reasoning(ask, subject.ask(ask)?)?;
    if answer.was_cut() {
        return skip("the model did not finish a call");
    }
    Ok(answer)
}

/// Each tool has one value that it takes, so that any model ends its call.
fn asking(subject: &Subject, question: &str, tools: &[&str], choice: Value) -> Result<Ask, Stop> {
    subject.require(Api::Chat)?;
    let mut listed = Vec::new();
    for name in tools {
        let mut tool = note_tool(&json!({"type": "string", "enum": [ONLY_VALUE]}));
        tool["function"]["name"] = json!(name);
        tool["function"]["strict"] = true.into();
        tool["function"]["parameters"]["additionalProperties"] = false.into();
        listed.push(tool);
    }
    let mut prompt = chat(
        &[json!({"role": "user", "content": question})],
        Some(listed.into()),
    );
    prompt.fields.insert("tool_choice".into(), choice);
    Ok(Ask::new(prompt, 96).sharing("tools"))
}

fn judge(subject: &Subject, ask: &Ask, name: &str) -> Tried {
    for streamed in [false, true] {
        let ask = ask.streamed(streamed);
        let answer = to_the_end(subject, &ask)?;
        if answer.calls.is_empty() || answer.calls.iter().any(|call| call.name != name) {
            return answer.fails(format!(
                "expected the {} reply to call {name}, as `tool_choice` demands, but it is {}",
                ask.mode(),
                quoted(&answer.said())
            ));
        }
    }
    Ok(format!("{name} was called, streamed and not"))
}

pub fn required(subject: &Subject) -> Tried {
    judge(
        subject,
        &asking(subject, NEEDS_NO_TOOL, &["save_note"], json!("required"))?,
        "save_note",
    )
}

pub fn allowed(subject: &Subject) -> Tried {
    let tools = json!([{"type": "function", "function": {"name": "burn_note"}}]);
    let choice =
        json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools}});
    judge(
        subject,
        &asking(subject, NEEDS_NO_TOOL, &["save_note", "burn_note"], choice)?,
        "burn_note",
    )
}

pub fn strict(subject: &Subject) -> Tried {
    let choice = json!({"type": "function", "function": {"name": "save_note"}});
    let ask = asking(subject, "Save the note \"hello\".", &["save_note"], choice)?;
    let answer = to_the_end(subject, &ask)?;
    let Some(call) = answer.calls.first() else {
        return skip("no call came, which `tools.named` judges");
    };
    if call.arguments != json!({"text": ONLY_VALUE}) {
        return answer.fails(format!(
            "expected the only text that the schema allows, {ONLY_VALUE:?}, but the call is \
             `{call}`"
        ));
    }
    Ok("the call had the only value that its schema allows".into())
}
