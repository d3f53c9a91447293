//! The rules of `api` on fields that have several forms, or that a server might accept and ignore.

use serde_json::json;

use crate::check::ask::{Ask, if_possible, quoted, skip};
use crate::check::rule::Tried;
use crate::check::subject::Subject;
use crate::model::stop_strings;
use crate::model::{Api, Prompt};

const COUNTING: &str = "one two three four one two three four one two";

pub fn completion_limit(subject: &Subject) -> Tried {
    const LIMIT: u64 = 3;
    let ask = subject.continuing_in_chat(COUNTING, 12)?;
    if subject.ask(&ask)?.reply.output_tokens <= Some(LIMIT) {
        return skip("the model ends its reply at once, or the server counts no tokens");
    }
    // If the field is ignored, only a line end bounds the reply.
    let fields = json!({"max_tokens": null, "max_completion_tokens": LIMIT, "stop": ["\n\n"]});
    let answer = subject.ask(&ask.with(fields))?;
    match answer.reply.output_tokens {
        Some(tokens) if tokens > LIMIT => {
            answer.fails(format!("expected at most {LIMIT} tokens, but got {tokens}"))
        }
        _ => Ok(format!("a limit of {LIMIT} was kept")),
    }
}

pub fn stop_forms(subject: &Subject, ask: &Ask) -> Tried {
    let full = subject.ask(ask)?;
    let letters = Vec::from_iter(full.text.chars());
    if letters.len() < 16 || !full.reasoning.is_empty() {
        return skip("the model's reply has too little plain text to stop in");
    }
    let [early, late] = [8..11, 13..16].map(|span| String::from_iter(&letters[span]));
    for stop in [json!(early), json!(["never said", late, early])] {
        let cut = subject.ask(&ask.with(json!({"stop": stop})))?;
        let stops = stop_strings(&stop);
        let end = stops.iter().filter_map(|own| full.text.find(own)).min();
        let (wanted, given) = (full.text[..end.unwrap_or(0)].trim(), cut.text.trim());
        let is_too_short = given != wanted && wanted.starts_with(given);
        if cut.text.contains(&early) || is_too_short {
            return cut.fails(format!(
                "expected the reply to end just before {}, given the stop {stop}, but it is {}",
                quoted(&early),
                quoted(&cut.text)
            ));
        }
    }
    Ok("a string and a list of three cut".into())
}

pub fn top_logprobs(subject: &Subject, ask: &Ask) -> Tried {
    let ask = ask.limited_to(1);
    subject.ask_for_logprobs(&ask)?;
    let field = match ask.prompt.api() {
        Api::Chat => "top_logprobs",
        Api::Completions => "logprobs",
    };
    for count in [1, 3] {
        let answer = subject.ask_for_logprobs(&ask.with(json!({field: count})))?;
        let listed = answer.logprobs[0].top.len();
        // The pick may be listed besides, and two candidates with one text make one key of a map.
        if listed > count + 1 || listed + 1 < count {
            return answer.fails(format!(
                "expected {count} candidates, but {listed} are listed"
            ));
        }
    }
    Ok("1 and 3 were asked for".into())
}

pub fn echo(subject: &Subject) -> Tried {
    subject.require(Api::Completions)?;
    for streamed in [false, true] {
        let ask = subject.continuing(COUNTING, 2)?.streamed(streamed);
        let answer = subject.ask(&ask.with(json!({"echo": true})))?;
        if !answer.text.contains(COUNTING) {
            return answer.fails(format!(
                "expected the {} text to begin with the prompt, but it is {}",
                ask.mode(),
                quoted(&answer.text)
            ));
        }
    }
    Ok("the prompt came back, streamed and not".into())
}

pub fn prompt_forms(subject: &Subject) -> Tried {
    subject.require(Api::Completions)?;
    let (ask, mut tried) = (subject.continuing(COUNTING, 2)?, Vec::new());
    let several = ask.with(json!({"prompt": [COUNTING, "a b c a b c a"]}));
    if let Some(answer) = if_possible(subject.ask(&several))? {
        let choices = answer.reply.choices.len();
        if choices != 2 {
            return answer.fails(format!(
                "expected a choice for each of 2 prompts, but got {choices}"
            ));
        }
        tried.push("a list of prompts");
    }
    if let Ok(ids) = subject.backend.tokenize(&ask.prompt)
        && let Some(answer) = if_possible(subject.ask(&Ask::new(Prompt::ids(ids.clone()), 1)))?
        && let Some(tokens) = answer.reply.prompt_tokens
    {
        if tokens != ids.len() as u64 {
            return answer.fails(format!(
                "expected a prompt of {} ids to count as many, but it counts {tokens}",
                ids.len()
            ));
        }
        tried.push("a prompt of ids");
    }
    if tried.is_empty() {
        return skip("the server takes neither form");
    }
    Ok(format!("it took {}", tried.join(" and ")))
}
