//! Calls come back exactly as the model wrote them, streamed and not.

use serde_json::{Value, json};

use super::forcing::{self, chat, note_tool};
use super::tool_choice;
use super::tool_choice::to_the_end;
use crate::check::ask::{Answer, Ask, Stop, if_possible, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::{Api, Prompt, ToolCall, answer_in, with_calls};
use crate::tokens::ties::skeleton;
use crate::wording::counted;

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
    Rule::new(
        "tools.types",
        types,
        "Numbers, booleans, null, lists and objects in arguments keep their types",
    ),
    Rule::new("tools.ids", ids, "Each call has an id of its own"),
    Rule::new(
        "tools.cut",
        cut,
        "A reply that reaches its limit inside a call ends with `length`",
    ),
    Rule::new("tools.none", none, "`tool_choice: \"none\"` gives no call"),
    Rule::new(
        "tools.one-at-a-time",
        one_at_a_time,
        "`parallel_tool_calls: false` gives at most one call",
    ),
    Rule::new(
        "tools.required",
        tool_choice::required,
        "`tool_choice: \"required\"` gives a call, though the question needs none",
    ),
    Rule::new(
        "tools.allowed",
        tool_choice::allowed,
        "`allowed_tools` keeps a required call to the tools that it lists",
    ),
    Rule::new(
        "tools.strict",
        tool_choice::strict,
        "The arguments of a `strict` tool fit its schema, whatever the question asks for",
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
        let mut tools = vec![note_tool(&json!({"type": "string"})), list];
        if self.calls.iter().any(|call| call.name == "plan_note") {
            tools.push(plan_tool());
        }
        chat(&turns, Some(tools.into()))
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

    fn forced(&self, subject: &Subject) -> Result<Ask, Stop> {
        forcing::forced(subject, &self.prompt(), &self.as_text(subject)?)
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
    // Engines that can force a text answer a named tool by its grammar, and go around their parsers.
    if subject.backend.forcing_fields("").is_some() {
        turn.judge_forced(subject)
    } else {
        judge_by_name(subject, value)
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
    let ask = turn.forced(subject)?.streamed(true);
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

fn plan_tool() -> Value {
    let properties = json!({
        "hour": {"type": "integer"},
        "share": {"type": "number"},
        "loud": {"type": "boolean"},
        "label": {"type": ["string", "null"]},
        "days": {"type": "array", "items": {"type": "integer"}},
        "place": {"type": "object", "properties": {"room": {"type": "string"}}},
    });
    let parameters = json!({"type": "object", "properties": properties});
    json!({"type": "function", "function": {"name": "plan_note", "parameters": parameters}})
}

fn types(subject: &Subject) -> Tried {
    let arguments = json!({
        "hour": -7,
        "share": 0.5,
        "loud": false,
        "label": null,
        "days": [1, 2],
        "place": {"room": "7"},
    });
    Turn::of([ToolCall::new("plan_note", &arguments.to_string())]).judge_forced(subject)
}

/// A request that gives these calls, or for a server that cannot be forced, the first of them.
fn calling(subject: &Subject, texts: &[&str]) -> Result<Ask, Stop> {
    let turn = Turn::of(Vec::from_iter(texts.iter().map(|text| note(text))));
    match if_possible(turn.forced(subject))? {
        Some(ask) => Ok(ask.with(json!({"tool_choice": "auto"}))),
        None => asking_by_name(subject, texts[0]),
    }
}

/// The whole reply to `ask`, which must have this many calls for the rule to have something to judge.
fn with_calls_made(subject: &Subject, ask: &Ask, fewest: usize) -> Result<Answer, Stop> {
    let answer = to_the_end(subject, ask)?;
    if answer.calls.len() < fewest {
        return skip("the calls that this rule needs did not come");
    }
    Ok(answer)
}

fn ids(subject: &Subject) -> Tried {
    for streamed in [false, true] {
        let ask = calling(subject, &["one", "two"])?.streamed(streamed);
        let answer = with_calls_made(subject, &ask, 1)?;
        let (calls, ids) = (answer.calls.len(), answer.call_ids.len());
        if calls != ids {
            return answer.fails(format!(
                "expected {calls} different ids in the {} reply, one for each call, but it has \
                 {ids}",
                ask.mode()
            ));
        }
    }
    Ok("each call had one, streamed and not".into())
}

fn cut(subject: &Subject) -> Tried {
    let ask = calling(
        subject,
        &["a note of many words, so that a limit can fall in the very middle of it"],
    )?;
    let Some(tokens @ 16..) = with_calls_made(subject, &ask, 1)?.reply.output_tokens else {
        return skip("the server counts too few tokens for the call");
    };
    for streamed in [false, true] {
        let (limit, ask) = (tokens - 12, ask.streamed(streamed));
        let answer = subject.ask(&ask.limited_to(limit))?;
        if !answer.was_cut() && answer.reply.output_tokens >= Some(limit) {
            return answer.fails(format!(
                "expected the {} reply, which is cut inside its call, to end with `length`, but \
                 it ends with `{}`",
                ask.mode(),
                answer.finish
            ));
        }
    }
    Ok("it ended with `length`, streamed and not".into())
}

/// The model is made to write `texts` as calls, of which `fields` allow only so many.
fn at_most(subject: &Subject, texts: &[&str], fields: &Value, most: usize) -> Tried {
    let ask = Turn::of(Vec::from_iter(texts.iter().map(|text| note(text)))).forced(subject)?;
    with_calls_made(subject, &ask, texts.len())?;
    for streamed in [false, true] {
        let ask = ask.streamed(streamed).with(fields.clone());
        let answer = subject.ask(&ask)?;
        if answer.calls.len() > most || (most == 0 && answer.finish == "tool_calls") {
            return answer.fails(format!(
                "expected at most {} with {fields}, but the {} reply has {} and ends with `{}`",
                counted(most as u64, "call"),
                ask.mode(),
                answer.calls.len(),
                answer.finish
            ));
        }
    }
    Ok("the surplus was not delivered as calls, streamed and not".into())
}

fn none(subject: &Subject) -> Tried {
    at_most(subject, &["one"], &json!({"tool_choice": "none"}), 0)
}

fn one_at_a_time(subject: &Subject) -> Tried {
    at_most(
        subject,
        &["one", "two"],
        &json!({"parallel_tool_calls": false}),
        1,
    )
}
