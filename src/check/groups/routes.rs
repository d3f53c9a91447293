//! One conversation gets the same reply through chat, Responses and Messages.

use serde_json::{Value, json};

use super::api;
use super::forcing::{chat, note_tool};
use super::tool_choice::to_the_end;
use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::check::ties::parts_at_a_tie;
use crate::model::{Api, Route, thinking_fields, with_calls};

pub const RULES: &[Rule] = &[
    Rule::new(
        "routes.text",
        text,
        "A reply that ends by itself has the same prompt count, text and ending on Responses and \
         Messages as on chat",
    ),
    Rule::new(
        "routes.limit",
        limit,
        "So has a reply that is cut at its limit",
    ),
    Rule::new(
        "routes.turns",
        turns,
        "So has a chat with a system message and several turns",
    ),
    Rule::new(
        "routes.stop",
        stop_string,
        "A stop string cuts exactly on Messages too; Responses takes none",
    ),
    Rule::new("routes.call", call, "A forced call comes back alike"),
    Rule::new(
        "routes.tools",
        tools,
        "Tools, a past call and its result make as many prompt tokens",
    ),
    Rule::new(
        "routes.reasoning",
        reasoning,
        "Reasoning is told apart alike",
    ),
];

const SHORT_QUESTION: &str = "What is 1 + 1? Give only the number.";

/// How another route's reply differs from that of chat, in what a rule is about.
type Comparer = fn(&Subject, &Ask, &Answer, &Answer) -> Result<Option<String>, Stop>;

/// The rule holds if it does on one of the two routes, and fails on neither.
fn judge(subject: &Subject, ask: &Ask, by_chat: &Answer, difference: Comparer) -> Tried {
    let (mut held, mut failures, mut refusal) = (Vec::new(), Vec::new(), String::new());
    for route in [Route::Responses, Route::Messages] {
        match on_route(subject, ask, by_chat, route, difference) {
            Ok(()) => held.push(route.to_string()),
            Err(Stop::Skip(why)) => refusal = why,
            Err(Stop::Fail { message, reproduce }) => {
                failures.push((format!("{message} (on {route})"), reproduce))
            }
            Err(stop) => return Err(stop),
        }
    }
    if !failures.is_empty() {
        let (messages, commands): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        return Err(Stop::Fail {
            message: messages.join("; "),
            reproduce: format!("{}\n{}", by_chat.curl, commands.join("\n")),
        });
    }
    if held.is_empty() {
        skip(refusal)
    } else {
        Ok(format!(
            "it holds on {}, streamed and not",
            held.join(" and ")
        ))
    }
}

fn on_route(
    subject: &Subject,
    ask: &Ask,
    by_chat: &Answer,
    route: Route,
    difference: Comparer,
) -> Result<(), Stop> {
    for streamed in [false, true] {
        let other = Ask {
            route: Some(route),
            ..ask.streamed(streamed)
        };
        let answer = subject.ask(&other)?;
        if let Some(what) = difference(subject, ask, by_chat, &answer)? {
            return answer.fails(format!(
                "expected the {} reply to have {what}",
                other.mode()
            ));
        }
    }
    Ok(())
}

fn in_count(
    _: &Subject,
    _: &Ask,
    by_chat: &Answer,
    answer: &Answer,
) -> Result<Option<String>, Stop> {
    Ok(
        match (by_chat.reply.prompt_tokens, answer.reply.prompt_tokens) {
            (Some(wanted), None) => Some(format!(
                "{wanted} prompt tokens, as on chat, but it counts none"
            )),
            (Some(wanted), Some(given)) if given != wanted => Some(format!(
                "{wanted} prompt tokens, as on chat, but it has {given}"
            )),
            _ => None,
        },
    )
}

fn in_anything(
    subject: &Subject,
    ask: &Ask,
    by_chat: &Answer,
    answer: &Answer,
) -> Result<Option<String>, Stop> {
    if let Some(what) = in_count(subject, ask, by_chat, answer)? {
        return Ok(Some(what));
    }
    let [wanted, given] = [by_chat, answer].map(Answer::said);
    if wanted.split_whitespace().ne(given.split_whitespace()) {
        let is_tie = parts_at_a_tie(subject, ask, by_chat, &given)?;
        return Ok((!is_tie).then(|| {
            format!(
                "the text {}, as on chat, but it has {}",
                quoted(&wanted),
                quoted(&given)
            )
        }));
    }
    if by_chat.reasoning.trim() != answer.reasoning.trim() {
        return Ok(Some(format!(
            "the reasoning {}, as on chat, but it has {}",
            quoted(&by_chat.reasoning),
            quoted(&answer.reasoning)
        )));
    }
    // Routes may differ in whether they count the end token.
    if let Some(wanted) = by_chat.reply.output_tokens
        && answer
            .reply
            .output_tokens
            .is_none_or(|given| given.abs_diff(wanted) > 1)
    {
        return Ok(Some(format!(
            "{wanted} output tokens, as on chat, but it counts {}",
            answer.reply.output_tokens.unwrap_or(0)
        )));
    }
    Ok(in_ending(&by_chat.finish, answer))
}

