//! Calls come back exactly as the model wrote them, streamed and not.

use serde_json::{Value, json};

use super::forcing::{self, chat, note_tool};
use crate::check::ask::{Answer, Ask, Stop, if_possible, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::{Api, Prompt, ToolCall, answer_in, with_calls};
use crate::tokens::ties::skeleton;

pub const RULES: &[Rule] = &[
    Rule::new(
        "tools.call",
        |subject| judge_argument(subject, "hello"),
        "A plain call comes back, with the finish reason `tool_calls`",
    ),
    Rule::new(
        "tools.outer-spaces",
        |subject| judge_argument(subject, "  if a:\n    b "),
        "An argument keeps its outer spaces and its lines",
    ),
    Rule::new(
        "tools.quotes",
        |subject| judge_argument(subject, "it's \"a\\b\" ü}"),
        "An argument keeps its quotes, backslashes and wide characters",
    ),
    Rule::new(
        "tools.number-like",
        |subject| judge_argument(subject, "1.50"),
        "A string that looks like a number stays a string",
    ),
    Rule::new(
        "tools.markup",
        markup,
        "An argument may hold the marker that ends a call",
    ),
    Rule::new(
        "tools.no-arguments",
        |subject| Turn::of([ToolCall::new("list_notes", "{}")]).judge_forced(subject),
        "A call with no arguments has `{}`",
    ),
    Rule::new(
        "tools.several",
        |subject| Turn::of([note("one"), note("two")]).judge_forced(subject),
        "Several calls stay apart, and in order",
    ),
    Rule::new(
        "tools.text-before",
        text_before,
        "Text before a call is the content",
    ),
    Rule::new(
        "tools.reasoning-before",
        reasoning_before,
        "Reasoning before a call stays out of the content, and the call is whole",
    ),
    Rule::new(
        "tools.after-result",
        after_result,
        "A call, and any reasoning, may follow another's result",
    ),
    Rule::new(
        "tools.choices",
        choices,
        "With `n` above 1, each choice of a stream has its own whole call",
    ),
    Rule::new(
        "tools.named",
        named,
        "`tool_choice` with a name gives a call of that tool",
    ),
];

/// A turn that the model is to write.
#[derive(Default)]
struct Turn {
    /// The turns between the first question and this one.
    history: Vec<Value>,
    reasoning: &'static str,
    text: &'static str,
    calls: Vec<ToolCall>,
}

fn note(text: &str) -> ToolCall {
    ToolCall::new("save_note", &json!({"text": text}).to_string())
}

impl Turn {
    fn of(calls: impl Into<Vec<ToolCall>>) -> Turn {
        Turn {
            calls: calls.into(),
            ..Turn::default()
        }
    }

    fn prompt(&self) -> Prompt {
        let list = json!({
            "type": "function",
            "function": {"name": "list_notes", "parameters": {"type": "object", "properties": {}}},
        });
        let question = json!({"role": "user", "content": "Save a note."});
        let turns = [vec![question], self.history.clone()].concat();
        let tools = json!([note_tool(&json!({"type": "string"})), list]);
        chat(&turns, Some(tools))
    }

    fn message(&self) -> Value {
        let mut calls = Vec::new();
        for (place, call) in self.calls.iter().enumerate() {
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            calls.push(
                json!({"id": format!("call0000{place}"), "type": "function", "function": function}),
            );
        }
        let mut message = json!({"role": "assistant", "content": self.text, "tool_calls": calls});
        if !self.reasoning.is_empty() {
            message["reasoning"] = self.reasoning.into();
            message["reasoning_content"] = self.reasoning.into();
        }
        message
    }

    /// The text that the model would generate for it, if the server can be forced to.
    fn as_text(&self, subject: &Subject) -> Result<String, Stop> {
        forcing::require_forcing(subject, &self.prompt())?;
        let text = forcing::text_of_turn(subject, &self.prompt(), &self.message())?;
        if !text.contains(self.reasoning) || !text.contains(self.text) {
            return skip("the chat template writes no such text beside a call");
        }
        Ok(text)
    }

    fn is_given_by(&self, answer: &Answer) -> bool {
        // Without a reasoning parser, a server rightly leaves the reasoning in the content.
        let content = &answer.text[answer_in(&answer.text, Api::Chat)];
        let shown = |calls: &[ToolCall]| with_calls(String::new(), calls);
        shown(&answer.calls) == shown(&self.calls)
            && content.trim() == self.text
            && answer.said().contains(self.reasoning)
    }

    fn judge_forced(&self, subject: &Subject) -> Tried {
        let text = self.as_text(subject)?;
        let mut has_reasoning_parser = false;
        for streamed in [false, true] {
            let ask = forcing::forced(subject, &self.prompt(), &text)?.streamed(streamed);
            let answer = subject.ask(&ask)?;
            if answer.was_cut() {
                return skip("the model did not end the forced call");
            }
            if !self.is_given_by(&answer) {
                forcing::require_was_written(subject, &ask, &text)?;
                let wanted = with_calls(self.text.into(), &self.calls);
                let given = with_calls(answer.text.clone(), &answer.calls);
                return answer.fails(format!(
                    "expected the {} reply to be `{wanted}`, but it is `{given:.300}`",
                    ask.mode()
                ));
            }
            if has_reasoning_parser && answer.reasoning.is_empty() {
                return answer.fails(format!(
                    "expected the stream to tell the reasoning apart, as the unstreamed reply \
                     does, but its content is {}",
                    quoted(&answer.text)
                ));
            }
            has_reasoning_parser = !answer.reasoning.trim().is_empty();
            if answer.calls_share_an_index {
                return answer.fails(
                    "expected each streamed call to have its own `index`, but they share one"
                        .into(),
                );
            }
            if answer.finish != "tool_calls" {
                return answer.fails(format!(
                    "expected the {} call to end with `tool_calls`, but it ends with `{}`",
                    ask.mode(),
                    answer.finish
                ));
            }
        }
        Ok("the forced call came back exactly, streamed and not".into())
    }
}

/// A request for the named tool, whose schema leaves the model only `value`.
fn asking_by_name(subject: &Subject, value: &str) -> Result<Ask, Stop> {
    subject.require(Api::Chat)?;
    let question = json!({"role": "user", "content": format!("Save the note {}.", json!(value))});
    let mut tool = note_tool(&json!({"type": "string", "enum": [value]}));
    tool["function"]["strict"] = true.into();
    tool["function"]["parameters"]["additionalProperties"] = false.into();
    let mut prompt = chat(&[question], Some(json!([tool])));
    let choice = json!({"type": "function", "function": {"name": "save_note"}});
    prompt.fields.insert("tool_choice".into(), choice);
    Ok(Ask::new(prompt, 64 + value.len() as u64).sharing("tools"))
}

/// Skips the rule if the model is still writing when even a long limit ends.
fn to_the_end(subject: &Subject, ask: &Ask) -> Result<Answer, Stop> {
    let mut answer = subject.ask(ask)?;
    if answer.was_cut() && !answer.reasoning.is_empty() {
        answer = subject.ask(&ask.limited_to(2048))?;
    }
    if answer.was_cut() {
        return skip("the model did not finish a call");
    }
    Ok(answer)
}

/// For a server that cannot force a call: names the tool in the request, which any model can
/// follow.
fn judge_by_name(subject: &Subject, value: &str) -> Tried {
    let ask = asking_by_name(subject, value)?;
    let makes_calls = subject.once("calls by name", || {
        let answer = to_the_end(subject, &asking_by_name(subject, "hello")?)?;
        Ok(!answer.calls.is_empty())
    })?;
    if !makes_calls {
        return skip("the server can be neither forced nor told to make a call");
    }
    let whole = to_the_end(subject, &ask)?;
    let streamed = to_the_end(subject, &ask.streamed(true))?;
    let wanted = [note(value)];
    let (wrong, ask) = match (whole.calls == wanted, streamed.calls == wanted) {
        (true, true) => return Ok("the named call came back exactly, streamed and not".into()),
        (true, false) => (&streamed, ask.streamed(true)),
        (false, _) => (&whole, ask),
    };
    // The model may have written something else, if the server keeps it to no schema. Parsers drop
    // logprobs from a stream, so only an unstreamed reply can tell.
    let was_written = match if_possible(subject.ask_for_logprobs(&ask.streamed(false)))? {
        Some(answer) => wrote_argument(&answer, value),
        None => whole.calls == wanted || streamed.calls == wanted,
    };
    if !was_written {
        return skip("the model did not write the argument that it was asked for");
    }
    let mode = ask.mode();
    wrong.fails(format!(
        "expected the {mode} reply to be `{}`, but it is `{:.300}`",
        with_calls(String::new(), &wanted),
        wrong.said()
    ))
}

/// Whether the last `text` argument among a reply's tokens is `value`. The model may have quoted
/// it earlier, as it reasoned.
fn wrote_argument(answer: &Answer, value: &str) -> bool {
    let tokens = String::from_iter(answer.logprobs.iter().map(|token| &*token.chosen.text));
    let Some((_, rest)) = tokens.rsplit_once("\"text\"") else {
        return false;
    };
    let rest = rest.trim_start_matches([':', ' ', '\n']);
    let wanted = json!(value).to_string();
    rest.starts_with(&wanted)
        || (!value.is_ascii() && skeleton(rest).starts_with(&skeleton(&wanted)))
}

fn judge_argument(subject: &Subject, value: &str) -> Tried {
    let turn = Turn::of([note(value)]);
    match if_possible(turn.as_text(subject))? {
        Some(_) => turn.judge_forced(subject),
        None => judge_by_name(subject, value),
    }
}

fn markup(subject: &Subject) -> Tried {
    let plain = if_possible(Turn::of([note("hello")]).as_text(subject))?.unwrap_or_default();
    let marker = forcing::last_marker(&plain).unwrap_or("</tool_call>");
    judge_argument(subject, &format!("a {marker} b"))
}

fn text_before(subject: &Subject) -> Tried {
    let mut turn = Turn::of([note("hello")]);
    turn.text = "I will save it.";
    turn.judge_forced(subject)
}

fn reasoning_before(subject: &Subject) -> Tried {
    let mut turn = Turn::of([note("hello")]);
    turn.reasoning = "That takes a tool.";
    turn.judge_forced(subject)
}

fn after_result(subject: &Subject) -> Tried {
    let result = json!({"role": "tool", "tool_call_id": "call00000", "content": "saved"});
    let history = vec![Turn::of([note("one")]).message(), result];
    let mut turn = Turn {
        history,
        reasoning: "One more.",
        ..Turn::of([note("two")])
    };
    if if_possible(turn.as_text(subject))?.is_none() {
        turn.reasoning = "";
    }
    turn.judge_forced(subject)
}

fn choices(subject: &Subject) -> Tried {
    let turn = Turn::of([note("hello")]);
    let ask = forcing::forced(subject, &turn.prompt(), &turn.as_text(subject)?)?.streamed(true);
    // Engines refuse several choices under greedy decoding.
    let ask = ask.sampled(0.01, subject.sampling_seed(0));
    let answer = subject.ask(&ask.with(json!({"n": 2})))?;
    let choices = &answer.reply.choices;
    let Some(wrong) = choices.iter().position(|choice| choice.calls != turn.calls) else {
        return match choices.len() {
            2 => Ok("both choices had the call".into()),
            _ => skip("the server gives one choice, which `sampling.choices` judges"),
        };
    };
    if subject.ask(&ask)?.calls != turn.calls {
        return skip("even a single choice lacks the call, which `tools.call` judges");
    }
    let choice = &choices[wrong];
    answer.fails(format!(
        "expected choice {wrong} to be `{}`, but it is `{:.300}`",
        with_calls(String::new(), &turn.calls),
        with_calls(choice.text.clone(), &choice.calls)
    ))
}

fn named(subject: &Subject) -> Tried {
    for streamed in [false, true] {
        let ask = asking_by_name(subject, "hello")?.streamed(streamed);
        let answer = to_the_end(subject, &ask)?;
        let is_right = |call: &ToolCall| call.name == "save_note" && call.arguments.is_object();
        if answer.calls.is_empty() || !answer.calls.iter().all(is_right) {
            return answer.fails(format!(
                "expected the {} reply to call save_note, as `tool_choice` demands, but it is {}",
                ask.mode(),
                quoted(&answer.said())
            ));
        }
    }
    Ok("the named tool was called, streamed and not".into())
}
