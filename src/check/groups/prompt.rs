//! The server's prompt ids are those of the model's own tokenizer and chat template.

use serde_json::{Value, json};

use super::forcing::{chat, note_tool};
use crate::check::ask::{Answer, Ask, Stop, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::model::{Api, Prompt};
use crate::task::tokenizer::LocalTokenizer;

pub const RULES: &[Rule] = &[
    Rule::new(
        "prompt.one-bos",
        one_bos,
        "A text and a chat each begin with as many BOS tokens as the model's own",
    ),
    Rule::new(
        "prompt.spaces",
        spaces,
        "Runs of spaces, tabs and line ends are split rightly, also before a digit",
    ),
    Rule::new(
        "prompt.unicode",
        unicode,
        "Accents, emoji, other scripts and odd spaces are split rightly",
    ),
    Rule::new(
        "prompt.chat",
        plain_chat,
        "A chat of several turns is written by the model's template",
    ),
    Rule::new(
        "prompt.content-parts",
        content_parts,
        "Content that is a list of parts is written as its text",
    ),
    Rule::new(
        "prompt.empty-content",
        empty_content,
        "Content that is empty, or null beside a call, adds nothing",
    ),
    Rule::new(
        "prompt.tools",
        tools,
        "Tools are written as they were given",
    ),
    Rule::new(
        "prompt.tool-results",
        |subject| compare_chat(subject, &after_a_call("Saving.".into())),
        "A past call and its result are written as they were given",
    ),
    Rule::new(
        "prompt.past-reasoning",
        past_reasoning,
        "Past reasoning is kept or left out as the template says",
    ),
];

fn tokenizer<'a>(subject: &Subject<'a>) -> Result<&'a LocalTokenizer, Stop> {
    match subject.local_tokenizer() {
        Some(local) => Ok(local),
        None => skip("the model's tokenizer is not known; pass --tokenizer"),
    }
}

/// What the server made of a prompt. Some tell only how many tokens that was.
struct Seen {
    answer: Answer,
    ids: Option<Vec<u32>>,
    count: usize,
}

fn seen_by_server(subject: &Subject, prompt: &Prompt) -> Result<Seen, Stop> {
    subject.require(prompt.api())?;
    let answer = subject.ask(&Ask::new(prompt.clone(), 1).with(subject.backend.id_fields()))?;
    let counted = answer.reply.prompt_tokens.map(|tokens| tokens as usize);
    // A tokenize route is believed only if it agrees with the request's own count.
    let by_route = || {
        let ids = subject.backend.tokenize(prompt).ok();
        ids.filter(|ids| counted.is_none_or(|count| count == ids.len()))
    };
    let ids = answer.reply.prompt_ids.clone().or_else(by_route);
    match ids.as_ref().map(Vec::len).or(counted) {
        Some(count) => Ok(Seen { answer, ids, count }),
        None => skip("the server tells neither a prompt's ids nor their count"),
    }
}

/// The server must have made of `prompt` what the model's tokenizer makes of it, or of one of the
/// `equivalents`.
fn compare(subject: &Subject, prompt: &Prompt, equivalents: &[Prompt]) -> Tried {
    let local = tokenizer(subject)?;
    let prompts = [prompt].into_iter().chain(equivalents);
    let encoded = Vec::from_iter(prompts.map(|own| local.encode_prompt(own)));
    let accepted = Vec::from_iter(encoded.iter().flatten());
    let Some(&wanted) = accepted.first() else {
        let why = encoded.iter().find_map(|own| own.as_ref().err());
        let why = why.map(|why| format!("{why:#}")).unwrap_or_default();
        return skip(format!("{why:.200}; --chat-template names another"));
    };
    let Seen { answer, ids, count } = seen_by_server(subject, prompt)?;
    let Some(ids) = ids else {
        if accepted.iter().any(|own| own.len() == count) {
            return Ok("the count of tokens is right, and the server tells no ids".into());
        }
        return answer.fails(format!(
            "expected {} prompt tokens, as the model's tokenizer gives, but the server counts \
             {count}",
            wanted.len()
        ));
    };
    if accepted.contains(&&ids) {
        return Ok("the ids are the tokenizer's".into());
    }
    let place = wanted.iter().zip(&ids).take_while(|(a, b)| a == b).count();
    let text = |ids: &[u32]| local.decode(ids, false).unwrap_or_default();
    let piece = |id: &u32| format!("{:?}", text(&[*id]).replace(' ', "␣"));
    let [ours, theirs] = [wanted, &ids].map(|ids| {
        let pieces = Vec::from_iter(ids[place..].iter().take(6).map(piece));
        if pieces.is_empty() {
            "nothing".into()
        } else {
            pieces.join(" ")
        }
    });
    let before = text(&ids[place.saturating_sub(4)..place]);
    answer.fails(format!(
        "expected {ours} at token {place} of the prompt, after {before:?}, but the server has \
         {theirs} ({count} tokens in all, against the tokenizer's {})",
        wanted.len()
    ))
}