fn in_ending(wanted: &str, answer: &Answer) -> Option<String> {
    (answer.finish != wanted).then(|| {
        format!(
            "the ending that chat calls `{wanted}`, but it has `{}`",
            answer.finish
        )
    })
}

fn judge_all_of(subject: &Subject, ask: &Ask) -> Tried {
    subject.require(Api::Chat)?;
    judge(subject, ask, &subject.ask(ask)?, in_anything)
}

fn text(subject: &Subject) -> Tried {
    subject.require(Api::Chat)?;
    let ask = subject.with_room(Ask::chat(SHORT_QUESTION, 40))?;
    let by_chat = subject.ask(&ask)?;
    if by_chat.was_cut() {
        return skip("the model did not end a short reply by itself");
    }
    judge(subject, &ask, &by_chat, in_anything)
}

fn limit(subject: &Subject) -> Tried {
    // OpenAI's own route takes no lower limit.
    let ask = subject.continuing_in_chat(&"one two three four ".repeat(12), 16)?;
    let by_chat = subject.ask(&ask)?;
    if !by_chat.was_cut() {
        return skip("the model ended its reply before the limit");
    }
    judge(subject, &ask, &by_chat, in_anything)
}

fn stop_string(subject: &Subject) -> Tried {
    let ask =
        subject.with_room(subject.continuing_in_chat(&api::repeated_lines(), api::TOKENS)?)?;
    let route = Some(Route::Messages);
    api::stop_string(subject, &Ask { route, ..ask })
}

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn turns(subject: &Subject) -> Tried {
    let turns = [
        turn("system", "Be brief."),
        turn("user", "Hi"),
        turn("assistant", "Hello."),
        turn("user", SHORT_QUESTION),
    ];
    judge_all_of(subject, &Ask::new(chat(&turns, None), 40))
}

fn call(subject: &Subject) -> Tried {
    subject.require(Api::Chat)?;
    let tool = note_tool(&json!({"type": "string", "enum": ["hello"]}));
    let mut prompt = chat(
        &[turn("user", "Save the note \"hello\".")],
        Some(json!([tool])),
    );
    prompt.fields.insert(
        "tool_choice".into(),
        json!({"type": "function", "function": {"name": "save_note"}}),
    );
    let ask = subject.with_room(Ask::new(prompt, 96))?;
    let by_chat = to_the_end(subject, &ask)?;
    if by_chat.calls.is_empty() {
        return skip("chat gave no call, which `tools.named` judges");
    }
    judge(subject, &ask, &by_chat, |_, _, by_chat, answer| {
        if answer.calls.first() != by_chat.calls.first() {
            let wanted = with_calls(String::new(), &by_chat.calls[..1]);
            return Ok(Some(format!(
                "`{wanted}`, as on chat, but it is {}",
                quoted(&answer.said())
            )));
        }
        Ok(in_ending("tool_calls", answer).filter(|_| !answer.was_cut()))
    })
}

fn tools(subject: &Subject) -> Tried {
    subject.require(Api::Chat)?;
    let function = json!({"name": "save_note", "arguments": "{\"text\": \"one\"}"});
    let turns = [
        turn("user", "Save it."),
        json!({
            "role": "assistant",
            "content": "Saving.",
            "tool_calls": [{"id": "call00001", "type": "function", "function": function}],
        }),
        json!({"role": "tool", "tool_call_id": "call00001", "content": "saved"}),
    ];
    let ask = Ask::new(
        chat(&turns, Some(json!([note_tool(&json!({"type": "string"}))]))),
        16,
    );
    let by_chat = subject.ask(&ask)?;
    if by_chat.reply.prompt_tokens.is_none() {
        return skip("the server counts no tokens");
    }
    judge(subject, &ask, &by_chat, in_count)
}

fn reasoning(subject: &Subject) -> Tried {
    subject.require(Api::Chat)?;
    let mut ask = Ask::chat("What is 17 times 23?", 32);
    ask.prompt.fields = thinking_fields(true);
    let by_chat = subject.ask(&ask)?;
    if by_chat.reasoning.is_empty() {
        return skip("the model gives no reasoning, or the server has no parser for it");
    }
    judge(subject, &ask, &by_chat, in_anything)
}
