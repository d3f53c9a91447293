//! Makes any model write a given turn, exactly as its chat template would, so that only the
//! server's parser is tested.

use serde_json::{Value, json};

use crate::check::ask::{Ask, Stop, if_possible, skip};
use crate::check::subject::Subject;
use crate::lazy_regex::LazyRegex;
use crate::model::{Api, Prompt};
use crate::tokens::ties::{skeleton, spelled};

/// What looks like a special token.
static MARKER: LazyRegex = LazyRegex::new(r"<[^<>\s]+>|\[[A-Z_/]+\]");

pub fn chat(turns: &[Value], tools: Option<Value>) -> Prompt {
    let read = |turn: &Value| serde_json::from_value(turn.clone()).ok();
    let mut prompt = Prompt::chat(turns.iter().filter_map(read).collect());
    if let Some(tools) = tools {
        prompt.fields.insert("tools".into(), tools);
    }
    prompt
}

/// `text` is the schema of its one parameter.
pub fn note_tool(text: &Value) -> Value {
    let parameters = json!({"type": "object", "properties": {"text": text}, "required": ["text"]});
    json!({
        "type": "function",
        "function": {"name": "save_note", "description": "Saves it.", "parameters": parameters},
    })
}

/// The server's own template comes first, since it may have been given another than the model's.
fn rendered(subject: &Subject, prompt: &Prompt) -> Result<String, Stop> {
    let ids = subject.backend.tokenize(prompt).ok();
    let by_server = ids.and_then(|ids| subject.backend.detokenize(&ids));
    match by_server.or_else(|| subject.local_tokenizer()?.render_chat(prompt).ok()) {
        Some(text) => Ok(text),
        None => skip("no chat template with tools is known; pass --tokenizer or --chat-template"),
    }
}

/// What a model would generate after `prompt` to make `turn`, without the marker that ends it.
pub fn text_of_turn(subject: &Subject, prompt: &Prompt, turn: &Value) -> Result<String, Stop> {
    const PLAIN: &str = "Plainly.";
    let after = |turn: &Value| {
        let mut turns = Vec::from_iter(prompt.messages().iter().map(|message| json!(message)));
        // Some servers leave a last turn by the assistant open, and then another must follow it.
        turns.extend([turn.clone(), json!({"role": "user", "content": "Next."})]);
        let tools = prompt.fields.get("tools").cloned();
        let mut ended = chat(&turns[..turns.len() - 1], tools.clone());
        ended
            .fields
            .insert("add_generation_prompt".into(), false.into());
        let opening = rendered(subject, prompt)?;
        for whole in [ended, chat(&turns, tools)] {
            if let Some(text) = if_possible(rendered(subject, &whole))?
                && let Some(rest) = text.strip_prefix(&opening)
                && (rest.contains(PLAIN) || rest.contains("_note"))
            {
                return Ok(rest.to_owned());
            }
        }
        skip("the chat template writes no calls, or not as the model would generate them")
    };
    let text = after(turn)?;
    let plain = after(&json!({"role": "assistant", "content": PLAIN}))?;
    let ending = plain.split_once(PLAIN).map_or("", |(_, ending)| ending);
    match text.strip_suffix(ending) {
        Some(text) => Ok(text.into()),
        None => skip("the chat template ends a call unlike other turns"),
    }
}

/// The marker with which a call ends, such as `</tool_call>`.
pub fn last_marker(text: &str) -> Option<&str> {
    Some(MARKER.find_iter(text).last()?.as_str())
}

/// A request whose reply can only be `text`.
pub fn forced(subject: &Subject, prompt: &Prompt, text: &str) -> Result<Ask, Stop> {
    let mut pattern = String::new();
    // Engines' own dialects refuse some of the escapes that the `regex` crate writes.
    for c in text.chars() {
        match c {
            '\n' => pattern += "\\n",
            '\\' | '^' | '$' | '.' | '|' | '?' | '*' | '+' | '(' | ')' | '[' | ']' | '{' | '}' => {
                pattern.extend(['\\', c])
            }
            _ => pattern.push(c),
        }
    }
    match subject.backend.forcing_fields(&pattern) {
        Some(fields) => Ok(Ask::new(prompt.clone(), text.len() as u64 + 8)
            .sharing("tools")
            .with(fields)),
        None => skip("its engine cannot be forced to write a given call"),
    }
}

/// Skips unless a plain sentence can be forced beside the tools of `prompt`.
pub fn require_forcing(subject: &Subject, prompt: &Prompt) -> Result<(), Stop> {
    const SENTENCE: &str = "Nine owls.";
    subject.require(Api::Chat)?;
    subject.once("forcing", || {
        let answer = subject.ask(&forced(subject, prompt, SENTENCE)?)?;
        if answer.said().trim() != SENTENCE {
            return skip("the server does not keep to a regular expression beside tools");
        }
        Ok(())
    })
}

/// Skips if the logprobs show that the model did not write `text` as a parser would expect it.
pub fn require_was_written(subject: &Subject, ask: &Ask, text: &str) -> Result<(), Stop> {
    let Some(answer) = if_possible(subject.ask_for_logprobs(&ask.streamed(false)))? else {
        return Ok(());
    };
    // Engines spell the parts of a wide character each in its own way.
    let written = spelled(&answer.logprobs);
    let mut ascii_parts = text.split(|c: char| !c.is_ascii());
    if !ascii_parts.all(|part| written.contains(&skeleton(part))) {
        return skip("the server did not make the model write the call");
    }
    // A grammar can only spell a special token out, and a parser may look for its id.
    for marker in MARKER.find_iter(text).map(|marker| marker.as_str()) {
        let is_one_token = match subject.tokenizer.filter(|own| own.local().is_some()) {
            Some(tokenizer) => tokenizer.id_of(marker).is_some(),
            // A server may put a BOS token before it.
            None => subject
                .backend
                .tokenize(&Prompt::text(marker.into()))
                .is_ok_and(|ids| ids.len() <= 2),
        };
        let mut tokens = answer.logprobs.iter();
        if is_one_token && !tokens.any(|token| token.chosen.text == marker) {
            return skip(format!(
                "the model cannot be forced to write {marker} as one token"
            ));
        }
    }
    Ok(())
}