fn compare_texts(subject: &Subject, texts: &[&str]) -> Tried {
    let mut tried = String::new();
    for text in texts {
        let prompt = subject.continuing(text, 1)?.prompt;
        if prompt.api() == Api::Chat {
            require_same_template(subject)?;
        }
        tried = compare(subject, &prompt, &[])?;
    }
    Ok(tried)
}

/// Skips if a plain chat already differs, so that one cause does not fail every rule on chats.
fn require_same_template(subject: &Subject) -> Result<(), Stop> {
    subject.once("same template", || {
        match compare(subject, &greeting(), &[]) {
            Err(Stop::Fail { .. }) => skip("even a plain chat differs, as `prompt.chat` shows"),
            other => other.map(drop),
        }
    })
}

fn compare_chat(subject: &Subject, prompt: &Prompt) -> Tried {
    require_same_template(subject)?;
    compare(subject, prompt, &[])
}

fn greeting() -> Prompt {
    Prompt::new(Api::Chat, "Hello".into())
}

fn one_bos(subject: &Subject) -> Tried {
    let local = tokenizer(subject)?;
    let tried = compare_texts(subject, &["Hello there"])?;
    if let Ok(wanted) = local.encode_prompt(&greeting())
        && let Ok(Seen {
            answer,
            ids: Some(ids),
            ..
        }) = seen_by_server(subject, &greeting())
        && (ids.get(1..) == Some(&wanted) || wanted.get(1..) == Some(&ids))
    {
        let [ours, theirs] = [&wanted, &ids].map(|ids| {
            let start = &ids[..ids.len().min(3)];
            local.decode(start, false).unwrap_or_default()
        });
        return answer.fails(format!(
            "expected a chat to begin with {ours:?}, but it begins with {theirs:?}"
        ));
    }
    Ok(tried)
}

fn spaces(subject: &Subject) -> Tried {
    let texts = [
        "a  1, and total:                     12",
        "  two  words \t\tand   3.5  ",
        "one\n\n\ntwo\r\n\n    return x\n \n",
    ];
    compare_texts(subject, &texts)
}

fn unicode(subject: &Subject) -> Tried {
    let texts = [
        "café cafe\u{301} ǅ ﬁ ２３",
        "👩‍🔬 🇳🇴 東京 مرحبا नमस्ते",
        "a\u{a0}b\u{200b}c\u{3000}d I'LL 1234567",
    ];
    compare_texts(subject, &texts)
}

fn turn(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

fn plain_chat(subject: &Subject) -> Tried {
    compare(subject, &greeting(), &[])?;
    let turns = [
        turn("system", "Be brief."),
        turn("user", "Hi"),
        turn("assistant", "Hello."),
        turn("user", " And now?\n"),
    ];
    compare(subject, &chat(&turns, None), &[])
}

fn content_parts(subject: &Subject) -> Tried {
    let parts = json!([{"type": "text", "text": "Hello there"}]);
    compare_chat(subject, &chat(&[turn("user", parts)], None))
}

fn after_a_call(content: Value) -> Prompt {
    let call = json!({
        "id": "call00001",
        "type": "function",
        "function": {"name": "save_note", "arguments": "{\"text\": \"für\"}"},
    });
    let turns = [
        turn("user", "Save it."),
        json!({"role": "assistant", "content": content, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "call00001", "content": "saved"}),
    ];
    chat(&turns, None)
}

fn empty_content(subject: &Subject) -> Tried {
    let turns = [
        turn("user", "Hi"),
        turn("assistant", ""),
        turn("user", "Well?"),
    ];
    compare_chat(subject, &chat(&turns, None))?;
    // A template that cannot take null is given empty text by every engine.
    let (null, empty) = (after_a_call(Value::Null), after_a_call("".into()));
    compare(subject, &null, &[empty])
}

fn tools(subject: &Subject) -> Tried {
    let tools = json!([note_tool(&json!({"type": "string"}))]);
    compare_chat(subject, &chat(&[turn("user", "Hi")], Some(tools)))
}

fn past_reasoning(subject: &Subject) -> Tried {
    let reasoned = json!({
        "role": "assistant",
        "content": "Two.",
        "reasoning": "I count.",
        "reasoning_content": "I count.",
    });
    let turns = [turn("user", "How many?"), reasoned, turn("user", "Sure?")];
    compare_chat(subject, &chat(&turns, None))
}
